//! An async function is called for the undecided rows alone.

use short_circuit_sqllogictests::{Session, Spy};

use crate::{assert_has, ids, with_ids};

async fn with_remote() -> (Session, Spy) {
    let session = with_ids(100).await;
    let spy = Spy::new("remote", |id| id % 2 == 0).register_async(&session.ctx);
    session.run("SET short_circuit.reorder = speculative;\nSET short_circuit.function.remote = 'cheap, cannot_fail'").await;
    (session, spy)
}

#[tokio::test]
async fn it_is_called_only_for_undecided_rows() {
    let (session, remote) = with_remote().await;
    for partitions in [1, 4] {
        session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        for (sql, count) in [
            ("SELECT id FROM t WHERE id < 30 AND remote(id)", 15),
            ("SELECT id FROM t WHERE remote(id) AND id < 30", 15),
            ("SELECT id FROM t WHERE id >= 30 OR remote(id)", 85),
            ("SELECT id FROM t WHERE remote(id) OR id >= 30", 85),
            ("SELECT id FROM t WHERE id > 89 OR (id < 30 AND NOT remote(id))", 25),
            ("SELECT id FROM t WHERE id < 30 AND remote(id) AND 9 / (id % 2 - 1) < 0", 15),
            ("SELECT id FROM t WHERE id >= 30 OR remote(id) OR 9 / (id % 2) < 0", 85),
            ("SELECT id FROM t WHERE id >= 30 OR remote(id) IN (SELECT id >= 0 FROM t)", 85),
            (
                "SELECT id FROM t WHERE CASE WHEN id < 30 THEN remote(id) NOT IN (SELECT id >= 0 FROM t) END",
                15,
            ),
            ("SELECT id < 30 AND remote(id) FROM t", 100),
            ("SELECT CASE WHEN id >= 30 THEN NULL ELSE remote(id) END FROM t", 100),
            ("SELECT CASE id / 30 WHEN 0 THEN remote(id) END FROM t", 100),
            ("SELECT CASE WHEN id >= 30 THEN 0 WHEN remote(id) THEN 1 END FROM t", 100),
            ("SELECT if(id < 30, remote(id), false) FROM t", 100),
            ("SELECT coalesce(nullif(id >= 30, false), remote(id)) FROM t", 100),
            ("SELECT nvl(nullif(id >= 30, false), remote(id)) FROM t", 100),
            ("SELECT count(*) FILTER (WHERE id < 30 AND remote(id)) FROM t", 1),
            ("SELECT bool_or(remote(id)) FILTER (WHERE id < 30) FROM t", 1),
            (
                "SELECT id % 3, count(DISTINCT remote(id)) FILTER (WHERE id < 30) FROM t GROUP BY 1",
                3,
            ),
            ("SELECT sum(CASE WHEN id < 30 THEN CAST(remote(id) AS INT) END) FROM t", 1),
            ("SELECT id FROM t GROUP BY id HAVING max(id) < 30 AND remote(id)", 15),
            ("SELECT id FROM t GROUP BY id HAVING remote(min(id)) OR max(id) >= 30", 85),
            ("SELECT id FROM t QUALIFY row_number() OVER (ORDER BY id) <= 30 AND remote(id)", 15),
        ] {
            assert_eq!(session.rows(sql).await.len(), count, "{sql}");
            assert_eq!(remote.take_seen(), ids(30, |_| true), "{sql}");
        }
    }
}

#[tokio::test]
async fn it_is_not_called_when_every_row_is_decided() {
    let (session, remote) = with_remote().await;
    assert_eq!(
        session.rows("SELECT count(*) FROM t WHERE id % 200 < 100 OR remote(id)").await,
        ["100"]
    );
    assert_eq!(remote.take_calls(), Vec::<Vec<i64>>::new());
}

#[tokio::test]
async fn a_join_guards_the_built_ins_beside_it() {
    let (session, remote) = with_remote().await;
    let view = "(SELECT id, remote(id) AS r FROM t)";
    for (rows, count) in [
        (format!("{view} a JOIN range(#, 10) ON id = value WHERE (50 / id > 9) = r"), "4"),
        ("(SELECT id, 50 / id > 9 AND remote(id) AS r FROM t) JOIN range(#, 10) ON id = value WHERE r".to_owned(), "2"),
    ] {
        let sql = format!("SELECT count(*) FROM {rows}");
        assert_eq!(session.rows(&sql.replace('#', "1")).await, [count], "{sql}");
        assert!(remote.take_seen().is_sorted_by(|a, b| a < b), "{sql}");
        let error = session.try_rows(&sql.replace('#', "0")).await.unwrap_err();
        assert_has(&error.to_string(), "Divide by zero");
        remote.take_seen();
    }
}

#[tokio::test]
async fn its_arguments_are_guarded_and_its_result_may_be_inlined() {
    let (session, _) = with_remote().await;
    assert_eq!(
        session.rows("SELECT count(*) FROM t WHERE id = 0 OR remote(50 / id)").await,
        ["67"]
    );
    let inlined =
        "SELECT id > 0 AND 50 / id > 9 AND r FROM (SELECT id, remote(id) AS r FROM t) LIMIT 3";
    assert_eq!(session.rows(inlined).await, ["false", "false", "true"]);
    let filtered =
        "SELECT id FROM (SELECT id, remote(id) AS r FROM t) WHERE id = 0 OR (50 / id > 9 AND r)";
    assert_eq!(session.rows(filtered).await, ["0", "2", "4"]);
}

#[tokio::test]
async fn a_call_and_its_guards_run_once_a_row_without_the_cache() {
    let (session, remote) = with_remote().await;
    let guard = Spy::new("guard", |id| id < 30).register(&session.ctx);
    session.run("SET short_circuit.cache_size = 0").await;
    for sql in [
        "SELECT id FROM t WHERE guard(id) AND CAST(remote(id) AS INT) BETWEEN 1 AND 9",
        "SELECT id FROM t WHERE guard(id) AND (remote(id) OR remote(id) IS NULL OR id = 50)",
        "SELECT id FROM t WHERE guard(id) AND CAST(remote(id) AS INT) IN (1, 2, 3)",
        "SELECT remote(id), NOT remote(id) FROM t WHERE guard(id) AND remote(id)",
        "SELECT r FROM (SELECT id, remote(id) AS r FROM t WHERE guard(id)) WHERE r",
        "SELECT CASE WHEN guard(id) THEN coalesce(remote(id), false) END FROM t",
        "SELECT guard(id) AND remote(id), CASE WHEN guard(id) THEN remote(id) END FROM t",
        "SELECT min(remote(id)) FILTER (WHERE guard(id)), max(guard(id) AND remote(id)) FROM t",
    ] {
        session.rows(sql).await;
        assert_eq!(remote.take_seen(), ids(30, |_| true), "{sql}");
        assert_eq!(guard.take_seen(), ids(100, |_| true), "{sql}");
    }
}

#[tokio::test]
async fn one_call_guards_or_feeds_another() {
    let (session, remote) = with_remote().await;
    let second = Spy::new("second", |id| id % 4 == 0).register_async(&session.ctx);
    for sql in [
        "SELECT count(*) FROM t WHERE remote(id) AND second(id)",
        "SELECT count(*) FROM t WHERE CASE WHEN remote(id) THEN second(id) END",
        "SELECT count(*) FILTER (WHERE remote(id) AND second(id)) FROM t",
        "SELECT sum(CAST(second(id) AS INT)) FILTER (WHERE remote(id)) FROM t",
        "SELECT count(*) FROM t WHERE second(CASE WHEN remote(id) THEN id END)",
    ] {
        assert_eq!(session.rows(sql).await, ["25"], "{sql}");
        assert_eq!(remote.take_seen(), ids(100, |_| true), "{sql}");
        assert_eq!(second.take_seen(), ids(100, |id| id % 2 == 0), "{sql}");
    }
}

#[tokio::test]
async fn it_guards_a_later_item_of_a_view_within_an_or() {
    let (session, _) = with_remote().await;
    let sql = "SELECT id FROM (SELECT id, 10 / (id - 1) AS part FROM t WHERE id < 8)
        WHERE id < 7 AND (remote(id) AND part > 2 OR id = 5) ORDER BY id";
    assert_eq!(session.rows(sql).await, ["2", "4", "5"]);
}

#[tokio::test]
async fn a_volatile_one_is_called_for_every_row_that_reaches_it() {
    let session = with_ids(100).await;
    let send = Spy::new("send", |_| true).volatile().register_async(&session.ctx);
    let coin = Spy::new("coin", |id| id < 30).volatile().register(&session.ctx);
    for sql in [
        "SELECT id FROM t WHERE coin(id) AND send(id % 2)",
        "SELECT id FROM t WHERE NOT coin(id) OR send(id % 2)",
        "SELECT CASE WHEN coin(id) THEN send(id % 2) END FROM t",
    ] {
        session.rows(sql).await;
        assert_eq!((coin.take_seen().len(), send.take_seen().len()), (100, 30), "{sql}");
    }
}

#[tokio::test]
async fn its_error_surfaces_unless_another_argument_decides_the_row() {
    let session = with_ids(100).await;
    Spy::failing("remote", |id| (id != 7).then_some(true)).register_async(&session.ctx);
    let error = session.try_rows("SELECT id FROM t WHERE id < 9 AND remote(id)").await.unwrap_err();
    assert_eq!(error.find_root().strip_backtrace(), "Execution error: remote failed on 7");
    let saved = "SELECT count(*) FROM t WHERE remote(id) OR 14 / (id + 7) = 1";
    assert_eq!(session.rows(saved).await, ["100"]);
}

#[tokio::test]
async fn explain_analyze_gives_the_rows_and_the_calls() {
    let (session, _) = with_remote().await;
    let report = session.analyze("SELECT id FROM t WHERE id >= 30 OR remote(id % 10)").await;
    assert_has(&report, "$1 = remote(id % 10) {rows=30, calls=10, ");
    assert_has(&report, "called_rows=10");
    assert_has(&report, "spared_rows=20");
}

#[tokio::test]
async fn it_can_be_compared_with_any_row_of_a_subquery() {
    let (session, remote) = with_remote().await;
    let sql = "SELECT count(*) FROM t WHERE id < 30 AND CAST(remote(id) AS INT) > ANY (SELECT u.id FROM t u)";
    assert_eq!(session.rows(sql).await, ["15"]);
    assert_eq!(remote.take_seen(), ids(30, |_| true));
}

#[tokio::test]
async fn the_column_that_it_adds_to_an_outer_join_does_not_reach_the_next_join() {
    let (session, _) = with_remote().await;
    let sql = "SELECT count(*), sum(c.next) FROM t a FULL JOIN t b ON a.id = b.id AND remote(b.id) \
               RIGHT JOIN (SELECT id, id + 1 AS next FROM t) c ON b.id = c.id WHERE a.id < 10 AND c.next * a.id <> 1";
    assert_eq!(session.rows(sql).await, ["5 25"]);
}
