//! Holds the learner's [warm-up](crate::learn::warm_up) on one batch.
//!
//! The entrants' answers on the sample are kept, and completed when each one's turn comes. So none
//! sees a row twice, and the batch succeeds or fails as it would have without a warm-up.

use datafusion::common::Result;

use super::argument::Run;
use crate::eval::{Answer, Argument, Frame};
use crate::learn::warm_up::winner;
use crate::learn::{Learner, SampleRun, Sampling};
use crate::rows::Rows;
use crate::tree::Kind;

/// Fewer rows than these cost too little in the wrong order to be worth one more call.
const MIN_ROWS: usize = 256;

/// The sample is about one row in 16, within these limits.
const SAMPLE_ROWS: (usize, usize) = (32, 64);

pub(super) struct WarmUp<'a> {
    arguments: &'a [Argument],
    /// The entrants that answered, each with the sample and its run on that.
    tried: Vec<(SampleRun, Rows, Run)>,
}

impl<'a> WarmUp<'a> {
    pub(crate) fn new(arguments: &'a [Argument]) -> Self {
        Self { arguments, tried: Vec::new() }
    }

    /// Gives the entrant that should take the place from its holder, if any.
    pub(crate) fn hold(
        &mut self,
        sampling: &Sampling,
        kind: Kind,
        frame: &mut Frame,
        undecided: &Rows,
        learner: &Learner,
    ) -> Option<usize> {
        if undecided.count() < MIN_ROWS {
            return None;
        }
        let size = (undecided.count() / 16).clamp(SAMPLE_ROWS.0, SAMPLE_ROWS.1);
        // Where the rows lie close together, a draw can miss them.
        let mut draws = (0..undecided.count()).map(|round| undecided.sample(size, round));
        let sample = draws.find(|sample| sample.count() >= size / 2)?;
        for &index in &sampling.entrants {
            // An error that matters comes again in the entrant's turn.
            let Ok(run) = self.arguments[index].run(frame, &sample, true) else {
                learner.record_failure(index);
                continue;
            };
            let sample_run = SampleRun {
                index,
                rows: run.rows,
                elapsed: run.elapsed + run.charged,
                charged: run.charged,
                share_decided: run.answer.decided(kind, &sample).count() as f64
                    / sample.count() as f64,
            };
            self.tried.push((sample_run, sample.clone(), run));
        }
        winner(sampling.entrants[0], &self.sample_runs())
    }

    /// [`Argument::run`] for argument `index`, with its answers on the sample filled in.
    pub(crate) fn run(
        &mut self,
        index: usize,
        frame: &mut Frame,
        rows: &Rows,
        masked: bool,
    ) -> Result<Run> {
        let argument = &self.arguments[index];
        let Some(position) =
            self.tried.iter().position(|(sample_run, ..)| sample_run.index == index)
        else {
            return argument.run(frame, rows, masked);
        };
        let (_, sample, Run { answer, .. }) = &self.tried[position];
        let known = Answer { is_true: answer.is_true.and(rows), is_null: answer.is_null.and(rows) };
        let rest = rows.without(sample);
        if rest.is_empty() {
            let (.., only_run) = self.tried.swap_remove(position);
            return Ok(Run { answer: known, ..only_run });
        }
        let run = argument.run(frame, &rest, true)?;
        Ok(Run { answer: run.answer.join(&known), ..run })
    }

    /// The work on the sample that no result of [`run`](Self::run) accounts for.
    pub(super) fn sample_runs(&self) -> Vec<SampleRun> {
        self.tried.iter().map(|(sample_run, ..)| *sample_run).collect()
    }
}
