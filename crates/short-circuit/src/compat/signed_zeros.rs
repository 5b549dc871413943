//! Keeps DataFusion 55 from telling 0 and -0 apart in a list, where `=` does not.
//!
//! It makes a list of equalities and equalities of a list, so the two have to agree. A list with one zero gets both.

use datafusion::common::ScalarValue;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, ExprSchemable, lit};

use super::lists::as_list;
use super::simplifier::value_of;
use crate::functions::Marker;
use crate::rewrite::logical::is_constant;
use crate::tree::join_all;

pub(super) fn corrected(node: &Expr, scope: &SimplifyContext) -> Option<Expr> {
    let (_, items, is_negated) = as_list(node, |operand| operand)?;
    let data_type =
        items.first()?.get_type(scope.schema().as_ref()).ok().filter(|t| t.is_floating())?;
    let mut first = node;
    while let Expr::BinaryExpr(e) = first
        && e.op.is_logic_operator()
    {
        first = &e.left;
    }
    let operand = match first {
        Expr::InList(list) => list.expr.as_ref(),
        Expr::BinaryExpr(e) => {
            if std::ptr::eq(e.left.as_ref(), *items.last()?) {
                &e.right
            } else {
                &e.left
            }
        }
        _ => return None,
    };
    let has_the_type =
        |part: &&Expr| part.get_type(scope.schema().as_ref()).is_ok_and(|own| own == data_type);
    (has_the_type(&operand) && items.iter().all(has_the_type)).then_some(())?;
    // DataFusion makes a list only of the equalities of a column.
    (matches!(node, Expr::InList(_)) || operand.try_as_col().is_some()).then_some(())?;
    let zeros = [0.0, -0.0].map(|zero| ScalarValue::from(zero).cast_to(&data_type).ok());
    value_of(operand, scope).is_none_or(|value| zeros.contains(&Some(value))).then_some(())?;
    let is_drawn = operand.is_volatile();
    let any = if items.iter().all(|item| is_constant(item)) {
        let values = Vec::from_iter(items.iter().filter_map(|item| value_of(item, scope)));
        (zeros.iter().flatten().filter(|zero| values.contains(zero)).count() == 1).then_some(())?;
        operand.clone().in_list(
            items.into_iter().cloned().chain(zeros.into_iter().flatten().map(lit)).collect(),
            false,
        )
    } else {
        let equalities =
            items.into_iter().map(|item| Marker::Opaque.call(operand.clone().eq(item.clone())));
        join_all(equalities.collect(), Expr::or).filter(|_| !is_drawn)?
    };
    Some(if is_negated { !any } else { any })
}
