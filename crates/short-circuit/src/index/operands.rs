//! The values that an index compares: those of its rules, and those of the rows that it is asked about.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, internal_err};

use crate::pattern::PatternTable;
use crate::rows::Rows;

pub(crate) struct Operand {
    pub values: ArrayRef,
    /// The rows of `values` on which it has failed. They might match anything.
    pub failed: Rows,
}

/// A table whose operands are computed on demand, and known by number.
pub(crate) trait Operands {
    fn len(&self) -> usize;

    fn operand(&self, number: usize, rows: Range<usize>) -> Result<Operand>;

    fn patterns(&self, table: usize) -> Result<&PatternTable> {
        internal_err!("these rules have no table of patterns {table}")
    }
}

impl Operands for Vec<ArrayRef> {
    fn len(&self) -> usize {
        self.first().map_or(0, |column| column.len())
    }

    fn operand(&self, number: usize, rows: Range<usize>) -> Result<Operand> {
        Ok(Operand {
            values: self[number].slice(rows.start, rows.len()),
            failed: Rows::listed(rows.len(), []),
        })
    }
}

/// Whether values of these two types can be hashed and sorted as DataFusion compares them.
pub(crate) fn can_be_looked_up(rule: &DataType, row: &DataType) -> bool {
    let [rule, row] = [rule, row].map(unpacked);
    rule == row
        && *rule != DataType::Float16
        && (rule.is_primitive()
            || rule.is_string()
            || rule.is_binary()
            || *rule == DataType::Boolean)
}

fn unpacked(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

impl Operand {
    /// The same with one form for each value: no dictionary, and no negative zero. DataFusion's versions
    /// differ on NaN, so that counts as failed, and is left to them.
    pub(super) fn comparable(self) -> Result<Self> {
        let data_type = unpacked(self.values.data_type());
        if !data_type.is_floating() {
            return Ok(Self { values: cast(&self.values, data_type)?, ..self });
        }
        let floats = cast(&self.values, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        let nans =
            Rows::all(floats.len()).not_null(floats).filter(|row| floats.value(row).is_nan());
        Ok(Self {
            values: Arc::new(floats.unary::<_, Float64Type>(|float| float + 0.0)),
            failed: self.failed.or(&nans),
        })
    }
}
