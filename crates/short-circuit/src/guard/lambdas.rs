//! Shows that a column in a lambda can fail, so that the AND or OR around it is sealed.
//!
//! No physical rule reaches into a lambda, where a view's item may end up.
//!
//! ```text
//! e -> x > 0 AND ratio > e    ->    e -> x > 0 AND checked(ratio) > e
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::{Expr, LogicalPlan};

use super::seal::Sealer;
use crate::rewrite::descent::with_items_checked;
use crate::rewrite::logical::{contains, is_junction};
use crate::rewrite::plan::{any_expression, map_keeping_names};

pub(super) fn with_checks(plan: LogicalPlan, sealer: &Sealer) -> Result<LogicalPlan> {
    if !any_expression(&plan, |expr| contains(expr, has_a_junction_of_its_own)) {
        return Ok(plan);
    }
    map_keeping_names(plan, |expr| {
        let checked = expr.transform_up(|part| match has_a_junction_of_its_own(&part) {
            true => {
                with_items_checked(part, sealer.inputs, sealer.classifier).map(Transformed::yes)
            }
            false => Ok(Transformed::no(part)),
        });
        checked.data()
    })
}

/// Those without parameters are the arguments of our carriers.
fn has_a_junction_of_its_own(node: &Expr) -> bool {
    matches!(node, Expr::Lambda(lambda) if !lambda.params.is_empty() && contains(&lambda.body, is_junction))
}
