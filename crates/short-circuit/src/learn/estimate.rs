//! Orders arguments by what is expected of them, where no sample can be taken: before the first
//! batch, and wherever a call is paid for.

use super::{Profile, Properties};

/// Nanoseconds a row, for an argument of which nothing else is known: a comparison, a call in this
/// process, and a call to a service.
const ASSUMED_COSTS: [f64; 3] = [1.0, 200.0, 1e6];

/// A new order must promise to save this share of the time of the two arguments concerned.
/// Timings of the same method vary by about as much.
pub(super) const MARGIN: f64 = 0.05;

/// Taken for an argument of which nothing is known.
pub(crate) const EVEN_ODDS: f64 = 0.5;

/// An argument that could take a place in the order, as far as it is known.
pub(super) trait Contender: Copy {
    fn share_decided(self) -> f64;

    /// Its time on this `part` of the rows that reach the place.
    fn time(self, part: f64) -> f64;

    /// Whether going ahead of `holder` saves more than `margin` of the time that the two take.
    fn saves(self, margin: f64, holder: Self) -> bool {
        let time =
            |first: Self, second: Self| first.time(1.0) + second.time(1.0 - first.share_decided());
        time(self, holder) < (1.0 - margin) * time(holder, self)
    }
}

impl Contender for Estimate {
    fn share_decided(self) -> f64 {
        self.share_decided
    }

    fn time(self, part: f64) -> f64 {
        part * self.nanos_per_row
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub nanos_per_row: f64,
    pub share_decided: f64,
}

impl Estimate {
    /// Before it has seen a row. A price outranks what is remembered, and that a selectivity hint.
    pub(super) fn of(profile: &Profile) -> Self {
        let Properties { expensive, is_paid, .. } = profile.properties;
        let (price, remembered) =
            (profile.price.map(|price| price.as_nanos() as f64), profile.remembered);
        let assumed = ASSUMED_COSTS[usize::from(expensive) + usize::from(is_paid)];
        let share = remembered.map(|remembered| remembered.share_decided).or(profile.share_decided);
        Self {
            nanos_per_row: price
                .or(remembered.map(|remembered| remembered.nanos_per_row))
                .unwrap_or(assumed),
            share_decided: share.unwrap_or(EVEN_ODDS),
        }
    }

    /// The cost of each row that it decides.
    pub(super) fn rank(self) -> f64 {
        self.nanos_per_row / self.share_decided.max(f64::EPSILON)
    }

    pub(super) fn beats(self, holder: Self) -> bool {
        // Where neither decides much, either order costs about the same, and a third may be behind.
        self.saves(MARGIN, holder) || 2.0 * self.rank() < holder.rank()
    }
}
