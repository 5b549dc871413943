//! What a session has learned of its expressions, for the first order of its next query.

use std::fmt;
use std::sync::Arc;

use datafusion::common::HashMap;
use parking_lot::Mutex;

/// Twice this many entries are kept at most, in about 400 KB.
const GENERATION: usize = 4096;

/// What one argument of a junction did.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct PredicateStats {
    pub nanos_per_row: f64,
    pub share_decided: f64,
}

/// Statistics by a hash of their argument. A collision can only cost a good first order.
/// Clones share the entries, since DataFusion clones a session's settings for each query.
#[derive(Clone, Default)]
pub(crate) struct StatsCache(Arc<Mutex<Generations>>);

/// When the newer is full the older is dropped, so what is in use stays.
#[derive(Default)]
struct Generations {
    newer: HashMap<u64, PredicateStats>,
    older: HashMap<u64, PredicateStats>,
}

impl StatsCache {
    pub(crate) fn recall(&self, key: u64) -> Option<PredicateStats> {
        let generations = self.0.lock();
        generations.newer.get(&key).or_else(|| generations.older.get(&key)).copied()
    }

    pub(crate) fn note(&self, key: u64, remembered: PredicateStats) {
        let mut generations = self.0.lock();
        if generations.newer.len() >= GENERATION {
            generations.older = std::mem::take(&mut generations.newer);
        }
        generations.newer.insert(key, remembered);
    }

    pub(crate) fn forget(&self, key: u64) {
        let mut generations = self.0.lock();
        generations.newer.remove(&key);
        generations.older.remove(&key);
    }
}

impl fmt::Debug for StatsCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("StatsCache")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_and_keeps_what_is_in_use() {
        let (memory, remembered) =
            (StatsCache::default(), PredicateStats { nanos_per_row: 1.0, share_decided: 0.5 });
        let keys = 1..10 * GENERATION as u64;
        for key in keys.clone() {
            memory.note(key, remembered);
            if key % 1000 == 1 {
                memory.note(0, remembered);
            }
        }
        assert!(keys.filter(|&key| memory.recall(key).is_some()).count() <= 2 * GENERATION);
        assert_eq!((memory.recall(0), memory.recall(1)), (Some(remembered), None));
    }
}
