//! Keeps a very long chain of ANDs or ORs from overflowing the stack while DataFusion plans its SQL.
//!
//! `a OR b OR c ...` is as deep as it is long, and cloning or dropping it recurses unprotected: 8,000
//! terms fill a stack of 8 MB. So each [`RUN`] of terms is put into parentheses as soon as it is planned.
//!
//! The catch is that a planner cannot see the settings. [`Balance`](super::Balance) can, and takes the parentheses out again.

use std::mem::take;

use datafusion::common::{DFSchema, Result};
use datafusion_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion_expr::{BinaryExpr, Expr, Operator, binary_expr};

/// With this, 100,000 terms are 650 deep. It is not a round number, so that a user's own parentheses do not look like ours.
pub(super) const RUN: usize = 251;

#[derive(Debug)]
pub(crate) struct Runs;

impl ExprPlanner for Runs {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if let Some(chain) = chain_operator(&expr.left)
            && from_the_right(&expr.left, chain)
                .take_while(|term| !is_run(term, chain))
                .nth(RUN - 1)
                .is_some()
        {
            let (rest, run) = split_off(take(&mut expr.left), chain, RUN);
            expr.left = binary_expr(rest, chain, left_deep(run, chain));
        }
        Ok(PlannerResult::Original(expr))
    }
}

pub(super) fn chain_operator(expr: &Expr) -> Option<Operator> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => Some(*op),
        _ => None,
    }
}

/// The operands of a `chain` without its first, from the last.
pub(super) fn from_the_right(mut expr: &Expr, chain: Operator) -> impl Iterator<Item = &Expr> {
    std::iter::from_fn(move || match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == chain => {
            expr = left;
            Some(right.as_ref())
        }
        _ => None,
    })
}

pub(super) fn is_run(operand: &Expr, chain: Operator) -> bool {
    from_the_right(operand, chain).take(RUN).count() == RUN - 1
}

/// The terms of a `chain` as they were written.
pub(super) fn terms(expr: Expr, chain: Operator) -> Vec<Expr> {
    let operands = |expr| {
        let (first, rest) = split_off(expr, chain, usize::MAX);
        Vec::from_iter(std::iter::once(first).chain(rest))
    };
    let opened = |operand| if is_run(&operand, chain) { operands(operand) } else { vec![operand] };
    operands(expr).into_iter().flat_map(opened).collect()
}

pub(super) fn left_deep(terms: Vec<Expr>, chain: Operator) -> Expr {
    terms.into_iter().reduce(|left, right| binary_expr(left, chain, right)).unwrap_or_default()
}

/// A `chain` without its last `count` operands, and those.
fn split_off(mut expr: Expr, chain: Operator, count: usize) -> (Expr, Vec<Expr>) {
    let mut last = Vec::new();
    while last.len() < count
        && let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &mut expr
        && *op == chain
    {
        last.push(take(right.as_mut()));
        expr = take(left.as_mut());
    }
    last.reverse();
    (expr, last)
}
