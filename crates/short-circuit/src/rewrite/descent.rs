//! Follows a condition down a plan, as far as filter pushdown could take it.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion_expr::{Distinct, Expr, JoinType, LogicalPlan, TableScan};
use recursive::recursive;

use super::plan::reads_only;
use crate::classify::Classifier;
use crate::functions::Marker;

/// The sides of a join that a filter above it may be applied to instead.
pub(crate) fn filterable_sides(join_type: JoinType) -> [bool; 2] {
    use JoinType::*;
    [
        matches!(join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark),
        matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark),
    ]
}

/// A `condition` on the rows of `plan`, as one on those of its input at `position`.
pub(crate) fn in_input(condition: &Expr, plan: &LogicalPlan, position: usize) -> Option<Expr> {
    let input = plan.inputs().get(position)?.schema();
    let by_position = |value_at: &dyn Fn(usize) -> Expr| -> Result<Expr> {
        let replaced = condition.clone().transform_up(|node| match node {
            Expr::Column(column) => {
                plan.schema().index_of_column(&column).map(value_at).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        });
        replaced.data()
    };
    match plan {
        LogicalPlan::Projection(projection) => {
            by_position(&|i| projection.expr[i].clone().unalias()).ok().filter(|e| !e.is_volatile())
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            by_position(&|i| input.qualified_field(i).into()).ok()
        }
        LogicalPlan::Join(join) if !filterable_sides(join.join_type)[position] => None,
        LogicalPlan::Join(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            reads_only(condition, input).then(|| condition.clone())
        }
        _ => None,
    }
}

/// Whether `condition` can reach a table of which `is_wanted` holds, in that table's terms.
#[recursive]
pub(crate) fn reaches_table(
    condition: &Expr,
    plan: &LogicalPlan,
    is_wanted: &dyn Fn(&TableScan, &Expr) -> bool,
) -> bool {
    if let LogicalPlan::TableScan(scan) = plan {
        return is_wanted(scan, condition);
    }
    plan.inputs().into_iter().enumerate().any(|(position, input)| {
        in_input(condition, plan, position).is_some_and(|c| reaches_table(&c, input, is_wanted))
    })
}

/// Whether `value` can fail, once the definitions of its columns in `plan` are put in their place.
#[recursive]
pub(crate) fn can_fail_below(value: &Expr, plan: &LogicalPlan, classifier: Classifier) -> bool {
    plan.inputs().into_iter().enumerate().any(|(position, input)| {
        // An outer join may become an inner one.
        let lower = in_input(value, plan, position)
            .or_else(|| reads_only(value, input.schema()).then(|| value.clone()));
        lower.is_some_and(|lower| {
            classifier.logical(&lower, input.schema()).can_fail
                || can_fail_below(&lower, input, classifier)
        })
    })
}

/// Whether `column` is one of `inputs` that [can fail below](can_fail_below).
pub(crate) fn is_a_fallible_item(
    column: &Column,
    inputs: &[LogicalPlan],
    classifier: Classifier,
) -> bool {
    let mut inputs = inputs.iter().filter(|input| input.schema().has_column(column));
    inputs.any(|input| can_fail_below(&column.clone().into(), input, classifier))
}

/// `expr` with a check around each such column. It does nothing, but counts as something that can fail.
pub(crate) fn with_items_checked(
    expr: Expr,
    inputs: &[LogicalPlan],
    classifier: Classifier,
) -> Result<Expr> {
    let checked = expr.transform_down(|part| {
        let checked = match &part {
            Expr::Column(column) if is_a_fallible_item(column, inputs, classifier) => {
                Marker::Checked.call(part)
            }
            _ if Marker::of_call(&part) == Some(Marker::Checked) => part,
            _ => return Ok(Transformed::no(part)),
        };
        Ok(Transformed::new(checked, true, TreeNodeRecursion::Jump))
    });
    checked.data()
}
