//! The operator of a [key check](crate::guard::key_check). On clean data it only passes rows on.

use std::fmt::{self, Formatter};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, JoinType, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
    PlanProperties, apply_expression_roots, collect,
};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt};

use super::scan::{file_scan, filters_rows};
use crate::compile::Compiler;
use crate::eval::{Answer, Rows};
use crate::functions::Marker;
use crate::rewrite::physical::replace_columns;
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::tree::Context;

type Plan = Arc<dyn ExecutionPlan>;
type SideRun = Shared<BoxFuture<'static, Result<(), Arc<DataFusionError>>>>;

#[derive(Debug, Clone)]
pub(crate) struct KeyCheckExec {
    input: Plan,
    /// It has no rows. It either raises the key's error or ends.
    side_plan: Plan,
    /// True on some row of a batch in which the key has failed.
    pub trigger: PhysicalExprRef,
    /// All partitions wait for one run.
    side_run: Arc<OnceLock<SideRun>>,
    metrics: ExecutionPlanMetricsSet,
}

impl KeyCheckExec {
    pub(crate) fn new(input: Plan, side_plan: Plan, trigger: PhysicalExprRef) -> Self {
        Self { input, side_plan, trigger, side_run: Arc::default(), metrics: Default::default() }
    }

    /// The operator for `join`, if that is a key check.
    pub(super) fn replacing(
        join: &NestedLoopJoinExec,
        config: &ConfigOptions,
    ) -> Result<Option<Self>> {
        let Some(filter) = join.filter().filter(|_| *join.join_type() == JoinType::LeftAnti) else {
            return Ok(None);
        };
        let call = filter.expression().downcast_ref::<ScalarFunctionExpr>();
        let call = call.filter(|call| Marker::of(call.fun()) == Some(Marker::KeyCheck));
        let Some([trigger]) = call.map(ScalarFunctionExpr::args) else { return Ok(None) };
        let trigger = replace_columns(Arc::clone(trigger), |column| {
            Arc::new(Column::new(column.name(), filter.column_indices()[column.index()].index))
        })?;
        let trigger =
            Compiler::new(config, &join.left().schema()).compile(&trigger, Context::Truth)?;
        Ok(Some(Self::new(Arc::clone(join.left()), Arc::clone(join.right()), trigger)))
    }
}

impl DisplayAs for KeyCheckExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str("second input=runs only if a key fails"),
            _ => write!(f, "{}: runs its second input if {}", self.name(), self.trigger),
        }
    }
}

impl ExecutionPlan for KeyCheckExec {
    fn name(&self) -> &str {
        "KeyCheckExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input, &self.side_plan]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input, side_plan] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(input, side_plan, Arc::clone(&self.trigger))))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots([&self.trigger], f)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        ctx: &super::subquery_witness::Encoder,
    ) -> super::subquery_witness::Encoded {
        super::subquery_witness::encode(self.clone(), ctx)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true, false]
    }

    /// A distributed planner would otherwise deal the side plan's partitions out to several tasks,
    /// and the task that sees a key fail might not have the one that raises.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![
            Distribution::UnspecifiedDistribution,
            Distribution::SinglePartition,
        ])
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false, false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.input.execute(partition, Arc::clone(&context))?;
        let (trigger, side_plan) = (Arc::clone(&self.trigger), Arc::clone(&self.side_plan));
        let side_run = Arc::clone(&self.side_run);
        let output_rows = MetricBuilder::new(&self.metrics).output_rows(partition);
        let checked = batches.and_then(move |batch| {
            output_rows.add(batch.num_rows());
            let rows = Rows::all(batch.num_rows());
            let has_failed = || {
                let answer = trigger.evaluate(&batch).and_then(|value| Answer::read(value, &rows));
                !rows.is_empty() && !answer.is_ok_and(|answer| answer.is_true.is_empty())
            };
            let start = || {
                let run = collect(Arc::clone(&side_plan), Arc::clone(&context));
                run.map(|outcome| outcome.map(drop).map_err(Arc::new)).boxed().shared()
            };
            let run = (side_run.get().is_some() || has_failed())
                .then(|| side_run.get_or_init(start).clone());
            async move {
                if let Some(run) = run {
                    run.await.map_err(DataFusionError::Shared)?;
                }
                Ok(batch)
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), checked)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition), ChildStats::Skip]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let [input, _] = take_function_args(self.name(), inputs)?;
        Ok(Arc::clone(input))
    }

    /// A dynamic filter on the key may prune. Applied to rows, a filter would drop the failed ones unseen.
    #[cfg_attr(feature = "datafusion-56", expect(deprecated, reason = "55 lacks its successor"))]
    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let drops_rows = |node: &Plan| {
            Ok(file_scan(node.as_ref()).is_some_and(|scan| filters_rows(scan, config)))
        };
        let (drops_rows, schema) =
            (phase == FilterPushdownPhase::Pre || self.input.exists(drops_rows)?, self.schema());
        let is_open =
            |&i: &usize| !drops_rows || !schema.field(i).name().starts_with(COLUMN_PREFIX);
        let open = (0..schema.fields().len()).filter(is_open).collect();
        Ok(FilterDescription::new()
            .with_child(ChildFilterDescription::from_child_with_allowed_indices(
                &filters,
                open,
                &self.input,
            )?)
            .with_child(ChildFilterDescription::all_unsupported(&filters)))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        Ok(FilterPushdownPropagation::if_any(result))
    }
}
