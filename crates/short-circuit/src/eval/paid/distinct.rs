//! The distinct rows of a batch of arguments.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{take, take_arrays};
use arrow::row::{Row, RowConverter, Rows, SortField};
use datafusion::common::{HashMap, Result};

pub(crate) struct Distinct {
    /// Each row once, in the order of its first appearance.
    pub batch: RecordBatch,
    /// Each original row as bytes, which are equal only if the rows are.
    keys: Rows,
    /// For each row of `batch`, the original one that it is.
    firsts: Vec<u32>,
    /// For each original row, its place in `batch`.
    positions: UInt32Array,
}

impl Distinct {
    /// `None` if Arrow cannot compare the type of some column.
    pub(crate) fn of(batch: &RecordBatch) -> Result<Option<Self>> {
        let columns = match batch.columns() {
            [] => &[Arc::new(NullArray::new(batch.num_rows())) as ArrayRef],
            columns => columns,
        };
        let fields: Vec<_> =
            columns.iter().map(|c| SortField::new(c.data_type().clone())).collect();
        if !RowConverter::supports_fields(&fields) {
            return Ok(None);
        }
        let keys = RowConverter::new(fields)?.convert_columns(columns)?;
        let (mut firsts, mut seen) = (Vec::new(), HashMap::with_capacity(keys.num_rows()));
        let positions = keys.iter().zip(0..).map(|(key, row)| {
            *seen.entry(key).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        });
        let positions = UInt32Array::from_iter_values(positions.collect::<Vec<_>>());
        drop(seen);
        Ok(Some(Self { batch: select(batch, firsts.clone())?, keys, firsts, positions }))
    }

    /// One for each row of `batch`.
    pub(super) fn keys(&self) -> impl Iterator<Item = Row<'_>> {
        self.firsts.iter().map(|&row| self.keys.row(row as usize))
    }

    pub(crate) fn position_of(&self, row: usize) -> usize {
        self.positions.value(row) as usize
    }

    /// A value for each original row, given one for each row of `batch`.
    pub(crate) fn spread(&self, values: ArrayRef) -> Result<ArrayRef> {
        match self.firsts.len() == self.positions.len() {
            true => Ok(values),
            false => Ok(take(&values, &self.positions, None)?),
        }
    }
}

/// Some `rows` of `batch`, which ascend. It may have no columns.
pub(super) fn select(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None)?;
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}
