//! Makes a rule that walks the plan by itself take one step at a time, so that it can be wrapped.
//!
//! `datafusion-tracing` wraps each stock rule in one like that. It is shown only the operators that
//! the step concerns, with a leaf in place of all that is below them.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use recursive::recursive;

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
            Ok(match &node {
                LogicalPlan::Extension(e)
                    if let Some(Hidden(plan)) = e.node.as_any().downcast_ref() =>
                {
                    Transformed::new(plan.clone(), true, TreeNodeRecursion::Jump)
                }
                _ => Transformed::no(node),
            })
        });
        Ok(Transformed::new_transformed(whole.data()?, step.transformed))
    }
}

#[recursive]
fn cut(plan: LogicalPlan, sight: Sight) -> Result<LogicalPlan> {
    let hide = |plan| {
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node: Arc::new(Hidden(plan)) })))
    };
    let plan = plan.map_subqueries(|subquery| subquery.map_children(hide))?.data;
    match sight == Sight::BelowFilters && matches!(plan, LogicalPlan::Filter(_)) {
        true => plan.map_children(|input| cut(input, sight).map(Transformed::yes)).data(),
        false => plan.map_children(hide).data(),
    }
}

/// A leaf with the columns of the plan that it holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
struct Hidden(LogicalPlan);

impl UserDefinedLogicalNodeCore for Hidden {
    fn name(&self) -> &str {
        "Input"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("Input")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
