//! Keeps a TRY_CAST that rejects what does not fit.
//!
//! Compared with a constant, DataFusion 55 and 56 drop it, and so pass the rows for which it is NULL. A call
//! around it prevents that. As a filter on integers, what DataFusion makes of it stays, to prune by:
//!
//! ```text
//! TRY_CAST(big AS INT) > 0   ->   big > 0 AND opaque(TRY_CAST(big AS INT)) > 0
//! ```

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, ExprSchemable, Operator, TryCast};
use recursive::recursive;

use super::simplifier::{comparison, with_hidden};
use crate::classify::is_total_cast;
use crate::functions::Marker;
use crate::rewrite::logical::is_constant;

/// The TRY_CAST that `node` compares with a constant, if it may give NULL for a value.
pub(crate) fn compared<'e>(node: &'e Expr, schema: &DFSchema) -> Option<&'e TryCast> {
    let mut operand = match node {
        Expr::BinaryExpr(e) if e.op.negate().is_none() => return None,
        Expr::BinaryExpr(e) if is_try_cast(&e.left) && is_constant(&e.right) => &e.left,
        Expr::BinaryExpr(e) if is_try_cast(&e.right) && is_constant(&e.left) => &e.right,
        Expr::InList(list) => &list.expr,
        Expr::Between(between) => &between.expr,
        _ => return None,
    };
    loop {
        operand = match operand.as_ref() {
            Expr::TryCast(cast) if is_lossy(cast, schema) => return Some(cast),
            Expr::TryCast(cast) => &cast.expr,
            Expr::Cast(cast) => &cast.expr,
            _ => return None,
        };
    }
}

/// For one that the simplifier may yet lay bare, as in `TRY_CAST(big AS INT) * 1 > 0`.
pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let schema = scope.schema().as_ref();
    comparison(node).filter(|_| compared(node, schema).is_none())?;
    with_hidden(node, |part| matches!(part, Expr::TryCast(cast) if is_lossy(cast, schema)))
}

#[recursive]
fn is_try_cast(operand: &Expr) -> bool {
    matches!(operand, Expr::TryCast(_))
        || matches!(operand, Expr::Cast(cast) if is_try_cast(&cast.expr))
}

/// DataFusion leaves one that parses a string alone.
fn is_lossy(cast: &TryCast, schema: &DFSchema) -> bool {
    !is_constant(&cast.expr)
        && cast
            .expr
            .get_type(schema)
            .is_ok_and(|from| !from.is_string() && !is_total_cast(&from, cast.field.data_type()))
}

pub(crate) fn hidden(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let hidden = expr.transform_up(|node| {
        let Some(cast) = compared(&node, schema).cloned().map(Expr::TryCast) else {
            return Ok(Transformed::no(node));
        };
        node.transform_up(|part| {
            Ok(if part == cast {
                Transformed::yes(Marker::Opaque.call(part))
            } else {
                Transformed::no(part)
            })
        })
    });
    hidden.data()
}

/// The same for a filter.
pub(crate) fn hidden_in_condition(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_of_integers = |cast: &TryCast| {
        cast.field.data_type().is_integer()
            && matches!(*cast.expr, Expr::Column(_))
            && cast.expr.get_type(schema).is_ok_and(|from| from.is_integer())
    };
    // Where the TRY_CAST is NULL, these may be true.
    let is_null_safe = |conjunct: &Expr| matches!(conjunct, Expr::BinaryExpr(e) if matches!(e.op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom));
    let mut weaker = split_conjunction_owned(condition.clone());
    weaker.retain(|conjunct| {
        compared(conjunct, schema).is_some_and(is_of_integers) && !is_null_safe(conjunct)
    });
    let exact = hidden(condition, schema)?;
    Ok(conjunction(weaker).into_iter().fold(exact, |exact, weaker| weaker.and(exact)))
}
