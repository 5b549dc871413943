//! `unnest([a, b, ...])` under `IS NOT NULL` makes no rows of the NULLs to begin with.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan};

use crate::classify::is_built_in;
use crate::functions::Present;
use crate::rewrite::plan::where_needed;

pub(super) fn without_nulls(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    where_needed(plan, &|node| sparse_list(node).is_some(), &|mut node| {
        if let Some(position) = sparse_list(&node)
            && let LogicalPlan::Filter(filter) = &mut node
            && let LogicalPlan::Unnest(unnest) = Arc::make_mut(&mut filter.input)
            && let LogicalPlan::Projection(lists) = Arc::make_mut(&mut unnest.input)
            && let Expr::Alias(list) = &mut lists.expr[position]
            && let Expr::ScalarFunction(call) = list.expr.as_mut()
        {
            call.func = Present::function();
        }
        Ok(node)
    })
}

/// The position of such a list in the projection below `plan`.
fn sparse_list(plan: &LogicalPlan) -> Option<usize> {
    let LogicalPlan::Filter(filter) = plan else { return None };
    let LogicalPlan::Unnest(unnest) = filter.input.as_ref() else { return None };
    let LogicalPlan::Projection(lists) = unnest.input.as_ref() else { return None };
    let ([(position, items)], []) =
        (&unnest.list_type_columns[..], &unnest.struct_type_columns[..])
    else {
        return None;
    };
    let Expr::Alias(list) = &lists.expr[*position] else { return None };
    let Expr::ScalarFunction(call) = list.expr.as_ref() else { return None };
    let is_its_test = |conjunct: &Expr| matches!(conjunct, Expr::IsNotNull(e) if e.try_as_col().is_some_and(|c| c.name == items.output_column.name));
    let item_type = |argument: &Expr| {
        argument.get_type(lists.input.schema()).ok().filter(|t| t.is_primitive() || t.is_string())
    };
    let first = item_type(call.args.first()?)?;
    let fits = call.name() == "make_array"
        && is_built_in(&call.func)
        && split_conjunction(&filter.predicate).into_iter().any(is_its_test)
        && call.args.iter().all(|argument| item_type(argument).as_ref() == Some(&first));
    fits.then_some(*position)
}
