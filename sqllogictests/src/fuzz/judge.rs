//! Runs a query, and holds its outcome to an expectation.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use super::fill::filling;
use super::{Subject, unread};
use crate::plans::limits;
use crate::{Excuse, Excuses, Session};

/// A query's rows, or its error.
pub type Outcome = Result<Vec<String>, String>;

/// A query that ends so has its rows compared in order.
pub const IN_ORDER: &str = "-- in order";

/// How the queries of a run came out.
#[derive(Debug, Default)]
pub struct Tally {
    pub had_to_succeed: u64,
    pub had_to_fail: u64,
    pub could_do_either: u64,
    /// Queries that would be compared with stock DataFusion, which cannot run them.
    pub without_an_answer: u64,
    pub excuses: Excuses,
    pub violations: Vec<String>,
}

pub enum Expected {
    Rows(Vec<String>),
    /// A row fails, but the answer can do without it.
    RowsOrError(Vec<String>),
    Error,
}

impl Expected {
    /// What follows from the answers of `oracle` with other numbers in place of the errors of `sql`.
    pub async fn by_filling(oracle: &Session, sql: &str) -> Option<Self> {
        let low = outcome(&filling(oracle, Some(1)), sql).await.ok()?;
        let high = outcome(&filling(oracle, Some(100)), sql).await.ok()?;
        Some(if low == high { Self::RowsOrError(low) } else { Self::Error })
    }

    /// The answer of `oracle`, or else what follows from its error.
    pub async fn as_on(oracle: &Session, sql: &str) -> Option<Self> {
        match outcome(oracle, sql).await {
            Ok(rows) => Some(Self::Rows(rows)),
            Err(error) if is_data_error(&error) => Self::by_filling(oracle, sql).await,
            Err(_) => None,
        }
    }

    /// What is wrong with `actual`, if anything.
    pub fn violation(&self, actual: &Outcome) -> Option<String> {
        match (self, actual) {
            (Self::Error, Ok(_)) => Some("swallowed error".to_owned()),
            (Self::Rows(expected) | Self::RowsOrError(expected), Ok(actual)) => {
                (actual != expected).then(|| format!("wrong rows: {actual:?}, not {expected:?}"))
            }
            (Self::Error | Self::RowsOrError(_), Err(error)) if is_data_error(error) => None,
            (_, Err(error)) => Some(format!("invented error: {error}")),
        }
    }
}

/// One query under one choice of settings.
pub struct Trial<'a> {
    pub session: &'a Session,
    pub sql: &'a str,
    /// What it takes to meet it again.
    pub origin: String,
}

impl Tally {
    pub(super) fn expect(&mut self, expected: Option<&Expected>) {
        *match expected {
            Some(Expected::Rows(_)) => &mut self.had_to_succeed,
            Some(Expected::RowsOrError(_)) => &mut self.could_do_either,
            Some(Expected::Error) => &mut self.had_to_fail,
            None => &mut self.without_an_answer,
        } += 1;
    }

    pub(super) fn report(&mut self, Trial { sql, origin, .. }: &Trial, violation: &str) {
        self.violations.push(format!("{origin}\n{sql}\n{violation}"));
    }
}

impl Trial<'_> {
    /// A panic is left to the run of the query itself to report.
    pub async fn check_plan(&self, subject: Subject, tally: &mut Tally) {
        if subject == Subject::Swallower {
            return;
        }
        let faults = AssertUnwindSafe(self.session.plan_faults(self.sql)).catch_unwind().await;
        faults.iter().flatten().take(1).for_each(|fault| tally.report(self, fault));
    }

    /// Reports a departure of `actual` from `expected`, unless the docs allow it.
    pub async fn judge(&self, actual: &Outcome, expected: &Expected, tally: &mut Tally) {
        let Some(violation) = expected.violation(actual) else {
            return self.check_other_layouts(actual, expected, tally).await;
        };
        match self.excuse(actual, expected).await {
            Some(excuse) => tally.excuses.note(excuse),
            None => tally.report(self, &violation),
        }
    }

    /// Where a row fails and the answer can do without it, no layout may decide whether the query does.
    async fn check_other_layouts(&self, actual: &Outcome, expected: &Expected, tally: &mut Tally) {
        if !matches!(expected, Expected::RowsOrError(_)) || self.sql.contains(" LIMIT ") {
            return;
        }
        for (rows, partitions) in [(1, 4), (3, 1), (8192, 1), (8192, 4)] {
            self.session.run(&format!(
                "SET datafusion.execution.batch_size = {rows};\nSET datafusion.execution.target_partitions = {partitions}"
            )).await;
            let other = outcome(self.session, self.sql).await;
            if other.as_ref().is_err_and(|error| !is_data_error(error))
                && self.is_alike_on_stock(&other).await
            {
                return tally.excuses.note(Excuse::FaultOfStock);
            }
            if other.is_ok() != actual.is_ok() {
                let plan = self.session.ctx.state().create_logical_plan(self.sql).await;
                if let Some(excuse) = plan.ok().as_ref().and_then(limits::on_guards) {
                    return tally.excuses.note(excuse);
                }
                let layout = format!("batches of {rows} in {partitions} partitions");
                return tally.report(
                    self,
                    &format!("two outcomes: {actual:?}, but {other:?} with {layout}"),
                );
            }
        }
    }

    async fn excuse(&self, actual: &Outcome, expected: &Expected) -> Option<Excuse> {
        let plan = self.session.ctx.state().create_logical_plan(self.sql).await.ok();
        match (actual, expected) {
            (Err(error), _) if is_data_error(error) => match limits::on_guards(&plan?) {
                None => self.stock_skips_a_failing_input().await.then_some(Excuse::NullKeysOnly),
                excuse => excuse,
            },
            (Err(error), _)
                if error.contains("async functions should not be called directly")
                    && plan.as_ref().is_some_and(limits::has_async_call_on_both_sides) =>
            {
                Some(Excuse::AsyncOnBothSides)
            }
            (Ok(_), Expected::Error) => None,
            _ => self.is_alike_on_stock(actual).await.then_some(Excuse::FaultOfStock),
        }
    }

    /// Whether stock answers only because a hash join has rows on one side, but no key that is not NULL.
    async fn stock_skips_a_failing_input(&self) -> bool {
        self.session.run("SET short_circuit.mode = 'disable'").await;
        let is_answered = outcome(self.session, self.sql).await.is_ok();
        is_answered
            && unread::skips_one_for_null_keys(&self.session.ctx, self.sql).await.unwrap_or(false)
    }

    async fn is_alike_on_stock(&self, actual: &Outcome) -> bool {
        self.session.run("SET short_circuit.mode = 'disable'").await;
        let mut on_stock = outcome(self.session, self.sql).await;
        // Stock may meet a bad row before it meets its own fault.
        if actual.is_err() && on_stock.as_ref().is_err_and(|error| is_data_error(error)) {
            on_stock = outcome(&filling(self.session, Some(1)), self.sql).await;
        }
        match (actual, on_stock) {
            (Err(error), Err(on_stock)) => complaint(error) == complaint(&on_stock),
            (_, on_stock) => *actual == on_stock,
        }
    }
}

/// The first line of `error`, less the plan that DataFusion prints when it refuses one of its own.
fn complaint(error: &str) -> Option<&str> {
    let line = error.lines().next()?;
    let unmet =
        ["does not satisfy order requirements", "does not satisfy distribution requirements"];
    Some(unmet.into_iter().find(|unmet| line.contains(unmet)).unwrap_or(line))
}

pub fn is_data_error(error: &str) -> bool {
    ["Divide by zero", "Cannot cast string", "DivideByZero"]
        .iter()
        .any(|cause| error.contains(cause))
}

pub async fn outcome(session: &Session, sql: &str) -> Outcome {
    let rows = AssertUnwindSafe(session.try_rows(sql)).catch_unwind().await;
    let rows = rows.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        format!("a panic: {}", text.or(panic.downcast_ref().copied()).unwrap_or_default())
    })?;
    let mut rows = rows.map_err(|error| error.find_root().to_string())?;
    rows.iter_mut().for_each(|row| *row = Vec::from_iter(row.split(' ').map(rounded)).join(" "));
    if !sql.ends_with(IN_ORDER) {
        rows.sort();
    }
    Ok(rows)
}

/// The last digits of a sum of floats depend on the partitions.
fn rounded(cell: &str) -> String {
    let number = cell.parse::<f64>().ok().filter(|_| cell.contains('.'));
    number.map_or(cell.to_owned(), |number| format!("{number:.11e}"))
}
