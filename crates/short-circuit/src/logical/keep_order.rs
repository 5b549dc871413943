//! Keeps stock rules from rearranging a filter, by a volatile conjunct that is there only while
//! they run. Neither rule has a switch.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, lit};

use super::expr_tree::is_junction;
use super::rewrite::{filter, where_needed};
use crate::classify::Classifier;
use crate::functions::Marker;

/// One step of stock filter pushdown, without its cheap-first sort, which counts casts and
/// divisions as cheap and is not stable.
pub(super) fn push_down(
    predicate: Expr,
    input: Arc<LogicalPlan>,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let marked = LogicalPlan::Filter(Filter::new(predicate.and(marker()), input));
    // One step leaves filters above the node that it passes, and right below it.
    let unmark_inputs = |node: LogicalPlan| {
        Ok(node.map_children(|input| Ok(Transformed::yes(unmarked(input))))?.data)
    };
    match unmarked(stock.rewrite(marked, config)?.data) {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            let input = unmark_inputs(Arc::unwrap_or_clone(input))?;
            Ok(LogicalPlan::Filter(Filter::new(predicate, Arc::new(input))))
        }
        node => unmark_inputs(node),
    }
}

/// Stock common-subexpression elimination, except in the filters that we evaluate. It would
/// compute a shared subexpression for every row, and we do so only for the undecided ones.
pub(super) fn eliminate_common_subexpressions(
    plan: LogicalPlan,
    classifier: Classifier,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let is_ours = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Filter(Filter { predicate, input, .. })
            if is_junction(predicate)
 && predicate.column_refs_counts().values().any(|&count| count > 1)
 && !classifier.logical(predicate, input.schema()).is_trivial())
    };
    // The rule hoists nothing that stands only on the right of an AND.
    let marked = where_needed(plan, &is_ours, &|node| {
        Ok(node.map_expressions(|predicate| Ok(Transformed::yes(marker().and(predicate))))?.data)
    })?;
    let result = stock.rewrite(marked.data, config)?;
    if !marked.transformed {
        return Ok(result);
    }
    result.map_data(|plan| Ok(where_needed(plan, &is_marked, &|node| Ok(unmarked(node)))?.data))
}

fn marker() -> Expr {
    Marker::KeepOrder.call(lit(true))
}

fn is_marker(expr: &Expr) -> bool {
    Marker::of_call(expr) == Some(Marker::KeepOrder)
}

fn is_marked(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Filter(filter) if split_conjunction(&filter.predicate).into_iter().any(is_marker))
}

fn unmarked(plan: LogicalPlan) -> LogicalPlan {
    let is_marked = is_marked(&plan);
    match plan {
        LogicalPlan::Filter(Filter { predicate, input, .. }) if is_marked => {
            let conjuncts = split_conjunction_owned(predicate)
                .into_iter()
                .filter(|conjunct| !is_marker(conjunct));
            Arc::unwrap_or_clone(filter(conjunction(conjuncts), input))
        }
        other => other,
    }
}
