//! Runs right before `datafusion-federation`'s rule, and [exports](crate::export) what that will send
//! away. An operator that only we can run stays here, above the remote parts.
//!
//! ```text
//! Projection: short_circuit_try(10 / x)            Projection: short_circuit_try(10 / x)
//!   Filter: short_circuit(x = 0 OR 9 / x > 1)  ->    Federated: SELECT x FROM t WHERE CASE ... END
//!     TableScan: t
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, LogicalPlan};

use crate::export::without_our_functions;
use crate::functions::Carrier;
use crate::guard::remote::{Federation, as_query};
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::{COLUMN_PREFIX, any_expression, any_node};

#[derive(Debug)]
pub(crate) struct ExportRemoteParts(pub Federation);

impl ExportRemoteParts {
    pub(crate) const NAME: &str = "short_circuit_export_remote_parts";

    /// Has the federation rule take all that it can of `input`.
    fn send(&self, input: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
        let exported = self.rewrite(input, config)?.data;
        if !self.0.takes(&exported, config) {
            return Ok(exported);
        }
        Ok(self.0.0.rewrite(as_query(exported), config)?.data)
    }
}

impl OptimizerRule for ExportRemoteParts {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let has_ours =
            |node: &LogicalPlan| must_stay(node) || any_expression(node, |e| contains(e, is_ours));
        if !any_node(&plan, has_ours) {
            return Ok(Transformed::no(plan));
        }
        plan.transform_down_with_subqueries(|node| {
            if !self.0.takes(&node, config) {
                Ok(Transformed::no(node))
            } else if must_stay(&node) {
                node.map_children(|input| self.send(input, config).map(Transformed::yes))
            } else if any_node(&node, must_stay) {
                Ok(Transformed::no(node))
            } else {
                Ok(Transformed::new(without_our_functions(node)?, true, TreeNodeRecursion::Jump))
            }
        })
    }
}

/// Whether `node` drops errors, as `try` does, or serves a guard in a local operator.
fn must_stay(node: &LogicalPlan) -> bool {
    let drops_errors = |part: &Expr| Carrier::of(part).is_some_and(Carrier::drops_errors);
    any_expression(node, |expr| contains(expr, drops_errors))
        || node.schema().fields().iter().any(|field| field.name().starts_with(COLUMN_PREFIX))
}
