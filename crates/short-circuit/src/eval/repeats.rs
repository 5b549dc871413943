//! Runs a costly function of a string once for each value, while values repeat.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::DataType;
use datafusion::common::{HashSet, Result};
use datafusion::physical_expr_common::binary_map::OutputType;
use datafusion::physical_expr_common::binary_view_map::ArrowBytesViewMap;
use datafusion_expr::ColumnarValue;
use parking_lot::Mutex;

use crate::index::hashes;
use crate::rows::account::{Account, Loan};

/// A table is begun if, among this many rows, one in sixteen has the value of another.
const SAMPLED_ROWS: usize = 512;
const MIN_ROWS: usize = 64;

/// For the values and the results of one thread.
const MAX_BYTES: usize = 2 << 20;

/// The batches that go without a table after a try that has not paid.
const PAUSE: usize = 32;

#[derive(Debug, Default)]
pub(crate) struct RepeatedValues {
    account: Arc<Account>,
    spare_tables: Mutex<Vec<Table>>,
    batches_until_next_try: AtomicUsize,
}

#[derive(Debug)]
struct Table {
    /// For each value, the position of its result.
    positions: ArrowBytesViewMap<u32>,
    results: Option<ArrayRef>,
    rows: usize,
    loan: Loan,
}

impl RepeatedValues {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        Self { account, ..Self::default() }
    }

    pub(super) fn apply(
        &self,
        strings: &ArrayRef,
        function: impl Fn(ArrayRef) -> Result<ColumnarValue>,
    ) -> Result<ColumnarValue> {
        let spare = self.spare_tables.lock().pop();
        let mut table = match spare {
            Some(table) => table,
            None if self.is_worth_a_table(strings)? => Table {
                positions: ArrowBytesViewMap::new(OutputType::Utf8View),
                results: None,
                rows: 0,
                loan: Loan::default(),
            },
            None => return function(Arc::clone(strings)),
        };
        let results = table.apply(strings, function)?;
        let bytes = table.positions.size()
            + table.results.as_ref().map_or(0, |all| all.get_buffer_memory_size());
        if bytes < MAX_BYTES && self.account.spare(&table.loan, bytes) {
            self.spare_tables.lock().push(table);
        } else if 2 * table.positions.len() > table.rows {
            self.batches_until_next_try.store(PAUSE, Relaxed);
        }
        Ok(results.into())
    }

    fn is_worth_a_table(&self, strings: &ArrayRef) -> Result<bool> {
        if strings.len() < MIN_ROWS
            || self
                .batches_until_next_try
                .fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1))
                .is_ok()
        {
            return Ok(false);
        }
        let sample = strings.slice(0, strings.len().min(SAMPLED_ROWS));
        let distinct = HashSet::<u64>::from_iter(hashes(std::slice::from_ref(&sample))?).len();
        let is_worth_it =
            16 * (sample.len() - sample.null_count()).saturating_sub(distinct) >= sample.len();
        self.batches_until_next_try.store(if is_worth_it { 0 } else { PAUSE }, Relaxed);
        Ok(is_worth_it)
    }
}

impl Table {
    fn apply(
        &mut self,
        strings: &ArrayRef,
        function: impl Fn(ArrayRef) -> Result<ColumnarValue>,
    ) -> Result<ArrayRef> {
        let (known, row) = (self.positions.len(), Cell::new(0));
        let (mut new_rows, mut positions) = (Vec::new(), Vec::with_capacity(strings.len()));
        self.positions.insert_if_new(
            &cast(strings, &DataType::Utf8View)?,
            |_| {
                new_rows.push(row.get());
                (known + new_rows.len() - 1) as u32
            },
            |position| {
                positions.push(position);
                row.set(row.get() + 1);
            },
        );
        self.rows += strings.len();
        let results = match self.results.take() {
            Some(results) if new_rows.is_empty() => results,
            earlier => {
                let count = new_rows.len();
                let mut new = function(take(strings, &UInt32Array::from(new_rows), None)?)?
                    .into_array(count)?;
                // A view would keep its whole batch alive.
                if let Some(views) = new.as_string_view_opt() {
                    new = Arc::new(views.gc());
                }
                earlier.map_or(Ok(Arc::clone(&new)), |earlier| concat(&[&earlier, &new]))?
            }
        };
        Ok(take(self.results.insert(results), &UInt32Array::from(positions), None)?)
    }
}
