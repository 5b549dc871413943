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

use datafusion::common::Result;
use datafusion::dataframe::DataFrame;
use datafusion::optimizer::OptimizerRule;

use self::logical::Reading;
use crate::classify::Classifier;
use crate::guard::dml;

/// Plans `query`, and describes each expression that can fail and has left one of its guards, in
/// the optimized logical plan or in the physical one. Nothing is executed.
///
/// An empty list is what to expect. Run this in your tests if your engine has optimizer rules of its
/// own, or wraps DataFusion's. The filters that a table provider was handed are not looked at.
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
