//! What is known about one argument, apart from any evaluating.

use super::cost::{CostModel, DECAY, MAX_SURPRISE};
use super::estimate::Estimate;
use super::{Barrier, Masking, Observation, Profile};
use crate::config::PredicateStats;

/// Arrow's filter kernel copies a primitive or a string view in about this many nanoseconds.
const ASSUMED_GATHER_COST: f64 = 2.0;

/// A comparison of two primitives, per row.
const ASSUMED_CHEAP_COST: f64 = 0.3;

/// A change of this many points in the share of rows decided is drift, not noise.
const DRIFT: f64 = 0.25;

/// Fewer rows than this say nothing about an argument.
pub(super) const MIN_EVIDENCE: usize = 16;

/// What was expected of an argument's selectivity counts as this many rows.
const WEIGHT_OF_A_GUESS: f64 = 4.0;

/// The share of a junction's time that may go into trying one argument out of its written order.
const STRAY_BUDGET: f64 = 0.1;
/// Any query can spare this many nanoseconds.
const STRAY_ALLOWANCE: f64 = 5e6;

#[derive(Debug)]
pub(super) struct Statistics {
    pub profile: Profile,
    /// It has failed, so it stays masked behind its guards.
    pub has_failed: bool,
    /// The same for now, since its [`Stray`] time is too much.
    is_over_budget: bool,
    stray: Stray,
    pub evaluation: CostModel,
    gathering: CostModel,
    /// What reached it in the period under way.
    period: Tally,
    /// What reached it in the last period.
    pub recent: Tally,
    nanos_per_row: Mean,
    share_decided: Mean,
}

/// The nanoseconds that an argument has spent on rows that its guards would have kept from it, beyond
/// what was expected. No timing says what the next row will cost, and a guard may be there for just that.
#[derive(Debug, Clone, Copy, Default)]
struct Stray {
    sum: f64,
    /// The worst batch is forgiven: the thread may have been descheduled, or the function set up.
    worst: f64,
}

/// A mean over rows, in which earlier batches count less.
#[derive(Debug, Clone, Copy, Default)]
struct Mean {
    sum: f64,
    rows: f64,
}

impl Mean {
    fn add(&mut self, sum: f64, rows: usize) {
        (self.sum, self.rows) = (self.sum * DECAY + sum, self.rows * DECAY + rows as f64);
    }

    fn value(self) -> Option<f64> {
        (self.rows > 0.0).then(|| self.sum / self.rows)
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Tally {
    pub batches: usize,
    pub undecided: usize,
    pub decided: usize,
}

impl Tally {
    pub(super) fn share_decided(self) -> f64 {
        self.decided as f64 / self.undecided.max(1) as f64
    }

    pub(super) fn rows_per_batch(self) -> f64 {
        self.undecided as f64 / self.batches.max(1) as f64
    }
}

impl Statistics {
    pub(super) fn new(profile: Profile) -> Self {
        Self {
            profile,
            has_failed: false,
            is_over_budget: false,
            stray: Stray::default(),
            evaluation: CostModel::default(),
            gathering: CostModel::default(),
            period: Tally::default(),
            recent: Tally::default(),
            nanos_per_row: Mean::default(),
            share_decided: Mean::default(),
        }
    }

    pub(super) fn observe(&mut self, seen: &Observation) {
        let rows = seen.evaluated as f64;
        let gathering = seen.gathering.unwrap_or_default();
        self.evaluation.observe(rows, seen.elapsed.saturating_sub(gathering).as_nanos() as f64);
        if seen.gathering.is_some() {
            self.gathering.observe(rows, gathering.as_nanos() as f64);
        }
        self.period.batches += 1;
        self.period.undecided += seen.undecided;
        self.period.decided += seen.decided;
        self.nanos_per_row.add(seen.elapsed.as_nanos() as f64, seen.evaluated);
        self.share_decided.add(seen.decided as f64, seen.undecided);
    }

    /// Takes in a run, not yet observed, in which it saw rows out of its written order.
    pub(super) fn observe_stray(&mut self, seen: &Observation) {
        let expected = MAX_SURPRISE * self.evaluation.cost(seen.evaluated as f64);
        let excess = (seen.elapsed.as_nanos() as f64 - expected).max(0.0);
        self.stray = Stray { sum: self.stray.sum + excess, worst: self.stray.worst.max(excess) };
    }

    /// Says whether it has just run out of budget, given the `nanos` of its whole junction.
    pub(super) fn check_budget(&mut self, nanos: f64) -> bool {
        let is_over = self.stray.sum - self.stray.worst > STRAY_BUDGET * nanos + STRAY_ALLOWANCE;
        !std::mem::replace(&mut self.is_over_budget, is_over) && is_over
    }

    pub(super) fn follows_its_guards(&self) -> bool {
        self.has_failed || self.is_over_budget || self.profile.properties.barrier != Barrier::None
    }

    /// A function's first call may have set it up, so that timing must not last.
    pub(super) fn forget_timings(&mut self) {
        (self.evaluation, self.nanos_per_row) = Default::default();
    }

    /// Takes in a sampling round, in which it `decided` some of the `sampled` rows.
    pub(super) fn observe_sample(&mut self, decided: usize, sampled: usize) {
        self.share_decided.add(decided as f64, sampled);
    }

    /// Whether its estimate rests on more than its properties.
    pub(super) fn is_known(&self) -> bool {
        self.profile.price.is_some()
            || self.profile.remembered.is_some()
            || self.evaluation.is_known()
    }

    pub(super) fn estimate(&self) -> Estimate {
        let (expected, Mean { sum, rows }) = (Estimate::of(&self.profile), self.share_decided);
        Estimate {
            nanos_per_row: self.nanos_per_row.value().unwrap_or(expected.nanos_per_row),
            share_decided: (sum + WEIGHT_OF_A_GUESS * expected.share_decided)
                / (rows + WEIGHT_OF_A_GUESS),
        }
    }

    /// What is worth remembering of it, if anything is yet.
    pub(super) fn remembered(&self) -> Option<PredicateStats> {
        let Estimate { nanos_per_row, share_decided } = self.estimate();
        (self.share_decided.rows >= MIN_EVIDENCE as f64 && !self.has_failed)
            .then_some(PredicateStats { nanos_per_row, share_decided })
    }

    /// Starts a new period, and says whether the share of rows decided has jumped.
    pub(super) fn end_period(&mut self, min_rows: usize) -> bool {
        let (before, now) = (self.recent, std::mem::take(&mut self.period));
        self.recent = now;
        before.undecided.min(now.undecided) >= min_rows
            && (before.share_decided() - now.share_decided()).abs() > DRIFT
    }

    /// The share of a batch below which the argument is masked.
    pub(super) fn mask_below(&self) -> f64 {
        let per_row = match (self.masking(), self.evaluation.is_known()) {
            (Masking::Always, _) => return f64::INFINITY,
            (Masking::Never, _) => return 0.0,
            (Masking::WhenItPays, true) => self.evaluation.per_row(),
            (Masking::WhenItPays, false) if self.profile.properties.expensive => return 1.0,
            (Masking::WhenItPays, false) => ASSUMED_CHEAP_COST,
        };
        let gather =
            if self.gathering.is_known() { self.gathering.per_row() } else { ASSUMED_GATHER_COST };
        if gather > 0.0 { per_row / (per_row + gather) } else { 1.0 }
    }

    /// The time that it would take to answer on `rows` of a batch of `batch_len`.
    pub(super) fn cost(&self, rows: f64, batch_len: f64) -> f64 {
        let whole = self.evaluation.cost(batch_len) * rows.min(1.0);
        if rows >= batch_len || rows >= self.mask_below() * batch_len {
            return whole;
        }
        self.evaluation.cost(rows) + self.gathering.cost(rows)
    }

    fn masking(&self) -> Masking {
        if self.has_failed || self.is_over_budget { Masking::Always } else { self.profile.masking }
    }
}
