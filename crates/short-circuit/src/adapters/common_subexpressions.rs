//! Keeps stock common-subexpression elimination out of what we evaluate.
//!
//! For `WHERE x > 0 AND md5(s) > 'a' AND md5(s) < 'b'` it may compute `md5(s)` for every row, in a
//! projection below the filter. A program computes it once too, and only for the undecided rows.
//!
//! ```text
//! Stock                                     Ours
//! Filter: x > 0 AND c > 'a' AND c < 'b'     Filter: x > 0 AND md5(s) > 'a' AND md5(s) < 'b'
//!   Projection: x, md5(s) AS c
//! ```

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::split_binary;
use datafusion_expr::{EmptyRelation, Expr, Filter, LogicalPlan, Operator, lit};

use super::contradictions::is_contradictory;
use super::keep_order::is_marked;
use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::logical::{
    contains, is_async_call, is_junction, is_match, is_pattern_call, is_try,
};
use crate::rewrite::plan::{any_expression, input_schema, where_needed};
use crate::rewrite::tables::{is_partitioned, prunes_partitions};
use crate::tree::MAX_CHAIN;

/// An operator with this many patterns is hidden from the stock rule. A smaller one is split by it,
/// and its projections are joined again when it is compiled. For a thousand rules that would take
/// seconds: DataFusion 56 plans a projection in time proportional to its size for each
/// subexpression that was moved out of it.
const RULES_IN_A_SET: usize = 32;

/// Runs the `stock` rule. It sees an empty table in place of each operator that [`is_hidden`].
pub(super) fn eliminate(
    plan: LogicalPlan,
    classifier: Classifier,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let operators = RefCell::new(Vec::new());
    let hidden = where_needed(
        plan,
        &|node| is_hidden(node) || needs_its_context(node, classifier),
        &|operator| {
            // The copy's address tells this table from any other.
            let schema = Arc::new(DFSchema::clone(operator.schema()));
            operators.borrow_mut().push((Arc::clone(&schema), operator));
            Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }))
        },
    )?;
    let result = outside_our_filters(hidden.data, classifier, stock, config)?;
    if !hidden.transformed {
        return Ok(result);
    }
    let mut operators = operators.into_inner();
    result.data.transform_up_with_subqueries(|node| {
        let is_empty = matches!(node, LogicalPlan::EmptyRelation(_));
        match operators.iter().position(|(copy, _)| is_empty && Arc::ptr_eq(copy, node.schema())) {
            Some(position) => {
                let (_, operator) = operators.swap_remove(position);
                let done =
                    operator.map_children(|input| eliminate(input, classifier, stock, config));
                done.data().map(Transformed::yes)
            }
            None => Ok(Transformed::no(node)),
        }
    })
}

/// Whether `plan` is a rule set, or has an async call. Such a call could not be put back into a lambda
/// that has come to read it as a column.
fn is_hidden(plan: &LogicalPlan) -> bool {
    let exprs = match plan {
        LogicalPlan::Aggregate(aggregate) => &aggregate.aggr_expr,
        LogicalPlan::Projection(projection) => &projection.expr,
        _ => return false,
    };
    let is_pattern = |node: &Expr| match node {
        Expr::BinaryExpr(e) => is_match(e.op),
        Expr::ScalarFunction(call) => is_pattern_call(call.name()),
        other => matches!(other, Expr::Like(_)),
    };
    let mut rules = exprs.iter().filter(|expr| contains(expr, is_pattern));
    (exprs.len() >= RULES_IN_A_SET && rules.nth(RULES_IN_A_SET - 1).is_some())
        || exprs.iter().any(|expr| contains(expr, is_async_call))
}

/// Whether a part of `plan` would mean something else as a column. A `try` does not cover a column,
/// and a NULL decides an AND only where it stands in a condition.
fn needs_its_context(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let is_and = |node: &Expr| matches!(node, Expr::BinaryExpr(e) if e.op == Operator::And);
    let is_sensitive = |node: &Expr| {
        let conditions: Vec<&Expr> = match node {
            Expr::Case(case) => case.when_then_expr.iter().map(|(when, _)| when.as_ref()).collect(),
            Expr::AggregateFunction(call) => call.params.filter.as_deref().into_iter().collect(),
            Expr::WindowFunction(call) => call.params.filter.as_deref().into_iter().collect(),
            _ => return is_try(node),
        };
        let mut conditions = conditions.into_iter().filter(|condition| contains(condition, is_and));
        conditions.any(|condition| classifier.logical(condition, &input_schema(plan)).can_fail)
    };
    plan.inputs().len() == 1 && any_expression(plan, |expr| contains(expr, is_sensitive))
}

/// Runs the `stock` rule with the predicates that we will compile set aside. A numbered marker
/// stands in for each, unless that rule would have shown that no row passes.
fn outside_our_filters(
    plan: LogicalPlan,
    classifier: Classifier,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let is_ours = |node: &LogicalPlan| {
        let LogicalPlan::Filter(Filter { predicate, input, .. }) = node else { return false };
        // A condition on partition columns has to stay right above its scan, where a physical rule
        // may find it settled and drop it.
        let has_chosen_files = || {
            matches!(input.as_ref(), LogicalPlan::TableScan(scan) if is_partitioned(scan))
                && prunes_partitions(predicate, input)
        };
        (is_junction(predicate) || has_chosen_files())
            && predicate.column_refs_counts().values().any(|&count| count > 1)
            && (split_binary(predicate, Operator::Or).len() > MAX_CHAIN
                || !classifier.logical(predicate, input.schema()).is_trivial())
    };
    let set_aside = RefCell::new(Vec::new());
    let marked = where_needed(plan, &is_ours, &|node| {
        let passes_no_row = is_contradictory(&node, classifier)?;
        let stand_in = node.map_expressions(|predicate| {
            if passes_no_row {
                return Ok(Transformed::yes(lit(false)));
            }
            let number = lit(set_aside.borrow().len() as u64);
            set_aside.borrow_mut().push(predicate);
            Ok(Transformed::yes(Marker::KeepOrder.function().call(vec![number, lit(true)])))
        });
        stand_in.data()
    })?;
    let result = stock.rewrite(marked.data, config)?;
    if !marked.transformed {
        return Ok(result);
    }
    let put_back = |node: LogicalPlan| {
        let restored = node.map_expressions(|stand_in| {
            let number = match &stand_in {
                Expr::ScalarFunction(call) => call.args.first().and_then(Expr::as_literal),
                _ => None,
            };
            let Some(ScalarValue::UInt64(Some(number))) = number else {
                return Ok(Transformed::no(stand_in));
            };
            Ok(Transformed::yes(
                set_aside.borrow().get(*number as usize).cloned().unwrap_or(stand_in),
            ))
        });
        restored.data()
    };
    result.map_data(|plan| where_needed(plan, &is_marked, &put_back).data())
}
