//! What can be made of a value and its failed rows, other than raising an error.

use std::sync::Arc;

use arrow::array::{Array, StructArray, make_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;

use super::column;
use crate::eval::{Answer, Gather, Outcome};
use crate::rows::Rows;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Catch {
    /// The value, or NULL where it fails.
    Null,
    /// A struct of that and the error's message: the [`attempt_fields`].
    Attempt,
    /// The condition, or TRUE where it fails.
    Prefilter,
    /// Whether the condition is true, or NULL where it fails.
    Verdict,
    /// The value, for a reader that also reads its error. Where it fails it is NULL or, if its type
    /// has no NULL, a placeholder.
    Value,
    /// The [error column](super::column) of the value.
    Error,
}

fn attempt_fields(value: &DataType) -> Fields {
    vec![Field::new("value", value.clone(), true), Field::new("error", DataType::Utf8, true)].into()
}

impl Catch {
    /// The type and nullability of the result, given those of the value.
    pub(crate) fn result(self, value: &Field) -> (DataType, bool) {
        match self {
            Self::Null => (value.data_type().clone(), true),
            Self::Attempt => (DataType::Struct(attempt_fields(value.data_type())), false),
            Self::Prefilter | Self::Verdict => (DataType::Boolean, true),
            Self::Value => (value.data_type().clone(), value.is_nullable()),
            Self::Error => (column::data_type(), true),
        }
    }

    /// The result on `rows`, as a value of `field`. `value` is on those alone too, and `failures`
    /// are rows of their batch.
    pub(crate) fn apply(
        self,
        (value, failures): Outcome,
        rows: &Rows,
        field: &Field,
    ) -> Result<ColumnarValue> {
        let (len, mut gather) = (rows.count(), Gather::new(rows, 1));
        let failed = || failures.among(rows).compacted_to(rows);
        let with_nulls = |value: ColumnarValue| {
            Result::<_>::Ok(nullif(&value.into_array(len)?, &failed().to_mask())?)
        };
        let array = match self {
            Self::Null | Self::Value | Self::Prefilter if failures.is_empty() => return Ok(value),
            Self::Error if failures.is_empty() => column::without_errors(len),
            Self::Error => gather.of(&failures.to_column(rows.batch_len()))?,
            // A number's placeholder is whatever lies under its NULL.
            Self::Value if !field.is_nullable() && field.data_type().is_numeric() => {
                make_array(value.into_array(len)?.to_data().into_builder().nulls(None).build()?)
            }
            Self::Value if !field.is_nullable() => {
                let placeholder = ScalarValue::new_default(field.data_type())?.to_scalar()?;
                zip(&failed().to_mask(), &placeholder, &value.into_array(len)?)?
            }
            Self::Null | Self::Value => with_nulls(value)?,
            Self::Attempt => {
                let value = with_nulls(value)?;
                let fields = attempt_fields(value.data_type());
                let messages = gather.of(&failures.messages(rows.batch_len()))?;
                Arc::new(StructArray::try_new(fields, vec![value, messages], None)?)
            }
            Self::Prefilter | Self::Verdict => {
                let is_true = Answer::read(value, &Rows::all(len))?.is_true;
                Arc::new(match self {
                    Self::Prefilter => is_true.or(&failed()).to_mask(),
                    _ => Answer { is_true, is_null: failed() }.into_array(),
                })
            }
        };
        Ok(array.into())
    }
}
