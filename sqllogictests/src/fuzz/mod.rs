//! Checks random SQL against the contract's row-at-a-time reference.

mod broad;
mod deep;
mod expr;
mod generate;
mod keys;
mod query;
mod setup;
mod wide;

use std::panic::AssertUnwindSafe;

use fastrand::Rng;
use futures::FutureExt;

use self::expr::Reading;
use self::query::{Query, Rows};
use self::setup::{any_copy, create_table, shuffle_settings, text};
use crate::plans::is_past_the_limits_of_async_calls;
use crate::{Session, Spy};

pub const QUERIES_PER_SEED: u64 = 50;

/// A query's sorted rows, or its error.
type Outcome = Result<Vec<String>, String>;

/// How the queries of a run came out.
#[derive(Debug, Default)]
pub struct Tally {
    pub had_to_succeed: u64,
    pub had_to_fail: u64,
    pub could_do_either: u64,
    /// Departures from the reference that the contract lists under its limits.
    pub key_errors_raised: u64,
    pub key_errors_dropped: u64,
    /// Errors that the limits of async calls allow.
    pub async_errors_raised: u64,
    /// Queries that go wrong for some other reason than a guard, and do so on stock DataFusion too.
    pub stock_faults: u64,
    /// Queries that would be compared with stock DataFusion, which cannot run them.
    pub without_an_answer: u64,
    pub violations: Vec<String>,
}

/// Makes two tables from `seed` and runs [`QUERIES_PER_SEED`] queries on them.
pub async fn run(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let session = setup::session(seed);
    // Enough rows in `t`, now and then, for an order to be learned.
    let len = if rng.u8(..4) == 0 { 400 } else { rng.i64(3..20) };
    let t = create_table(&session, "t", len, &mut rng).await;
    let u = create_table(&session, "u", rng.i64(3..20), &mut rng).await;

    for _ in 0..QUERIES_PER_SEED {
        let settings = shuffle_settings(&session, &mut rng);
        let query = Query::random(&mut rng, &t, &u);
        let [t_name, u_name] = ["t", "u"].map(|name| any_copy(name, &mut rng));
        let sql = query.sql(&t_name, &u_name);

        let (strict, lenient) =
            (query.read(&t, &u, Reading::Strict), query.read(&t, &u, Reading::Lenient));
        *match (&strict, &lenient) {
            (Ok(_), _) => &mut tally.had_to_succeed,
            (_, Err(_)) => &mut tally.had_to_fail,
            _ => &mut tally.could_do_either,
        } += 1;
        let case = format!("seed {seed}, settings {settings:?}");
        check_plan(&session, &sql, &case, tally).await;
        let actual = run_catching_panics(&session, &sql).await;
        let mut violation = judge(&actual, strict.is_ok(), lenient);
        if violation.is_some() {
            let limits = query.key_limits(&t, &u);
            let without_key_errors = query.read(&t, &u, Reading::WithoutKeyErrors);
            if limits.may_raise && actual.as_ref().is_err_and(|error| is_data_error(error)) {
                (tally.key_errors_raised, violation) = (tally.key_errors_raised + 1, None);
            } else if limits.may_drop && judge(&actual, true, without_key_errors).is_none() {
                (tally.key_errors_dropped, violation) = (tally.key_errors_dropped + 1, None);
            } else if is_allowed_of_an_async_call(&session, &sql, &actual).await {
                (tally.async_errors_raised, violation) = (tally.async_errors_raised + 1, None);
            } else if is_stocks_fault(&session, &sql, &actual).await {
                (tally.stock_faults, violation) = (tally.stock_faults + 1, None);
            }
        }
        tally.violations.extend(violation.map(|what| format!("{case}\n{sql}\n{what}")));
    }
}

/// The same for deep queries, which all have to succeed.
pub async fn run_deep(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let session = setup::session(seed);
    for name in deep::TABLES {
        create_table(&session, name, rng.i64(4..12), &mut rng).await;
    }
    let plain = setup::plain(&session);
    for _ in 0..QUERIES_PER_SEED {
        let settings = shuffle_settings(&session, &mut rng);
        let deep::Twins { risky, total } = deep::Twins::random(&mut rng);
        let case = format!("seed {seed}, settings {settings:?}");
        check_plan(&session, &risky, &case, tally).await;
        compare(&session, &plain, [&risky, &total], &case, tally).await;
    }
}

/// The same for wide queries, which have to succeed if they do on stock DataFusion.
pub async fn run_wide(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let session = setup::session(seed);
    session.run(wide::TABLES).await;
    let plain = setup::plain(&session);
    for _ in 0..QUERIES_PER_SEED {
        let sql = wide::random_query(&mut rng);
        let settings = shuffle_settings(&session, &mut rng);
        let case = format!("seed {seed}, settings {settings:?}");
        check_plan(&session, &sql, &case, tally).await;
        compare(&session, &plain, [&sql, &sql], &case, tally).await;
    }
}

/// The same for broad queries, which all have to succeed, and to call a spy once a row at most.
pub async fn run_broad(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let session = setup::session(seed);
    session.run(&broad::tables(&mut rng)).await;
    let spy = Spy::new(broad::SPY, |id| id % 3 == 0).register(&session.ctx);
    let plain = setup::plain(&session);
    if setup::is_async(seed) {
        spy.clone().register_async(&session.ctx);
    }
    for _ in 0..QUERIES_PER_SEED {
        let sql = broad::random_query(&mut rng);
        let settings = shuffle_settings(&session, &mut rng);
        let case = format!("seed {seed}, settings {settings:?}");
        check_plan(&session, &sql, &case, tally).await;
        spy.take_seen();
        compare(&session, &plain, [&sql, &broad::total(&sql)], &case, tally).await;
        if let Some([id, _]) = spy.take_seen().array_windows().find(|[a, b]| a == b) {
            tally.violations.push(format!("{case}\n{sql}\nthe spy saw {id} twice"));
        }
    }
}

/// A panic is left to the run of the query itself to report.
async fn check_plan(session: &Session, sql: &str, case: &str, tally: &mut Tally) {
    let faults =
        AssertUnwindSafe(session.plan_faults(sql)).catch_unwind().await.unwrap_or_default();
    tally.violations.extend(faults.first().map(|fault| format!("{case}\n{sql}\n{fault}")));
}

/// Holds `sql` in `session` to the answer that `plain` gives to `equivalent`.
async fn compare(
    session: &Session,
    plain: &Session,
    [sql, equivalent]: [&str; 2],
    case: &str,
    tally: &mut Tally,
) {
    let Ok(expected) = run_catching_panics(plain, equivalent).await else {
        tally.without_an_answer += 1;
        return;
    };
    tally.had_to_succeed += 1;
    let actual = run_catching_panics(session, sql).await;
    let violation = match &actual {
        Ok(actual) if *actual == expected => return,
        Ok(actual) => format!("wrong rows: {actual:?}, not {expected:?}"),
        Err(error) => format!("invented error: {error}"),
    };
    if is_allowed_of_an_async_call(session, sql, &actual).await {
        tally.async_errors_raised += 1;
    } else if is_stocks_fault(session, sql, &actual).await
        || is_alike_on_stock(session, equivalent, &actual).await
    {
        tally.stock_faults += 1;
    } else {
        tally.violations.push(format!("{case}\n{sql}\n{violation}"));
    }
}

/// What is wrong with `actual`, if anything.
fn judge(actual: &Outcome, must_succeed: bool, expected: Rows) -> Option<String> {
    match (actual, expected) {
        (Ok(actual), Ok(expected)) => {
            let actual =
                sorted(actual.iter().map(|row| row.replace("true", "1").replace("false", "0")));
            let expected = sorted(
                expected.iter().map(|row| row.iter().map(text).collect::<Vec<_>>().join(" ")),
            );
            (actual != expected).then(|| format!("wrong rows: {actual:?}, not {expected:?}"))
        }
        (Ok(_), Err(_)) => Some("swallowed error".to_owned()),
        (Err(error), _) => {
            (must_succeed || !is_data_error(error)).then(|| format!("invented error: {error}"))
        }
    }
}

fn is_data_error(error: &str) -> bool {
    ["Divide by zero", "Cannot cast string", "DivideByZero"]
        .iter()
        .any(|cause| error.contains(cause))
}

/// Whether the query fails as the limits in `docs/paid-calls.md` say that it may.
async fn is_allowed_of_an_async_call(session: &Session, sql: &str, actual: &Outcome) -> bool {
    actual.as_ref().is_err_and(|error| is_data_error(error) || error.contains("async functions"))
        && is_past_the_limits_of_async_calls(&session.ctx, sql).await
}

/// Whether the query fails on stock DataFusion in the same way, and not for want of a guard.
async fn is_stocks_fault(session: &Session, sql: &str, actual: &Outcome) -> bool {
    actual.as_ref().is_err_and(|error| !is_data_error(error))
        && is_alike_on_stock(session, sql, actual).await
}

async fn is_alike_on_stock(session: &Session, sql: &str, actual: &Outcome) -> bool {
    session.run("SET short_circuit.mode = 'disable'").await;
    match (actual, run_catching_panics(session, sql).await) {
        (Err(error), Err(on_stock)) => error.lines().next() == on_stock.lines().next(),
        (_, on_stock) => *actual == on_stock,
    }
}

async fn run_catching_panics(session: &Session, sql: &str) -> Outcome {
    match AssertUnwindSafe(session.try_rows(sql)).catch_unwind().await {
        Ok(rows) => {
            rows.map(|rows| sorted(rows.into_iter())).map_err(|e| e.find_root().to_string())
        }
        Err(_) => Err("a panic".to_owned()),
    }
}

fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows: Vec<String> = rows.collect();
    rows.sort();
    rows
}

fn pick<'a>(choices: &[&'a str], rng: &mut Rng) -> &'a str {
    choices[rng.usize(..choices.len())]
}
