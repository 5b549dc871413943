//! Keeps DataFusion 55 and 56 from giving `d * 0` the type of the 0.
//!
//! A product of decimals has more digits than either, and what it is compared with has been cast to that.

use datafusion::common::ScalarValue;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, Operator, lit};

use super::simplifier::value_of;

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let (Expr::BinaryExpr(e), schema) = (node, scope.schema().as_ref()) else { return None };
    (e.op == Operator::Multiply).then_some(())?;
    let is_zero = |factor: &Expr| {
        value_of(factor, scope)
            .is_some_and(|value| ScalarValue::new_zero(&value.data_type()).ok() == Some(value))
    };
    let data_type = (!node.nullable(schema).ok()?)
        .then(|| node.get_type(schema).ok())?
        .filter(|t| t.is_decimal())?;
    (is_zero(&e.left) || is_zero(&e.right))
        .then(|| ScalarValue::new_zero(&data_type).ok().map(lit))?
}
