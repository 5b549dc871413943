//! Bounds what a program keeps of a batch: shared values, bitmaps and the places of parsed fields.
//!
//! That grows with the rules times the rows. So an output works on slices of a batch if it would keep too much, or more
//! than the pool grants, and a value is dropped once its last output has been computed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, AsArray};
use datafusion::common::Result;

use super::{CommonExpr, Program, Source};
use crate::rows::account::{Loan, UNRESERVED_BYTES};

/// For one output in one partition. A slice of this size still has enough rows to be quick.
const MAX_KEPT_BYTES: usize = 16 << 20;
const MIN_ROWS_PER_SLICE: usize = 256;

/// What it takes to find a value again, unless the whole batch was computed at once.
pub(super) const BYTES_PER_PLACE: usize = 16;
/// Until values of no fixed width have been measured.
const ASSUMED_WIDTH: usize = 128;
const SAMPLED_STRINGS: usize = 8;

/// The bytes that an output adds for each row, as last measured.
#[derive(Debug)]
pub(crate) struct Appetite(AtomicUsize);

impl Appetite {
    /// The first guess, for an output that computes `values`.
    pub(crate) fn for_values(values: &[CommonExpr]) -> Self {
        let kept = values.iter().filter(|value| matches!(value.source, Source::Shared { .. }));
        let widths =
            kept.map(|value| value.field.data_type().primitive_width().unwrap_or(ASSUMED_WIDTH));
        Self(AtomicUsize::new(widths.map(|width| width + BYTES_PER_PLACE).sum()))
    }

    pub(super) fn note(&self, bytes: usize, rows: usize) {
        if rows >= MIN_ROWS_PER_SLICE {
            self.0.store(bytes / rows, Relaxed);
        }
    }
}

impl Program {
    /// How many of `len` rows `output` may work on at once, and the memory for those.
    pub(super) fn room_for(&self, output: usize, len: usize) -> Result<(usize, Loan)> {
        let (per_row, loan) = (self.outputs[output].appetite.0.load(Relaxed), Loan::default());
        if per_row * len <= UNRESERVED_BYTES {
            return Ok((len, loan));
        }
        // The other outputs share nothing with a slice, and would make its calls again.
        let fewest =
            if self.outputs.len() == 1 || self.may_repeat_work { MIN_ROWS_PER_SLICE } else { len };
        let mut rows = (MAX_KEPT_BYTES / per_row).max(fewest).min(len);
        while per_row * rows > UNRESERVED_BYTES {
            match self.account.cover(&loan, per_row * rows) {
                Err(_) if rows > fewest => rows = fewest.max(rows / 2),
                covered => return covered.map(|()| (rows, loan)),
            }
        }
        Ok((rows, loan))
    }
}

/// About what `values` take. Views may point into their input, so those are judged by a few strings.
pub(super) fn bytes_of(values: &dyn Array) -> usize {
    match values.as_string_view_opt() {
        Some(strings) => {
            let sampled: usize =
                strings.lengths().take(SAMPLED_STRINGS).map(|len| len as usize).sum();
            strings.len() * (size_of::<u128>() + sampled / SAMPLED_STRINGS)
        }
        None => values.to_data().get_slice_memory_size().unwrap_or_default(),
    }
}
