//! Keeps the rows that a LIMIT leaves in one partition, unless their SELECT list is worth more.
//!
//! DataFusion spreads the input of any projection that computes something. Above a sort, the rows
//! then have to be merged a second time, which takes longer than a division or a cast.
//!
//! ```text
//! Merge: ts
//!   Projection: 10 / x                  Projection: 10 / x
//!     Repartition                 ->      Merge: ts, fetch=20000
//!       Merge: ts, fetch=20000
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_physical_expr::expressions::CastExpr;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::projection::{is_limit, must_stay_above};
use crate::classify::{Classifier, picks_by_position};
use crate::rewrite::physical::contains;

type Plan = Arc<dyn ExecutionPlan>;

/// The input of `merge` in one partition, if it was spread for nothing.
pub(super) fn undone(
    merge: &SortPreservingMergeExec,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let classifier = Classifier::of(config);
    let (mut projections, mut below) = (Vec::new(), merge.input());
    while let Some(projection) = below.downcast_ref::<ProjectionExec>() {
        projections.push(projection);
        below = projection.input();
    }
    let Some(rows) = below.downcast_ref().map(RepartitionExec::input) else { return Ok(None) };
    let has_waited = is_limit(rows)
        && rows.output_partitioning().partition_count() == 1
        && projections.iter().any(|projection| must_stay_above(projection, classifier.options));
    let is_one_batch = rows.fetch().is_some_and(|n| n <= config.execution.batch_size.into());
    let is_slow = || projections.iter().any(|projection| has_slow_work(projection, classifier));
    if merge.fetch().is_some() || !has_waited || (!is_one_batch && is_slow()) {
        return Ok(None);
    }
    let over = |input, projection: &ProjectionExec| {
        replace_children_if_necessary(Arc::new(projection.clone()), vec![input])
    };
    projections.into_iter().rev().try_fold(Arc::clone(rows), over).map(Some)
}

fn has_slow_work(projection: &ProjectionExec, classifier: Classifier) -> bool {
    let schema = projection.input().schema();
    let is_slow = |node: &PhysicalExprRef| {
        let properties = classifier.physical_node(node, &schema);
        let name = node.downcast_ref().map(ScalarFunctionExpr::name);
        let is_a_copy = !properties.user_defined && name.is_some_and(picks_by_position);
        properties.expensive && !is_a_copy && !node.is::<CastExpr>()
    };
    projection.expr().iter().any(|item| contains(&item.expr, is_slow))
}
