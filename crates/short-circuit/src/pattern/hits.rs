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

    /// Those of `rows` that meet any of `needs`.
    pub(super) fn meeting<'n>(
        &self,
        needs: impl IntoIterator<Item = &'n Need<usize>>,
        rows: &Rows,
    ) -> Rows {
        let mut needs = needs.into_iter().filter(|need| self.may_meet(need)).peekable();
        if needs.peek().is_none() {
            return rows.none();
        }
        let mut union = vec![0; self.words_per_literal];
        needs.for_each(|need| self.add_rows(need, &mut union));
        rows.and_words(&union)
    }

    fn add_rows(&self, need: &Need<usize>, union: &mut [u64]) {
        let add = |union: &mut [u64], words: &[u64]| {
            union.iter_mut().zip(words).for_each(|(union, word)| *union |= word);
        };
        match need {
            Need::Literal(literal) => {
                let end = self.ends[*literal];
                add(union, &self.words[end.saturating_sub(self.words_per_literal)..end]);
            }
            Need::Any(parts) => parts.iter().for_each(|part| self.add_rows(part, union)),
            Need::All(parts) => {
                let mut common = vec![u64::MAX; union.len()];
                for part in parts {
                    let mut words = vec![0; union.len()];
                    self.add_rows(part, &mut words);
                    common.iter_mut().zip(words).for_each(|(common, word)| *common &= word);
                }
                add(union, &common);
            }
        }
    }
}
