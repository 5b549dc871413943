//! Which errors become NULL, and what is left of them.

use std::sync::Arc;

use arrow::array::{StringArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, Field, Fields};
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result};
use datafusion_expr::ColumnarValue;

use super::bisect::{EvaluateSlice, bisect};
use super::blame::unblamed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tolerance {
    AnyError,
    /// Those that the values of a row can cause.
    DataErrors,
    /// The same. The result is a struct of the [`attempt_fields`].
    DataErrorsWithMessages,
}

pub(crate) fn attempt_fields(value: &DataType) -> Fields {
    vec![Field::new("value", value.clone(), true), Field::new("error", DataType::Utf8, true)].into()
}

impl Tolerance {
    /// `error` again, if it must not be hidden.
    pub(super) fn check(self, error: DataFusionError) -> Result<DataFusionError> {
        use DataFusionError::*;
        let is_the_engines = match error.find_root() {
            ArrowError(error, _) => matches!(**error, self::ArrowError::MemoryError(_)),
            // DataFusion takes a user's invalid regex for a fault of its own, if that is a scalar.
            Internal(message) => !message.contains("Regular expression did not compile"),
            other => matches!(other, ResourcesExhausted(_) | ExecutionJoin(_)),
        };
        if is_the_engines && self != Self::AnyError { Err(error) } else { Ok(error) }
    }

    /// The result, of `data_type`, for an expression that can only be evaluated as a whole.
    pub(crate) fn by_halving(
        self,
        len: usize,
        data_type: &DataType,
        evaluate: EvaluateSlice,
    ) -> Result<ColumnarValue> {
        let value_type = match data_type {
            DataType::Struct(fields) if self == Self::DataErrorsWithMessages => {
                fields[0].data_type()
            }
            other => other,
        };
        let mut errors = Vec::new();
        let value = bisect(len, usize::MAX, evaluate, &mut |row, len, error| {
            errors.push((row, self.check(error)?));
            Ok(new_null_array(value_type, len))
        })?;
        self.finish(value, len, errors)
    }

    /// The result, given the `errors` of some of `len` rows.
    pub(super) fn finish(
        self,
        value: ColumnarValue,
        len: usize,
        errors: impl IntoIterator<Item = (usize, DataFusionError)>,
    ) -> Result<ColumnarValue> {
        if self != Self::DataErrorsWithMessages {
            return Ok(value);
        }
        let (value, mut messages) = (value.into_array(len)?, vec![None; len]);
        for (row, error) in errors {
            messages[row] = Some(unblamed(&error).strip_backtrace());
        }
        let (fields, messages) =
            (attempt_fields(value.data_type()), Arc::new(StringArray::from(messages)));
        Ok(ColumnarValue::Array(Arc::new(StructArray::try_new(
            fields,
            vec![value, messages],
            None,
        )?)))
    }
}
