//! Lets a sealed filter make an outer join an inner one, as it would unsealed.
//!
//! ```text
//! Filter: short_circuit(b.x <> 0, is_valid(b.x))        Filter: short_circuit(b.x <> 0, is_valid(b.x))
//!   Left Join: a.k = b.k                          ->     Inner Join: a.k = b.k
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, Filter, JoinType, LogicalPlan};

use crate::functions::{Carrier, Marker};
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::rewrite::unseal::{unseal, with_originals};

/// Shows the `stock` rule a filter with its carriers open, to learn which sides it rejects NULLs on.
pub(super) fn eliminate(
    plan: LogicalPlan,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(filter) = plan else { return stock.rewrite(plan, config) };
    let before = join_types(&filter.input);
    if before.iter().all(|&join| join == JoinType::Inner) {
        return stock.rewrite(LogicalPlan::Filter(filter), config);
    }
    let Filter { predicate, input, .. } = filter;
    let open = match contains(&predicate, is_ours) {
        true => unseal(with_structs_for_fields(with_originals(predicate.clone())?)?)?,
        false => predicate.clone(),
    };
    let result = stock.rewrite(LogicalPlan::Filter(Filter::new(open, input)), config)?;
    let result = result.update_data(|plan| match plan {
        LogicalPlan::Filter(filter) => LogicalPlan::Filter(Filter::new(predicate, filter.input)),
        other => other,
    });
    match result.transformed {
        true => result.map_data(|plan| release_at_changed_joins(plan, &before)),
        false => Ok(result),
    }
}

/// `predicate` with the struct in place of each field that we have kept DataFusion from making a column of. The rule
/// would know that such a column is NULL on a padded row, and does not know that of `get_field`.
fn with_structs_for_fields(predicate: Expr) -> Result<Expr> {
    let is_kept = |parent: &Expr| Marker::of_call(parent) == Some(Marker::ValuesInUse);
    let replaced = predicate.transform_up(|node| {
        Ok(match node {
            Expr::ScalarFunction(mut call)
                if call.name() == "get_field" && call.args.first().is_some_and(is_kept) =>
            {
                Transformed::yes(call.args.swap_remove(0))
            }
            other => Transformed::no(other),
        })
    });
    replaced.data()
}

/// The types of the joins in `plan`, from the top down.
fn join_types(plan: &LogicalPlan) -> Vec<JoinType> {
    let mut types = Vec::new();
    let _infallible = plan.apply(|node| {
        if let LogicalPlan::Join(join) = node {
            types.push(join.join_type);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    types
}

/// Lets go of the conditions that were held at a join whose type has changed since `before`. Their
/// prefilters may now get further, so they are pushed anew.
fn release_at_changed_joins(plan: LogicalPlan, before: &[JoinType]) -> Result<LogicalPlan> {
    let mut before = before.iter().peekable();
    let released = plan.transform_down(|node| {
        let mut below = &node;
        while matches!(below, LogicalPlan::Filter(_) | LogicalPlan::Projection(_)) {
            below = below.inputs()[0];
        }
        let has_changed =
            matches!(below, LogicalPlan::Join(join) if before.peek() != Some(&&join.join_type));
        before.next_if(|_| matches!(node, LogicalPlan::Join(_)));
        match has_changed {
            true => node.map_expressions(|expr| expr.transform_down(|part| Ok(released(part)))),
            false => Ok(Transformed::no(node)),
        }
    });
    released.data()
}

fn released(mut node: Expr) -> Transformed<Expr> {
    let has_verdict =
        || node.column_refs().iter().any(|column| column.name.starts_with(COLUMN_PREFIX));
    if Carrier::of(&node) == Some(Carrier::Held)
        && !has_verdict()
        && let Expr::HigherOrderFunction(call) = &mut node
    {
        call.func = Carrier::Junction.function();
        return Transformed::yes(node);
    }
    Transformed::no(node)
}
