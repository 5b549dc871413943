//! Picks out the strings that may have a literal, so that only those are walked.
//!
//! For a few literals, Teddy, the SIMD search of `aho-corasick`, is several times as fast as an automaton.
//! For thousands, whose automaton has left the cache, so is a table of their first bytes. Both mind letter
//! case and are slow to start, so they run over a lower-case copy of many strings at once.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use aho_corasick::packed::Searcher;
use arrow::buffer::BooleanBuffer;

use super::scanner::MAX_DFA_LITERAL_BYTES;
use crate::rows::Rows;

/// With more, or with shorter ones, Teddy stops at too many places to gain anything.
const MAX_LITERALS: usize = 64;
const MIN_LITERAL_BYTES: usize = 3;

const WORD_BYTES: usize = size_of::<u64>();

/// A string of a hundred bytes then gets through by chance one time in ten.
const BITS_PER_LITERAL: usize = 1024;
const MAX_STRIDE: usize = 4;
const MAX_BITS: usize = 1 << 23;

/// The copy stays in the first-level cache.
const CHUNK_BYTES: usize = 16 << 10;

/// Where most strings get through, this many batches go by before the next try.
const PAUSE: usize = 32;

#[derive(Debug)]
pub(super) struct Sieve {
    mesh: Mesh,
    batches_until_next_try: AtomicUsize,
}

#[derive(Debug)]
enum Mesh {
    Teddy(Searcher),
    /// A bit for each hash of as many bytes as `mask` has, from each of a literal's first `stride` places. So only every
    /// so many places of a text have to be looked up.
    Beginnings {
        is_taken: BooleanBuffer,
        mask: u64,
        stride: usize,
    },
}

impl Mesh {
    fn beginnings(literals: impl ExactSizeIterator<Item = Vec<u8>>, shortest: usize) -> Self {
        let (len, bits) = (
            shortest.min(WORD_BYTES),
            (literals.len() * BITS_PER_LITERAL).next_power_of_two().min(MAX_BITS),
        );
        let stride = (shortest - len + 1).min(MAX_STRIDE);
        let word =
            |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let slots = literals.flat_map(|literal| {
            (0..stride).map(move |at| slot(word(&literal[at..at + len]), bits))
        });
        Self::Beginnings {
            is_taken: Rows::listed(bits, slots).into_bits(),
            mask: u64::MAX >> (8 * (WORD_BYTES - len)),
            stride,
        }
    }

    /// The first place after `from` that may be within a literal. `text` ends with a word of padding.
    fn find(&self, text: &[u8], from: usize) -> Option<usize> {
        match self {
            Self::Teddy(searcher) => {
                searcher.find_in(text, (from..text.len()).into()).map(|hit| hit.start())
            }
            Self::Beginnings { is_taken, mask, stride } => {
                let is_a_beginning =
                    |&word| is_taken.value(slot(u64::from_le_bytes(word) & mask, is_taken.len()));
                text[from..]
                    .array_windows()
                    .step_by(*stride)
                    .position(is_a_beginning)
                    .map(|step| from + step * stride)
            }
        }
    }
}

/// Fibonacci hashing, into a power of two of `slots`.
#[inline]
fn slot(word: u64, slots: usize) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - slots.ilog2())) as usize
}

impl Sieve {
    /// `None` if it would not pay, or the processor lacks the instructions.
    pub(super) fn new(literals: &[Vec<u8>]) -> Option<Self> {
        let lengths = || literals.iter().map(Vec::len);
        let shortest = lengths().min().filter(|&shortest| shortest >= MIN_LITERAL_BYTES)?;
        let lower_case = literals.iter().map(|literal| literal.to_ascii_lowercase());
        let mesh = match literals.len() {
            ..=MAX_LITERALS => Mesh::Teddy(Searcher::new(lower_case)?),
            _ if lengths().sum::<usize>() > MAX_DFA_LITERAL_BYTES => {
                Mesh::beginnings(lower_case, shortest)
            }
            _ => return None,
        };
        Some(Self { mesh, batches_until_next_try: AtomicUsize::new(0) })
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
            let len = copy.len();
            copy.extend([0; WORD_BYTES]);
            while let Some(hit) = self.mesh.find(&copy, from).filter(|&hit| hit < len) {
                let string = ends.partition_point(|&end| end <= hit);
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
        for (count, len) in [(1, 3), (5, 5), (MAX_LITERALS, 6), (1600, 8), (1600, 10)] {
            let mut literals: Vec<String> = (0..count).map(|_| text(len)).collect();
            let pieces = strings
                .iter()
                .filter_map(|string| string.get(string.len() / 3..)?.get(..len))
                .step_by(7);
            literals.iter_mut().zip(pieces).for_each(|(literal, piece)| piece.clone_into(literal));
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
