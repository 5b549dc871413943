//! Makes a shallow tree of a long chain of ANDs or ORs.
//!
//! SQL's `a OR b OR c ...` is as deep as it is long. Type coercion and the simplifier look at all of
//! each node's operands, which takes time quadratic in the depth: seconds for 5,000 regexes.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, HashSet, Result};
use datafusion::config::ConfigOptions;
use datafusion::optimizer::AnalyzerRule;
use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr};

use crate::config::ShortCircuitOptions;
use crate::rewrite::logical::{contains, is_match};
use crate::rewrite::plan::{any_expression, map_keeping_names, where_needed};
use crate::tree::{MAX_CHAIN, join_all};

/// It is an analyzer rule so that it comes before type coercion.
#[derive(Debug)]
pub(crate) struct Balance;

impl Balance {
    pub(crate) const NAME: &str = "short_circuit_balance";
}

impl AnalyzerRule for Balance {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if ShortCircuitOptions::of(config).is_disabled() {
            return Ok(plan);
        }
        let is_needed =
            |node: &LogicalPlan| any_expression(node, |expr| contains(expr, is_long_chain));
        where_needed(plan, &is_needed, &|node| map_keeping_names(node, balance)).data()
    }
}

pub(crate) fn balance(expr: Expr) -> Result<Expr> {
    expr.transform_down(balanced).data()
}

/// An AND of plain comparisons is DataFusion's to evaluate, and keeps the shape in which it skips rows.
fn is_long_chain(mut expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { op: chain @ (Operator::And | Operator::Or), .. }) = expr
    else {
        return false;
    };
    let takes_work = |node: &Expr| match node {
        Expr::BinaryExpr(e) => is_match(e.op),
        other => matches!(other, Expr::Like(_) | Expr::ScalarFunction(_)),
    };
    let mut operands = Vec::new();
    while operands.len() <= MAX_CHAIN {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op == chain => {
                operands.push(right);
                expr = left;
            }
            _ => return false,
        }
    }
    *chain == Operator::Or || operands.into_iter().any(|operand| contains(operand, takes_work))
}

fn balanced(mut expr: Expr) -> Result<Transformed<Expr>> {
    let (Expr::BinaryExpr(BinaryExpr { op: chain, .. }), true) = (&expr, is_long_chain(&expr))
    else {
        return Ok(Transformed::no(expr));
    };
    let (chain, mut operands) = (*chain, Vec::new());
    loop {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if op == chain => {
                operands.push(*right);
                expr = *left;
            }
            first => break operands.push(first),
        }
    }
    operands.reverse();
    if let Some(list) = as_list(&operands).filter(|_| chain == Operator::Or) {
        return Ok(Transformed::yes(list));
    }
    Ok(Transformed::yes(
        join_all(operands, |left, right| binary_expr(left, chain, right)).unwrap_or_default(),
    ))
}

/// The list that DataFusion would make of these equalities, one at a time.
fn as_list(equalities: &[Expr]) -> Option<Expr> {
    let parts = equalities.iter().map(|equality| match equality {
        Expr::BinaryExpr(e) if e.op == Operator::Eq => {
            Some((e.left.try_as_col()?, e.right.as_literal()?.data_type(), e.right.as_ref()))
        }
        _ => None,
    });
    let parts = parts.collect::<Option<Vec<_>>>()?;
    let (column, data_type, _) = parts.first()?;
    parts.iter().all(|part| part.0 == *column && part.1 == *data_type).then_some(())?;
    let mut seen = HashSet::new();
    let items = parts.iter().map(|part| part.2).filter(|&item| seen.insert(item)).cloned();
    Some(Expr::Column(Column::clone(column)).in_list(items.collect(), false))
}
