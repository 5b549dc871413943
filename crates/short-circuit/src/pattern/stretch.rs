//! Strings that lie one after another in memory, so that one search can cover them all.
//!
//! On a short string, starting a search costs more than the search. ClickHouse also searches a
//! whole column at once.

use std::ops::Range;

use super::strings::Strings;
use crate::rows::Word;

/// With fewer of a word's 64 rows, too much of the search would be of other rows.
const MIN_ROWS: u32 = 40;

/// Longer strings gain nothing, and a stretch may have to be copied.
const MAX_BYTES: usize = 1 << 15;

pub(super) struct Stretch<'a> {
    /// The strings, and whatever lies between them.
    pub bytes: &'a [u8],
    pub rows: Word,
    /// Of `bytes`, in their buffer.
    offset: usize,
}

impl<'a> Stretch<'a> {
    /// Those of `word` that follow the first one in its buffer, if they make a dense stretch.
    #[inline]
    pub(super) fn of(strings: impl Strings<'a>, word: Word) -> Option<Self> {
        if word.count() < MIN_ROWS {
            return None;
        }
        let (buffer, first) = word.rows().find_map(|row| strings.place(row))?;
        let (mut end, mut used) = (first.start, 0);
        let rows = word.filter(|row| match strings.place(row) {
            Some((index, place)) if index == buffer && place.start >= end => {
                (end, used) = (place.end, used + place.len());
                true
            }
            _ => false,
        });
        let bytes = &strings.buffer(buffer)[first.start..end];
        (bytes.len() <= MAX_BYTES.min(2 * used)).then_some(Self {
            bytes,
            rows,
            offset: first.start,
        })
    }

    /// Where in `bytes` the string of one of its rows is.
    #[inline]
    pub(super) fn place(&self, strings: impl Strings<'a>, row: usize) -> Range<usize> {
        strings.place(row).map_or(0..0, |(_, at)| at.start - self.offset..at.end - self.offset)
    }
}
