//! Computes a view's slow item above a join that is likely to drop most of its rows.
//!
//! ```text
//! Join: id = k                           Projection: id, md5(s) AS v, k
//!   Projection: id, md5(s) AS v    ->      Join: id = k
//!   ...                                      Projection: id, s AS v
//! ```
//!
//! Should the join repeat rows after all, the item is [looked up](crate::eval::RepeatedValues) for all but the first.

use std::sync::Arc;

use datafusion::common::{JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::compile::Compiler;
use crate::exec::columns::column;
use crate::exec::join_parts::{JoinParts, SIDES, is_inner_side, is_padded};
use crate::rewrite::physical::{contains, has_lambda_variables, replace_columns};

type Plan = Arc<dyn ExecutionPlan>;

/// The item's side has at least this many rows for each of the other's.
const MIN_ROWS_PER_PARTNER: usize = 8;

pub(super) fn above_join(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some((join, parts)) = plan.downcast_ref::<HashJoinExec>().zip(JoinParts::of(plan)) else {
        return Ok(None);
    };
    let rows = |input: &Plan| {
        Result::<_>::Ok(
            StatisticsContext::new()
                .compute(input.as_ref(), &StatisticsArgs::new())?
                .num_rows
                .get_value()
                .copied(),
        )
    };
    let (kind, mut inputs) = (parts.join_type, [join.left(), join.right()].map(Arc::clone));
    for side in [0, 1] {
        let drops_rows =
            !is_inner_side(kind, side) && !is_padded(kind, side) && !is_padded(kind, 1 - side);
        let Some(view) =
            plan.children()[side].downcast_ref::<ProjectionExec>().filter(|_| drops_rows)
        else {
            continue;
        };
        if join.contains_projection()
            || parts.null_aware_keys > 0
            || matches!(kind, JoinType::LeftMark | JoinType::RightMark)
        {
            return Ok(None);
        }
        let (schema, read) = (view.input().schema(), parts.columns_read(side));
        let compiler = Compiler::new(config, &schema);
        let source = |(position, item): (usize, &ProjectionExpr)| {
            let properties = compiler.classifier().physical(&item.expr, &schema);
            let is_late = contains(&item.expr, |node| compiler.is_slow_call(node))
                && properties.is_infallible()
                && !properties.is_paid;
            let columns =
                (is_late && !read.contains(&position) && !has_lambda_variables(&item.expr))
                    .then(|| collect_columns(&item.expr))?;
            <[_; 1]>::try_from(Vec::from_iter(columns))
                .ok()
                .map(|[only]| column(&schema, only.index()))
        };
        let sources = Vec::from_iter(view.expr().iter().enumerate().map(source));
        if sources.iter().all(Option::is_none)
            || rows(&inputs[side])?
                .zip(rows(&inputs[1 - side])?)
                .is_none_or(|(own, other)| own / MIN_ROWS_PER_PARTNER < other)
        {
            continue;
        }
        let lower = view.expr().iter().zip(&sources);
        let lower = lower.map(|(item, source)| {
            ProjectionExpr::new(Arc::clone(source.as_ref().unwrap_or(&item.expr)), &item.alias)
        });
        inputs[side] = Arc::new(ProjectionExec::try_new(lower, Arc::clone(view.input()))?);
        let [left, right] = inputs;
        let join: Plan = Arc::new(HashJoinExec::try_new(
            left,
            right,
            join.on().to_vec(),
            join.filter().cloned(),
            &kind,
            None,
            *join.partition_mode(),
            join.null_equality(),
            false,
        )?);
        let item = |(position, origin): (usize, ColumnIndex)| {
            let own = column(&join.schema(), position);
            let expr = match origin.side == SIDES[side] && sources[origin.index].is_some() {
                true => replace_columns(Arc::clone(&view.expr()[origin.index].expr), |_| {
                    Arc::clone(&own)
                })?,
                false => own,
            };
            Ok(ProjectionExpr::new(expr, plan.schema().field(position).name()))
        };
        let items = parts.output().into_iter().enumerate().map(item).collect::<Result<Vec<_>>>()?;
        let upper: Plan = Arc::new(ProjectionExec::try_new(items, Arc::clone(&join))?);
        return Ok((upper.schema() == plan.schema()).then_some(upper));
    }
    Ok(None)
}
