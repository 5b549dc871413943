//! Lets a condition on a view's item go on guarding, once the item's pinned call stands in its place.
//!
//! As written the view makes that call for every row, so it may also see those on which an earlier conjunct has failed.
//!
//! ```text
//! Filter: n > 3 AND ok                               Filter: CAST(s AS INT) > 3 AND item(is_number(s))
//!   Projection: CAST(s AS INT) n, is_number(s) ok  ->
//! ```

use std::iter::successors;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_expr::{Expr, LogicalPlan};

use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::logical::is_junction;

pub(super) fn with_pinned_items_marked(
    mut plan: LogicalPlan,
    classifier: Classifier,
) -> Result<LogicalPlan> {
    let LogicalPlan::Filter(filter) = &plan else { return Ok(plan) };
    let filters = Vec::from_iter(successors(Some(filter), |above| match above.input.as_ref() {
        LogicalPlan::Filter(lower) => Some(lower),
        _ => None,
    }));
    let rows = filters[filters.len() - 1].input.as_ref();
    let LogicalPlan::Projection(view) = rows else { return Ok(plan) };
    let is_pinned = |item: &Expr| classifier.leaves_a_trace(item, || view.input.schema().as_ref());
    let reads_a_pinned_item = |part: &Expr| {
        let item = part.try_as_col().and_then(|column| view.schema.maybe_index_of_column(column));
        item.is_some_and(|position| is_pinned(&view.expr[position]))
    };
    let can_fail = |condition: &Expr| {
        classifier.logical(condition, &view.schema).can_fail
            || can_fail_below(condition, rows, classifier)
    };
    if (filters.len() == 1 && !is_junction(&filter.predicate))
        || !view.expr.iter().any(is_pinned)
        || !filters.iter().any(|filter| can_fail(&filter.predicate))
    {
        return Ok(plan);
    }
    let marked = filter.predicate.clone().transform_down(|part| {
        Ok(match Marker::of_call(&part) {
            Some(Marker::Item) => Transformed::new(part, false, TreeNodeRecursion::Jump),
            _ if reads_a_pinned_item(&part) => {
                Transformed::new(Marker::Item.call(part), true, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(part),
        })
    });
    if let LogicalPlan::Filter(filter) = &mut plan {
        filter.predicate = marked.data()?;
    }
    Ok(plan)
}
