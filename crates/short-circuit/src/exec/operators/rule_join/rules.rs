//! The collected rules, and what is built of them as the join goes on.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;
use log::debug;
use parking_lot::Mutex;

use super::block::Matched;
use super::condition::{Condition, OnPairs};
use super::side::Side;
use crate::index::{Operands, RuleIndex};
use crate::pattern::Spelling;

/// Reading a pattern takes as long as Arrow does on this many pairs, and indexing a rule as long as trying it on so many.
const PAIRS_TO_EARN_PATTERNS: usize = 4;
const PAIRS_TO_EARN_AN_INDEX: usize = 64;
/// Fewer rules are as soon tried one by one.
const MIN_PATTERNS: usize = 4;
pub(super) const MIN_COMPARISONS: usize = 12;

#[derive(Debug)]
pub(super) struct Rules {
    pub side: Arc<Side>,
    pub condition: Arc<Condition>,
    pub matched: Matched,
    /// The last one to end gives the rules that have no partner.
    pub partitions_left: AtomicUsize,
    by_keys: Option<RuleIndex>,
    /// `Some(None)` if the pool has refused it.
    index: Mutex<Option<Option<Arc<RuleIndex>>>>,
    pairs_tried: AtomicUsize,
    /// Arrow compiles a regex again for each batch, which takes longer than anything here.
    has_regexes: bool,
}

impl Rules {
    /// `None` if the pool has no room for a hash join's keys.
    pub(super) fn new(
        side: Arc<Side>,
        condition: Arc<Condition>,
        partitions: usize,
    ) -> Result<Option<Self>> {
        let mut by_keys = None;
        if let Some(keys) = &condition.keys {
            if !side.try_reserve(RuleIndex::bytes(keys, side.as_ref())?) {
                return Ok(None);
            }
            by_keys = Some(RuleIndex::new(keys, side.as_ref(), side.as_ref())?);
        }
        Ok(Some(Self {
            matched: Matched::none(side.len()),
            partitions_left: AtomicUsize::new(partitions),
            by_keys,
            index: Mutex::default(),
            pairs_tried: AtomicUsize::new(0),
            has_regexes: condition
                .parts
                .patterns
                .iter()
                .any(|column| matches!(column.spelling, Spelling::Regex { .. })),
            side,
            condition,
        }))
    }

    pub(super) fn by_keys(&self) -> Option<&RuleIndex> {
        self.by_keys.as_ref()
    }

    /// Counts `pairs` that are tried, or would be, for want of an index.
    pub(super) fn note_tried(&self, pairs: usize) {
        self.pairs_tried.fetch_add(pairs, Relaxed);
    }

    fn has_earned(&self, pairs_per_rule: usize) -> bool {
        self.has_regexes || self.pairs_tried.load(Relaxed) >= pairs_per_rule * self.side.len()
    }

    /// The form of the condition that is quickest for now.
    pub(super) fn on_pairs(&self) -> Result<&OnPairs> {
        Ok(match &self.condition.with_patterns {
            Some(compiled)
                if self.has_earned(PAIRS_TO_EARN_PATTERNS) && self.side.prepare_patterns()? =>
            {
                compiled
            }
            _ => &self.condition.as_written,
        })
    }

    /// The index, if it is worth having by now. It learns from `rows` which tests are selective.
    pub(super) fn index(&self, rows: &Side) -> Result<Option<Arc<RuleIndex>>> {
        let (rules, Some(shape)) = (self.side.as_ref(), &self.condition.shape) else {
            return Ok(None);
        };
        let enough = if shape.has_patterns() { MIN_PATTERNS } else { MIN_COMPARISONS };
        if rules.len() < enough || !self.has_earned(PAIRS_TO_EARN_AN_INDEX) {
            return Ok(None);
        }
        // The other partitions wait, since they would gain nothing by going on without it.
        let mut index = self.index.lock();
        if index.is_none() {
            let has_room =
                rules.prepare_patterns()? && rules.try_reserve(RuleIndex::bytes(shape, rules)?);
            if !has_room {
                debug!("declined to index {} rules: the memory pool has no room", rules.len());
            }
            *index = Some(
                has_room.then(|| RuleIndex::new(shape, rules, rows).map(Arc::new)).transpose()?,
            );
        }
        Ok(index.clone().flatten())
    }
}
