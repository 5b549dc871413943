//! `first_value` and `last_value`, which DISTINCT ON becomes. Only the error of the row that they pick counts.
//!
//! A *twin* of the call picks that error. Ordering all rows a second time would double the work, so a failed value
//! is made NULL, and the twin sees only the NULLs. If the call picks one of those, the twin picks the same.
//!
//! ```text
//! first_value(v ORDER BY k)   ->   first_value(v ORDER BY k) AS picked,
//!                                  first_value(e ORDER BY k) FILTER (WHERE v IS NULL)   -- if picked IS NULL
//! ```

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::Result;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, CastExpr, is_null, lit};

use super::tracked::{Errors, checked};
use super::union::first_of;
use crate::exec::columns::column;
use crate::functions::Carrier;
use crate::tree::Tree;

/// Whether the result is the argument on one row, which is chosen without a look at it.
pub(super) fn picks_one_row(call: &AggregateFunctionExpr) -> bool {
    matches!(call.fun().name(), "first_value" | "last_value")
        && !call.ignore_nulls()
        && !call.is_distinct()
}

/// `value` in a form that is NULL where it fails, once it has been made a column.
pub(super) fn nullable(value: PhysicalExprRef, schema: &Schema) -> Result<PhysicalExprRef> {
    let field = Field::clone(&*value.return_field(schema)?).with_nullable(true);
    Ok(Arc::new(CastExpr::new_with_target_field(value, Arc::new(field), None)))
}

/// The twin of a `call` whose argument has these `errors`, and its FILTER.
pub(super) fn twin(
    call: &AggregateFunctionExpr,
    filter: Option<&PhysicalExprRef>,
    errors: &Errors,
    schema: &Schema,
) -> Result<(AggregateExprBuilder, PhysicalExprRef)> {
    let may_have_failed = is_null(call.expressions().swap_remove(0))?;
    // `first_value` has a fast path for strings, and none for dictionaries.
    let texts = Arc::new(CastExpr::new(first_of(errors, schema)?, DataType::Utf8, None));
    let texts = only_if(Arc::clone(&may_have_failed), texts)?;
    let twin = AggregateExprBuilder::new(Arc::new(call.fun().clone()), vec![texts]);
    let filter = filter.into_iter().fold(may_have_failed, |own, written| {
        Arc::new(BinaryExpr::new(own, Operator::And, Arc::clone(written)))
    });
    Ok((twin.order_by(call.order_bys().to_vec()), filter))
}

/// The error of the result in the column `picked`, given the column of its `twin`.
pub(super) fn error_of(picked: usize, twin: usize, schema: &Schema) -> Result<PhysicalExprRef> {
    let check = checked(&[twin].into(), lit(true), schema)?;
    Carrier::Error.around(Tree::Leaf(only_if(is_null(column(schema, picked))?, check)?), schema)
}

fn only_if(condition: PhysicalExprRef, value: PhysicalExprRef) -> Result<PhysicalExprRef> {
    Ok(Arc::new(CaseExpr::try_new(None, vec![(condition, value)], None)?))
}
