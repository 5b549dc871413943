//! COALESCE, which evaluates each argument once.

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;

use super::columns::branches::Branches;
use super::{Failures, Outcome};
use crate::rows::Rows;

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
