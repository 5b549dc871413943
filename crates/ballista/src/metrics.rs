//! Reports a fused stage's metrics as those of the plan that the scheduler sent.
//!
//! The scheduler pairs metrics with operators by position, and drops them all if the counts differ.
//! Fusing may add a projection below a filter, or make one filter of two.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;

#[derive(Debug)]
pub(crate) struct FusedStage {
    stage: Arc<dyn QueryStageExecutor>,
    /// For each operator that was sent, its position in the fused plan.
    positions: Vec<Option<usize>>,
}

impl FusedStage {
    pub(crate) fn new(
        stage: Arc<dyn QueryStageExecutor>,
        sent: &dyn ExecutionPlan,
        fused: &dyn ExecutionPlan,
    ) -> Self {
        let (fused, mut next) = (names_with_metrics(fused), 0);
        let position = |name: &str| {
            let candidates = if fused.get(next) == Some(&"ProjectionExec") { 2 } else { 1 };
            let position = (next..next + candidates).find(|&i| fused.get(i) == Some(&name))?;
            next = position + 1;
            Some(position)
        };
        Self { stage, positions: names_with_metrics(sent).into_iter().map(position).collect() }
    }
}

/// In the order in which Ballista collects metrics.
fn names_with_metrics(plan: &dyn ExecutionPlan) -> Vec<&str> {
    let (mut stack, mut names) = (vec![plan], Vec::new());
    while let Some(operator) = stack.pop() {
        names.extend(operator.metrics().map(|_| operator.name()));
        stack.extend(operator.children().into_iter().rev().map(AsRef::as_ref));
    }
    names
}

impl Display for FusedStage {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        Display::fmt(&self.stage, f)
    }
}

#[async_trait]
impl QueryStageExecutor for FusedStage {
    async fn execute_query_stage(
        &self,
        task_id: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        self.stage.execute_query_stage(task_id, context).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        let fused = self.stage.collect_plan_metrics();
        let metrics = |position: &Option<usize>| fused.get((*position)?).cloned();
        self.positions.iter().map(|position| metrics(position).unwrap_or_default()).collect()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.stage.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.stage.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.stage.collect_column_stats()
    }
}
