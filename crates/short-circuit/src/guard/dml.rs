//! Which DELETE and UPDATE statements the rules may touch.

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion_expr::{LogicalPlan, WriteOp};
use log::debug;

use super::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::any_expression;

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
    let is_in_memory = source_as_provider(&dml.target).is_ok_and(|table| table.is::<MemTable>());
    let is_off_limits = !is_in_memory || plan.exists(reads_other_rows).unwrap_or(true);
    if is_off_limits {
        debug!(
            "declined to rewrite {} on {}: not on one in-memory table alone",
            dml.op, dml.table_name
        );
    }
    is_off_limits
}
