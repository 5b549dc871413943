//! Makes a shallow tree of a long chain of ANDs or ORs.
//!
//! SQL's `a OR b OR c ...` is as deep as it is long. Type coercion and the simplifier look at all of
//! each node's operands, which takes time quadratic in the depth: seconds for 5,000 regexes.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, HashSet, Result};
use datafusion::config::ConfigOptions;
use datafusion::optimizer::AnalyzerRule;
use datafusion_expr::{Expr, LogicalPlan, Operator, binary_expr};

use super::bundles::{bundled, needs_bundles};
use super::runs::{RUN, chain_operator, from_the_right, is_run, left_deep, terms};
use crate::classify::Classifier;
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
        let is_disabled = ShortCircuitOptions::of(config).is_disabled();
        let is_wanted = if is_disabled { has_runs } else { is_long_chain };
        let change = if is_disabled { without_runs } else { balance };
        let is_needed = |node: &LogicalPlan| any_expression(node, |expr| contains(expr, is_wanted));
        let shallow = |node| {
            let node = map_keeping_names(node, change)?;
            Ok(if !is_disabled && needs_bundles(&node) {
                bundled(node, Classifier::of(config))
            } else {
                node
            })
        };
        where_needed(plan, &is_needed, &shallow).data()
    }
}

pub(crate) fn balance(expr: Expr) -> Result<Expr> {
    expr.transform_down(|expr| Ok(balanced(expr))).data()
}

/// Whether it is a chain into which the SQL planner has put [parentheses](super::runs).
fn has_runs(expr: &Expr) -> bool {
    chain_operator(expr).is_some_and(|chain| {
        from_the_right(expr, chain).take(RUN + 1).any(|operand| is_run(operand, chain))
    })
}

fn without_runs(expr: Expr) -> Result<Expr> {
    let as_written = |expr: Expr| match chain_operator(&expr).filter(|_| has_runs(&expr)) {
        Some(chain) => Ok(Transformed::yes(left_deep(terms(expr, chain), chain))),
        None => Ok(Transformed::no(expr)),
    };
    expr.transform_down(as_written).data()
}

/// A shorter AND of plain comparisons is DataFusion's to evaluate, and keeps the shape in which it skips rows.
fn is_long_chain(expr: &Expr) -> bool {
    let Some(chain) = chain_operator(expr) else { return false };
    let takes_work = |node: &Expr| match node {
        Expr::BinaryExpr(e) => is_match(e.op),
        other => matches!(other, Expr::Like(_) | Expr::ScalarFunction(_)),
    };
    let last = || from_the_right(expr, chain).take(MAX_CHAIN + 1);
    has_runs(expr)
        || (last().count() > MAX_CHAIN
            && (chain == Operator::Or || last().any(|operand| contains(operand, takes_work))))
}

fn balanced(expr: Expr) -> Transformed<Expr> {
    let Some(chain) = chain_operator(&expr).filter(|_| is_long_chain(&expr)) else {
        return Transformed::no(expr);
    };
    let terms = terms(expr, chain);
    let list = as_list(&terms).filter(|_| chain == Operator::Or);
    Transformed::yes(
        list.or_else(|| join_all(terms, |left, right| binary_expr(left, chain, right)))
            .unwrap_or_default(),
    )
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
