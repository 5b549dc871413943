//! Rows of a batch that have the same string, as paths, hosts and user agents do. Only the first
//! of them is searched.
//!
//! Nothing is kept from one batch to the next, so there is no cache to bound or to share.

use std::iter::successors;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::HashMap;

use crate::rows::Rows;

/// Hashing a string takes about a third as long as scanning it.
const MIN_SHARE_REPEATED: f64 = 1.0 / 3.0;

/// Among fewer rows, even a column of few values seldom repeats.
const MIN_ROWS: usize = 256;

/// Where too few strings repeat, this many rows go by before the next look.
const PAUSE_ROWS: usize = 1 << 18;

/// Whether looking for repeats has paid lately, for all partitions.
#[derive(Debug, Default)]
pub(super) struct Habit {
    rows_until_next_look: AtomicUsize,
}

#[derive(Debug, Default)]
pub(super) struct Repeats {
    /// For each row, the first with its string. Empty until some are looked for.
    first: Vec<usize>,
    /// For each row, another with its string, so that all of them form a chain from the first.
    next: Vec<Option<u32>>,
}

impl Repeats {
    /// Takes the repeats out of `strings`, which are given with their rows, if that is likely to pay.
    pub(super) fn remove_from(
        &mut self,
        strings: &mut Vec<(usize, &str)>,
        batch_len: usize,
        habit: &Habit,
    ) {
        let count = strings.len();
        let pass_time = |left: usize| (left > 0).then(|| left.saturating_sub(count));
        if count < MIN_ROWS
            || u32::try_from(batch_len).is_err()
            || habit.rows_until_next_look.fetch_update(Relaxed, Relaxed, pass_time).is_ok()
        {
            return;
        }
        if self.first.is_empty() {
            (self.first, self.next) = ((0..batch_len).collect(), vec![None; batch_len]);
        }
        let mut firsts = HashMap::with_capacity(count / 4);
        strings.retain(|&(row, string)| {
            let first = *firsts.entry(string).or_insert(row);
            if first != row {
                self.first[row] = first;
                self.next[row] = self.next[first].replace(row as u32);
            }
            first == row
        });
        if ((count - strings.len()) as f64) < MIN_SHARE_REPEATED * count as f64 {
            habit.rows_until_next_look.store(PAUSE_ROWS, Relaxed);
        }
    }

    /// The other rows with the string of `first`.
    #[inline]
    pub(super) fn of(&self, first: usize) -> impl Iterator<Item = usize> {
        let after = |row: usize| Some((*self.next.get(row)?)? as usize);
        successors(after(first), move |&row| after(row))
    }

    /// Those of `rows` that pass `test`, which is shown one row for each string.
    pub(super) fn filter<E>(
        &self,
        rows: &Rows,
        test: impl FnOnce(&Rows) -> Result<Rows, E>,
    ) -> Result<Rows, E> {
        if self.first.is_empty() {
            return test(rows);
        }
        let mut firsts = rows.none();
        rows.for_each(|row| firsts.insert(self.first[row]));
        let passed = test(&firsts)?;
        Ok(if passed.is_empty() {
            passed
        } else {
            rows.filter(|row| passed.contains(self.first[row]))
        })
    }
}
