//! Holds the learner's sampling rounds on one batch.
//!
//! A sampling round asks which argument should stand at some place. A sample of the rows that reach that
//! place is kept in each contender's mask, so all are scored on the same rows, and none is called
//! twice.

use std::borrow::Cow;

use crate::eval::Answer;
use crate::learn::{Sampling, Score};
use crate::rows::Rows;
use crate::tree::Kind;

/// One row in 16, within limits: 32 rows tell a good argument from a bad one, and 256 give the
/// share that it decides to about three points. Every other round takes a quarter, so that
/// an argument that sees only samples still shows its fixed cost.
///
/// Round 0 is the first step of a slow start, which is a sample already.
fn sample_size(undecided: usize, round: usize) -> usize {
    if round == 0 {
        return undecided;
    }
    let size = (undecided / 16).min(256);
    (if round.is_multiple_of(2) { size } else { size / 4 }).max(32)
}

pub(super) struct Sampler<'a> {
    samplings: &'a [Sampling],
    round: usize,
    kind: Kind,
    /// The sampling rounds that have begun, in the plan's order.
    begun: Vec<(&'a Sampling, Rows, Score)>,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(samplings: &'a [Sampling], round: usize, kind: Kind) -> Self {
        Self { samplings, round, kind, begun: Vec::new() }
    }

    /// The rows to show to argument `index`, which stands at `place`.
    pub(super) fn rows_for<'r>(
        &mut self,
        place: usize,
        index: usize,
        undecided: &'r Rows,
    ) -> Cow<'r, Rows> {
        let next = self.samplings.get(self.begun.len());
        if let Some(sampling) = next.filter(|sampling| sampling.place == place) {
            let sample = undecided.sample(sample_size(undecided.count(), self.round), self.round);
            let score =
                Score { sampled: sample.count(), decided: vec![0; sampling.entrants.len()] };
            self.begun.push((sampling, sample, score));
        }
        self.begun
            .iter()
            .filter(|(sampling, ..)| sampling.entrants.contains(&index))
            .fold(Cow::Borrowed(undecided), |rows, (_, sample, _)| Cow::Owned(rows.or(sample)))
    }

    pub(super) fn score(&mut self, index: usize, answer: &Answer) {
        for (sampling, sample, score) in &mut self.begun {
            if let Some(entrant) = sampling.entrants.iter().position(|&entrant| entrant == index) {
                score.decided[entrant] = answer.decided(self.kind, sample).count();
            }
        }
    }

    pub(super) fn into_scores(self) -> Vec<Score> {
        self.begun.into_iter().map(|(.., score)| score).collect()
    }
}
