//! Brings scattered strings into the cache.
//!
//! Behind a selective guard each string is a cache miss, and a kernel waits for one miss after
//! another. A loop that does nothing but read them has many under way at once.

use std::hint::black_box;

use arrow::array::{Array, AsArray};

use super::Rows;

const CACHE_LINE: usize = 64;

/// Past this much of a string, the hardware has noticed that it is being read.
const LINES_PER_STRING: usize = 3;

/// Reads a little of each of `rows`, if `column` holds string views and the rows are sparse.
pub(crate) fn prefetch(column: &dyn Array, rows: &Rows) {
    let Some(strings) = column.as_string_view_opt().filter(|_| rows.count() * 2 < rows.batch_len())
    else {
        return;
    };
    // The views are misses too, and each string's address waits for its view.
    let mut wanted = Vec::with_capacity(rows.count());
    rows.for_each(|row| wanted.push(strings.value(row).as_bytes()));
    let mut sum = 0;
    for bytes in wanted {
        let last = bytes.len().saturating_sub(1);
        for line in 0..LINES_PER_STRING {
            sum ^= bytes.get((line * CACHE_LINE).min(last)).copied().unwrap_or(0);
        }
    }
    black_box(sum);
}
