//! Picks a leader among the user's functions before any of them has seen a whole batch.
//!
//! A batch in the wrong order can cost as much as twenty in the right one, and every partition
//! would pay it. So each contender is first tried on the same few rows.

use super::estimate::{Contender, Estimate};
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
    let estimate = |run: &SampleRun| Estimate {
        nanos_per_row: run.elapsed.as_nanos() as f64 / run.rows.max(1) as f64,
        share_decided: run.share_decided,
    };
    let holder = estimate(sample_runs.iter().find(|run| run.index == holder)?);
    let better = sample_runs.iter().filter(|run| estimate(run).saves(MARGIN, holder));
    better.min_by(|a, b| estimate(a).rank().total_cmp(&estimate(b).rank())).map(|run| run.index)
}
