//! Cuts columns down to some rows, and puts together a column that was computed in parts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::{FilterBuilder, FilterPredicate, interleave};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::physical_expr_common::utils::scatter;

use super::operands::with_some_value;
use crate::rows::Rows;
use crate::rows::prefetch::prefetch;

/// Cuts whole columns down to the same rows.
pub(crate) struct Gather<'a> {
    rows: &'a Rows,
    columns: usize,
    filter: Option<FilterPredicate>,
}

impl<'a> Gather<'a> {
    /// For about this many `columns`.
    pub(crate) fn new(rows: &'a Rows, columns: usize) -> Self {
        Self { rows, columns, filter: None }
    }

    pub(crate) fn of(&mut self, column: &ArrayRef) -> Result<ArrayRef> {
        if self.rows.is_all() {
            return Ok(Arc::clone(column));
        }
        let filter = self.filter.get_or_insert_with(|| {
            let filter = FilterBuilder::new(&self.rows.to_mask());
            if self.columns > 1 { filter.optimize() } else { filter }.build()
        });
        prefetch(column, self.rows);
        Ok(filter.filter(column)?)
    }
}

/// A column's values so far. Where two pieces have a row, the later counts.
#[derive(Debug, Default)]
pub(crate) struct Pieces {
    /// Each array has a value for each of its rows, or one for all.
    pieces: Vec<(Rows, ArrayRef)>,
    /// For each row, its piece and its position there, as far as the first `placed` pieces go.
    places: Vec<(usize, usize)>,
    placed: usize,
    /// What [`Self::in_place`] gave, if no piece has come since.
    in_place: Option<ArrayRef>,
}

impl Pieces {
    pub(crate) fn add(&mut self, rows: Rows, array: ArrayRef) {
        self.pieces.push((rows, array));
        self.in_place = None;
    }

    /// The column, if it was computed for the whole batch at once.
    pub(crate) fn whole(&self) -> Option<&ArrayRef> {
        let (rows, array) = self.pieces.last()?;
        (array.len() == rows.batch_len()).then_some(array)
    }

    /// Each value at its row of the batch. A row that is in no piece repeats the first value.
    pub(crate) fn in_place(&mut self, batch_len: usize) -> Result<ArrayRef> {
        let column = match self.in_place.take() {
            Some(column) => column,
            None => self.select(&Rows::all(batch_len))?,
        };
        Ok(Arc::clone(self.in_place.insert(column)))
    }

    /// The values of `rows`, each of which must be in some piece.
    pub(crate) fn select(&mut self, rows: &Rows) -> Result<ArrayRef> {
        if let Some((last, array)) = self.pieces.last()
            && array.len() == rows.count()
            && last.count() == rows.count()
            && rows.is_within(last)
        {
            return Ok(Arc::clone(array));
        }
        self.places.resize(rows.batch_len(), (0, 0));
        for (piece, (rows, array)) in self.pieces.iter().enumerate().skip(self.placed) {
            let (mut position, step) = (0, usize::from(array.len() > 1));
            rows.for_each(|row| {
                self.places[row] = (piece, position);
                position += step;
            });
        }
        self.placed = self.pieces.len();

        let arrays: Vec<&dyn Array> = self.pieces.iter().map(|(_, array)| array.as_ref()).collect();
        if rows.is_all() {
            return Ok(with_some_value(interleave(&arrays, &self.places)?));
        }
        let mut places = Vec::with_capacity(rows.count());
        rows.for_each(|row| places.push(self.places[row]));
        Ok(with_some_value(interleave(&arrays, &places)?))
    }

    /// The values of `rows`, with NULL for the `missing` ones.
    pub(crate) fn with_nulls(
        mut self,
        rows: &Rows,
        missing: Rows,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        match &self.pieces[..] {
            [] => Ok(with_some_value(new_null_array(data_type, rows.count()))),
            // This takes time for the rows that have a value, and hardly any for the others.
            [(only, array)] if array.len() == only.count() => scatter(
                Gather::new(rows, 1).of(&(Arc::new(only.to_mask()) as _))?.as_boolean(),
                array,
            ),
            _ => {
                self.add(missing, new_null_array(data_type, 1));
                self.select(rows)
            }
        }
    }
}
