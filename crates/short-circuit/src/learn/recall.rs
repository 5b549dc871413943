//! A junction's part of its session's memory.

use super::statistics::Statistics;
use crate::config::{PredicateStats, StatsCache};

/// How an argument is found again: as it is, or else with other constants, as after an EXECUTE.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fingerprint {
    pub exact: u64,
    pub without_constants: u64,
}

#[derive(Debug)]
pub(crate) struct Recall {
    pub memory: StatsCache,
    /// One for each argument.
    pub fingerprints: Vec<Fingerprint>,
}

impl Recall {
    pub(super) fn recall(&self, index: usize) -> Option<PredicateStats> {
        let Fingerprint { exact, without_constants } = self.fingerprints[index];
        self.memory.recall(exact).or_else(|| self.memory.recall(without_constants))
    }

    pub(super) fn note(&self, arguments: &[Statistics]) {
        for (argument, fingerprint) in arguments.iter().zip(&self.fingerprints) {
            let Some(remembered) = argument.remembered() else { continue };
            self.memory.note(fingerprint.exact, remembered);
            self.memory.note(fingerprint.without_constants, remembered);
        }
    }

    /// For an argument that has failed, so that the next query does not start by trying it early.
    pub(super) fn forget(&self, index: usize) {
        self.memory.forget(self.fingerprints[index].exact);
        self.memory.forget(self.fingerprints[index].without_constants);
    }
}
