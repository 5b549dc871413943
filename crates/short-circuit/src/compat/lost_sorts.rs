//! Puts back a sort that DataFusion 55 drops, and then misses.
//!
//! Below a filter for `f(p) = 3`, rows need no sort by `f(p)`. Once that filter has taken on a projection,
//! DataFusion no longer knows of the constant, and refuses its own plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn with_required_sorts(plan: Plan) -> Result<Plan> {
    let sorted = plan.transform_up(|node| {
        let mut inputs = Vec::from_iter(node.children().into_iter().cloned());
        for (input, required) in inputs.iter_mut().zip(node.required_input_ordering()) {
            if let Some(order) = required.map(|required| required.into_single())
                && !input.equivalence_properties().ordering_satisfy_requirement(order.clone())?
            {
                let sort = SortExec::new(order.into(), Arc::clone(input));
                *input = Arc::new(sort.with_preserve_partitioning(true));
            }
        }
        replace_children_if_necessary(node, inputs).map(Transformed::yes)
    });
    sorted.data()
}
