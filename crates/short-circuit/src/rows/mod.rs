//! Sets of a batch's rows, a word at a time.

pub(crate) mod account;
pub(crate) mod buckets;
mod deposit;
pub(crate) mod meter;
pub(crate) mod prefetch;

use arrow::array::{Array, BooleanArray};
use arrow::buffer::{BooleanBuffer, Buffer};

use self::deposit::deposit;

/// Some of a batch's rows.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rows {
    /// Bits past `batch_len` are zero. An empty set may have no words at all.
    words: Vec<u64>,
    batch_len: usize,
    count: usize,
}

impl Rows {
    pub(crate) fn all(batch_len: usize) -> Self {
        let mut words = vec![u64::MAX; batch_len / 64];
        if !batch_len.is_multiple_of(64) {
            words.push(u64::MAX >> (64 - batch_len % 64));
        }
        Self { words, batch_len, count: batch_len }
    }

    /// None of the rows of the same batch.
    pub(crate) fn none(&self) -> Self {
        Self { words: Vec::new(), batch_len: self.batch_len, count: 0 }
    }

    /// Those of a batch of `batch_len` that are listed.
    pub(crate) fn listed(batch_len: usize, rows: impl IntoIterator<Item = usize>) -> Self {
        let mut listed = Self { words: Vec::new(), batch_len, count: 0 };
        rows.into_iter().for_each(|row| listed.insert(row));
        listed
    }

    fn with_words(&self, words: Vec<u64>) -> Self {
        let count = words.iter().map(|word| word.count_ones() as usize).sum();
        Self { words, batch_len: self.batch_len, count }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    /// Takes out the rows whose bit is set in `words`, and counts them.
    pub(super) fn remove_words(&mut self, words: &[u64]) -> usize {
        let before = self.count;
        for (own, word) in
            self.words.iter_mut().zip(words).filter(|(own, word)| **own & **word != 0)
        {
            self.count -= (*own & word).count_ones() as usize;
            *own &= !word;
        }
        before - self.count
    }

    pub(crate) fn batch_len(&self) -> usize {
        self.batch_len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn is_all(&self) -> bool {
        self.count == self.batch_len
    }

    fn combine(&self, other: &[u64], op: impl Fn(u64, u64) -> u64) -> Self {
        self.with_words(self.words.iter().zip(other).map(|(&a, &b)| op(a, b)).collect())
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        if self.is_all() {
            return other.clone();
        }
        self.and_words(&other.words)
    }

    pub(crate) fn or(&self, other: &Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other.clone(),
            (_, true) => self.clone(),
            _ => self.combine(&other.words, |a, b| a | b),
        }
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        if other.is_empty() { self.clone() } else { self.combine(&other.words, |a, b| a & !b) }
    }

    pub(super) fn is_within(&self, other: &Self) -> bool {
        other.is_all()
            || (self.count <= other.count
                && self.words.iter().zip(&other.words).fold(0, |extra, (a, b)| extra | (a & !b))
                    == 0)
    }

    #[inline]
    pub(crate) fn contains(&self, row: usize) -> bool {
        self.words.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    #[inline]
    pub(super) fn insert(&mut self, row: usize) {
        if self.words.is_empty() {
            self.words = vec![0; self.batch_len.div_ceil(64)];
        }
        self.count += usize::from(!self.contains(row));
        self.words[row / 64] |= 1 << (row % 64);
    }

    /// The rows whose bit is set in `words`.
    pub(super) fn and_words(&self, words: &[u64]) -> Self {
        self.combine(words, |a, b| a & b)
    }

    /// The rows in which `column` has a value.
    pub(crate) fn not_null(&self, column: &dyn Array) -> Self {
        column.logical_nulls().map_or_else(|| self.clone(), |nulls| self.and_bits(nulls.inner()))
    }

    /// The rows whose bit is set in `bits`, which has one bit per row of the batch.
    pub(crate) fn and_bits(&self, bits: &BooleanBuffer) -> Self {
        let mut words = words_of(bits);
        words.truncate(self.words.len());
        words.iter_mut().zip(&self.words).for_each(|(word, row)| *word &= row);
        self.with_words(words)
    }

    /// The rows whose bit is set in `bits`, which has one bit per row of this set.
    pub(super) fn and_compact_bits(&self, bits: &BooleanBuffer) -> Self {
        self.with_words(deposit(&words_of(bits), &self.words))
    }

    /// Its rows, which are among `rows`, in the batch that is left when `rows` are gathered.
    pub(super) fn compacted_to(self, rows: &Self) -> Self {
        if rows.is_all() {
            return self;
        }
        let mut compact = Self::all(rows.count).none();
        self.positions_in(rows).for_each(|(_, position)| compact.insert(position));
        compact
    }

    /// Each of its rows that is among `rows`, with the number of those that come before it.
    #[inline]
    pub(crate) fn positions_in(&self, rows: &Self) -> impl Iterator<Item = (usize, usize)> {
        let (mut words, mut before) = (self.words.iter().zip(&rows.words).enumerate(), 0);
        let (mut first_row, mut own, mut all) = (0, 0_u64, 0_u64);
        std::iter::from_fn(move || {
            while own == 0 {
                let (i, (ours, theirs)) = words.next()?;
                before += all.count_ones() as usize;
                (first_row, own, all) = (i * 64, ours & theirs, *theirs);
            }
            let bit = own.trailing_zeros();
            own &= own - 1;
            let within = if all == u64::MAX { bit } else { (all & ((1 << bit) - 1)).count_ones() };
            Some((first_row + bit as usize, before + within as usize))
        })
    }

    /// The rows for which `keep` is true.
    #[inline]
    pub(crate) fn filter(&self, mut keep: impl FnMut(usize) -> bool) -> Self {
        self.filter_words(|word| word.filter(&mut keep))
    }

    /// The rows that `keep` gives back of each word.
    #[inline]
    pub(super) fn filter_words(&self, mut keep: impl FnMut(Word) -> Word) -> Self {
        self.with_words(self.words().map(|word| keep(word).bits).collect())
    }

    #[inline]
    pub(crate) fn for_each(&self, visit: impl FnMut(usize)) {
        self.iter().for_each(visit);
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        self.words().flat_map(Word::rows)
    }

    fn words(&self) -> impl Iterator<Item = Word> {
        self.words.iter().enumerate().map(|(i, &bits)| Word { first_row: i * 64, bits })
    }

    /// About `size` of the rows, spread over the batch. Each `round` draws different ones.
    pub(crate) fn sample(&self, size: usize, round: usize) -> Self {
        let filled = self.words.iter().filter(|&&word| word != 0).count();
        let stride = (self.count / size.max(1)).clamp(1, filled.max(1));
        let (mut words, mut drawn) = (vec![0_u64; self.words.len()], 0);
        let filled = words.iter_mut().zip(&self.words).filter(|(_, own)| **own != 0);
        for (word, &own) in filled.skip(round % stride).step_by(stride) {
            let row_by_row = Word { first_row: 0, bits: own }.rows().take(size - drawn);
            *word = row_by_row.fold(0, |bits, bit| bits | 1 << bit);
            drawn += word.count_ones() as usize;
        }
        self.with_words(words)
    }

    pub(crate) fn into_bits(self) -> BooleanBuffer {
        let mut words: Vec<u64> = self.words.into_iter().map(u64::to_le).collect();
        words.resize(self.batch_len.div_ceil(64), 0);
        BooleanBuffer::new(Buffer::from_vec(words), 0, self.batch_len)
    }

    pub(crate) fn to_mask(&self) -> BooleanArray {
        BooleanArray::new(self.clone().into_bits(), None)
    }
}

fn words_of(bits: &BooleanBuffer) -> Vec<u64> {
    let chunks = bits.bit_chunks();
    let mut words = Vec::with_capacity(chunks.chunk_len() + 1);
    if bits.offset() == 0 {
        let whole = &bits.values().as_chunks().0[..chunks.chunk_len()];
        words.extend(whole.iter().copied().map(u64::from_le_bytes));
    } else {
        words.extend(chunks.iter());
    }
    words.push(chunks.remainder_bits());
    words
}

/// Some of 64 consecutive rows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Word {
    first_row: usize,
    bits: u64,
}

impl Word {
    pub(super) fn count(self) -> u32 {
        self.bits.count_ones()
    }

    pub(super) fn none(self) -> Self {
        Self { bits: 0, ..self }
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self { bits: self.bits | other.bits, ..self }
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self { bits: self.bits & !other.bits, ..self }
    }

    #[inline]
    pub(super) fn rows(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let bit = std::num::NonZero::new(self.bits)?.trailing_zeros();
            self.bits &= self.bits - 1;
            Some(self.first_row + bit as usize)
        })
    }

    #[inline]
    pub(super) fn filter(self, mut keep: impl FnMut(usize) -> bool) -> Self {
        let kept = |bits, row| bits | u64::from(keep(row)) << (row - self.first_row);
        let bits = match self.bits {
            u64::MAX => (0..64).map(|bit| self.first_row + bit).fold(0, kept),
            _ => self.rows().fold(0, kept),
        };
        Self { bits, ..self }
    }
}
