//! Which orders the barriers allow, and which of two arguments should go first.

use super::Profile;
use super::estimate::{Contender, Estimate, MARGIN};
use super::statistics::Statistics;

/// The arguments that may stand at `place`, given those before it, in their present order.
pub(super) fn candidates(order: &[usize], place: usize, arguments: &[Statistics]) -> Vec<usize> {
    let rest = &order[place..];
    let earliest = rest.iter().min().copied();
    let next_volatile =
        rest.iter().filter(|&&i| arguments[i].profile.properties.is_volatile()).min();
    let may_run = |&i: &usize| {
        let follows_guards = arguments[i].follows_its_guards();
        Some(i) == earliest
            || (!follows_guards && next_volatile.is_none_or(|&volatile| i < volatile))
    };
    rest.iter().copied().filter(may_run).collect()
}

/// Moves argument `index` forward to `place`.
pub(super) fn promote(order: &mut [usize], place: usize, index: usize) {
    if let Some(distance) = order[place..].iter().position(|&i| i == index) {
        order[place..=place + distance].rotate_right(1);
    }
}

/// Moves whatever stands ahead of its guards to the first place where it may stand.
pub(super) fn repair(order: &mut [usize], arguments: &[Statistics]) {
    for place in 0..order.len() {
        let first_allowed = candidates(order, place, arguments)[0];
        promote(order, place, first_allowed);
    }
}

/// An argument, and the share of the rows at some place that it decides.
#[derive(Clone, Copy)]
pub(super) struct Entrant<'a> {
    pub statistics: &'a Statistics,
    pub share: f64,
}

/// The rows that reach a place in a typical batch.
#[derive(Clone, Copy)]
pub(super) struct Traffic {
    pub rows: f64,
    pub batch_len: f64,
}

impl Contender for (Entrant<'_>, Traffic) {
    fn share_decided(self) -> f64 {
        self.0.share
    }

    fn time(self, part: f64) -> f64 {
        let (entrant, traffic) = self;
        entrant.statistics.cost(part * traffic.rows, traffic.batch_len)
    }
}

impl Entrant<'_> {
    /// ClickHouse's and Velox's rank: time per decided row. Fixed cost is left out, since it is
    /// paid at any place.
    pub(super) fn rank(self) -> f64 {
        self.statistics.evaluation.per_row() / self.share.max(f64::EPSILON)
    }

    /// Whether going ahead of `holder` clearly saves time, gathering and fixed costs included.
    pub(super) fn beats(self, holder: Self, traffic: Traffic) -> bool {
        (self, traffic).saves(MARGIN, (holder, traffic))
    }
}

/// Gives each place from `first_place` on to the best argument that `may_move` there. Returns
/// whether the order has changed.
pub(super) fn sort_by_estimates(
    order: &mut [usize],
    first_place: usize,
    arguments: &[Statistics],
    may_move: impl Fn(&Profile) -> bool,
) -> bool {
    let estimates: Vec<Estimate> = arguments.iter().map(Statistics::estimate).collect();
    let mut has_changed = false;
    for place in first_place..order.len() {
        let holder = order[place];
        // Nearly anything is worth a try ahead of a paid call. Otherwise a guess is not enough.
        let has_a_case = |challenger: &Statistics| {
            may_move(&challenger.profile)
                && (challenger.is_known() || arguments[holder].profile.properties.is_paid)
        };
        let winner = candidates(order, place, arguments)
            .into_iter()
            .filter(|&i| has_a_case(&arguments[i]) && estimates[i].beats(estimates[holder]))
            .min_by(|&a, &b| estimates[a].rank().total_cmp(&estimates[b].rank()));
        if let Some(winner) = winner {
            promote(order, place, winner);
            has_changed = true;
        }
    }
    has_changed
}
