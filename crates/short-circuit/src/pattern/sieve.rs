//! Picks out the strings that have any of a few literals, so that only those are walked.
//!
//! Teddy, the SIMD search of `aho-corasick`, is several times as fast as an automaton. But it minds
//! letter case and is slow to start, so it runs over a lower-case copy of many strings at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use aho_corasick::packed::Searcher;

/// With more, or with shorter ones, Teddy stops at too many places to gain anything.
const MAX_LITERALS: usize = 64;
const MIN_LITERAL_BYTES: usize = 3;

/// The copy stays in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

/// Where most strings get through, this many batches go by before the next try.
const PAUSE: usize = 32;

#[derive(Debug)]
pub(super) struct Sieve {
    searcher: Searcher,
    batches_until_next_try: AtomicUsize,
}

impl Sieve {
    /// `None` if it would not pay, or the processor lacks the instructions.
    pub(super) fn new(literals: &[Vec<u8>]) -> Option<Self> {
        if literals.len() > MAX_LITERALS || literals.iter().any(|l| l.len() < MIN_LITERAL_BYTES) {
            return None;
        }
        let lower_case = literals.iter().map(|literal| literal.to_ascii_lowercase());
        let searcher = Searcher::new(lower_case)?;
        Some(Self { searcher, batches_until_next_try: AtomicUsize::new(0) })
    }

    /// The positions of those of `strings` that may have a literal, as any beyond ASCII may once its
    /// case is changed. `None` stands for all.
    pub(super) fn pick(&self, strings: &[&str]) -> Option<Vec<usize>> {
        if self.batches_until_next_try.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1)).is_ok()
        {
            return None;
        }
        let (mut picked, mut copy, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for (position, string) in strings.iter().enumerate() {
            copy.extend_from_slice(string.as_bytes());
            ends.push(copy.len());
            if copy.len() < CHUNK_BYTES && position + 1 < strings.len() {
                continue;
            }
            let (first, mut from) = (position + 1 - ends.len(), 0);
            if !copy.is_ascii() {
                picked.extend((first..=position).filter(|&other| !strings[other].is_ascii()));
            }
            copy.make_ascii_lowercase();
            while let Some(hit) = self.searcher.find_in(&copy, (from..copy.len()).into()) {
                let string = ends.partition_point(|&end| end <= hit.start());
                picked.push(first + string);
                from = ends[string];
            }
            copy.clear();
            ends.clear();
        }
        picked.sort();
        picked.dedup();
        if picked.len() * 2 > strings.len() {
            self.batches_until_next_try.store(PAUSE, Relaxed);
        }
        Some(picked)
    }
}

#[cfg(all(test, any(target_arch = "x86_64", target_arch = "aarch64")))]
mod tests {
    use super::*;

    #[test]
    fn no_string_with_a_literal_is_missed_and_few_others_are_picked() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = |len: usize| -> String {
            let letter =
                |_| if rng.u16(..999) == 0 { 'é' } else { b"abcdeABCDE"[rng.usize(..10)] as char };
            (0..len).map(letter).collect()
        };
        let strings: Vec<String> = (0..3000).map(|n| text(n % 40)).collect();
        let strings: Vec<&str> = strings.iter().map(String::as_str).collect();
        for (count, len) in [(1, 3), (5, 5), (MAX_LITERALS, 6)] {
            let literals: Vec<String> = (0..count).map(|_| text(len)).collect();
            let bytes: Vec<Vec<u8>> = literals.iter().map(|l| l.clone().into_bytes()).collect();
            let picked = Sieve::new(&bytes).unwrap().pick(&strings).unwrap();

            let must_be_picked = |&position: &usize| {
                let string = strings[position].to_lowercase();
                !string.is_ascii() || literals.iter().any(|l| string.contains(&l.to_lowercase()))
            };
            let needed: Vec<usize> = (0..strings.len()).filter(must_be_picked).collect();
            assert!(needed.iter().all(|position| picked.contains(position)), "{literals:?}");
            assert!(needed.len() > 100 && picked.len() < 2 * needed.len(), "{literals:?}");
        }
    }
}
