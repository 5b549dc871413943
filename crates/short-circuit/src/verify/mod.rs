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

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::OptimizerRule;
use datafusion_expr::LogicalPlan;

use self::logical::Reading;
use crate::classify::Classifier;
use crate::guard::dml;
use crate::rewrite::plan::is_listing;

/// Plans `query`, and describes each expression that can fail and has left one of its guards, in
/// the optimized logical plan or in the physical one. Nothing is executed.
///
/// An empty list is what to expect. Run this in your tests if your engine has optimizer rules of its
/// own, or wraps DataFusion's. A query is passed over if a table provider accepts one of its
/// conditions that can fail.
///
/// # Errors
///
/// If the query cannot be planned.
pub async fn verify_guards(query: DataFrame) -> Result<Vec<String>> {
    let (state, plan) = query.into_parts();
    let config = Arc::clone(state.config_options());
    let classifier = Classifier::of(&config);
    if dml::changes_rows(&plan) {
        return Ok(Vec::new());
    }
    let written = state.analyzer().execute_and_check(plan, &config, |_, _| {})?;
    let optimized =
        state.optimizer().optimize(written.clone(), &state, |_, _: &dyn OptimizerRule| {})?;
    let physical = state.query_planner().create_physical_plan(&optimized, &state).await?;

    // Such a table is not promised the guards that it cannot see.
    let is_handed_a_risk = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?;
        Ok(!is_listing(scan)
            && scan.filters.iter().any(|filter| classifier.logical(filter, &schema).can_fail))
    };
    if optimized.exists(is_handed_a_risk)? {
        return Ok(Vec::new());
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
