//! Holds the learner's [audition](crate::learn::audition) on one batch.
//!
//! The entrants' answers on the sample are kept, and completed when each one's turn comes. So none
//! sees a row twice, and the batch succeeds or fails as it would have without an audition.

use datafusion::common::Result;

use super::argument::Run;
use super::{Answer, Argument, Frame, Rows};
use crate::learn::audition::{Trial, winner};
use crate::learn::{Contest, Learner};
use crate::tree::Kind;

/// Fewer rows than these cost too little in the wrong order to be worth one more call.
const MIN_ROWS: usize = 256;

/// The sample is one row in 16, within these limits.
const SAMPLE_ROWS: (usize, usize) = (32, 64);

pub(super) struct Audition<'a> {
    arguments: &'a [Argument],
    /// The entrants that have yet to take their turn, each with the sample and its run on that.
    waiting: Vec<(usize, Rows, Run)>,
}

impl<'a> Audition<'a> {
    pub(super) fn new(arguments: &'a [Argument]) -> Self {
        Self { arguments, waiting: Vec::new() }
    }

    /// Gives the entrant that should take the place from its holder, if any.
    pub(super) fn hold(
        &mut self,
        contest: &Contest,
        kind: Kind,
        frame: &mut Frame,
        undecided: &Rows,
        learner: &Learner,
    ) -> Option<usize> {
        if undecided.count() < MIN_ROWS {
            return None;
        }
        let size = (undecided.count() / 16).clamp(SAMPLE_ROWS.0, SAMPLE_ROWS.1);
        let (sample, mut trials) = (undecided.sample(size, 0), Vec::new());
        for &index in &contest.entrants {
            // An error that matters comes again in the entrant's turn.
            let Ok(run) = self.arguments[index].run(frame, &sample, true) else {
                learner.record_failure(index);
                continue;
            };
            let decided = run.answer.decided(kind, &sample).count();
            let share_decided = decided as f64 / sample.count() as f64;
            trials.push(Trial { index, elapsed: run.elapsed + run.charged, share_decided });
            self.waiting.push((index, sample.clone(), run));
        }
        winner(contest.entrants[0], &trials)
    }

    /// [`Argument::run`] for argument `index`, with what it did on the sample counted in.
    pub(super) fn run(
        &mut self,
        index: usize,
        frame: &mut Frame,
        rows: &Rows,
        masked: bool,
    ) -> Result<Run> {
        let argument = &self.arguments[index];
        let Some(position) = self.waiting.iter().position(|(i, ..)| *i == index) else {
            return argument.run(frame, rows, masked);
        };
        let rest = rows.without(&self.waiting[position].1);
        let later = (!rest.is_empty()).then(|| argument.run(frame, &rest, true)).transpose()?;
        let (.., mut run) = self.waiting.swap_remove(position);
        let Answer { is_true, is_null } = run.answer;
        run.answer = Answer { is_true: is_true.and(rows), is_null: is_null.and(rows) };
        Ok(later.into_iter().fold(run, Run::join))
    }

    /// The runs of the entrants that no row reached afterwards.
    pub(super) fn unused(self) -> impl Iterator<Item = (usize, Run)> {
        self.waiting.into_iter().map(|(index, _, run)| (index, run))
    }
}
