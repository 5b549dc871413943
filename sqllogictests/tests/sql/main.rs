//! The SQL-level tests. They are one binary, since each links all of DataFusion.

mod async_functions;
mod cheap_first;
mod edge_values;
mod explaining;
mod exporting;
mod expressions;
mod files;
mod learning;
mod masking;
mod nothing_lost;
mod paid_calls;
mod panics;
mod providers;
mod random_queries;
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
mod verifier;

use std::cell::RefCell;

use short_circuit_sqllogictests::{Session, datafusion};

/// A session with a table `t` of the ids below `rows`.
async fn with_ids(rows: i64) -> Session {
    let session = Session::new();
    session.run(&format!("CREATE TABLE t AS SELECT value AS id FROM range({rows})")).await;
    session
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
