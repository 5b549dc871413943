//! Finds the parts of a plan that `datafusion-federation` will send to another database as SQL.
//!
//! That database orders its own joins. So such a part keeps its shape, and is only sealed in place.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{LogicalPlan, LogicalPlanBuilder, Projection, Union, lit};

use super::seal::in_place;
use crate::classify::Classifier;
use crate::config::Providers;
use crate::rewrite::plan::{is_in_memory, is_listing};

/// The session's federation rule. It is known by name, so that we need not depend on its crate.
#[derive(Debug, Clone)]
pub(crate) struct Federation(pub Arc<dyn OptimizerRule + Send + Sync>);

impl Federation {
    pub(crate) const RULE: &str = "federation_optimizer_rule";

    /// Whether all that `plan` reads is in one remote database.
    pub(crate) fn takes(&self, plan: &LogicalPlan, config: &dyn OptimizerConfig) -> bool {
        // The rule refuses a subquery that is not yet a join, so it is asked about the tables alone.
        let tables = tables_of(plan).ok().flatten();
        tables.is_some_and(|tables| {
            self.0
                .rewrite(tables, config)
                .is_ok_and(|p| matches!(p.data, LogicalPlan::Extension(_)))
        }) && plan.all_out_ref_exprs().is_empty()
    }

    /// Seals the parts that the rule will take.
    pub(super) fn guard_parts(
        &self,
        plan: LogicalPlan,
        classifier: Classifier,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        plan.transform_down_with_subqueries(|node| {
            if node.inputs().is_empty() || !self.takes(&node, config) {
                return Ok(Transformed::no(node));
            }
            let part = match classifier.options.providers {
                Providers::Guarded => in_place::sealed(node, classifier, config)?,
                Providers::All => node,
            };
            // A local join above would take the conditions out of a remote one.
            let part = if matches!(part, LogicalPlan::Join(_)) { as_query(part) } else { part };
            Ok(Transformed::new(part, true, TreeNodeRecursion::Jump))
        })
    }
}

/// A query that reads each table of `plan`, unless some table is plainly local.
fn tables_of(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let mut inputs = Vec::new();
    let walk = plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::TableScan(scan) if !is_in_memory(&scan.source) && !is_listing(scan) => {
                let rows = LogicalPlanBuilder::from(node.clone()).project([lit(1)])?;
                inputs.push(Arc::new(rows.build()?));
            }
            LogicalPlan::TableScan(_) | LogicalPlan::Extension(_) => {
                return Ok(TreeNodeRecursion::Stop);
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(match inputs.len() {
        _ if walk == TreeNodeRecursion::Stop => None,
        0 | 1 => inputs.pop().map(Arc::unwrap_or_clone),
        _ => Some(LogicalPlan::Union(Union::try_new(inputs)?)),
    })
}

/// `plan` as a query of its own, with the same columns.
pub(crate) fn as_query(plan: LogicalPlan) -> LogicalPlan {
    if matches!(plan, LogicalPlan::Projection(_)) {
        return plan;
    }
    let schema = Arc::clone(plan.schema());
    LogicalPlan::Projection(Projection::new_from_schema(Arc::new(plan), schema))
}
