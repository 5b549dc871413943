//! Keeps DataFusion 55 from pushing a condition on a volatile key below its grouping, where it would be drawn again
//! (<https://github.com/apache/datafusion/issues/25415>).

use std::sync::Arc;

use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{Expr, LogicalPlan};

use crate::rewrite::plan::filter;

/// If `plan` has such a condition: the same with it in a filter of its own, above the others.
pub(crate) fn with_draws_on_top(plan: &LogicalPlan) -> Option<LogicalPlan> {
    let (mut conjuncts, mut below): (Vec<&Expr>, _) = (Vec::new(), None::<&Arc<LogicalPlan>>);
    while let LogicalPlan::Filter(node) = below.map_or(plan, Arc::as_ref) {
        conjuncts.splice(0..0, split_conjunction(&node.predicate));
        below = Some(&node.input);
    }
    let LogicalPlan::Aggregate(groups) = below?.as_ref() else { return None };
    let drawn = Vec::from_iter(
        groups.group_expr.iter().filter(|key| key.is_volatile()).map(|key| key.qualified_name().1),
    );
    let reads_a_draw =
        |conjunct: &&Expr| conjunct.column_refs().iter().any(|column| drawn.contains(&column.name));
    let (staying, others): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(reads_a_draw);
    let [staying, others] =
        [staying, others].map(|conjuncts| conjunction(conjuncts.into_iter().cloned()));
    Some(Arc::unwrap_or_clone(filter(Some(staying?), filter(others, Arc::clone(below?)))))
}
