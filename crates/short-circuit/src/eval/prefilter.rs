//! Evaluation that drops errors, for a copy of a predicate that runs ahead of its guards.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::bisect::{EvaluateSlice, bisect};
use super::{Answer, Rows};

/// Enough to isolate two bad rows in a batch of 8,192. Where there are more, the exact check
/// is cheaper than the search.
const PREFILTER_SPLITS: usize = 32;

/// A condition on `len` rows, with TRUE for those that it cannot judge.
pub(crate) fn prefilter(len: usize, evaluate: EvaluateSlice) -> Result<ArrayRef> {
    let as_boolean = |offset, len| {
        let answer = Answer::read(evaluate(offset, len)?, &Rows::all(len))?;
        Ok(ColumnarValue::Array(Arc::new(answer.into_array())))
    };
    search(len, &as_boolean, |len| Arc::new(BooleanArray::from(vec![true; len])))
}

/// Whether a condition is true on `len` rows, with NULL for those that it cannot judge.
pub(crate) fn verdict(len: usize, evaluate: EvaluateSlice) -> Result<ArrayRef> {
    let is_true = |offset, len| {
        let answer = Answer::read(evaluate(offset, len)?, &Rows::all(len))?;
        Ok(ColumnarValue::Array(Arc::new(answer.is_true.to_mask())))
    };
    search(len, &is_true, |len| Arc::new(BooleanArray::new_null(len)))
}

/// Gives up on the rows that are left after a few splits, and has `fallback` for those.
fn search(
    len: usize,
    evaluate: EvaluateSlice,
    fallback: impl Fn(usize) -> ArrayRef,
) -> Result<ArrayRef> {
    bisect(len, PREFILTER_SPLITS, evaluate, &mut |_, len, _| Ok(fallback(len)))?.into_array(len)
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

    #[cfg(feature = "proto")]
    fn try_to_proto(&self, ctx: &super::portable::Encoder) -> super::portable::Encoded {
        super::portable::prefilter(self, ctx)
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
