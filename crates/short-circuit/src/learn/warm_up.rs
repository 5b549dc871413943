//! Picks a leader among the user's functions before any of them has seen a whole batch.
//!
//! A batch in the wrong order can cost as much as twenty in the right one, and every partition
//! would pay it. So each contender is first tried on the same few rows.

use super::order::candidates;
use super::statistics::Statistics;
use super::{Barrier, SampleRun, Sampling};

const MAX_ENTRANTS: usize = 16;

/// The share of the time that a challenger must promise to save. A function's first call, on so
/// few rows, says little.
const MARGIN: f64 = 0.5;

/// The sampling round for the place of the first expensive function of the user's, if it has rivals.
/// Each entrant is called once more, so none that is pinned takes part.
pub(super) fn opening(order: &[usize], arguments: &[Statistics]) -> Option<Sampling> {
    let properties = |index: usize| arguments[index].profile.properties;
    let place =
        order.iter().position(|&i| properties(i).expensive && properties(i).user_defined)?;
    let mut entrants = candidates(order, place, arguments);
    entrants.retain(|&i| properties(i).expensive && properties(i).barrier == Barrier::None);
    entrants.truncate(MAX_ENTRANTS);
    (entrants.len() > 1 && entrants[0] == order[place]).then_some(Sampling { place, entrants })
}

/// The best of the `trials` that clearly beat the `holder`'s.
pub(crate) fn winner(holder: usize, sample_runs: &[SampleRun]) -> Option<usize> {
    let holder = sample_runs.iter().find(|sample_run| sample_run.index == holder)?;
    let time = |first: &SampleRun, second: &SampleRun| {
        first.elapsed.as_secs_f64() + (1.0 - first.share_decided) * second.elapsed.as_secs_f64()
    };
    let rank = |sample_run: &SampleRun| {
        sample_run.elapsed.as_secs_f64() / sample_run.share_decided.max(f64::EPSILON)
    };
    let better = sample_runs.iter().filter(|t| time(t, holder) < (1.0 - MARGIN) * time(holder, t));
    better.min_by(|a, b| rank(a).total_cmp(&rank(b))).map(|sample_run| sample_run.index)
}
