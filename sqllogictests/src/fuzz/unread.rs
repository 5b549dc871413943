//! Finds the inputs that fail by themselves, and that a join may never read.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;

use super::judge::is_data_error;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether a hash join of `sql` has such an input, and builds on rows whose first key is always NULL.
pub async fn skips_one_for_null_keys(ctx: &SessionContext, sql: &str) -> Result<bool> {
    for operator in operators(&ctx.sql(sql).await?.create_physical_plan().await?) {
        let Some(join) = operator.downcast_ref::<HashJoinExec>() else { continue };
        let built = concat_batches(&join.left().schema(), &rows(join.left(), ctx).await?)?;
        let keys = join.on()[0].0.evaluate(&built)?.into_array(built.num_rows())?;
        let has_only_nulls = !keys.is_empty() && keys.logical_null_count() == keys.len();
        if has_only_nulls && fails(join.right(), ctx).await {
            return Ok(true);
        }
    }
    Ok(false)
}

fn operators(plan: &Plan) -> Vec<Plan> {
    plan.children().into_iter().flat_map(operators).chain([Arc::clone(plan)]).collect()
}

async fn rows(input: &Plan, ctx: &SessionContext) -> Result<Vec<RecordBatch>> {
    collect(reset_plan_states(Arc::clone(input))?, ctx.task_ctx()).await
}

async fn fails(input: &Plan, ctx: &SessionContext) -> bool {
    rows(input, ctx).await.is_err_and(|error| is_data_error(&error.to_string()))
}
