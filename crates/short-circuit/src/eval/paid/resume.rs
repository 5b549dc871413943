//! Lets a program wait for a call, though its evaluator is not async.
//!
//! At a paid call the evaluation stops, as if by an error. The call is awaited, and the evaluation
//! starts over. A *replay log* has the outcome of each part that had finished, so the second attempt
//! computes nothing again on its way back to the call.
//!
//! An async evaluator would slow down every other query, and a thread for each partition would
//! take the work out of the engine's own runtime.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{DataFusionError, HashMap, Result, internal_err};

use super::{Lease, PaidCall, Request};
use crate::eval::frame::Memo;
use crate::eval::{Answer, Frame, Program, ShortCircuitExpr, Source};
use crate::rows::Rows;

type Outcome<T> = Result<T, Arc<DataFusionError>>;

/// The rows that a part was asked about, and its [`Outcome`].
type Entry = (Rows, Box<dyn Any + Send>);

#[derive(Debug, Default)]
pub(crate) struct ReplayLog {
    /// By the address of a part of the program.
    outcomes: HashMap<usize, Vec<Entry>>,
    /// The call that the evaluation has stopped at, and its common expression.
    waiting: Option<(usize, Request)>,
}

impl ReplayLog {
    /// Gives the error that unwinds the evaluation. Nobody sees it.
    pub(super) fn suspend(&mut self, common_expr: usize, request: Request) -> DataFusionError {
        self.waiting = Some((common_expr, request));
        DataFusionError::Internal("a paid call was not awaited".to_owned())
    }

    fn recall<T: Clone + 'static>(&self, address: usize, rows: &Rows) -> Option<Result<T>> {
        let entries = self.outcomes.get(&address)?.iter();
        let mut same = entries.filter(|(r, _)| r.count() == rows.count() && r.is_within(rows));
        let outcome = same.find_map(|(_, outcome)| outcome.downcast_ref::<Outcome<T>>())?;
        Some(outcome.clone().map_err(DataFusionError::Shared))
    }

    fn note<T: Clone + Send + 'static>(
        &mut self,
        address: usize,
        rows: &Rows,
        result: Result<T>,
    ) -> Result<T> {
        let outcome: Outcome<T> = result.map_err(|error| match error {
            DataFusionError::Shared(error) => error,
            other => Arc::new(other),
        });
        self.outcomes.entry(address).or_default().push((rows.clone(), Box::new(outcome.clone())));
        outcome.map_err(DataFusionError::Shared)
    }
}

impl Frame<'_> {
    /// What `evaluate` gives for this `part` of the program on `rows`, now or in an earlier attempt.
    #[inline]
    pub(in crate::eval) fn once<P, T: Clone + Send + 'static>(
        &mut self,
        part: &P,
        rows: &Rows,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match (&self.memo.replay_log, self.is_by_rows()) {
            (None, _) => evaluate(self),
            (_, false) => self.replayed(part, rows, evaluate),
            (_, true) => {
                let (value, failures) = self.replayed(part, rows, |f| f.scope(true, evaluate))?;
                self.fail(failures).map(|()| value)
            }
        }
    }

    fn replayed<P, T: Clone + Send + 'static>(
        &mut self,
        part: &P,
        rows: &Rows,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let replay_log = self.memo.replay_log.as_ref();
        if let Some(known) =
            replay_log.and_then(|replay_log| replay_log.recall(address_of(part), rows))
        {
            return known;
        }
        let result = evaluate(self);
        match &mut self.memo.replay_log {
            Some(replay_log) if replay_log.waiting.is_none() => {
                replay_log.note(address_of(part), rows, result)
            }
            _ => result,
        }
    }

    /// Whether an error is only the evaluation stopping at a call.
    pub(in crate::eval) fn is_waiting(&self) -> bool {
        self.memo.replay_log.as_ref().is_some_and(|replay_log| replay_log.waiting.is_some())
    }
}

fn address_of<P>(part: &P) -> usize {
    std::ptr::from_ref(part).addr()
}

/// The outputs of one program at work on one batch.
pub(crate) struct Evaluation<'a> {
    program: &'a Program,
    memo: Memo,
    cache: &'a Lease,
    /// The rows that the functions have been given.
    pub called_rows: usize,
    /// Those that needed an answer, and were spared a call.
    pub spared_rows: usize,
}

impl<'a> Evaluation<'a> {
    /// For the program of `any_output`.
    pub(crate) fn new(
        any_output: &'a ShortCircuitExpr,
        batch: &RecordBatch,
        cache: &'a Lease,
    ) -> Self {
        let program = any_output.program();
        let mut memo = Memo::new(program, batch);
        memo.replay_log = Some(ReplayLog::default());
        Self { program, memo, cache, called_rows: 0, spared_rows: 0 }
    }

    /// Those of `rows` on which `condition` is true.
    pub(crate) async fn filter(
        &mut self,
        condition: &ShortCircuitExpr,
        rows: &Rows,
    ) -> Result<Rows> {
        Ok(Answer::read(self.value(condition, rows).await?.into(), rows)?.is_true)
    }

    /// The values of `output` on `rows` alone, of which there must be some.
    pub(crate) async fn value(
        &mut self,
        output: &ShortCircuitExpr,
        rows: &Rows,
    ) -> Result<ArrayRef> {
        let value = output.begin(&mut self.memo);
        loop {
            let result = value.evaluate(&mut Frame::new(self.program, &mut self.memo), rows);
            let Some((common_expr, request)) = self.replay_log().waiting.take() else {
                // Without the replay log's copy, an error can be itself again.
                self.replay_log().outcomes.clear();
                let (result, watch) = (result.map_err(unshared), output.output().watch.get());
                return match watch {
                    Some(watch) => watch.finish(result, rows.count()),
                    None => result,
                }?
                .into_array(rows.count());
            };
            let Source::Paid(call) = &self.program.common_exprs[common_expr].source else {
                return internal_err!("common expression {common_expr} is no call");
            };
            let answers = self.answers(call, &request).await;
            let _read_in_the_next_attempt =
                self.replay_log().note(address_of(call), &request.rows, answers);
        }
    }

    fn replay_log(&mut self) -> &mut ReplayLog {
        self.memo.replay_log.get_or_insert_default()
    }

    async fn answers(&mut self, call: &PaidCall, request: &Request) -> Result<ArrayRef> {
        let (clock, function) = (self.program.options.clock(), &call.function);
        let (start, mut calls) = (clock.now(), 0);
        let answers = match function.distinct(&request.arguments)? {
            Some(distinct) => {
                let answers = self.cache.answers(function, &distinct, &mut calls).await;
                answers.and_then(|answers| distinct.spread(answers))
            }
            None => {
                calls = request.rows.count();
                function
                    .clone()
                    .call(request.arguments.clone(), Arc::clone(&self.cache.config))
                    .await
            }
        };
        call.record(request, calls, clock.since(start));
        self.called_rows += calls;
        self.spared_rows += request.rows.count().saturating_sub(calls);
        answers
    }
}

fn unshared(error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Shared(error) => {
            Arc::try_unwrap(error).map_or_else(DataFusionError::Shared, unshared)
        }
        DataFusionError::Context(text, cause) => unshared(*cause).context(text),
        other => other,
    }
}
