//! Gives columns their qualifiers, where DataFusion 55 and 56 would otherwise lose them.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{Expr, Filter, LogicalPlan};

use crate::rewrite::logical::contains;

/// The physical planner cannot find a computed key that reads a column without its qualifier, as a
/// struct field's is. A guard makes computed keys of plain ones.
pub(crate) fn has_keys_to_qualify(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Join(join) = plan else { return false };
    let lacks_qualifier = |key: &Expr, input: &LogicalPlan| {
        !matches!(key, Expr::Column(_)) && contains(key, |node| qualified(node, input).is_some())
    };
    join.on.iter().any(|(l, r)| lacks_qualifier(l, &join.left) || lacks_qualifier(r, &join.right))
}

pub(crate) fn qualify_keys(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Join(join) = &mut plan {
        for (left, right) in &mut join.on {
            for (key, input) in [(left, &join.left), (right, &join.right)] {
                *key = with_qualifiers(std::mem::take(key), input)?;
            }
        }
    }
    Ok(plan)
}

/// Filter pushdown takes such a column through a projection unchanged, and below it the name may mean
/// another column. Nested unions leave them behind.
pub(crate) fn qualify_filter(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::Filter(Filter { predicate, input, .. }) = &mut plan
        && matches!(input.as_ref(), LogicalPlan::Projection(_))
        && contains(predicate, |node| qualified(node, input).is_some())
    {
        *predicate = with_qualifiers(std::mem::take(predicate), input)?;
    }
    Ok(plan)
}

fn with_qualifiers(expr: Expr, input: &LogicalPlan) -> Result<Expr> {
    let qualify =
        |node| Ok(qualified(&node, input).map_or(Transformed::no(node), Transformed::yes));
    Ok(expr.transform_up(qualify)?.data)
}

/// `node` with its qualifier, if it is a column that lacks it.
fn qualified(node: &Expr, input: &LogicalPlan) -> Option<Expr> {
    let column = node.try_as_col().filter(|column| column.relation.is_none())?;
    let found = input.schema().qualified_field_from_column(column).ok()?;
    found.0.is_some().then(|| found.into())
}
