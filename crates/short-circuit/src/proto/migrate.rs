//! Reads the operators that only stored plans have, as those of today.

use std::sync::Arc;

use datafusion::common::utils::take_function_args;
use datafusion::common::{JoinType, Result, ScalarValue};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CaseExpr, lit};

use super::body::Body;
use crate::exec::MaskedCallExec;
use crate::tree::Tree;

/// One call, for the rows that meet a condition. Nothing reads its column in the others.
pub(super) fn read_masked_call(
    body: &Body,
    exprs: Vec<PhysicalExprRef>,
    input: Arc<dyn ExecutionPlan>,
) -> Result<MaskedCallExec> {
    let [call, condition] = take_function_args("MaskedCallExec", exprs)?;
    let field = call.return_field(&input.schema())?.as_ref().clone().with_name(&body.text);
    let filler = (!field.is_nullable()).then(|| ScalarValue::new_default(field.data_type()));
    let masked = CaseExpr::try_new(None, vec![(condition, call)], filler.transpose()?.map(lit))?;
    MaskedCallExec::try_new(
        input,
        None,
        vec![(Tree::Leaf(Arc::new(masked)), field)],
        &body.config()?,
    )
}

/// A [key check](crate::guard::migrate), with the order and the partitions of `input`.
pub(super) fn key_check(
    input: Arc<dyn ExecutionPlan>,
    side_plan: Arc<dyn ExecutionPlan>,
) -> Result<NestedLoopJoinExec> {
    let side_plan = Arc::new(CoalescePartitionsExec::new(side_plan));
    NestedLoopJoinExec::try_new(side_plan, input, None, &JoinType::RightAnti, None)
}
