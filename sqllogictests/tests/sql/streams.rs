//! Tables that cannot be read twice.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use short_circuit_sqllogictests::{Counted, Session};
use tempfile::TempDir;

const ROWS: usize = 200_000;

/// Adds `n`, and a stream `f` on a pipe that nobody writes to yet.
async fn with_a_stream(session: Session, folder: &TempDir) -> Session {
    let pipe = folder.path().join("pipe");
    assert!(pipe.exists() || Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let script = format!(
        "CREATE UNBOUNDED EXTERNAL TABLE f(k INT, s VARCHAR) STORED AS CSV LOCATION '{}'
           OPTIONS ('format.has_header' 'false');
         CREATE TABLE n(id INT, v INT) AS VALUES (1, 7)",
        pipe.display()
    );
    session.run(&script).await;
    session
}

#[tokio::test]
async fn a_join_with_a_key_that_fails_gets_every_row_of_a_pipe() {
    for sql in [
        "SELECT f.k FROM n JOIN f ON n.id = f.k AND CAST(f.s AS INT) = n.v",
        "SELECT f.k FROM n, f WHERE CAST(f.s AS INT) = n.v AND n.id = f.k",
        "SELECT k FROM f WHERE EXISTS (SELECT 1 FROM n WHERE n.id = f.k AND CAST(f.s AS INT) = n.v)",
    ] {
        let folder = TempDir::new().unwrap();
        let (session, pipe) =
            (with_a_stream(Session::new(), &folder).await, folder.path().join("pipe"));
        std::thread::spawn(move || {
            let mut pipe = std::fs::OpenOptions::new().write(true).open(pipe).unwrap();
            pipe.write_all(format!("0,x\n{}", "1,7\n".repeat(ROWS)).as_bytes()).unwrap();
        });
        // A second reader might wait for ever.
        let rows = tokio::time::timeout(Duration::from_secs(300), session.rows(sql)).await;
        assert_eq!(rows.expect(sql).len(), ROWS, "{sql}");
    }
}

#[tokio::test]
async fn a_correlated_aggregate_plans_over_a_stream() {
    let folder = TempDir::new().unwrap();
    for session in [Session::stock(), Session::new()] {
        let session = with_a_stream(session, &folder).await;
        for sql in [
            "SELECT k, (SELECT sum(10 / v) FROM n WHERE n.id = f.k) FROM f",
            "SELECT k FROM f WHERE k > 0 AND (SELECT max(10 / v) FROM n WHERE n.id = f.k) > 0",
        ] {
            let plan = session.explain(sql).await;
            assert_eq!(plan.matches("StreamingTableExec").count(), 1, "{plan}");
        }
    }
}

#[tokio::test]
async fn a_table_of_the_users_own_is_scanned_once() {
    let session = Session::new();
    let tables = "CREATE TABLE f(k INT, s VARCHAR) AS VALUES (0, 'x'), (1, '7');
                  CREATE TABLE n(id INT, v INT) AS VALUES (1, 7)";
    session.run(tables).await;
    let counted = Counted::register(&session.ctx, "f").await;
    for sql in [
        "SELECT f.k FROM n JOIN f_counted f ON n.id = f.k AND CAST(f.s AS INT) = n.v",
        "SELECT k FROM f_counted f WHERE (SELECT sum(10 / v) FROM n WHERE n.id = f.k) > 0",
        "SELECT CASE WHEN v > 0 THEN (SELECT max(2 / (k + 1)) FROM f_counted) - 1 END FROM n
         WHERE id < (SELECT max(2 / (k + 1)) FROM f_counted)",
    ] {
        assert_eq!(session.rows(sql).await, ["1"]);
        assert_eq!(counted.take_scans(), 1, "{sql}");
    }
}
