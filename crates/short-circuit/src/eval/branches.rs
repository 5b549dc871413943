//! CASE and COALESCE, in which each row takes its value from one branch.
//!
//! DataFusion's CASE copies the remaining rows after each branch. Here they stay where they are,
//! and a branch that takes none costs nothing beyond its condition.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;

use super::columns::pieces::Pieces;
use super::{Failures, Outcome};
use crate::rows::Rows;

/// A CASE part-way through its branches.
pub(super) struct Branches<'a> {
    asked: &'a Rows,
    data_type: &'a DataType,
    remaining: Rows,
    pieces: Pieces,
    /// The value, if it is one for all rows. It stays a scalar then, as it does in DataFusion.
    scalar: Option<ScalarValue>,
}

impl<'a> Branches<'a> {
    pub(super) fn new(asked: &'a Rows, data_type: &'a DataType) -> Self {
        Self { asked, data_type, remaining: asked.clone(), pieces: Pieces::default(), scalar: None }
    }

    /// The rows that no branch has taken yet.
    pub(super) fn remaining(&self) -> &Rows {
        &self.remaining
    }

    /// Gives `value` to the `taken` rows.
    pub(super) fn take(&mut self, taken: Rows, value: ColumnarValue) -> Result<()> {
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
    pub(super) fn give_up(&mut self, failed: Rows) -> Result<()> {
        if failed.is_empty() {
            return Ok(());
        }
        self.take(failed, ScalarValue::try_new_null(self.data_type)?.into())
    }

    /// The value on the rows that were asked about. It is NULL on those that remain.
    pub(super) fn finish(mut self) -> Result<ColumnarValue> {
        Ok(match self.scalar {
            Some(scalar) => scalar.into(),
            None if self.remaining.is_empty() => self.pieces.select(self.asked)?.into(),
            None => self.pieces.with_nulls(self.asked, self.remaining, self.data_type)?.into(),
        })
    }
}

/// COALESCE on `rows`. Each argument is evaluated on those that are still NULL, and have not failed.
pub(crate) fn first_not_null<A>(
    arguments: &[A],
    rows: &Rows,
    data_type: &DataType,
    mut evaluate: impl FnMut(&A, &Rows) -> Result<Outcome>,
) -> Result<Outcome> {
    let mut all_failures = Failures::default();
    let (mut branches, mut still_null) = (Branches::new(rows, data_type), rows.clone());
    for argument in arguments {
        let (value, failures) = evaluate(argument, &still_null)?;
        let nulls = match &value {
            ColumnarValue::Scalar(scalar) if scalar.is_null() => still_null.clone(),
            ColumnarValue::Array(array)
                if let Some(nulls) = array.logical_nulls().filter(|n| n.null_count() > 0) =>
            {
                still_null.and_compact_bits(&!nulls.inner())
            }
            _ => rows.none(),
        };
        let next = nulls.without(&failures.among(rows));
        all_failures.add(failures);
        // A later argument overwrites the NULLs in this one's piece.
        let taken = std::mem::replace(&mut still_null, next);
        if !matches!(&value, ColumnarValue::Scalar(scalar) if scalar.is_null()) {
            branches.take(taken, value)?;
        }
        if still_null.is_empty() {
            break;
        }
    }
    Ok((branches.finish()?, all_failures))
}
