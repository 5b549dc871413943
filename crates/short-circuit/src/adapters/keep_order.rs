//! Keeps stock filter pushdown from rearranging a filter, by a volatile conjunct that is there only
//! while it runs. The rule has no switch.
//!
//! ```text
//! Written:  s LIKE '1%' AND CAST(s AS INT) > 5
//! Stock:    CAST(s AS INT) > 5 AND s LIKE '1%'
//! Shown:    s LIKE '1%' AND CAST(s AS INT) > 5 AND keep_order(true)
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, lit};

use crate::functions::Marker;
use crate::rewrite::plan::filter;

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

fn marker() -> Expr {
    Marker::KeepOrder.call(lit(true))
}

fn is_marker(expr: &Expr) -> bool {
    Marker::of_call(expr) == Some(Marker::KeepOrder)
}

pub(super) fn is_marked(plan: &LogicalPlan) -> bool {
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
