//! Keeps a condition above a view where pushing it down would multiply its size.
//!
//! DataFusion puts an item's definition in the place of each use. Over a chain of views that each read the last
//! one's item three times, the condition triples at each step.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, HashSet};
use datafusion_expr::{Expr, LogicalPlan};

/// Any condition may grow to this many nodes.
const SMALL: usize = 100;

/// A larger one may be this many times as large as it would be with each part written once.
const MAX_REDUNDANCY: usize = 8;

pub(super) fn would_multiply(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let LogicalPlan::Projection(view) = filter.input.as_ref() else { return false };
    let uses: HashMap<_, _> = filter.predicate.column_refs_counts().into_iter().collect();
    let read = uses.iter().filter_map(|(column, &uses)| {
        Some((&view.expr[view.schema.maybe_index_of_column(column)?], uses))
    });
    let read = Vec::from_iter(read.filter(|(item, _)| parts(item).len() > 2));
    // Only an item that reads something twice passes growth on to the next step.
    if !read
        .iter()
        .any(|(item, uses)| *uses > 1 && item.column_refs_counts().values().any(|&count| count > 1))
    {
        return false;
    }
    let own = parts(&filter.predicate);
    let size = own.len() + read.iter().map(|(item, uses)| parts(item).len() * uses).sum::<usize>();
    size > SMALL && {
        let distinct: HashSet<&Expr> =
            own.into_iter().chain(read.iter().flat_map(|(item, _)| parts(item))).collect();
        size > MAX_REDUNDANCY * distinct.len()
    }
}

fn parts(expr: &Expr) -> Vec<&Expr> {
    let mut parts = Vec::new();
    let _infallible = expr.apply(|part| {
        parts.push(part);
        Ok(TreeNodeRecursion::Continue)
    });
    parts
}
