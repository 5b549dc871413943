//! Tells the operators that have something to seal from the many that have not.

use arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, Filter, LogicalPlan};

use super::hoist::has_arguments_to_mask;
use super::joins::gather::has_pinned_conditions;
use super::seal::expression::is_concerned;
use super::subqueries::correlated::is_pinned_lateral;
use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::{any_expression, input_schema};

pub(super) fn needs_guards(plan: &LogicalPlan, classifier: Classifier) -> bool {
    if matches!(plan, LogicalPlan::TableScan(_) | LogicalPlan::Dml(_)) {
        return false;
    }
    if has_pinned_conditions_below(plan, classifier) || is_pinned_lateral(plan, classifier) {
        return true;
    }
    if !any_expression(plan, |e| !matches!(e, Expr::Column(_))) {
        return false;
    }
    let schema = input_schema(plan);
    if let LogicalPlan::Filter(filter) = plan
        && contains(&filter.predicate, is_ours)
        && is_settled(filter, classifier)
    {
        return false;
    }
    any_expression(plan, |expr| is_concerned(expr, classifier, &schema))
        || has_arguments_to_mask(plan, classifier)
}

/// Whether an earlier pass has left nothing to seal in `filter`. That is never certain over a join,
/// which may have new keys, or with a dictionary, which EXECUTE may have given a cast.
fn is_settled(filter: &Filter, classifier: Classifier) -> bool {
    let schema = filter.input.schema();
    let is_sealed = |conjunct: &Expr| Carrier::of(conjunct).is_some_and(Carrier::is_junction);
    !matches!(filter.input.as_ref(), LogicalPlan::Join(_))
        && !schema
            .fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Dictionary(..)))
        && split_conjunction(&filter.predicate)
            .into_iter()
            .all(|conjunct| is_sealed(conjunct) || !is_concerned(conjunct, classifier, schema))
}

/// Whether `plan` has conditions that guard those of the inner joins below it.
pub(super) fn has_pinned_conditions_below(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let join = match plan {
        LogicalPlan::Filter(filter) => filter.input.as_ref(),
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => plan,
        _ => return false,
    };
    matches!(join, LogicalPlan::Join(join) if has_pinned_conditions(join, classifier))
}
