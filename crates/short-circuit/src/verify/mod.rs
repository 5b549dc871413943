//! Checks the invariant on finished plans, without any data: whatever can raise an error still runs
//! behind the conditions that guard it as written.
//!
//! The optimizer respells conditions beyond recognition, but not the table columns that they come
//! from. So each plan is reduced to its *risks*: for each operation that can raise, the columns that
//! it reads and those that are tested on the way to it. A risk has *escaped* if a column that its
//! guards test as written is now tested only elsewhere. Two guards on one column look alike.

mod logical;
mod physical;
mod risks;

use std::sync::Arc;

use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::OptimizerRule;
use datafusion_expr::LogicalPlan;

use self::logical::Reading;
use crate::classify::Classifier;
use crate::guard::dml;
use crate::rewrite::plan::{any_node, is_listing};

const UNCHECKED: &str = "the guards cannot be checked";

/// Plans `query`, and describes each expression that can fail and has left one of its guards, in
/// the optimized logical plan or in the physical one. Nothing is executed.
///
/// An empty list means that the plan was checked and is clean. Run this in your tests if your engine
/// has optimizer rules of its own, or wraps DataFusion's.
///
/// # Errors
///
/// If the query cannot be planned, or cannot be checked. The second is a
/// [`NotImplemented`](datafusion::common::DataFusionError::NotImplemented) that starts with "the guards
/// cannot be checked" and gives the reason: a table evaluates a condition that can fail, or those of a
/// DELETE or UPDATE, in an order that no plan shows.
pub async fn verify_guards(query: DataFrame) -> Result<Vec<String>> {
    let (state, plan) = query.into_parts();
    let config = Arc::clone(state.config_options());
    let classifier = Classifier::of(&config);
    if dml::changes_rows(&plan) {
        return not_impl_err!("{UNCHECKED}: a table evaluates those of a DELETE or UPDATE");
    }
    let written = state.analyzer().execute_and_check(plan, &config, |_, _| {})?;
    let optimized =
        state.optimizer().optimize(written.clone(), &state, |_, _: &dyn OptimizerRule| {})?;
    let physical = state.query_planner().create_physical_plan(&optimized, &state).await?;

    // Such a table is not promised the guards that it cannot see.
    let is_handed_a_risk = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        let schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema());
        let can_fail = |filter| schema.iter().all(|s| classifier.logical(filter, s).can_fail);
        !is_listing(scan) && scan.filters.iter().any(can_fail)
    };
    if any_node(&optimized, is_handed_a_risk) {
        return not_impl_err!("{UNCHECKED}: a table evaluates a condition that can fail");
    }

    let written = logical::risks(&written, Reading::AsWritten, classifier);
    let logical = logical::risks(&optimized, Reading::AsItRuns, classifier);
    let physical = physical::risks(&physical, &config);
    let escapes =
        [("logical", logical), ("physical", physical)].into_iter().flat_map(|(name, risks)| {
            let escapes = risks.escapes_from(&written);
            escapes.into_iter().map(move |escape| format!("in the {name} plan, {escape}"))
        });
    Ok(escapes.collect())
}
