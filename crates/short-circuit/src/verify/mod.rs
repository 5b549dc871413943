//! Checks a finished physical plan, without any data, for the two ways in which a guard can go wrong:
//!
//! - an error is *hidden*: its column is dropped while its value or its row goes on ([`hidden`]);
//! - an error is *early*: it is raised where an operator above might still drop the row ([`early`]).
//!
//! Both go by what the operators compute, and by nothing that the rules have recorded.

mod early;
mod hidden;

use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::dataframe::DataFrame;
use datafusion_expr::LogicalPlan;

use crate::classify::Classifier;
use crate::guard::dml;
use crate::rewrite::plan::{any_node, is_listing};

const UNCHECKED: &str = "the guards cannot be checked";

/// Plans `query`, and describes each place where an error could be raised ahead of its guards, or could
/// be lost. Nothing is executed.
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
    let classifier = Classifier::of(state.config_options());
    if dml::changes_rows(&plan) {
        return not_impl_err!("{UNCHECKED}: a table evaluates those of a DELETE or UPDATE");
    }
    let optimized = state.optimize(&plan)?;
    let physical = state.query_planner().create_physical_plan(&optimized, &state).await?;
    // Such a table is not promised the guards that it cannot see.
    let is_handed_a_fallible_filter = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        let schema =
            DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema());
        let can_fail = |filter| schema.iter().all(|s| classifier.logical(filter, s).can_fail);
        !is_listing(scan) && scan.filters.iter().any(can_fail)
    };
    if any_node(&optimized, is_handed_a_fallible_filter) {
        return not_impl_err!("{UNCHECKED}: a table evaluates a condition that can fail");
    }
    Ok([early::errors(&physical, state.config_options())?, hidden::errors(&physical)?].concat())
}
