//! The operands that have to be columns for the query to run at all.
//!
//! A sort or a window cannot leave an error for later, and raises that of every column that it reads. So for
//! `sum(CASE WHEN ok THEN n END) OVER ()` it must read the CASE's value, and not `n`.

use datafusion_expr::{Expr, LogicalPlan};

use super::Operands;
use crate::rewrite::logical::{contains, is_junction};
use crate::rewrite::plan::{any_expression, any_node, input_schema};

impl Operands<'_> {
    /// The operands of `expr` that have to be columns. `expr` is one of the operator's expressions.
    pub(super) fn needed_as_columns<'e>(&self, expr: &'e Expr) -> Vec<&'e Expr> {
        let guards_a_column = |operand: &&Expr| {
            contains(operand, |part| is_junction(part) || part.short_circuits())
                && self.may_read_errors()
        };
        let is_such_a_key = |key: &&Expr| guards_a_column(key) || self.is_unsortable(key);
        let mut operands: Vec<&Expr> = match expr {
            Expr::Alias(alias) => return self.needed_as_columns(&alias.expr),
            // An ordered aggregate's keys are computed by a sort below it, which would raise their
            // errors ahead of a CASE around the aggregate.
            Expr::AggregateFunction(call) => {
                let can_fail = |key: &Expr| self.classifier.logical(key, &self.schema).can_fail;
                let keys = call.params.order_by.iter().map(|key| &key.expr);
                keys.filter(|key| can_fail(key) || is_such_a_key(key)).collect()
            }
            Expr::WindowFunction(call) => {
                let keys = call.params.order_by.iter().map(|key| &key.expr);
                let keys = keys.chain(&call.params.partition_by).filter(is_such_a_key);
                // The physical rule can tell what a FILTER reads only if it is a column.
                let filter = call.params.filter.as_deref().filter(|_| self.may_read_errors());
                call.params.args.iter().filter(guards_a_column).chain(keys).chain(filter).collect()
            }
            _ if self.is_aggregate => Vec::new(),
            key => Some(key).into_iter().filter(is_such_a_key).collect(),
        };
        operands.retain(|operand| operand.try_as_col().is_none() && operand.any_column_refs());
        operands
    }

    /// DataFusion cannot always tell that rows are in the order of a `key` with a computed part, such as `abs(n % 2)`, and
    /// then refuses its own plan. Stock is spared that where it shares the part, which we may have kept it from.
    fn is_unsortable(&self, key: &Expr) -> bool {
        let key = if let Expr::Alias(alias) = key { &alias.expr } else { key };
        let is_computed = |part: &Expr| match part {
            Expr::Column(_) | Expr::Alias(_) => false,
            Expr::Cast(_) => self.classifier.logical_node(part, &self.schema).can_fail,
            _ => true,
        };
        !self.is_a_safe_sort
            && contains(key, |part| {
                !std::ptr::eq(part, key) && is_computed(part) && part.any_column_refs()
            })
    }

    /// Whether a column of the input may have errors beside it.
    pub(super) fn may_read_errors(&self) -> bool {
        let computes_one = |node: &LogicalPlan| {
            !node.inputs().is_empty() && {
                let schema = input_schema(node);
                any_expression(node, |expr| {
                    contains(expr, |part| self.classifier.logical_node(part, &schema).can_fail)
                })
            }
        };
        *self.may_read_errors.get_or_init(|| any_node(&self.input, computes_one))
    }
}
