//! Spreads compact bits over the set bits of a mask.

/// Puts the n-th bit of `compact` at the n-th set bit of `mask`.
pub(crate) fn deposit(compact: &[u64], mask: &[u64]) -> Vec<u64> {
    #[cfg(target_arch = "x86_64")]
    if let Some(words) = bmi2::deposit(compact, mask) {
        return words;
    }
    deposit_portably(compact, mask)
}

pub(super) fn deposit_portably(compact: &[u64], mask: &[u64]) -> Vec<u64> {
    deposit_with(compact, mask, deposit_word)
}

#[inline(always)]
fn deposit_with(compact: &[u64], mask: &[u64], deposit_word: impl Fn(u64, u64) -> u64) -> Vec<u64> {
    let word_at = |i: usize| u128::from(compact.get(i).copied().unwrap_or(0));
    let mut words = vec![0; mask.len()];
    let mut position = 0;
    for (word, &mask) in words.iter_mut().zip(mask) {
        let window = word_at(position / 64) | word_at(position / 64 + 1) << 64;
        *word = deposit_word((window >> (position % 64)) as u64, mask);
        position += mask.count_ones() as usize;
    }
    words
}

fn deposit_word(mut bits: u64, mut mask: u64) -> u64 {
    let mut word = 0;
    while mask != 0 {
        let lowest = mask & mask.wrapping_neg();
        word |= lowest * (bits & 1);
        mask ^= lowest;
        bits >>= 1;
    }
    word
}

#[cfg(target_arch = "x86_64")]
mod bmi2 {
    use std::arch::x86_64::{__cpuid, _pdep_u64};
    use std::sync::LazyLock;

    /// `None` where PDEP is missing or slow.
    #[expect(unsafe_code, reason = "PDEP beats the portable loop; see docs/benchmarks.md")]
    pub(crate) fn deposit(compact: &[u64], mask: &[u64]) -> Option<Vec<u64>> {
        static IS_FAST: LazyLock<bool> = LazyLock::new(|| {
            is_x86_feature_detected!("bmi2")
                && is_x86_feature_detected!("popcnt")
                && !is_microcoded()
        });
        // SAFETY: the CPU has both features that `with_pdep` is compiled for.
        IS_FAST.then(|| unsafe { with_pdep(compact, mask) })
    }

    #[target_feature(enable = "bmi2,popcnt")]
    fn with_pdep(compact: &[u64], mask: &[u64]) -> Vec<u64> {
        super::deposit_with(compact, mask, |bits, mask| _pdep_u64(bits, mask))
    }

    /// Before Zen 3 (family 19h), AMD and Hygon run PDEP in microcode, slower than a loop.
    fn is_microcoded() -> bool {
        let vendor = __cpuid(0).ebx.to_le_bytes();
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        matches!(&vendor, b"Auth" | b"Hygo") && family < 0x19
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_paths_agree_with_a_bit_at_a_time() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let len = rng.usize(0..9);
            let compact: Vec<u64> = (0..len).map(|_| rng.u64(..)).collect();
            let mask: Vec<u64> = (0..len)
                .map(|_| [0, u64::MAX, rng.u64(..), rng.u64(..) & rng.u64(..)][rng.usize(..4)])
                .collect();

            let bit = |words: &[u64], i: usize| words[i / 64] >> (i % 64) & 1;
            let mut expected = vec![0; len];
            for (from, to) in (0..len * 64).filter(|&i| bit(&mask, i) == 1).enumerate() {
                expected[to / 64] |= bit(&compact, from) << (to % 64);
            }
            assert_eq!(deposit(&compact, &mask), expected);
            assert_eq!(deposit_portably(&compact, &mask), expected);
        }
    }
}
