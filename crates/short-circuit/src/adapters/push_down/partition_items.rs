//! Shows that a condition on a view's item can fail, before it passes a join on its way to choosing files.
//!
//! A listing raises while it prunes, so the condition has to stay above the join that may guard it. With
//! `year` for `CAST(folder AS INT)`:
//!
//! ```text
//! year > 2020    ->    checked(year) > 2020
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, LogicalPlan};

use crate::classify::Classifier;
use crate::rewrite::descent::{can_fail_below, with_items_checked};
use crate::rewrite::plan::reads_only;
use crate::rewrite::tables::{is_partitioned, prunes_partitions};

/// Anything but a join, and the filters right above one, stays as it is.
pub(super) fn with_partition_items_checked(
    mut plan: LogicalPlan,
    classifier: Classifier,
) -> Result<LogicalPlan> {
    let mut join = &plan;
    while let LogicalPlan::Filter(filter) = join {
        join = &filter.input;
    }
    if !matches!(join, LogicalPlan::Join(_)) || !has_partitions(join) {
        return Ok(plan);
    }
    let inputs = Vec::from_iter(join.inputs().into_iter().cloned());
    let needs_checks =
        |conjunct: &Expr| inputs.iter().any(|input| hides_an_error(conjunct, input, classifier));
    let mut next = Some(&mut plan);
    while let Some(node) = next {
        let condition;
        (condition, next) = match node {
            LogicalPlan::Filter(f) => (Some(&mut f.predicate), Some(Arc::make_mut(&mut f.input))),
            LogicalPlan::Join(join) => (join.filter.as_mut(), None),
            _ => (None, None),
        };
        if let Some(condition) =
            condition.filter(|c| split_conjunction(c).into_iter().any(needs_checks))
        {
            let conjuncts = split_conjunction_owned(std::mem::take(condition)).into_iter();
            let checked = conjuncts.map(|c| match needs_checks(&c) {
                true => with_items_checked(c, &inputs, classifier),
                false => Ok(c),
            });
            *condition = conjunction(checked.collect::<Result<Vec<_>>>()?).unwrap_or_default();
        }
    }
    Ok(plan)
}

/// The same for a `copy` that DataFusion has made for a join's `input`.
pub(super) fn checked_copy(
    copy: &Expr,
    input: &LogicalPlan,
    classifier: Classifier,
) -> Option<Expr> {
    (has_partitions(input) && hides_an_error(copy, input, classifier))
        .then(|| with_items_checked(copy.clone(), std::slice::from_ref(input), classifier).ok())?
}

pub(super) fn has_partitions(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(scan) if is_partitioned(scan))))
        .unwrap_or(true)
}

fn hides_an_error(conjunct: &Expr, input: &LogicalPlan, classifier: Classifier) -> bool {
    reads_only(conjunct, input.schema())
        && !classifier.logical(conjunct, input.schema()).can_fail
        && can_fail_below(conjunct, input, classifier)
        && prunes_partitions(conjunct, input)
}
