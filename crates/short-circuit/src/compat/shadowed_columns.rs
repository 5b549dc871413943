//! Keeps DataFusion 55 from moving a struct's field below a view that recomputes a column under its own name.
//!
//! In doing so it takes `-amount AS amount` for the table's `amount` (<https://github.com/apache/datafusion/issues/25414>).
//! Nor can it move one into a view that gives a column two new names: it adds that column twice.

use datafusion::common::HashSet;
use datafusion::common::tree_node::TreeNode;
use datafusion_expr::{Expr, LogicalPlan};

/// Whether `plan` is or reads such a view.
pub(crate) fn has_one(plan: &LogicalPlan) -> bool {
    let shadows = |node: &LogicalPlan| {
        let LogicalPlan::Projection(view) = node else { return Ok(false) };
        let mut renamed = view.expr.iter().filter_map(|item| match item {
            Expr::Alias(item) => item.expr.try_as_col(),
            _ => None,
        });
        let mut seen = HashSet::new();
        Ok(renamed.any(|column| !seen.insert(column)) || view.expr.iter().any(|item| {
            matches!(item, Expr::Alias(item) if item.expr.try_as_col().is_none_or(|column| column.name != item.name)
                && view.input.schema().has_column_with_unqualified_name(&item.name))
        }))
    };
    plan.exists(shadows).unwrap_or(true)
}
