//! A query starts from what the session's earlier ones have learned.

use short_circuit_sqllogictests::{Session, SimulatedClock, Spy};

use crate::with_ids;

const ROWS: usize = 5000;
const WORST_FIRST: &str = "SELECT count(*) FROM t WHERE slow(id) AND quick(id)";

/// A table of one batch, and `slow`. `quick` passes one row in ten.
async fn dashboard() -> (Session, Spy) {
    let session = with_ids(ROWS as i64).await;
    let clock = SimulatedClock::install(&session.ctx);
    Spy::new("quick", |id| id % 10 == 0).costing(&clock, 0, 10).register(&session.ctx);
    let slow = Spy::new("slow", |id| id % 7 > 0).costing(&clock, 0, 1000).register(&session.ctx);
    session.run("SET short_circuit.function.quick = 'harmless'").await;
    (session, slow)
}

async fn rows_seen(session: &Session, slow: &Spy, sql: &str) -> usize {
    session.rows(sql).await;
    slow.take_seen().len()
}

#[tokio::test]
async fn the_second_run_has_the_best_order_from_its_first_row() {
    let (session, slow) = dashboard().await;
    assert_eq!(rows_seen(&session, &slow, WORST_FIRST).await, ROWS);
    for sql in [WORST_FIRST, "SELECT id FROM t WHERE id >= 0 AND slow(id) AND quick(id)"] {
        assert_eq!(rows_seen(&session, &slow, sql).await, ROWS / 10, "{sql}");
    }
}

#[tokio::test]
async fn an_execute_gains_from_one_with_other_parameters() {
    let (session, slow) = dashboard().await;
    session.run("PREPARE q(BIGINT) AS SELECT id FROM t WHERE slow(id) AND quick(id + $1)").await;
    assert_eq!(rows_seen(&session, &slow, "EXECUTE q(1)").await, ROWS);
    assert_eq!(rows_seen(&session, &slow, "EXECUTE q(2)").await, ROWS / 10);
}

#[tokio::test]
async fn a_setting_or_a_barrier_keeps_the_written_order() {
    for setting in ["remember = false", "reorder = static", "function.quick = 'pinned'"] {
        let (session, slow) = dashboard().await;
        rows_seen(&session, &slow, WORST_FIRST).await;
        session.run(&format!("SET short_circuit.{setting}")).await;
        assert_eq!(rows_seen(&session, &slow, WORST_FIRST).await, ROWS, "{setting}");
    }
}

#[tokio::test]
async fn another_session_learns_for_itself() {
    for _ in 0..2 {
        let (session, slow) = dashboard().await;
        assert_eq!(rows_seen(&session, &slow, WORST_FIRST).await, ROWS);
    }
}

#[tokio::test]
async fn a_remembered_order_breaks_no_guard() {
    let (session, _) = dashboard().await;
    let sql = "SELECT count(*) FROM t WHERE slow(id) AND quick(id * 7 / (id % 7))";
    session.run("CREATE VIEW all_ids AS SELECT value AS id FROM range(5000)").await;
    session.run("DELETE FROM t WHERE id % 7 = 0").await;
    let expected = session.rows(sql).await;
    assert_eq!(session.rows(&sql.replace("FROM t", "FROM all_ids")).await, expected);
}
