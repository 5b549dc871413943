//! Keeps the guards in a plan that Ballista's adaptive planner goes on to optimize.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_short_circuit::shield;

/// The adaptive planner replaces the session's physical rules with stock ones, but it keeps the
/// session's query planner, whose plan those rules start from.
#[derive(Debug)]
pub(crate) struct ShieldingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for ShieldingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        shield(self.0.create_physical_plan(plan, session).await?, session.config_options())
    }
}
