//! An n-ary AND or OR: runs each argument on the rows that are still undecided.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};
use recursive::recursive;

use super::argument::Run;
use super::probe::Probe;
use super::{Answer, Argument, Progress, Rows};
use crate::config::Clock;
use crate::learn::{Barrier, Traits};
use crate::learn::{Learner, Observation, Plan, Report};
use crate::tree::Kind;

/// The first order is tried on this many rows. A whole batch in the wrong order can cost as much as
/// twenty in the right one.
const PILOT_ROWS: usize = 512;

#[derive(Debug)]
pub(crate) struct Junction {
    pub(super) kind: Kind,
    /// In written order.
    pub(super) arguments: Vec<Argument>,
    pub(super) totals: Vec<Totals>,
    pub(super) learner: Learner,
    clock: Clock,
}

/// What an argument has done so far, in all partitions, for EXPLAIN ANALYZE.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub evaluated: AtomicU64,
    pub decided: AtomicU64,
    pub nanos: AtomicU64,
}

/// An argument that has yet to answer, after one has failed.
struct Pending {
    index: usize,
    /// Its last error, and the number of undecided rows that it was masked to.
    failure: Option<(DataFusionError, usize)>,
}

impl Junction {
    pub(crate) fn new(
        kind: Kind,
        arguments: Vec<Argument>,
        learner: Learner,
        clock: Clock,
    ) -> Self {
        let totals = arguments.iter().map(|_| Totals::default()).collect();
        Self { kind, arguments, totals, learner, clock }
    }

    pub(crate) fn traits(&self) -> Traits {
        self.arguments.iter().map(|argument| argument.traits).collect()
    }

    /// Answers on `rows` of the batch whose columns are `inputs`.
    #[recursive]
    pub(crate) fn evaluate(&self, inputs: &[ArrayRef], rows: &Rows) -> Result<Answer> {
        let plan = self.learner.plan();
        if !(plan.is_a_guess && rows.count() >= 4 * PILOT_ROWS && self.may_split_a_batch()) {
            return self.follow(&plan, inputs, rows);
        }
        let pilot = rows.sample(PILOT_ROWS, 0);
        let first = self.follow(&plan, inputs, &pilot)?;
        let rest = self.follow(&self.learner.plan(), inputs, &rows.without(&pilot))?;
        Ok(Answer {
            is_true: first.is_true.or(&rest.is_true),
            is_null: first.is_null.or(&rest.is_null),
        })
    }

    /// Whether nobody could tell: no function of the user's sees the rows, and no error depends on
    /// which rows share a call.
    fn may_split_a_batch(&self) -> bool {
        let traits = self.traits();
        traits.is_safe() && !traits.user_defined
    }

    fn follow(&self, plan: &Arc<Plan>, inputs: &[ArrayRef], rows: &Rows) -> Result<Answer> {
        let mut progress = Progress::new(self.kind, rows);
        let mut probe = Probe::new(plan, self.kind);
        let mut observations = Vec::with_capacity(plan.order.len());

        for (place, &index) in plan.order.iter().enumerate() {
            let undecided = progress.undecided().count();
            let shown = probe.rows_for(place, index, progress.undecided());
            if shown.is_empty() {
                continue;
            }
            let masked = plan.masks(index, shown.count(), shown.batch_len());
            let run = match self.arguments[index].run(inputs, &shown, masked, &self.clock) {
                Ok(run) => run,
                Err(error) => {
                    let was_exact = shown.count() == undecided && (masked || shown.is_all());
                    let failure = was_exact.then_some((error, undecided));
                    return self.recover(inputs, progress, &plan.order[place..], failure);
                }
            };
            probe.score(index, &run.answer);
            let asked = shown.count();
            observations.push(self.fold(index, run, asked, &mut progress));
        }

        let report =
            Report { batch_len: rows.batch_len(), observations, scores: probe.into_scores() };
        self.learner.record(plan, &report);
        Ok(progress.finish())
    }

    fn fold(&self, index: usize, run: Run, asked: usize, progress: &mut Progress) -> Observation {
        let Run { answer, rows: evaluated, elapsed, gathering } = run;
        let undecided = progress.undecided().count();
        let decided = progress.fold(answer, asked);
        let totals = &self.totals[index];
        totals.evaluated.fetch_add(evaluated as u64, Relaxed);
        totals.decided.fetch_add(decided as u64, Relaxed);
        totals.nanos.fetch_add(elapsed.as_nanos() as u64, Relaxed);
        Observation { index, undecided, decided, evaluated, elapsed, gathering }
    }

    /// Finishes a batch on which `remaining[0]` has failed.
    ///
    /// A failed argument waits while the others run, and is retried on the rows that they leave.
    /// The earliest one that remains sees no row that it would not see as written, so this fails
    /// only if the written order does. Fewer rows never turn a success into a failure, so the
    /// outcome is the same from every starting order.
    #[cold]
    fn recover(
        &self,
        inputs: &[ArrayRef],
        mut progress: Progress,
        remaining: &[usize],
        mut failure: Option<(DataFusionError, usize)>,
    ) -> Result<Answer> {
        self.learner.record_failure(remaining[0]);
        let mut pending: Vec<Pending> =
            remaining.iter().map(|&index| Pending { index, failure: failure.take() }).collect();
        pending.sort_by_key(|argument| argument.index);

        while !pending.is_empty() && !progress.undecided().is_empty() {
            let undecided = progress.undecided().count();
            let Some(next) = self.next_to_try(&pending, undecided) else {
                break;
            };
            let index = pending[next].index;
            match self.arguments[index].run(inputs, progress.undecided(), true, &self.clock) {
                Ok(run) => {
                    self.fold(index, run, undecided, &mut progress);
                    pending.remove(next);
                }
                Err(error) => pending[next].failure = Some((error, undecided)),
            }
        }
        match pending.into_iter().find_map(|argument| argument.failure) {
            Some((error, _)) if !progress.undecided().is_empty() => Err(error),
            _ => Ok(progress.finish()),
        }
    }

    /// The earliest pending argument that may run and has not failed on these very rows.
    fn next_to_try(&self, pending: &[Pending], undecided: usize) -> Option<usize> {
        for (position, argument) in pending.iter().enumerate() {
            let barrier = self.arguments[argument.index].traits.barrier;
            let has_failed = argument.failure.as_ref().is_some_and(|(_, rows)| *rows == undecided);
            if !has_failed && (barrier == Barrier::None || position == 0) {
                return Some(position);
            }
            if barrier == Barrier::Volatile {
                break;
            }
        }
        None
    }
}
