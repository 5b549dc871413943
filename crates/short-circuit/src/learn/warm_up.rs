//! Picks a leader among the user's functions before any of them has seen a whole batch.
//!
//! A batch in the wrong order can cost as much as twenty in the right one, and every partition
//! would pay it. So each contender is first tried on the same few rows.

use super::order::candidates;
use super::statistics::Statistics;
use super::{Barrier, Contest, Trial};

const MAX_ENTRANTS: usize = 16;

/// The share of the time that a challenger must promise to save. A function's first call, on so
/// few rows, says little.
const MARGIN: f64 = 0.5;

/// The contest for the place of the first expensive function of the user's, if it has rivals.
/// Each entrant is called once more, so none that is pinned takes part.
pub(super) fn opening(order: &[usize], arguments: &[Statistics]) -> Option<Contest> {
    let traits = |index: usize| arguments[index].profile.traits;
    let place = order.iter().position(|&i| traits(i).expensive && traits(i).user_defined)?;
    let mut entrants = candidates(order, place, arguments);
    entrants.retain(|&i| traits(i).expensive && traits(i).barrier == Barrier::None);
    entrants.truncate(MAX_ENTRANTS);
    (entrants.len() > 1 && entrants[0] == order[place]).then_some(Contest { place, entrants })
}

/// The best of the `trials` that clearly beat the `holder`'s.
pub(crate) fn winner(holder: usize, trials: &[Trial]) -> Option<usize> {
    let holder = trials.iter().find(|trial| trial.index == holder)?;
    let time = |first: &Trial, second: &Trial| {
        first.elapsed.as_secs_f64() + (1.0 - first.share_decided) * second.elapsed.as_secs_f64()
    };
    let rank = |trial: &Trial| trial.elapsed.as_secs_f64() / trial.share_decided.max(f64::EPSILON);
    let better = trials.iter().filter(|t| time(t, holder) < (1.0 - MARGIN) * time(holder, t));
    better.min_by(|a, b| rank(a).total_cmp(&rank(b))).map(|trial| trial.index)
}
