//! Keeps DataFusion 55 from misreading a comparison that has its constant first.
//!
//! In merging a column's conditions it takes `'a' = s AND s = 'a'` for a contradiction, and `'a' < s` for the looser
//! of that and `s >= 'a'` (<https://github.com/apache/datafusion/pull/24763>). With the column first it gets both right.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, LogicalPlan, Operator};

/// `plan` with the column first in each conjunct of the filters at its top.
pub(super) fn with_columns_first(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_mirrored = |conjunct: &Expr| matches!(conjunct, Expr::BinaryExpr(e) if e.op.supports_propagation() && e.left.as_literal().is_some() && e.right.try_as_col().is_some());
    let filters = std::iter::successors(Some(&plan), |node| node.inputs().first().copied());
    let mut filters = filters
        .map_while(|node| if let LogicalPlan::Filter(filter) = node { Some(filter) } else { None });
    if !filters.any(|filter| split_conjunction(&filter.predicate).into_iter().any(is_mirrored)) {
        return Ok(plan);
    }
    let turned = |mut node: Expr| {
        let (is_wanted, is_an_and) =
            (is_mirrored(&node), matches!(&node, Expr::BinaryExpr(e) if e.op == Operator::And));
        if is_wanted
            && let Expr::BinaryExpr(e) = &mut node
            && let Some(op) = e.op.swap()
        {
            std::mem::swap(&mut e.left, &mut e.right);
            e.op = op;
        }
        Ok(Transformed::new(
            node,
            true,
            if is_an_and { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump },
        ))
    };
    let plan = plan.transform_down(|node| match node {
        LogicalPlan::Filter(_) => {
            Ok(Transformed::yes(node.map_expressions(|e| e.transform_down(turned))?.data))
        }
        other => Ok(Transformed::new(other, false, TreeNodeRecursion::Stop)),
    });
    Ok(plan?.data)
}
