//! Keeps the guards in a plan that Ballista's adaptive planner optimizes.
//!
//! That planner has two lists of physical rules, and neither is the session's. It runs the first
//! through the session's query planner, which is where ours can join it. The second is out of reach,
//! so the plan is shielded from it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_short_circuit::{SessionStateBuilderExt, shield};

use crate::unordered::without_order_below_joins;

/// Our last rule. An executor does its work, since more rules follow.
const LAST_RULE: &str = "ShortCircuitFilters";

/// Ballista's rule that puts a node of its own in place of each hash and merge join.
const HIDES_JOINS: &str = "DelayJoinSelectionRule";

#[derive(Debug)]
pub(crate) struct ShieldingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

#[async_trait]
impl QueryPlanner for ShieldingPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let has_our_rules = session.physical_optimizers().iter().any(|r| r.name() == LAST_RULE);
        match session.as_any().downcast_ref::<SessionState>() {
            Some(state) if !has_our_rules => {
                self.0.create_physical_plan(plan, &with_our_rules(state)).await
            }
            _ => self.0.create_physical_plan(plan, session).await,
        }
    }
}

fn with_our_rules(state: &SessionState) -> SessionState {
    let mut builder = SessionStateBuilder::from(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_short_circuit();
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.retain(|rule| rule.name() != LAST_RULE);
    let place = rules.iter().position(|rule| rule.name() == HIDES_JOINS).unwrap_or(rules.len());
    rules.insert(place, Arc::new(Shield));
    builder.build()
}

#[derive(Debug)]
struct Shield;

impl PhysicalOptimizerRule for Shield {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        without_order_below_joins(shield(plan, config)?)
    }

    fn name(&self) -> &str {
        "ShortCircuitShield"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
