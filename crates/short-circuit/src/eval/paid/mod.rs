//! Calls of functions that are async or have a price.
//!
//! Such a call is a common expression, and so is made only for the rows that need it, and once for each. On top
//! of that it is made once for each [`distinct`] list of arguments in a batch, and not at all for
//! one that is in the query's [`cache`]. [`resume`] lets a program wait for the answer.

mod cache;
mod distinct;
mod function;
mod resume;

use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion_physical_expr::PhysicalExprRef;

use super::columns::branches::Branches;
use super::{Frame, Value};
use crate::rows::Rows;
use crate::rows::meter::Meter;

pub(crate) use cache::{Cache, Lease};
pub(super) use distinct::Distinct;
pub(crate) use function::Function;
pub(crate) use resume::Evaluation;
pub(super) use resume::ReplayLog;

#[derive(Debug)]
pub(crate) struct PaidCall {
    function: Function,
    /// Those that are not constants.
    pub(super) arguments: Vec<Value>,
    price: Option<Duration>,
    /// What it was compiled from.
    pub(super) written: PhysicalExprRef,
    /// The rows that have needed it, and what they cost: by its price, or else by the clock.
    pub(super) bill: Meter,
    /// The rows that the function was given, and the time that it took.
    pub(super) calls: Meter,
}

/// A call that is about to be made for some rows.
#[derive(Debug)]
struct Request {
    rows: Rows,
    /// A row for each of those.
    arguments: RecordBatch,
    /// What other calls within the arguments have cost.
    charged: Duration,
}

impl PaidCall {
    pub(crate) fn new(
        function: Function,
        arguments: Vec<Value>,
        price: Option<Duration>,
        written: PhysicalExprRef,
    ) -> Self {
        Self {
            function,
            arguments,
            price,
            written,
            bill: Meter::default(),
            calls: Meter::default(),
        }
    }

    /// Its values on `rows`, if it need not wait for them. It is the program's `common_expr`.
    pub(super) fn evaluate(
        &self,
        common_expr: usize,
        frame: &mut Frame,
        rows: &Rows,
    ) -> Result<ArrayRef> {
        let before = frame.memo.ledger;
        let (columns, failures) = frame.scope(frame.is_by_rows(), |frame| {
            let columns = self.arguments.iter().map(|value| value.evaluate(frame, rows));
            columns.map(|value| value?.into_array(rows.count())).collect()
        })?;
        let (failed, data_type) = (failures.among(rows), self.function.data_type()?);
        frame.fail(failures)?;
        let mut request = Request {
            rows: rows.without(&failed),
            arguments: self.function.batch(columns, rows.count())?,
            charged: frame.memo.ledger.charged_since(before),
        };
        if failed.is_empty() {
            return self.answers(common_expr, frame, request);
        }
        let (mut result, rest) = (Branches::new(rows, &data_type), request.rows.clone());
        if !rest.is_empty() {
            let mask = rest.clone().compacted_to(rows).to_mask();
            request.arguments = filter_record_batch(&request.arguments, &mask)?;
            result.take(rest, self.answers(common_expr, frame, request)?.into())?;
        }
        result.finish()?.into_array(rows.count())
    }

    fn answers(&self, common_expr: usize, frame: &mut Frame, request: Request) -> Result<ArrayRef> {
        let (rows, arguments) = (request.rows.clone(), request.arguments.clone());
        let answers = frame.scope(false, |frame| {
            frame.once(self, &rows, |frame| match &mut frame.memo.replay_log {
                Some(replay_log) => Err(replay_log.suspend(common_expr, request)),
                None => self.call_at_once(&request, frame),
            })
        });
        match answers {
            Err(error) if frame.is_by_rows() && !frame.is_waiting() => {
                let (answers, failures) = self.function.locate(&arguments, error)?;
                frame.fail(failures.spread_over(&rows))?;
                answers.into_array(rows.count())
            }
            answers => answers.map(|(answers, _)| answers),
        }
    }

    /// Where DataFusion evaluates the program, as in a join's filter, there is no cache.
    fn call_at_once(&self, request: &Request, frame: &mut Frame) -> Result<ArrayRef> {
        let start = frame.clock().now();
        let distinct = self.function.distinct(&request.arguments)?;
        let arguments = distinct.as_ref().map_or(&request.arguments, |distinct| &distinct.batch);
        let answers = self.function.call_at_once(arguments);
        let elapsed = frame.clock().since(start);
        frame.memo.ledger.set_aside(elapsed);
        self.record(request, arguments.num_rows(), elapsed);
        match distinct {
            Some(distinct) => distinct.spread(answers?),
            None => answers,
        }
    }

    /// Notes that `request` took `calls` rows of the function's.
    fn record(&self, request: &Request, calls: usize, elapsed: Duration) {
        let times_calls = |price: Duration| price.saturating_mul(calls as u32);
        let cost = self.price.map_or(elapsed, times_calls).saturating_add(request.charged);
        self.bill.add(request.rows.count(), cost);
        self.calls.add(calls, elapsed);
    }
}
