//! The SQL-level tests. They are one binary, since each links all of DataFusion.

mod async_functions;
mod cheap_first;
mod compat;
mod edge_values;
mod explaining;
mod exporting;
mod expressions;
mod files;
#[cfg(feature = "datafusion-55")]
mod json;
mod learning;
mod masking;
mod memory;
mod nothing_lost;
mod paid_calls;
mod paid_rounds;
mod panics;
mod profile;
mod providers;
mod random_queries;
mod raw_text;
mod registration;
mod remembering;
mod rule_joins;
mod rule_sets;
mod sharing;
mod size;
#[cfg(unix)]
mod streams;
mod tpc;
mod tries;
mod unions;
mod verifier;

use std::cell::RefCell;
use std::sync::Arc;

use short_circuit_sqllogictests::datafusion::arrow::array::{Int64Array, RecordBatch, StringArray};
use short_circuit_sqllogictests::{Session, datafusion};

/// A session with a table `t` of the ids below `rows`.
async fn with_ids(rows: i64) -> Session {
    let session = Session::new();
    session.run(&format!("CREATE TABLE t AS SELECT value AS id FROM range({rows})")).await;
    session
}

/// Our session and stock's, after `script`.
async fn both(script: &str) -> [Session; 2] {
    let sessions = [Session::new(), Session::stock()];
    for session in &sessions {
        session.run(script).await;
    }
    sessions
}

async fn sorted_rows(session: &Session, sql: &str) -> Vec<String> {
    let mut rows = session.rows(sql).await;
    rows.sort();
    rows
}

/// Gives the number of rows.
async fn assert_same_rows([ours, stock]: &[Session; 2], sql: &str) -> usize {
    let (found, expected) = (sorted_rows(ours, sql).await, sorted_rows(stock, sql).await);
    assert_eq!(found.iter().zip(&expected).find(|(a, b)| a != b), None, "{sql}");
    assert_eq!(found.len(), expected.len(), "{sql}");
    found.len()
}

/// Registers a table of `id` and the text `s`.
fn register_texts(sessions: &[Session; 2], name: &str, texts: &[Option<String>]) {
    let ids = Arc::new(Int64Array::from_iter_values(0..texts.len() as i64));
    let batch = RecordBatch::try_from_iter([
        ("id", ids as _),
        ("s", Arc::new(StringArray::from(texts.to_vec())) as _),
    ])
    .unwrap();
    sessions
        .iter()
        .for_each(|session| drop(session.ctx.register_batch(name, batch.clone()).unwrap()));
}

/// The ids below `rows` that pass `test`.
fn ids(rows: i64, test: impl Fn(i64) -> bool) -> Vec<i64> {
    (0..rows).filter(|&id| test(id)).collect()
}

/// What the log warns of on this thread while `run` runs.
async fn warnings_of(run: impl Future<Output = ()>) -> String {
    thread_local!(static WARNINGS: RefCell<String> = RefCell::default());
    struct Log;
    impl log::Log for Log {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            WARNINGS.with_borrow_mut(|warnings| *warnings += &format!("{}\n", record.args()));
        }
        fn flush(&self) {}
    }
    let _set_by_an_earlier_test = log::set_logger(&Log);
    log::set_max_level(log::LevelFilter::Warn);
    WARNINGS.take();
    run.await;
    WARNINGS.take()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

#[track_caller]
fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "`{part}` in:\n{text}");
}
