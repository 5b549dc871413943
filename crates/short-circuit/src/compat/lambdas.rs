//! Keeps a lambda's variable from being taken for a column.
//!
//! Variables are numbered on from the columns of their operator's input. DataFusion does not renumber
//! them when it merges a projection into one with a wider input, as it does with a SELECT list that
//! waits for a LIMIT.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::LambdaVariable;

use crate::rewrite::physical::contains;

/// `None` if no variable of `projection` has the number of a column.
pub(crate) fn renumbered(projection: &ProjectionExec) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let columns = projection.input().schema().fields().len();
    let clashes = |node: &PhysicalExprRef| {
        node.downcast_ref::<LambdaVariable>().is_some_and(|variable| variable.index() < columns)
    };
    if !projection.expr().iter().any(|item| contains(&item.expr, clashes)) {
        return Ok(None);
    }
    let shifted = |node: PhysicalExprRef| {
        let Some(variable) = node.downcast_ref::<LambdaVariable>() else {
            return Ok(Transformed::no(node));
        };
        let variable =
            LambdaVariable::new(variable.index() + columns, Arc::clone(variable.field()));
        Ok(Transformed::yes(Arc::new(variable) as PhysicalExprRef))
    };
    let items = projection.expr().iter().map(|item| {
        Ok(ProjectionExpr::new(Arc::clone(&item.expr).transform_up(shifted)?.data, &item.alias))
    });
    let items = items.collect::<Result<Vec<_>>>()?;
    Ok(Some(Arc::new(ProjectionExec::try_new(items, Arc::clone(projection.input()))?)))
}
