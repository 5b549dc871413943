//! Finishes a junction's batch after one of its arguments has failed.
//!
//! The failed argument waits while the others run, and is retried on the rows that they leave. That is
//! quick, and enough wherever a guard covers all its bad rows. Arguments that are still stuck then run
//! by rows, so that each can decide the rows on which another fails:
//!
//! ```text
//! 10 / (x - 5) > 100 AND 10 / (x - 7) > 100      is false for 5 and for 7
//! ```
//!
//! Either way a row ends up with the same answer or error, whatever its batch and the learned order.

use datafusion::common::{DataFusionError, Result};

use super::answer::Progress;
use super::fold;
use crate::eval::frame::Frame;
use crate::eval::{Answer, Argument, Failures, Junction};
use crate::learn::{Barrier, Observation};

pub(super) struct Recovery<'a> {
    junction: &'a Junction,
    /// In the learned order.
    pending: Vec<Pending>,
    /// Whether the junction's reader wants to know which rows have failed.
    is_by_rows: bool,
}

/// An argument that has yet to answer.
struct Pending {
    index: usize,
    has_failed: bool,
    /// Its last error, and how many rows were undecided then. It is tried again only on fewer.
    failure: Option<(DataFusionError, usize)>,
}

impl<'a> Recovery<'a> {
    /// The first of the `remaining` arguments has failed.
    pub(crate) fn new(
        junction: &'a Junction,
        remaining: &[usize],
        mut failure: Option<(DataFusionError, usize)>,
        is_by_rows: bool,
    ) -> Self {
        let pending = remaining.iter().map(|&index| Pending {
            index,
            has_failed: index == remaining[0],
            failure: failure.take(),
        });
        Self { junction, pending: pending.collect(), is_by_rows }
    }

    #[cold]
    pub(crate) fn run(
        mut self,
        frame: &mut Frame,
        progress: &mut Progress,
    ) -> Result<Vec<Observation>> {
        let mut observations = Vec::new();
        while let undecided @ 1.. = progress.undecided().count()
            && let Some(next) = self.next_to_try(undecided)
        {
            let index = self.pending[next].index;
            match self.junction.arguments[index].run(frame, progress.undecided(), true) {
                Ok(run) => {
                    observations.push(fold(index, run, undecided, progress));
                    self.pending.remove(next);
                }
                Err(error) if frame.is_waiting() => return Err(error),
                Err(error) => {
                    self.junction.learner.record_failure(index);
                    let failure = Some((error, undecided));
                    self.pending[next] = Pending { index, has_failed: true, failure };
                }
            }
        }
        if !progress.undecided().is_empty() {
            self.by_rows(frame, progress)?;
        }
        Ok(observations)
    }

    /// The first pending argument that may run and has not failed on these very rows.
    fn next_to_try(&self, undecided: usize) -> Option<usize> {
        let barrier =
            |argument: &Pending| self.junction.arguments[argument.index].properties.barrier;
        let is_stuck = |a: &Pending| a.failure.as_ref().is_some_and(|(_, rows)| *rows == undecided);
        let earliest_of = |is_wanted: &dyn Fn(&Pending) -> bool| {
            self.pending.iter().filter(|a| is_wanted(a)).map(|argument| argument.index).min()
        };
        let earliest = earliest_of(&|_| true);
        let earliest_volatile = earliest_of(&|argument| barrier(argument) == Barrier::Volatile);
        let may_run = |argument: &Pending| {
            !is_stuck(argument)
                && (Some(argument.index) == earliest
                    || (barrier(argument) == Barrier::None
                        && earliest_volatile.is_none_or(|volatile| argument.index < volatile)))
        };
        // One that has failed is not tried again before those of its guards that can run.
        let earliest_that_may_run = earliest_of(&may_run);
        self.pending.iter().position(|argument| {
            may_run(argument)
                && (!argument.has_failed || Some(argument.index) == earliest_that_may_run)
        })
    }

    /// Runs what is left in its written order. A barrier is not shown a row that has failed before
    /// it, since as written it would never get there. Nor is anything after a volatile one.
    fn by_rows(mut self, frame: &mut Frame, progress: &mut Progress) -> Result<()> {
        self.pending.sort_by_key(|argument| argument.index);
        let arguments = &self.junction.arguments;
        let is_a_barrier = |argument: &Argument| {
            argument.properties.barrier != Barrier::None && !argument.may_see_failed_rows
        };
        let mut pending = self.pending.iter().map(|pending| &arguments[pending.index]);
        let is_hopeless = !self.is_by_rows
            && pending.next().is_some_and(|first| !first.fails_only_by_reading)
            && pending.all(is_a_barrier);
        let mut out_of_reach = progress.undecided().none();
        let (mut failed, mut not_called_for) = (out_of_reach.clone(), out_of_reach.clone());
        for Pending { index, failure, .. } in self.pending {
            let (argument, barrier) = (&arguments[index], arguments[index].properties.barrier);
            if barrier == Barrier::Volatile {
                out_of_reach = progress.failed();
            }
            if is_a_barrier(argument) {
                not_called_for = failed.or(&out_of_reach);
            }
            let hidden = if barrier == Barrier::None { &out_of_reach } else { &not_called_for };
            let rows = progress.undecided().without(hidden);
            let (answer, failures) = match failure {
                Some((error, _)) if is_hopeless => return Err(argument.blame(error)),
                // A volatile argument must not be called again to find its bad rows.
                Some((error, _)) if barrier == Barrier::Volatile => {
                    let nothing = Answer { is_true: rows.none(), is_null: rows.none() };
                    (nothing, Failures::of_all(&rows, error)?)
                }
                _ if rows.is_empty() => continue,
                _ => frame.scope(true, |frame| argument.answer(frame, &rows))?,
            };
            if !argument.fails_only_by_reading {
                failed = failed.or(&failures.among(&rows));
            }
            progress.fold_by_rows(answer, failures.blaming(|| argument.label()), &rows);
            if barrier == Barrier::Volatile {
                out_of_reach = progress.failed();
                not_called_for = progress.failed();
            }
        }
        Ok(())
    }
}
