//! Finds the rows on which an expression fails. Arrow's kernels fail for a whole array, so it is halved.

use arrow::array::ArrayRef;
use arrow::compute::concat;
use datafusion::common::{DataFusionError, Result};
use datafusion_expr::ColumnarValue;

use super::operands::with_some_value;

/// Evaluates `len` rows from `offset` on.
pub(super) type EvaluateSlice<'a> = &'a dyn Fn(usize, usize) -> Result<ColumnarValue>;

/// The value on `all` rows. `fallback` gives that of a slice which fails and is not split again.
pub(super) fn bisect(
    all: usize,
    mut splits_left: usize,
    evaluate: EvaluateSlice,
    fallback: &mut dyn FnMut(usize, usize, DataFusionError) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let (mut slices, mut pieces) = (vec![(0, all)], Vec::new());
    while let Some((offset, len)) = slices.pop() {
        match evaluate(offset, len) {
            Ok(value) if len == all => return Ok(value),
            Ok(value) => pieces.push(value.into_array(len)?),
            Err(error) if len <= 1 || splits_left == 0 => {
                pieces.push(fallback(offset, len, error)?)
            }
            Err(_) => {
                splits_left -= 1;
                slices.extend([(offset + len / 2, len - len / 2), (offset, len / 2)]);
            }
        }
    }
    Ok(with_some_value(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?).into())
}
