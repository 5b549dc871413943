//! A call that is written several times in an operator runs once a row, and only where needed.

use short_circuit_sqllogictests::{Session, Spy};

use crate::{assert_has, ids, with_ids};

const ROWS: i64 = 1000;

/// `t` in memory and `p` in Parquet, with `f`, on a session and on stock DataFusion.
async fn sessions() -> ([Session; 2], Spy) {
    let sessions = [Session::new(), Session::stock()];
    let f = Spy::new("f", |id| id % 2 == 0);
    for session in &sessions {
        session.ctx.register_udf(f.function());
        session
            .run(&format!(
                "CREATE TABLE t AS SELECT value AS id FROM range({ROWS});
                 COPY t TO '{{tmp}}/t.parquet';
                 CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{{tmp}}/t.parquet'"
            ))
            .await;
    }
    (sessions, f)
}

/// In each query, `f` sees the ids that are `needed`, once, and the rows are stock's.
async fn assert_once_a_row(queries: &[&str], needed: fn(i64) -> bool) {
    let ([ours, stock], f) = sessions().await;
    for partitions in [1, 4] {
        ours.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        for sql in queries.iter().flat_map(|query| ["t", "p"].map(|t| query.replace('?', t))) {
            let mut rows = ours.rows(&sql).await;
            assert_eq!(f.take_seen(), ids(ROWS, needed), "{sql}\n{}", ours.explain(&sql).await);
            let mut expected = stock.rows(&sql).await;
            f.take_seen();
            rows.sort();
            expected.sort();
            assert_eq!(rows, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_shared_call_runs_on_the_rows_that_any_of_its_readers_needs() {
    let queries = [
        "SELECT id < 300 AND f(id), id BETWEEN 200 AND 499 AND NOT f(id) FROM ?",
        "SELECT CASE WHEN id < 300 THEN f(id) END, CASE WHEN id >= 500 THEN NULL ELSE NOT f(id) END FROM ?",
        "SELECT CASE WHEN id < 300 AND f(id) THEN 1 WHEN id < 500 AND NOT f(id) THEN 2 END FROM ?",
        "SELECT coalesce(nullif(id >= 300, false), f(id)), id >= 500 OR f(id) FROM ?",
        "SELECT count(*) FILTER (WHERE id < 300 AND f(id)), sum(id) FILTER (WHERE id < 500 AND f(id)) FROM ?",
        "SELECT bool_or(f(id)) FILTER (WHERE id < 300), count(id < 500 AND f(id)) FROM ? GROUP BY id % 7",
        "SELECT id < 300 AND f(id), count(*) FILTER (WHERE id < 500 AND f(id)) FROM ? GROUP BY 1",
        "SELECT id FROM ? WHERE (id < 300 AND f(id)) OR (id < 500 AND (id % 5 = 0) = f(id))",
    ];
    assert_once_a_row(&queries, |id| id < 500).await;
}

#[tokio::test]
async fn thirty_filters_or_branches_call_it_once() {
    let each = |item: fn(i64) -> String, glue| (1..=30).map(item).collect::<Vec<_>>().join(glue);
    let filters = each(|n| format!("count(*) FILTER (WHERE id < {n}0 AND f(id))"), ", ");
    let branches = each(|n| format!("WHEN id < {n}0 AND f(id) THEN {n}"), " ");
    let queries = [
        &format!("SELECT {filters} FROM ?"),
        &format!("SELECT {filters} FROM ? GROUP BY id % 7"),
        &format!("SELECT sum(CASE {branches} END) FROM ?"),
    ];
    assert_once_a_row(&queries.map(String::as_str), |id| id < 300).await;
}

#[tokio::test]
async fn a_filter_hands_its_values_to_the_operator_above() {
    let view = "(SELECT id, CAST(f(id) AS INT) * id AS v FROM ? WHERE id < 500)";
    let queries = [
        &format!("SELECT v FROM {view} WHERE v > 10"),
        &format!("SELECT id, v + 1 FROM {view} WHERE v > 10 AND v < 400"),
        &format!("SELECT sum(v) FROM {view} WHERE v > 10"),
        &format!("SELECT v, count(*) FROM {view} WHERE v > 10 GROUP BY v"),
        &format!("SELECT v FROM {view} WHERE v > 10 ORDER BY v DESC LIMIT 3"),
        &"SELECT f(id) FROM ? WHERE id < 500 AND f(id) = (id % 5 = 0)".to_owned(),
    ];
    assert_once_a_row(&queries.map(String::as_str), |id| id < 500).await;
}

#[tokio::test]
async fn each_volatile_call_has_its_own_value() {
    let session = with_ids(10).await;
    let v = Spy::new("v", |_| true).volatile().register(&session.ctx);
    session.run("SELECT id < 2 AND v(id), id < 3 AND v(id) FROM t").await;
    assert_eq!(v.take_seen(), [0, 0, 1, 1, 2]);
}

#[tokio::test]
async fn explain_analyze_gives_a_shared_value_its_own_rows_and_time() {
    let ([ours, _], _) = sessions().await;
    let plan = ours.analyze("SELECT id < 300 AND f(id), id < 500 AND NOT f(id) FROM t").await;
    assert_has(&plan, "WITH [$1 = f(id) {rows=500, time=");
}

#[tokio::test]
async fn handing_over_keeps_an_equality_that_a_sort_relies_on() {
    let session = with_ids(100).await;
    session.run("SET datafusion.execution.target_partitions = 4").await;
    session.run("SET datafusion.execution.batch_size = 3").await;
    let sql = "SELECT b.id % 7, character_length(to_hex(a.id)) AS n, b.id, a.id FROM t a, t b
      WHERE character_length(to_hex(a.id)) = b.id AND a.id > b.id
        AND 100 / (a.id - b.id) <> character_length(to_hex(a.id)) ORDER BY 1, 2, 3, 4 LIMIT 2";
    assert_eq!(session.rows(sql).await, ["1 1 1 2", "1 1 1 3"]);
}

#[tokio::test]
async fn a_call_is_not_made_again_when_another_part_of_its_argument_fails() {
    let ([ours, _], f) = sessions().await;
    // Otherwise the second argument would go first, and nothing would fail.
    ours.run("SET short_circuit.reorder = 'off'").await;
    for condition in [
        "(f(id) AND 100 / (id - 4) > 1) OR id = 4",
        "NOT (f(id) AND 100 / (id - 4) > 1) AND id <> 4",
        "100 / (id - 5 + CAST(f(id) AS INT)) > 1 OR id IN (4, 5)",
        "CASE WHEN f(id) THEN 100 / (id - 4) END > 1 OR 100 / (id - 6) < 0",
    ] {
        let queries =
            [format!("SELECT id FROM t WHERE {condition}"), format!("SELECT {condition} FROM t")];
        for hint in ["pinned", "harmless", "expensive, cannot_fail"] {
            ours.run(&format!("SET short_circuit.function.f = '{hint}'")).await;
            for sql in &queries {
                ours.rows(sql).await;
                assert_eq!(f.take_seen(), ids(ROWS, |_| true), "{hint}: {sql}");
            }
        }
    }
}
