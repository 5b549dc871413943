//! Makes a rule that walks the plan by itself take one step at a time, so that it can be wrapped.
//!
//! `datafusion-tracing` wraps each stock rule in one like that. It is shown only the operators that
//! the step concerns, with a leaf in place of all that is below them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_expr::LogicalPlan;
use recursive::recursive;

use super::hidden::{hidden_in, hide};

/// How much of a plan one step of a rule needs to see.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sight {
    Operator,
    /// The filters at its top, and the operator below them.
    BelowFilters,
    /// All of it. A step that goes too far does no harm.
    Plan,
}

#[derive(Debug)]
pub(super) struct OneStep {
    pub walker: Arc<dyn OptimizerRule + Send + Sync>,
    pub order: ApplyOrder,
    pub sight: Sight,
}

impl OptimizerRule for OneStep {
    fn name(&self) -> &str {
        self.walker.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(self.order)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let shown = if self.sight == Sight::Plan { plan } else { cut(plan, self.sight)? };
        let step = self.walker.rewrite(shown, config)?;
        let whole = step.data.transform_down_with_subqueries(|node| {
            Ok(match hidden_in(&node) {
                Some(plan) => Transformed::new(plan.clone(), true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            })
        });
        Ok(Transformed::new_transformed(whole.data()?, step.transformed))
    }
}

#[recursive]
fn cut(plan: LogicalPlan, sight: Sight) -> Result<LogicalPlan> {
    let hide = |plan| Ok(Transformed::yes(hide(plan)));
    let plan = plan.map_subqueries(|subquery| subquery.map_children(hide))?.data;
    match sight == Sight::BelowFilters && matches!(plan, LogicalPlan::Filter(_)) {
        true => plan.map_children(|input| cut(input, sight).map(Transformed::yes)).data(),
        false => plan.map_children(hide).data(),
    }
}
