//! Keeps DataFusion 55 from applying laws that do not hold.
//!
//! It takes a minus for a complement, as in `a & -a` and `-(a & b)`, cancels `a XOR a` though `a` may be NULL, and
//! takes `d % 1` for 0 though `d` has a fraction. DataFusion 56 has dropped these rules.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Operator};

use super::simplifier::{is_hidden, value_of};
use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_constant};

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let is_bitwise = |e: &Expr| matches!(e, Expr::BinaryExpr(e) if matches!(e.op, Operator::BitwiseAnd | Operator::BitwiseOr | Operator::BitwiseXor));
    let has_a_minus =
        |e: &Expr| contains(e, |part| matches!(part, Expr::Negative(_)) && !is_constant(part));
    let e = match node {
        Expr::Negative(inner) if contains(inner, is_bitwise) && !is_hidden(inner) => {
            return Some(-Marker::Opaque.call(inner.as_ref().clone()));
        }
        Expr::BinaryExpr(e) if !is_hidden(&e.left) => e,
        _ => return None,
    };
    let overlap = || !e.left.column_refs().is_disjoint(&e.right.column_refs());
    let is_unsound = match e.op {
        Operator::BitwiseXor => overlap(),
        Operator::BitwiseAnd | Operator::BitwiseOr => has_a_minus(node) && overlap(),
        Operator::Modulo => {
            let schema = scope.schema().as_ref();
            e.left.get_type(schema).is_ok_and(|t| t.is_decimal())
                && !e.left.nullable(schema).ok()?
                && value_of(&e.right, scope)?.cast_to(&DataType::Float64).ok()?
                    == ScalarValue::from(1.0)
        }
        _ => false,
    };
    let mut hidden = is_unsound.then(|| e.clone())?;
    *hidden.left = Marker::Opaque.call(*hidden.left);
    if e.op == Operator::Modulo {
        // It looks only at the constant, and at whether the dividend can be NULL.
        *hidden.right = Marker::Late.call(*hidden.right);
    }
    Some(Expr::BinaryExpr(hidden))
}
