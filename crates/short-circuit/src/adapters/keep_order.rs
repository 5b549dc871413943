//! Keeps stock rules from rearranging a filter, by a volatile conjunct that is there only while
//! they run. Neither rule has a switch.

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, lit};

use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::logical::is_junction;
use crate::rewrite::plan::{filter, where_needed};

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
        let LogicalPlan::Filter(Filter { predicate, input, .. }) = node else { return false };
        is_junction(predicate)
            && predicate.column_refs_counts().values().any(|&count| count > 1)
            && !classifier.logical(predicate, input.schema()).is_trivial()
    };
    // Each such predicate waits here, and a marker with its number stands in for it.
    let set_aside = RefCell::new(Vec::new());
    let marked = where_needed(plan, &is_ours, &|node| {
        let stand_in = node.map_expressions(|predicate| {
            let number = lit(set_aside.borrow().len() as u64);
            set_aside.borrow_mut().push(predicate);
            Ok(Transformed::yes(Marker::KeepOrder.function().call(vec![number, lit(true)])))
        });
        stand_in.data()
    })?;
    let result = stock.rewrite(marked.data, config)?;
    if !marked.transformed {
        return Ok(result);
    }
    let put_back = |node: LogicalPlan| {
        let restored = node.map_expressions(|stand_in| {
            let number = match &stand_in {
                Expr::ScalarFunction(call) => call.args.first().and_then(Expr::as_literal),
                _ => None,
            };
            let Some(ScalarValue::UInt64(Some(number))) = number else {
                return Ok(Transformed::no(stand_in));
            };
            Ok(Transformed::yes(
                set_aside.borrow().get(*number as usize).cloned().unwrap_or(stand_in),
            ))
        });
        restored.data()
    };
    result.map_data(|plan| where_needed(plan, &is_marked, &put_back).data())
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
