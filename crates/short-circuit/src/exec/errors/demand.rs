//! What the operators above will do with some rows, and so which errors are worth carrying.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;

use crate::eval::is_strict;
use crate::rewrite::physical::is_junction;

/// What is asked of an operator's output.
#[derive(Debug, Clone)]
pub(super) struct Demand {
    /// Whether a marked row may yet be dropped.
    pub may_drop_rows: bool,
    pub columns: Vec<Use>,
    /// For the states of a partial aggregate, the demand on the final one.
    pub after_aggregate: Option<Box<Demand>>,
}

/// What is asked of one column.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Use {
    /// Every row is sure to need the value, so its errors may as well be raised at once.
    pub is_certain: bool,
    /// The value has a say in whether a marked row is dropped.
    pub is_tested: bool,
    /// It is the key of a join, or of an aggregate's ORDER BY. Those judge its errors themselves.
    pub is_key: bool,
}

impl Demand {
    /// The demand on a query's result: every row and every value is needed.
    pub(super) fn everything(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let mut demand = Self::nothing(plan, false);
        demand.columns.iter_mut().for_each(|column| column.is_certain = true);
        demand
    }

    /// The demand of a reader that may not need any value of `plan`.
    pub(super) fn nothing(plan: &Arc<dyn ExecutionPlan>, may_drop_rows: bool) -> Self {
        let columns = vec![Use::default(); plan.schema().fields().len()];
        Self { may_drop_rows, columns, after_aggregate: None }
    }

    /// Adds a reader that computes `expr`, and has this use for the result.
    pub(super) fn add(&mut self, expr: &PhysicalExprRef, usage: Use) {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return self.add_column(column.index(), usage);
        }
        if usage.is_tested {
            collect_columns(expr).iter().for_each(|c| self.columns[c.index()].is_tested = true);
        }
        if usage.is_certain && !self.may_drop_rows {
            let _infallible = expr.apply(|node| {
                node.downcast_ref::<Column>()
                    .inspect(|c| self.columns[c.index()].is_certain = true);
                let reads_all = is_strict(node) && !is_junction(node);
                Ok(if reads_all { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
            });
        }
    }

    pub(super) fn add_column(&mut self, index: usize, usage: Use) {
        let column = &mut self.columns[index];
        column.is_certain |= usage.is_certain && !self.may_drop_rows;
        column.is_tested |= usage.is_tested;
        column.is_key |= usage.is_key;
    }
}

impl Use {
    pub(super) const CERTAIN: Self = Self { is_certain: true, is_tested: false, is_key: false };
    pub(super) const TESTED: Self = Self { is_certain: false, is_tested: true, is_key: false };
}
