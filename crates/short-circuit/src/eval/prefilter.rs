//! A copy of a filter for a place that cannot carry errors, such as a scan.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use super::{Catch, Failures, ShortCircuitExpr, by_rows};
use crate::rows::Rows;

/// A filter that keeps the rows on which it fails, for an exact check further up to judge.
#[derive(Debug, Eq)]
pub(crate) struct PrefilterExpr(pub PhysicalExprRef);

impl PhysicalExpr for PrefilterExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("maybe", DataType::Boolean, true)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let condition = match self.0.downcast_ref::<DynamicFilterPhysicalExpr>() {
            Some(dynamic) => dynamic.current()?,
            None => Arc::clone(&self.0),
        };
        let (rows, field) = (Rows::all(batch.num_rows()), self.return_field(batch.schema_ref())?);
        // Taking a condition apart is worth the time only once it has failed.
        let outcome = match condition.is::<ShortCircuitExpr>() {
            false if let Ok(value) = condition.evaluate(batch) => (value, Failures::default()),
            _ => by_rows(&condition, batch)?,
        };
        Catch::Prefilter.apply(outcome, &rows, &field)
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
