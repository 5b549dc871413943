//! DELETE and UPDATE, whose plans are not run.
//!
//! DataFusion collects the conditions of the optimized plan's filters, and hands those to the table.
//! On 55 it passes over any other node, so a condition that has become something else is lost, and
//! the statement takes every row. For `DELETE FROM t WHERE 1 = 0`:
//!
//! ```text
//! Delete: t                Delete: t
//!   EmptyRelation    ->      Filter: false
//!                              TableScan: t
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{LogicalPlan, LogicalPlanBuilder, WriteOp, lit};
use log::debug;

use super::need::needs_guards;
use super::seal::conjuncts::is_subquery;
use super::seal::in_place;
use crate::classify::Classifier;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{any_expression, is_in_memory, where_needed};

/// Whether `plan` is a statement that must reach its table exactly as stock would send it.
///
/// DataFusion collects the condition from the plan's filters, and leaves out any conjunct that
/// reads another table. Sealing such a conjunct in with others would widen the statement. And a
/// table other than DataFusion's own may have to translate the condition.
pub(crate) fn is_off_limits(plan: &LogicalPlan) -> bool {
    let dml = match plan {
        LogicalPlan::Analyze(analyze) => return is_off_limits(&analyze.input),
        LogicalPlan::Dml(dml) if !matches!(dml.op, WriteOp::Insert(_) | WriteOp::Ctas) => dml,
        _ => return false,
    };
    let reads_other_rows = |node: &LogicalPlan| {
        Ok(node.inputs().len() > 1 || any_expression(node, |expr| contains(expr, is_subquery)))
    };
    let is_off_limits = !is_in_memory(&dml.target) || plan.exists(reads_other_rows).unwrap_or(true);
    if is_off_limits {
        debug!(
            "declined to rewrite {} on {}: not on one in-memory table alone",
            dml.op, dml.table_name
        );
    }
    is_off_limits
}

/// Whether `plan` is a DELETE or an UPDATE, or explains one.
pub(crate) fn changes_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => changes_rows(&analyze.input),
        LogicalPlan::Dml(dml) => matches!(dml.op, WriteOp::Delete | WriteOp::Update),
        _ => false,
    }
}

/// The table evaluates each condition by itself, with no help from a physical rule.
pub(crate) fn sealed(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    if is_off_limits(&plan) {
        return Ok(plan);
    }
    let classifier = classifier.pinning_errors();
    let is_needed = |node: &LogicalPlan| needs_guards(node, classifier);
    where_needed(plan, &is_needed, &|node| in_place::seal(node, classifier, config)).data()
}

/// The optimized statement in a form that gives the table its whole condition, or an error.
pub(crate) fn with_whole_condition(plan: LogicalPlan) -> Result<LogicalPlan> {
    let LogicalPlan::Dml(mut dml) = plan else { return Ok(plan) };
    let mut rows = dml.input.as_ref();
    let cause = loop {
        rows = match rows {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::TableScan(scan) if scan.fetch.is_none() => {
                return Ok(LogicalPlan::Dml(dml));
            }
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                let table = LogicalPlanBuilder::scan(
                    dml.table_name.clone(),
                    Arc::clone(&dml.target),
                    None,
                )?;
                dml.input = Arc::new(table.filter(lit(false))?.build()?);
                return Ok(LogicalPlan::Dml(dml));
            }
            LogicalPlan::TableScan(_) | LogicalPlan::Limit(_) => break "a LIMIT",
            _ => break "a subquery or a join",
        }
    };
    not_impl_err!(
        "{} on {} with {cause}: the table would not be told of it, and would change the wrong rows. \
         Select the keys of the rows first, and list them in the WHERE",
        dml.op.name().to_uppercase(),
        dml.table_name
    )
}
