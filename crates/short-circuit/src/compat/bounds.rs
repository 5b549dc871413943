//! Keeps DataFusion 55 from failing on a value that no row gets to, while it estimates a filter.
//!
//! It runs a condition on the least and greatest values of each column, with no regard for its guards. So
//! `x < 9 AND CAST(x AS INT) + 1 > 5` cannot be planned on a file that has a larger `x`. It estimates nothing of a
//! condition that has a Boolean constant in it. So the logical plan has `... AND true`, and the physical one loses
//! that again if the estimate turns out to work.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use datafusion_physical_expr::expressions::{BinaryExpr, Literal};
use datafusion_physical_expr::intervals::utils::{is_datatype_supported, is_operator_supported};

use crate::classify::Classifier;
use crate::rewrite::logical::contains;

pub(crate) fn has_a_fallible_estimate(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let LogicalPlan::Filter(filter) = plan else { return false };
    let schema = filter.input.schema();
    let can_fail = |node: &Expr| match node {
        Expr::Cast(_) => classifier.logical_node(node, schema).can_fail,
        other => matches!(other, Expr::Negative(_)),
    };
    !contains(&filter.predicate, |node| !is_estimated(node, schema))
        && contains(&filter.predicate, can_fail)
}

fn is_estimated(node: &Expr, schema: &DFSchema) -> bool {
    match node {
        Expr::BinaryExpr(e) => is_operator_supported(&e.op),
        Expr::Column(_) | Expr::Literal(..) => {
            is_datatype_supported(&node.get_type(schema).unwrap_or(DataType::Null))
        }
        other => {
            matches!(other, Expr::Cast(_) | Expr::TryCast(_) | Expr::Negative(_) | Expr::Alias(_))
        }
    }
}

pub(crate) fn without_estimate(mut plan: LogicalPlan) -> LogicalPlan {
    if let LogicalPlan::Filter(filter) = &mut plan {
        filter.predicate = std::mem::take(&mut filter.predicate).and(lit(true));
    }
    plan
}

/// `filter` as it was, unless its estimate does fail.
pub(crate) fn with_estimate(filter: &FilterExec) -> Option<Arc<dyn ExecutionPlan>> {
    let both =
        filter.predicate().downcast_ref::<BinaryExpr>().filter(|e| *e.op() == Operator::And)?;
    both.right()
        .downcast_ref::<Literal>()
        .filter(|last| *last.value() == ScalarValue::from(true))?;
    Some(Arc::new(
        FilterExecBuilder::from(filter).with_predicate(Arc::clone(both.left())).build().ok()?,
    ))
}
