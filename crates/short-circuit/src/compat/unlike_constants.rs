//! Keeps DataFusion 55 and 56 from taking two spellings of one constant for different values.
//!
//! In merging a column's conditions they compare the constants as they stand. So on 55 `f = 0 AND f = -0.0` is a contradiction. On
//! a dictionary so is `s = 'a' AND s ~ '^a$'`, whose regex has become an equality with a plain string.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, HashMap, Result, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, LogicalPlan, Operator, lit};

/// `plan` with one spelling for the constants that the filters at its top compare a column with.
pub(super) fn with_like_constants(plan: LogicalPlan) -> Result<LogicalPlan> {
    let nodes = std::iter::successors(Some(&plan), |node| node.inputs().first().copied());
    let filters = nodes
        .map_while(|node| if let LogicalPlan::Filter(filter) = node { Some(filter) } else { None });
    // For each column: how often it is compared, and whether with an odd spelling.
    let mut columns = HashMap::<&Column, (usize, bool)>::new();
    for (column, value) in
        filters.flat_map(|filter| split_conjunction(&filter.predicate)).filter_map(comparison)
    {
        let (count, is_odd) = columns.entry(column).or_default();
        (*count, *is_odd) =
            (*count + 1, *is_odd || respelled(column, value, plan.schema()).is_some());
    }
    if !columns.into_values().any(|(count, is_odd)| count > 1 && is_odd) {
        return Ok(plan);
    }
    let schema = Arc::clone(plan.schema());
    let respell = |mut node: Expr| {
        let new = comparison(&node).and_then(|(column, value)| respelled(column, value, &schema));
        let Expr::BinaryExpr(e) = &mut node else {
            return Ok(Transformed::new(node, true, TreeNodeRecursion::Jump));
        };
        if let Some(new) = new {
            *if e.left.as_literal().is_some() { e.left.as_mut() } else { e.right.as_mut() } =
                lit(new);
        }
        let next = if e.op == Operator::And {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Jump
        };
        Ok(Transformed::new(node, true, next))
    };
    let respelled = plan.transform_down(|node| match node {
        LogicalPlan::Filter(_) => {
            Ok(Transformed::yes(node.map_expressions(|e| e.transform_down(respell))?.data))
        }
        other => Ok(Transformed::new(other, false, TreeNodeRecursion::Stop)),
    });
    respelled.data()
}

fn comparison(conjunct: &Expr) -> Option<(&Column, &ScalarValue)> {
    use Operator::*;
    match conjunct {
        Expr::BinaryExpr(e) if matches!(e.op, Eq | Lt | LtEq | Gt | GtEq) => e
            .left
            .try_as_col()
            .zip(e.right.as_literal())
            .or(e.right.try_as_col().zip(e.left.as_literal())),
        _ => None,
    }
}

/// `None` if `value` has the type of `column` and is no negative zero.
fn respelled(column: &Column, value: &ScalarValue, schema: &DFSchema) -> Option<ScalarValue> {
    let (own, wanted) = (value.data_type(), schema.data_type(column).ok()?);
    if own.is_floating() && value.cast_to(&DataType::Float64).ok()? == ScalarValue::from(-0.0) {
        return ScalarValue::new_zero(&own).ok();
    }
    (own.is_string() && own != *wanted).then(|| value.cast_to(wanted).ok())?
}
