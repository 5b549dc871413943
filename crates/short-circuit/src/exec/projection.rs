//! Projections that must stay above their filters.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::classify::Classifier;
use crate::config::ShortCircuitOptions;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn has_risky_projection(plan: &Plan, options: &ShortCircuitOptions) -> Result<bool> {
    plan.exists(|node| {
        Ok(node.downcast_ref().is_some_and(|projection| is_risky(projection, options)))
    })
}

pub(crate) fn is_risky(projection: &ProjectionExec, options: &ShortCircuitOptions) -> bool {
    let schema = projection.input().schema();
    projection
        .expr()
        .iter()
        .any(|column| !Classifier { options }.physical(&column.expr, &schema).is_safe())
}
