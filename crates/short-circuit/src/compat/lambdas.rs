//! Keeps a lambda's variable from being taken for a column.
//!
//! Variables are numbered on from the columns of their operator's input. DataFusion 55 and 56 do not renumber
//! them when they merge a projection into one with a wider input, as they do with a SELECT list that
//! waits for a LIMIT, nor when they merge it into a scan of files.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::LambdaVariable;

use crate::rewrite::physical::{contains, shift_lambda_variables};

/// `None` if no variable of `projection` has the number of one of so many `columns`.
pub(crate) fn renumbered(
    projection: &ProjectionExec,
    columns: usize,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let clashes = |node: &PhysicalExprRef| {
        node.downcast_ref::<LambdaVariable>().is_some_and(|variable| variable.index() < columns)
    };
    if !projection.expr().iter().any(|item| contains(&item.expr, clashes)) {
        return Ok(None);
    }
    let items = projection.expr().iter().map(|item| {
        Ok(ProjectionExpr::new(
            shift_lambda_variables(Arc::clone(&item.expr), columns)?,
            &item.alias,
        ))
    });
    let items = items.collect::<Result<Vec<_>>>()?;
    Ok(Some(Arc::new(ProjectionExec::try_new(items, Arc::clone(projection.input()))?)))
}
