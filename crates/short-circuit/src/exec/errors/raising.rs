//! Finds the plans that raise an error, whatever might drop its row later.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use recursive::recursive;

use crate::classify::Classifier;
use crate::exec::join_parts::JoinParts;
use crate::exec::parquet::file_scan;
use crate::exec::rules::projection::mixes_rows;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether something in `plan` can fail at or below an operator that lets no marked row pass.
#[recursive]
pub(super) fn ends_in_errors(plan: &Plan, classifier: Classifier) -> bool {
    match mixes_rows(plan) {
        true => plan.exists(|operator| Ok(can_fail(operator, classifier))).unwrap_or(true),
        false => plan.children().into_iter().any(|input| ends_in_errors(input, classifier)),
    }
}

fn can_fail(operator: &Plan, classifier: Classifier) -> bool {
    let schema = schema_read_by(operator);
    let search = operator.apply_expressions(&mut |expr| {
        Ok(match classifier.physical(expr, &schema).can_fail {
            true => TreeNodeRecursion::Stop,
            false => TreeNodeRecursion::Continue,
        })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

/// The columns that the expressions of `operator` are written for. A join's keys are plain columns.
fn schema_read_by(operator: &Plan) -> SchemaRef {
    if let Some(aggregate) = operator.downcast_ref::<AggregateExec>() {
        aggregate.input_schema()
    } else if let Some(filter) = JoinParts::of(operator).and_then(|join| join.filter) {
        Arc::clone(filter.schema())
    } else if let Some(scan) = file_scan(operator.as_ref()) {
        Arc::clone(scan.file_source().table_schema().table_schema())
    } else {
        operator.children().first().map_or_else(|| operator.schema(), |input| input.schema())
    }
}
