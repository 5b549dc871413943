//! The tables that a join's conditions read.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, NullEquality};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator, binary_expr};
use recursive::recursive;

use crate::rewrite::logical::subquery_of;

/// The inputs of a join, or of a tree of inner joins that DataFusion may rearrange.
pub(super) struct JoinInputs {
    pub plans: Vec<Arc<LogicalPlan>>,
    /// The conjuncts that those joins have.
    pub conditions: Vec<Expr>,
}

/// Whether `input` belongs to the same tree of inner joins as `join`.
fn continues(join: JoinType, input: &LogicalPlan) -> bool {
    join == JoinType::Inner && matches!(input, LogicalPlan::Join(lower) if lower.join_type == join)
}

/// The keys that DataFusion has already taken out of the filter of `join`.
pub(super) fn extracted_keys(join: &Join) -> impl Iterator<Item = Expr> {
    let op = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    join.on.iter().map(move |(left, right)| binary_expr(left.clone(), op, right.clone()))
}

impl JoinInputs {
    pub(crate) fn of(join: &Join) -> Self {
        let mut inputs = Self { plans: Vec::new(), conditions: Vec::new() };
        inputs.add(join);
        inputs
    }

    #[recursive]
    fn add(&mut self, join: &Join) {
        for side in [&join.left, &join.right] {
            match side.as_ref() {
                LogicalPlan::Join(lower) if continues(join.join_type, side) => self.add(lower),
                _ => self.plans.push(Arc::clone(side)),
            }
        }
        self.conditions.extend(extracted_keys(join));
        self.conditions.extend(join.filter.iter().flat_map(split_conjunction).cloned());
    }

    /// The inputs that `expr` and its subqueries read, ascending.
    pub(super) fn read_by(&self, expr: &Expr) -> Vec<usize> {
        let mut columns = expr.column_refs();
        columns.extend(outer_columns(expr));
        let is_read = |&i: &usize| columns.iter().any(|c| self.plans[i].schema().has_column(c));
        (0..self.plans.len()).filter(is_read).collect()
    }

    /// The inputs that each operand reads, if `expr` can be a key.
    pub(super) fn key_inputs(&self, expr: &Expr) -> Option<[Vec<usize>; 2]> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::IsNotDistinctFrom,
            right,
        }) = expr
        else {
            return None;
        };
        let (left, right) = (self.read_by(left), self.read_by(right));
        let is_key = !left.is_empty()
            && !right.is_empty()
            && left.iter().all(|input| !right.contains(input));
        is_key.then_some([left, right])
    }

    pub(super) fn is_key(&self, expr: &Expr) -> bool {
        self.key_inputs(expr).is_some()
    }
}

/// The columns that the subqueries in `expr` read of their outer query.
fn outer_columns(expr: &Expr) -> Vec<&Column> {
    let mut columns = Vec::new();
    let _infallible = expr.apply(|node| {
        let references = subquery_of(node).map_or(&[][..], |subquery| &subquery.outer_ref_columns);
        columns.extend(references.iter().filter_map(|reference| match reference {
            Expr::OuterReferenceColumn(_, column) => Some(column),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}
