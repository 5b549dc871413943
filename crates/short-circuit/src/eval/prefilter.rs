//! Evaluation that drops errors, for a copy of a predicate that runs ahead of its guards.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::{Answer, Rows};

/// Enough to isolate two bad rows in a batch of 8,192. Where there are more, the exact check
/// is cheaper than the search.
const PREFILTER_SPLITS: usize = 32;

/// Evaluates `len` rows from `offset` on.
type EvaluateSlice<'a> = &'a dyn Fn(usize, usize) -> Result<ColumnarValue>;

/// A condition on `len` rows, with TRUE for those that it cannot judge.
pub(crate) fn prefilter(len: usize, evaluate: EvaluateSlice) -> Result<ArrayRef> {
    let as_boolean = |offset, len| {
        let answer = Answer::read(evaluate(offset, len)?, &Rows::all(len))?;
        Ok(ColumnarValue::Array(Arc::new(answer.into_array())))
    };
    bisect(len, PREFILTER_SPLITS, &as_boolean, |len| Arc::new(BooleanArray::from(vec![true; len])))
}

/// Whether a condition is true on `len` rows, with NULL for those that it cannot judge.
pub(crate) fn verdict(len: usize, evaluate: EvaluateSlice) -> Result<ArrayRef> {
    let is_true = |offset, len| {
        let answer = Answer::read(evaluate(offset, len)?, &Rows::all(len))?;
        Ok(ColumnarValue::Array(Arc::new(answer.is_true.to_mask())))
    };
    bisect(len, PREFILTER_SPLITS, &is_true, |len| Arc::new(BooleanArray::new_null(len)))
}

/// A value on `len` rows, with NULL for exactly those on which it fails.
pub(crate) fn null_on_error(
    len: usize,
    data_type: &DataType,
    evaluate: EvaluateSlice,
) -> Result<ArrayRef> {
    bisect(len, usize::MAX, evaluate, |len| new_null_array(data_type, len))
}

/// Arrow's kernels fail for a whole array, so the bad rows are found by halving it.
fn bisect(
    len: usize,
    mut splits_left: usize,
    evaluate: EvaluateSlice,
    fallback: impl Fn(usize) -> ArrayRef,
) -> Result<ArrayRef> {
    if len == 0 {
        return Ok(fallback(0));
    }
    let (mut slices, mut pieces) = (vec![(0, len)], Vec::new());
    while let Some((offset, len)) = slices.pop() {
        match evaluate(offset, len) {
            Ok(value) => pieces.push(value.into_array(len)?),
            Err(_) if len == 1 || splits_left == 0 => pieces.push(fallback(len)),
            Err(_) => {
                splits_left -= 1;
                slices.extend([(offset + len / 2, len - len / 2), (offset, len / 2)]);
            }
        }
    }
    Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
}

/// A filter that keeps the rows on which it fails, for an exact check further up to judge.
#[derive(Debug, Eq)]
pub(crate) struct PrefilterExpr(pub PhysicalExprRef);

impl PhysicalExpr for PrefilterExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("maybe", DataType::Boolean, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let evaluate = |offset, len| self.0.evaluate(&batch.slice(offset, len));
        prefilter(batch.num_rows(), &evaluate).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let [condition] = take_function_args("maybe", children)?;
        Ok(Arc::new(Self(condition)))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("maybe(")?;
        self.0.fmt_sql(f)?;
        f.write_str(")")
    }

    /// Pruning reads this, and drops its errors.
    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        Ok(Some(Arc::clone(&self.0)))
    }
}

impl Display for PrefilterExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "maybe({})", self.0)
    }
}

// The derived comparison does not compile for `Arc<dyn PhysicalExpr>`.
impl PartialEq for PrefilterExpr {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl std::hash::Hash for PrefilterExpr {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
