//! CASE and COALESCE, in which each row takes its value from one branch.
//!
//! DataFusion's CASE copies the remaining rows after each branch. Here they stay where they are,
//! and a branch that takes none costs nothing beyond its condition.

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;

use super::pieces::Pieces;
use crate::rows::Rows;

/// A CASE part-way through its branches.
pub(in crate::eval) struct Branches<'a> {
    asked: &'a Rows,
    data_type: &'a DataType,
    remaining: Rows,
    pieces: Pieces,
    /// The value, if it is one for all rows. It stays a scalar then, as it does in DataFusion.
    scalar: Option<ScalarValue>,
}

impl<'a> Branches<'a> {
    pub(in crate::eval) fn new(asked: &'a Rows, data_type: &'a DataType) -> Self {
        Self { asked, data_type, remaining: asked.clone(), pieces: Pieces::default(), scalar: None }
    }

    /// The rows that no branch has taken yet.
    pub(in crate::eval) fn remaining(&self) -> &Rows {
        &self.remaining
    }

    /// Gives `value` to the `taken` rows.
    pub(in crate::eval) fn take(&mut self, taken: Rows, value: ColumnarValue) -> Result<()> {
        self.remaining = self.remaining.without(&taken);
        let is_typed = value.data_type() == *self.data_type;
        match if is_typed { value } else { value.cast_to(self.data_type, None)? } {
            ColumnarValue::Scalar(scalar) if taken.count() == self.asked.count() => {
                self.scalar = Some(scalar);
            }
            value => self.pieces.add(taken, value.into_array(1)?),
        }
        Ok(())
    }

    /// Keeps `failed` rows from the later branches.
    pub(in crate::eval) fn give_up(&mut self, failed: Rows) -> Result<()> {
        if failed.is_empty() {
            return Ok(());
        }
        self.take(failed, ScalarValue::try_new_null(self.data_type)?.into())
    }

    /// The value on the rows that were asked about. It is NULL on those that remain.
    pub(in crate::eval) fn finish(mut self) -> Result<ColumnarValue> {
        Ok(match self.scalar {
            Some(scalar) => scalar.into(),
            None if self.remaining.is_empty() => self.pieces.select(self.asked)?.into(),
            None => self.pieces.with_nulls(self.asked, self.remaining, self.data_type)?.into(),
        })
    }
}
