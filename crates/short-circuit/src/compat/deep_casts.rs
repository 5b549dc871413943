//! Keeps DataFusion 55 and 56 from taking exponential time over casts within casts.
//!
//! A physical cast asks its operand twice whether it can be NULL, and so does each cast in that. A
//! filter never asks, but our evaluator does. A function call remembers its answer, so a call that does
//! nothing goes around every few casts. Filtering a stack of views, `CAST(v + 1 AS INT)` in each:
//!
//! ```text
//! CAST(CAST(CAST(CAST(CAST(v + 1) + 1) + 1) + 1) + 1)  ->  CAST(opaque(CAST(CAST(CAST(CAST(v + 1) ...
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_expr::Expr;
use recursive::recursive;

use crate::functions::Marker;
use crate::rewrite::logical::contains;

const MAX_DEPTH: usize = 4;

pub(crate) fn has_deep_casts(expr: &Expr) -> bool {
    let is_too_deep = |node: &Expr| matches!(node, Expr::Cast(_)) && depth(node) > MAX_DEPTH;
    contains(expr, is_too_deep)
}

pub(crate) fn with_shallow_casts(expr: Expr) -> Result<Expr> {
    let shallow = expr.transform_up(|node| match node {
        Expr::Cast(_) if depth(&node) > MAX_DEPTH => {
            node.map_children(|operand| Ok(Transformed::yes(Marker::Opaque.call(operand))))
        }
        other => Ok(Transformed::no(other)),
    });
    shallow.data()
}

/// The most casts on a way down from `expr` that passes no call.
#[recursive]
fn depth(expr: &Expr) -> usize {
    let mut deepest = 0;
    if !matches!(expr, Expr::ScalarFunction(_) | Expr::HigherOrderFunction(_)) {
        let _infallible = expr.apply_children(|child| {
            deepest = deepest.max(depth(child));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    deepest + usize::from(matches!(expr, Expr::Cast(_)))
}
