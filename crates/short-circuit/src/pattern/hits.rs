//! Which rows of a batch have each literal.

use super::literals::Need;
use crate::rows::Rows;

/// A literal that no row has takes no bitmap, and that is most of them.
#[derive(Debug, Default)]
pub(super) struct Hits {
    /// For each literal, where its bitmap ends in `words`. Zero if it has none.
    ends: Vec<usize>,
    words: Vec<u64>,
    words_per_literal: usize,
}

impl Hits {
    pub(super) fn new(literals: usize, batch_len: usize) -> Self {
        Self {
            ends: vec![0; literals],
            words: Vec::new(),
            words_per_literal: batch_len.div_ceil(64),
        }
    }

    /// Returns whether it is news.
    #[inline]
    pub(super) fn insert(&mut self, literal: usize, row: usize) -> bool {
        if self.ends[literal] == 0 {
            self.ends[literal] = self.words.len() + self.words_per_literal;
            self.words.resize(self.ends[literal], 0);
        }
        let word = &mut self.words[self.ends[literal] - self.words_per_literal + row / 64];
        let before = *word;
        *word |= 1 << (row % 64);
        *word != before
    }

    /// False if it is plain, without a look at any bitmap, that no row meets `need`.
    pub(super) fn may_meet(&self, need: &Need<usize>) -> bool {
        match need {
            Need::Literal(literal) => self.ends[*literal] > 0,
            Need::All(parts) => parts.iter().all(|part| self.may_meet(part)),
            Need::Any(parts) => parts.iter().any(|part| self.may_meet(part)),
        }
    }

    /// Takes the rows that meet `need` out of `rows`, and counts them.
    pub(super) fn remove_meeting(&self, need: &Need<usize>, rows: &mut Rows) -> usize {
        match need {
            _ if !self.may_meet(need) => 0,
            Need::Literal(literal) => rows.remove_words(self.words_of(*literal)),
            _ => rows.remove_words(&self.words_meeting(need)),
        }
    }

    /// Those of `rows` that meet `need`.
    pub(super) fn meeting(&self, need: &Need<usize>, rows: &Rows) -> Rows {
        rows.and_words(&self.words_meeting(need))
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    fn words_of(&self, literal: usize) -> &[u64] {
        let end = self.ends[literal];
        &self.words[end.saturating_sub(self.words_per_literal)..end]
    }

    fn words_meeting(&self, need: &Need<usize>) -> Vec<u64> {
        let mut words = vec![0; self.words_per_literal];
        self.add_rows(need, &mut words);
        words
    }

    fn add_rows(&self, need: &Need<usize>, union: &mut [u64]) {
        let add = |union: &mut [u64], words: &[u64]| {
            union.iter_mut().zip(words).for_each(|(union, word)| *union |= word);
        };
        match need {
            Need::Literal(literal) => add(union, self.words_of(*literal)),
            Need::Any(parts) => parts.iter().for_each(|part| self.add_rows(part, union)),
            Need::All(parts) => {
                let mut common = vec![u64::MAX; union.len()];
                for part in parts {
                    common
                        .iter_mut()
                        .zip(self.words_meeting(part))
                        .for_each(|(common, word)| *common &= word);
                }
                add(union, &common);
            }
        }
    }
}
