//! Rules by a hash of their keys. Two keys may share a hash, so the caller compares them.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};

use crate::rows::Rows;
use crate::rows::buckets::Buckets;

/// Most rows match nothing, which one bit tells without a branch. This many for each rule let few others through.
const BITS_PER_RULE: usize = 32;

#[derive(Debug)]
pub(super) struct Keys {
    /// Each rule with the low half of its hash.
    buckets: Buckets<(u32, u32)>,
    shift: u32,
    /// One for each value of the low bits of a hash.
    is_taken: BooleanBuffer,
}

pub(crate) fn hashes(keys: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; keys.first().map_or(0, |key| key.len())];
    create_hashes(keys, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

impl Keys {
    pub(super) fn new(keys: &[ArrayRef], rules: &[u32]) -> Result<Self> {
        let count = (2 * rules.len()).max(2).next_power_of_two();
        let (hashes, shift) = (hashes(keys)?, u64::BITS - count.ilog2());
        let entries = rules.iter().map(|&rule| {
            let hash = hashes[rule as usize];
            ((hash >> shift) as usize, (hash as u32, rule))
        });
        let bits = (BITS_PER_RULE * rules.len()).next_power_of_two();
        let is_taken =
            Rows::listed(bits, rules.iter().map(|&rule| hashes[rule as usize] as usize % bits))
                .into_bits();
        Ok(Self { buckets: Buckets::new(count, entries), shift, is_taken })
    }

    /// For each of `hashes`, whether it may have rules.
    pub(super) fn sift(&self, hashes: &[u64]) -> BooleanBuffer {
        let mask = self.is_taken.len() - 1;
        BooleanBuffer::collect_bool(hashes.len(), |row| {
            self.is_taken.value(hashes[row] as usize & mask)
        })
    }

    #[inline]
    pub(super) fn rules(&self, hash: u64) -> impl Iterator<Item = u32> {
        let bucket = self.buckets.of((hash >> self.shift) as usize).iter();
        bucket.filter(move |(low, _)| *low == hash as u32).map(|&(_, rule)| rule)
    }
}
