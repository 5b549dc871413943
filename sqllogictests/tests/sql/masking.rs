//! Which rows a function is shown.

use short_circuit_sqllogictests::Spy;

use crate::datafusion::prelude::{col, lit};
use crate::{assert_has, assert_lacks, ids, with_ids};

#[tokio::test]
async fn an_expensive_argument_sees_only_undecided_rows_wherever_it_stands() {
    let session = with_ids(1000).await;
    let f = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    session.run("SET short_circuit.function.f = 'cannot_fail'").await;
    for condition in ["f(id) AND id % 10 < 7", "f(id) OR id % 10 >= 7"] {
        for query in [
            "SELECT id FROM t WHERE ?",
            "SELECT ? FROM t",
            "SELECT CASE WHEN ? THEN 1 END FROM t",
            "SELECT if(?, 1, 0) FROM t",
            "SELECT count(*) FILTER (WHERE ?) FROM t",
            "SELECT id % 3, count(?) FROM t GROUP BY 1",
            "SELECT ?, count(*) FROM t GROUP BY 1",
            "SELECT id FROM t GROUP BY id HAVING ?",
            "SELECT bool_or(?) OVER (ORDER BY id) FROM t",
            "SELECT count(*) OVER (PARTITION BY ?) FROM t",
            "SELECT id FROM t QUALIFY row_number() OVER (ORDER BY id) > 0 AND (?)",
            "SELECT id FROM t ORDER BY ?, id",
            "SELECT id FROM t LEFT JOIN (SELECT id - 1 AS k FROM t) ON id = k + 1 AND (?)",
            "WITH RECURSIVE r AS (SELECT id, 0 AS n FROM t UNION ALL SELECT id, 1 FROM r WHERE n = 0 AND (?)) SELECT * FROM r",
        ] {
            let sql = query.replace('?', condition);
            session.run(&sql).await;
            assert_eq!(f.take_seen(), ids(1000, |id| id % 10 < 7), "{sql}");
        }
    }
}

#[tokio::test]
async fn an_undeclared_function_never_sees_a_guarded_row() {
    let session = with_ids(50_000).await;
    // It would be by far the best argument to start with.
    let f = Spy::new("f", |id| id == 1).register(&session.ctx);
    session
        .run("SELECT id FROM t WHERE md5(CAST(id AS VARCHAR)) <> md5('7') AND f(id) AND id % 2 = 1")
        .await;
    assert_eq!(f.take_seen(), ids(50_000, |id| id != 7 && id % 2 == 1));
}

#[tokio::test]
async fn a_volatile_function_sees_exactly_its_written_rows() {
    let session = with_ids(20_000).await;
    let v = Spy::new("v", |id| id % 5 > 0).volatile().register(&session.ctx);
    let f = Spy::new("f", |id| id == 3).register(&session.ctx);
    session.run("SET short_circuit.function.f = 'cheap, cannot_fail';\nSET short_circuit.reorder = speculative").await;
    session.run("COPY t TO '{tmp}/t.parquet';\nCREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/t.parquet'").await;
    for table in ["t", "p"] {
        let rows = session
            .rows(&format!(
                "SELECT id FROM {table} WHERE id % 3 = 0 AND v(id) AND f(id) AND id % 2 = 1"
            ))
            .await;
        assert_eq!(rows, ["3"]);
        assert_eq!(v.take_seen(), ids(20_000, |id| id % 3 == 0));
        f.take_seen();
    }
}

#[tokio::test]
async fn the_mode_says_whether_a_cheap_argument_is_masked() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |_| true).register(&session.ctx);
    session.run("SET short_circuit.function.f = 'cheap, cannot_fail'").await;
    for (mode, rows) in [("enable", 100), ("force_enable", 50), ("disable", 100)] {
        session
            .run(&format!(
                "SET short_circuit.mode = {mode};\nSELECT id FROM t WHERE id < 50 AND f(id)"
            ))
            .await;
        assert_eq!(f.take_seen().len(), rows, "{mode}");
    }
}

#[tokio::test]
async fn with_reordering_off_arguments_run_as_written() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |_| true).register(&session.ctx);
    session
        .run("SET short_circuit.function.f = 'cannot_fail';\nSET short_circuit.reorder = 'off'")
        .await;
    session.run("SELECT * FROM (SELECT id AS k FROM t) WHERE f(k) AND k < 5").await;
    assert_eq!(f.take_seen().len(), 100);
}

#[tokio::test]
async fn a_wrong_hint_does_not_break_a_guard() {
    let session = with_ids(20_000).await;
    Spy::failing("f", |id| (id % 7 > 0).then_some(id < 10)).register(&session.ctx);
    for hint in ["cheap, cannot_fail", "cannot_fail, selectivity=0.001"] {
        session.run(&format!("SET short_circuit.function.f = '{hint}'")).await;
        let guard = "md5(CAST(id % 7 AS VARCHAR)) <> md5('0')";
        assert_eq!(
            session.rows(&format!("SELECT count(*) FROM t WHERE {guard} AND f(id)")).await,
            ["8"]
        );
        assert_eq!(
            session.rows(&format!("SELECT sum(CAST({guard} AND f(id) AS INT)) FROM t")).await,
            ["8"]
        );
    }
}

#[tokio::test]
async fn what_has_failed_early_stays_behind_its_guards() {
    let session = with_ids(80_000).await;
    let f = Spy::failing("f", |id| (id % 7 > 0).then_some(id < 10)).register(&session.ctx);
    session.run("SET short_circuit.function.f = 'cheap, harmless'").await;
    assert_eq!(session.rows("SELECT count(*) FROM t WHERE id % 7 > 0 AND f(id)").await, ["8"]);
    let unguarded = f.take_calls().iter().filter(|rows| rows.iter().any(|id| id % 7 == 0)).count();
    assert!(unguarded <= 1, "{unguarded} calls ignored the guard");
}

#[tokio::test]
async fn a_shared_subexpression_runs_once_and_behind_the_guard() {
    let session = with_ids(30_000).await;
    let f = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    let [first, second] = ["CAST(f(id) AS INT) + id > 1", "CAST(f(id) AS INT) + id < 9000"];
    for hint in ["", "cannot_fail"] {
        session.run(&format!("SET short_circuit.function.f = '{hint}'")).await;
        for condition in [
            format!("id % 3 = 0 AND {first} AND {second}"),
            format!("{first} AND id % 3 = 0 AND {second}"),
        ] {
            assert_eq!(
                session.rows(&format!("SELECT count(*) FROM t WHERE {condition}")).await,
                ["2999"]
            );
            assert_eq!(f.take_seen(), ids(30_000, |id| id % 3 == 0), "{condition}");
        }
    }
}

#[tokio::test]
async fn a_guard_is_evaluated_once() {
    let session = with_ids(100).await;
    let g = Spy::new("g", |id| id > 0).register(&session.ctx);
    session
        .run("SET short_circuit.function.g = 'cannot_fail';\nSET short_circuit.reorder = static")
        .await;
    session.run("COPY t TO '{tmp}/t.parquet';\nCREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/t.parquet'").await;
    for (table, pushdown) in [("t", false), ("p", false), ("p", true)] {
        session
            .run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        assert_eq!(
            session
                .rows(&format!("SELECT count(*) FROM {table} WHERE g(id) AND 100 / id > 9"))
                .await,
            ["10"]
        );
        assert_eq!(g.take_seen(), ids(100, |_| true), "{table}, {pushdown}");
    }
}

#[tokio::test]
async fn a_call_behind_a_struct_field_runs_once() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |_| true).register(&session.ctx);
    session.run("CREATE TABLE nested AS SELECT id, named_struct('k', id % 4) AS tag FROM t").await;
    session.run("SELECT id FROM nested WHERE tag['k'] = 1 AND f(id)").await;
    assert_eq!(f.take_seen(), ids(100, |id| id % 4 == 1));
}

#[tokio::test]
async fn coalesce_evaluates_each_argument_once_and_only_where_needed() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    let g = Spy::new("g", |_| true).register(&session.ctx);
    for call in ["coalesce(?, g(id), false)", "nvl(?, g(id))", "ifnull(?, g(id))"] {
        session.run(&format!("SELECT {} FROM t", call.replace('?', "nullif(f(id), false)"))).await;
        assert_eq!(f.take_seen(), ids(100, |_| true), "{call}");
        assert_eq!(g.take_seen(), ids(100, |id| id % 2 == 1), "{call}");
    }
}

#[tokio::test]
async fn a_dictionary_is_judged_once_per_value_in_use() {
    let session = with_ids(0).await;
    let f = Spy::new("f", |value| value < 3).register(&session.ctx);
    // Ten batches, cut from one, so that they share its dictionary.
    session
        .run(
            "CREATE TABLE d AS SELECT value AS id, arrow_cast(value % 10, 'Dictionary(Int8, Int64)') AS x FROM range(5000);
             SET datafusion.execution.batch_size = 500",
        )
        .await;
    assert_eq!(session.rows("SELECT count(*) FROM d WHERE id % 2 = 0 AND f(x)").await, ["1000"]);
    assert_eq!(f.take_seen(), [0, 2, 4, 6, 8]);
}

#[tokio::test]
async fn prepared_statements_and_data_frames_are_guarded() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |_| true).register(&session.ctx);
    session.run("PREPARE q(BIGINT) AS SELECT count(*) FROM t WHERE id % 4 <> $1 AND f(id) AND 8 / (id % 4 - $1) > 0").await;
    for skipped in [0, 1] {
        assert_eq!(
            session.rows(&format!("EXECUTE q({skipped})")).await,
            [(75 - 25 * skipped).to_string()]
        );
        assert_eq!(f.take_seen(), ids(100, |id| id % 4 != skipped));
    }

    let frame = session.ctx.table("t").await.unwrap().filter(col("id").not_eq(lit(0))).unwrap();
    assert_eq!(frame.filter((lit(100) / col("id")).gt(lit(9))).unwrap().count().await.unwrap(), 10);
}

#[tokio::test]
async fn explain_analyze_shows_what_was_skipped() {
    let session = with_ids(100).await;
    Spy::new("f", |id| id < 4).register(&session.ctx);
    let sql = "SELECT id FROM t WHERE f(id) AND id < 10";
    let analyzed = session.analyze(sql).await;
    assert_has(&analyzed, "f(id) {place=2, barrier=pinned, evaluated=10, decided=6, time=");
    assert_has(&analyzed, "id < 10 {place=1, evaluated=100, decided=90, time=");
    assert_lacks(&session.explain(sql).await, "evaluated=");
}

#[cfg(feature = "datafusion-56")]
#[tokio::test]
async fn an_asof_join_copies_nothing_risky_to_its_other_side() {
    let session = with_ids(0).await;
    session.run("CREATE TABLE a(k INT, at INT) AS VALUES (1, 5), (20, 5);\nCREATE TABLE b(k INT, at INT) AS VALUES (0, 1), (1, 2)").await;
    let sql = "SELECT a.k, b.at FROM a ASOF JOIN b MATCH_CONDITION (a.at >= b.at) ON a.k = b.k WHERE 10 / a.k > 1";
    assert_eq!(session.rows(sql).await, ["1 2"]);
}

#[tokio::test]
async fn a_function_guards_a_later_condition_on_both_tables_of_a_join() {
    let session = with_ids(10).await;
    Spy::new("differ", |gap| gap != 0).register(&session.ctx);
    let condition = "differ(a.id - b.id) AND 9 / (a.id - b.id) > 4";
    for (rest, count) in [
        (format!("JOIN t b ON a.id % 2 = b.id % 2 OR a.id > b.id WHERE {condition}"), "9"),
        (format!("JOIN t b ON a.id / 2 = b.id / 2 AND {condition}"), "5"),
        (format!("LEFT JOIN t b ON {condition}"), "10"),
        (format!("LEFT JOIN t b ON a.id / 2 = b.id / 2 WHERE {condition}"), "5"),
        (format!("WHERE EXISTS (SELECT 1 FROM t b WHERE {condition})"), "9"),
    ] {
        let sql = format!("SELECT count(*) FROM t a {rest}");
        assert_eq!(session.rows(&sql).await, [count], "{sql}");
    }
}

#[tokio::test]
async fn a_later_condition_guards_if_it_only_repeats_a_call() {
    let session = with_ids(10).await;
    let odd = Spy::new("odd", |id| id % 2 == 1).register(&session.ctx);
    let condition = "6 / CAST(odd(id) AS INT) > 1 AND CAST(odd(id) AS INT) <> 0";
    assert_eq!(session.rows(&format!("SELECT count(*) FROM t WHERE {condition}")).await, ["5"]);
    assert_eq!(odd.take_seen(), ids(10, |_| true));

    // A row that has failed before the first call gets to neither.
    let sql = format!("SELECT count(*) FROM t WHERE 6 / id > 0 AND {condition}");
    assert!(session.try_rows(&sql).await.is_err());
    assert!(!odd.take_seen().contains(&0));
}
