//! Puts what the simplifier would get wrong into a form that means the same, and that it leaves alone.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, Operator};

#[cfg(feature = "datafusion-55")]
use super::{arithmetic, lists, lossy_casts, signed_zeros, years};
use super::{decimal_zero, regexes, try_casts, volatile_operands};
use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_constant, is_match};
use crate::tree::Context;

/// Gives the form to use in place of a node, if it needs one.
type Correction = fn(&Expr, &SimplifyContext) -> Option<Expr>;

const CORRECTIONS: &[Correction] = &[
    regexes::corrected,
    try_casts::corrected,
    decimal_zero::corrected,
    #[cfg(feature = "datafusion-55")]
    signed_zeros::corrected,
    volatile_operands::corrected,
    #[cfg(feature = "datafusion-55")]
    years::corrected,
    #[cfg(feature = "datafusion-55")]
    lossy_casts::corrected,
    #[cfg(feature = "datafusion-55")]
    arithmetic::corrected,
];

/// A first look that needs no schema.
pub(crate) fn is_suspect(node: &Expr) -> bool {
    use Operator::*;
    match node {
        Expr::BinaryExpr(e) => {
            is_match(e.op)
                || matches!(e.op, Or | Multiply | Modulo | BitwiseAnd | BitwiseOr | BitwiseXor)
        }
        Expr::ScalarFunction(call) => {
            matches!(call.name(), "date_part" | "regexp_like") || node.is_volatile_node()
        }
        Expr::Cast(cast) => !matches!(*cast.expr, Expr::Literal(..)),
        other => matches!(other, Expr::InList(_) | Expr::TryCast(_)),
    }
}

/// `None` if `expr` needs no correction.
pub(crate) fn corrected(
    expr: &Expr,
    context: Context,
    scope: &SimplifyContext,
) -> Result<Option<Expr>> {
    #[cfg(feature = "datafusion-55")]
    let apart = lists::kept_apart(expr, context, scope)?;
    #[cfg(feature = "datafusion-56")]
    let (apart, _) = (None::<Expr>, context);
    let correction = |node: &Expr| CORRECTIONS.iter().find_map(|correct| correct(node, scope));
    if !contains(apart.as_ref().unwrap_or(expr), |node| correction(node).is_some()) {
        return Ok(apart);
    }
    let corrected = apart.unwrap_or_else(|| expr.clone()).transform_up(|node| {
        let correct = |node: Expr, correct: &Correction| correct(&node, scope).unwrap_or(node);
        Ok(Transformed::yes(CORRECTIONS.iter().fold(node, correct)))
    });
    corrected.data().map(Some)
}

/// The operand and the constants of `node`, if it compares the one with the others.
pub(super) fn comparison(node: &Expr) -> Option<(&Expr, Vec<&Expr>)> {
    let (operand, others): (&Expr, Vec<&Expr>) = match node {
        Expr::BinaryExpr(e) if e.op.negate().is_none() => return None,
        Expr::BinaryExpr(e) if may_be_constant(&e.left) && !is_constant(&e.right) => {
            (&e.right, vec![&e.left])
        }
        Expr::BinaryExpr(e) => (&e.left, vec![&e.right]),
        Expr::InList(list) => (&list.expr, list.list.iter().collect()),
        Expr::Between(between) => (&between.expr, vec![&between.low, &between.high]),
        _ => return None,
    };
    let constants = Vec::from_iter(others.into_iter().filter(|other| may_be_constant(other)));
    (!constants.is_empty()).then_some((operand, constants))
}

/// The simplifier also makes a constant of `a * 0` and its like.
fn may_be_constant(expr: &Expr) -> bool {
    let is = |operand: &Expr, number: f64| {
        let is_it = |part: &Expr| {
            part.as_literal()
                .is_some_and(|value| value.cast_to(&DataType::Float64).ok() == Some(number.into()))
        };
        is_constant(operand) && contains(operand, is_it)
    };
    let vanishes = |part: &Expr| match part {
        Expr::BinaryExpr(e) if matches!(e.op, Operator::Multiply | Operator::BitwiseAnd) => {
            is(&e.left, 0.0) || is(&e.right, 0.0)
        }
        Expr::BinaryExpr(e) => {
            (e.op == Operator::Modulo && is(&e.right, 1.0))
                || (e.op == Operator::BitwiseXor && e.left == e.right)
        }
        Expr::ScalarFunction(call) => {
            call.name() == "power" && call.args.last().is_some_and(|exponent| is(exponent, 0.0))
        }
        _ => false,
    };
    is_constant(expr) || contains(expr, vanishes)
}

pub(super) fn value_of(constant: &Expr, scope: &SimplifyContext) -> Option<ScalarValue> {
    match constant {
        Expr::Literal(value, _) => Some(value.clone()),
        _ if !is_constant(constant) => None,
        _ => ExprSimplifier::new(scope.clone())
            .simplify(constant.clone())
            .ok()?
            .as_literal()
            .cloned(),
    }
}

/// `node` with a call that does nothing around each part that `is_unsafe`. `None` if all have one.
pub(super) fn with_hidden(node: &Expr, is_unsafe: impl Fn(&Expr) -> bool) -> Option<Expr> {
    contains(node, &is_unsafe).then_some(())?;
    let hidden = node.clone().transform_down(|part| {
        Ok(match &part {
            Expr::ScalarFunction(call) if is_hidden(&part) && call.args.iter().all(&is_unsafe) => {
                Transformed::new(part, false, TreeNodeRecursion::Jump)
            }
            _ if is_unsafe(&part) => {
                Transformed::new(Marker::Opaque.call(part), true, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(part),
        })
    });
    hidden.ok().filter(|hidden| hidden.transformed).map(|hidden| hidden.data)
}

pub(super) fn is_hidden(node: &Expr) -> bool {
    Marker::of_call(node) == Some(Marker::Opaque)
}
