//! Opens what stored plans of formats 1 and 2 have, and today's plans do not.
//!
//! There a key that can fail is NULL where it does, and a *key check* raises its error: an anti join
//! whose second input, a side plan, either raises or has no rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};

use crate::functions::Marker;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::where_needed;

/// A logical plan is decoded without a call to any extension, so the first rule migrates it. A LIMIT
/// makes the side plan raise at once, where its error would otherwise wait for the join that drops it.
pub(crate) fn key_checks(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_marker = |node: &Expr| Marker::of_call(node) == Some(Marker::KeyCheck);
    let is_key_check = |node: &LogicalPlan| matches!(node, LogicalPlan::Join(Join { filter: Some(on), .. }) if contains(on, is_marker));
    where_needed(plan, &is_key_check, &|mut node| {
        if let LogicalPlan::Join(join) = &mut node {
            let side_plan = LogicalPlanBuilder::from(Arc::clone(&join.right)).limit(0, Some(1))?;
            (join.right, join.filter) = (Arc::new(side_plan.build()?), None);
        }
        Ok(node)
    })
}
