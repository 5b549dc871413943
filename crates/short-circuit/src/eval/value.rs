//! An expression of any type.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use recursive::recursive;

use super::pieces::Pieces;
use super::{Argument, Formula, Frame, Gather, Rows, first_not_null};

#[derive(Debug)]
pub(crate) enum Value {
    Formula(Formula),
    Condition(Box<Argument>),
    Case { branches: Vec<(Argument, Value)>, otherwise: Option<Box<Value>>, data_type: DataType },
    Coalesce { arguments: Vec<Value>, data_type: DataType },
}

impl Value {
    /// The value on `rows` alone, of which there must be some.
    #[recursive]
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        frame.once(self, rows, |frame| self.compute(frame, rows))
    }

    fn compute(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        let array: ArrayRef = match self {
            Self::Formula(formula) => return formula.evaluate(frame, rows),
            Self::Condition(condition) => {
                let whole = Arc::new(condition.answer(frame, rows)?.into_array());
                Gather::new(rows, 1).of(&(whole as ArrayRef))?
            }
            Self::Case { branches, otherwise, data_type } => {
                case(branches, otherwise.as_deref(), data_type, frame, rows)?
            }
            Self::Coalesce { arguments, data_type } => {
                first_not_null(arguments, rows, data_type, |value, rows| {
                    value.evaluate(frame, rows)
                })?
            }
        };
        Ok(array.into())
    }
}

/// DataFusion's CASE copies the remaining rows after each branch. Here they stay where they are,
/// and a branch that takes none costs nothing beyond its condition.
fn case(
    branches: &[(Argument, Value)],
    otherwise: Option<&Value>,
    data_type: &DataType,
    frame: &mut Frame,
    rows: &Rows,
) -> Result<ArrayRef> {
    let (mut pieces, mut remaining) = (Pieces::default(), rows.clone());
    for (when, then) in branches {
        let taken = when.answer(frame, &remaining).map_err(|error| when.blame(error))?.is_true;
        if !taken.is_empty() {
            remaining = remaining.without(&taken);
            let value = then.evaluate(frame, &taken)?;
            pieces.add_as(taken, value, data_type)?;
        }
        if remaining.is_empty() {
            return pieces.select(rows);
        }
    }
    let Some(otherwise) = otherwise else { return pieces.with_nulls(rows, remaining, data_type) };
    let value = otherwise.evaluate(frame, &remaining)?;
    pieces.add_as(remaining, value, data_type)?;
    pieces.select(rows)
}
