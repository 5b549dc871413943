//! Fuses a stage's filters on the executor that runs it.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_short_circuit::fuse_filters;

use crate::metrics::FusedStage;

pub(crate) struct FusingEngine(pub Arc<dyn ExecutionEngine>);

impl ExecutionEngine for FusingEngine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        task_id: usize,
        output_partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let fused = fuse_filters(Arc::clone(&plan), config.options())?;
        let stage = self.0.create_query_stage_exec(
            job_id,
            stage_id,
            task_id,
            output_partitions,
            Arc::clone(&fused),
            work_dir,
            config,
        )?;
        Ok(Arc::new(FusedStage::new(stage, plan.as_ref(), fused.as_ref())))
    }
}
