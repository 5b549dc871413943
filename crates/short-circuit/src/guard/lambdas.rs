//! Shows that a column in a lambda can fail, so that the AND or OR around it is sealed.
//!
//! No physical rule reaches into a lambda, where a view's item may end up.
//!
//! ```text
//! e -> x > 0 AND ratio > e    ->    e -> x > 0 AND checked(ratio) > e
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan};

use super::seal::Sealer;
use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_junction};
use crate::rewrite::plan::{any_expression, map_keeping_names};

pub(super) fn with_items_checked(plan: LogicalPlan, sealer: &Sealer) -> Result<LogicalPlan> {
    if !any_expression(&plan, |expr| contains(expr, has_a_junction_of_its_own)) {
        return Ok(plan);
    }
    let check = |part: Expr| {
        let checked = match part {
            Expr::Column(ref column) if sealer.can_fail_below(column) => Marker::Checked.call(part),
            _ if Marker::of_call(&part) == Some(Marker::Checked) => part,
            _ => return Ok(Transformed::no(part)),
        };
        Ok(Transformed::new(checked, true, TreeNodeRecursion::Jump))
    };
    map_keeping_names(plan, |expr| {
        let checked = expr.transform_up(|part| match has_a_junction_of_its_own(&part) {
            true => part.transform_down(check).data().map(Transformed::yes),
            false => Ok(Transformed::no(part)),
        });
        checked.data()
    })
}

/// Those without parameters are the arguments of our carriers.
fn has_a_junction_of_its_own(node: &Expr) -> bool {
    matches!(node, Expr::Lambda(lambda) if !lambda.params.is_empty() && contains(&lambda.body, is_junction))
}
