//! Makes paid calls in the order of an ORDER BY, so that they can stop at its LIMIT.
//!
//! For `WHERE f(x) ORDER BY ts LIMIT 10`:
//!
//! ```text
//! TopK: ts, fetch=10                 MaskedCall: where f(x), fetch=10
//!   MaskedCall: where f(x)    ->       Sort: ts
//! ```
//!
//! The catch is that all rows are sorted, where a TopK keeps ten. That takes less than a call for each.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{LexOrdering, PhysicalSortExpr};

use crate::classify::Classifier;
use crate::exec::MaskedCallExec;
use crate::rewrite::physical::{has_lambda_variables, replace_columns};

type Plan = Arc<dyn ExecutionPlan>;

/// What gives the same rows as `top`, if that is a sort with a limit, above paid calls.
pub(super) fn in_place_of(top: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    match (keys_of(top), top.fetch()) {
        (Some(keys), Some(fetch)) if top.output_partitioning().partition_count() == 1 => {
            first_rows(top, keys, fetch, config)
        }
        _ => Ok(None),
    }
}

fn keys_of(plan: &Plan) -> Option<&LexOrdering> {
    plan.downcast_ref()
        .map(SortExec::expr)
        .or(plan.downcast_ref().map(SortPreservingMergeExec::expr))
}

/// The first `fetch` rows of `plan` by `keys`, in one partition.
fn first_rows(
    plan: &Plan,
    keys: &LexOrdering,
    fetch: usize,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let [input] = plan.children()[..] else { return Ok(None) };
    // Another limit does no harm if it keeps at least the same rows.
    if let Some(own) = plan.fetch()
        && (own < fetch || !plan.equivalence_properties().ordering_satisfy(keys.clone())?)
    {
        return Ok(None);
    }
    if let Some(calls) = plan.downcast_ref() {
        return over_sorted_rows(calls, keys, fetch, config);
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let Some(keys) = below(projection, keys)? else { return Ok(None) };
        let rows = first_rows(input, &keys, fetch, config)?;
        return rows
            .map(|rows| replace_children_if_necessary(Arc::clone(plan), vec![rows]))
            .transpose();
    }
    let only_moves_rows = plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>();
    if only_moves_rows || keys_of(plan) == Some(keys) {
        first_rows(input, keys, fetch, config)
    } else {
        Ok(None)
    }
}

/// `keys` in terms of the input of `projection`.
fn below(projection: &ProjectionExec, keys: &LexOrdering) -> Result<Option<LexOrdering>> {
    if keys.iter().any(|key| has_lambda_variables(&key.expr)) {
        return Ok(None);
    }
    let inlined = keys.iter().map(|key| {
        let item = |column: &Column| Arc::clone(&projection.expr()[column.index()].expr);
        Ok(PhysicalSortExpr::new(replace_columns(Arc::clone(&key.expr), item)?, key.options))
    });
    Ok(LexOrdering::new(inlined.collect::<Result<Vec<_>>>()?))
}

fn over_sorted_rows(
    calls: &MaskedCallExec,
    keys: &LexOrdering,
    fetch: usize,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let (input, schema) = (calls.children()[0], calls.children()[0].schema());
    // The keys are now computed for the rows that the calls would have rejected too.
    let may_go_first = |key: &PhysicalSortExpr| {
        collect_columns(&key.expr).iter().all(|column| column.index() < schema.fields().len())
            && Classifier::of(config).physical(&key.expr, &schema).is_infallible()
    };
    if !keys.iter().all(may_go_first) || input.boundedness().is_unbounded() {
        return Ok(None);
    }
    let mut rows = Arc::clone(input);
    if !rows.equivalence_properties().ordering_satisfy(keys.clone())? {
        rows = Arc::new(SortExec::new(keys.clone(), rows).with_preserve_partitioning(true));
    }
    if rows.output_partitioning().partition_count() > 1 {
        rows = Arc::new(SortPreservingMergeExec::new(keys.clone(), rows));
    }
    replace_children_if_necessary(Arc::new(calls.clone().limited_to(Some(fetch))), vec![rows])
        .map(Some)
}
