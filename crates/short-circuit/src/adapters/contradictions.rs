//! Finds that no row passes `a || b = 'x' AND a || b = 'y'`, so that its table is not read.
//!
//! DataFusion sees that only once it has made a column of `a || b`, which
//! [we keep it from](super::common_subexpressions). So it is asked about a copy that has such a column.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, HashMap, Result};
use datafusion::optimizer::simplify_expressions::simplify_predicates;
use datafusion_expr::utils::{
    conjunction, split_binary, split_conjunction, split_conjunction_owned,
};
use datafusion_expr::{EmptyRelation, Expr, ExprSchemable, Filter, LogicalPlan, Operator, lit};

use crate::classify::Classifier;
use crate::compat::with_mergeable_comparisons;
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::plan::COLUMN_PREFIX;

/// Whether `plan` is a filter whose conjuncts contradict each other about one computed value. A value that can fail
/// does not count, since on such a row none of them is false.
pub(super) fn is_contradictory(plan: &LogicalPlan, classifier: Classifier) -> Result<bool> {
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan else { return Ok(false) };
    let conjuncts = split_conjunction(predicate);
    if conjuncts.len() < 2 {
        return Ok(false);
    }
    let mut comparisons = HashMap::<&Expr, Vec<&Expr>>::new();
    for conjunct in conjuncts {
        if let Some(operand) = compared_value(conjunct) {
            comparisons.entry(operand).or_default().push(conjunct);
        }
    }
    for (operand, conjuncts) in comparisons.into_iter().filter(|(_, all)| all.len() > 1) {
        if classifier.logical(operand, input.schema()).is_infallible()
            && contradict_as_a_column(operand, &conjuncts, input.schema())?
            && !can_fail_below(operand, plan, classifier)
        {
            return Ok(!predicate.is_volatile());
        }
    }
    Ok(false)
}

/// The computed value that `conjunct`, or each of its branches, compares with a constant.
fn compared_value(conjunct: &Expr) -> Option<&Expr> {
    let mut operands =
        split_binary(conjunct, Operator::Or).into_iter().map(|branch| match branch {
            Expr::BinaryExpr(e) if !e.op.supports_propagation() => None,
            Expr::BinaryExpr(e) if e.right.as_literal().is_some() => Some(e.left.as_ref()),
            Expr::BinaryExpr(e) if e.left.as_literal().is_some() => Some(e.right.as_ref()),
            _ => None,
        });
    let first = operands.next()?.filter(|operand| operand.try_as_col().is_none())?;
    operands.all(|operand| operand == Some(first)).then_some(first)
}

fn contradict_as_a_column(operand: &Expr, conjuncts: &[&Expr], schema: &DFSchema) -> Result<bool> {
    let field = operand.to_field(schema)?.1.as_ref().clone().with_name(COLUMN_PREFIX);
    let schema = Arc::new(DFSchema::try_from(Schema::new(vec![field]))?);
    let predicate = conjunction(conjuncts.iter().copied().cloned()).unwrap_or(lit(true));
    let on_the_column = predicate.transform_down(|part| {
        Ok(match part == *operand {
            true => Transformed::yes(Column::new_unqualified(COLUMN_PREFIX).into()),
            false => Transformed::no(part),
        })
    });
    let table = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
    let copy = LogicalPlan::Filter(Filter::new(on_the_column.data()?, Arc::new(table)));
    let copy = with_mergeable_comparisons(copy)?;
    let conjuncts = copy.expressions().into_iter().flat_map(split_conjunction_owned);
    Ok(simplify_predicates(conjuncts.collect())?.contains(&lit(false)))
}
