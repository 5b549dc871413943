//! Shows a stock physical rule other operators than the plan has.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::ExecutionPlan;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs `rule` while each operator that `wrap` picks is inside its wrapper.
pub(crate) fn with_wrappers<W: ExecutionPlan>(
    plan: Plan,
    wrap: impl Fn(&Plan) -> Option<W>,
    inside: impl Fn(&W) -> &Plan,
    rule: impl FnOnce(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let wrapped = plan.transform_up(|node| {
        let wrapper = wrap(&node).map(|wrapper| Arc::new(wrapper) as Plan);
        Ok(wrapper.map_or(Transformed::no(node), Transformed::yes))
    })?;
    let plan = rule(wrapped.data)?;
    if !wrapped.transformed {
        return Ok(plan);
    }
    let unwrapped = plan.transform_up(|node| {
        let operator = (node.as_ref() as &dyn std::any::Any)
            .downcast_ref::<W>()
            .map(|wrapper| Arc::clone(inside(wrapper)));
        Ok(operator.map_or(Transformed::no(node), Transformed::yes))
    });
    unwrapped.data()
}
