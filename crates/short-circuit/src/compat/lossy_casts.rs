//! Keeps DataFusion 55 from dropping a cast that loses digits, or from cutting the constant's to do so.
//!
//! It reads `CAST(litres AS INT) = 41` as `litres = 41.000` (<https://github.com/apache/datafusion/issues/22142>,
//! <https://github.com/apache/datafusion/issues/23095>), and compares whole seconds with a time as if that had no fraction.

use arrow::datatypes::DataType;
use datafusion::logical_expr_common::casts::try_cast_literal_to_type;
use datafusion_expr::Expr;
use datafusion_expr::simplify::SimplifyContext;

use super::simplifier::{comparison, value_of, with_hidden};
use crate::classify::type_of;
use crate::rewrite::logical::is_constant;

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let (_, constants) = comparison(node)?;
    with_hidden(node, |part| {
        let (operand, to) = match part {
            Expr::Cast(cast) => (&cast.expr, cast.field.data_type()),
            Expr::TryCast(cast) => (&cast.expr, cast.field.data_type()),
            _ => return false,
        };
        let Some(from) = type_of(operand, scope.schema()) else { return false };
        let changes = |constant: &&Expr| {
            let value = value_of(constant, scope).and_then(|value| value.cast_to(to).ok());
            value.is_some_and(|value| {
                try_cast_literal_to_type(&value, &from)
                    .is_some_and(|cut| cut.cast_to(to).ok() != Some(value))
            })
        };
        let is_lossy = match (scale(&from), scale(to)) {
            (Some(from), Some(to)) => to < from,
            _ if unpacked(&from).is_decimal() => to.is_temporal(),
            _ => {
                (unpacked(&from).is_temporal() || unpacked(to).is_temporal())
                    && constants.iter().any(changes)
            }
        };
        is_lossy && !is_constant(operand)
    })
}

/// The digits after the point, of an exact number.
fn scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match unpacked(data_type) {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    }
}

fn unpacked(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}
