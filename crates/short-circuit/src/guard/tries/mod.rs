//! Turns `try` and `try_error` into carriers, before the simplifier can evaluate their arguments.
//!
//! ```text
//! try(10 / x)                    ->   short_circuit_try(10 / x)
//! try(f(x)), try_error(f(x))     ->   attempt(f(x))['value'], attempt(f(x))['error']
//! try(q + 1)                     ->   after(q, short_circuit_try(q + 1))
//! ```
//!
//! The second has one call to share. In the third `q` is a view's column that can fail. If DataFusion
//! puts its definition in its place, the copy outside the carrier still raises.

mod calendar;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, HashSet, Result, plan_err};
use datafusion::functions::core::expr_fn::get_field;
use datafusion_expr::{Expr, LogicalPlan};
use recursive::recursive;

use self::calendar::without_panics_on_times;
use super::seal::conjuncts::is_subquery;
use crate::classify::Classifier;
use crate::functions::{Carrier, Marker, Try};
use crate::rewrite::descent::is_a_fallible_item;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::plan::{
    any_expression, any_node, input_schema, map_keeping_names, where_needed,
};
use crate::tree::Leaf;

pub(super) fn lower(plan: LogicalPlan, classifier: Classifier) -> Result<Transformed<LogicalPlan>> {
    let has_try = |node: &LogicalPlan| {
        any_expression(node, |expr| contains(expr, |part| Try::of(part).is_some()))
    };
    if !any_node(&plan, has_try) {
        return Ok(Transformed::no(plan));
    }
    let mut explained = HashSet::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Some((Try::Error, argument)) = Try::of(part) {
                    explained.insert(argument.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    where_needed(plan, &has_try, &|node| {
        let inputs: Vec<LogicalPlan> = node.inputs().into_iter().cloned().collect();
        let schema = input_schema(&node);
        let lowered = |part: Expr| {
            let Some((kind, argument)) = Try::of(&part) else { return Ok(Transformed::no(part)) };
            check(kind, argument, &inputs)?;
            let body = [without_panics_on_times(argument.clone(), classifier, &schema)];
            let value = match kind {
                Try::Value if !explained.contains(argument) => Carrier::Try.call(body),
                Try::Value => get_field(Carrier::Attempt.call(body), "value"),
                Try::Error => get_field(Carrier::Attempt.call(body), "error"),
            };
            let mut columns: Vec<&Column> = argument.column_refs().into_iter().collect();
            columns.sort();
            columns.retain(|column| is_a_fallible_item(column, &inputs, classifier));
            let mut operands = Vec::from_iter(columns.into_iter().cloned().map(Expr::from));
            if operands.is_empty() {
                return Ok(Transformed::yes(value));
            }
            operands.push(value);
            Ok(Transformed::yes(Marker::After.function().call(operands)))
        };
        map_keeping_names(node, |expr| expr.transform_down(lowered).data())
    })
}

/// The failed rows are found by evaluating the argument again, which these cannot be.
fn check(kind: Try, argument: &Expr, inputs: &[LogicalPlan]) -> Result<()> {
    let is_aggregated = |node: &Expr| match node {
        Expr::Column(column) => inputs.iter().any(|input| is_aggregate_of(column, input)),
        other => matches!(other, Expr::AggregateFunction(_) | Expr::WindowFunction(_)),
    };
    let culprit = if Leaf::is_volatile(argument) {
        "a volatile function"
    } else if contains(argument, is_async_call) {
        "an async function"
    } else if contains(argument, is_subquery) {
        "a subquery"
    } else if contains(argument, is_aggregated) {
        "an aggregate or window function"
    } else {
        return Ok(());
    };
    let name = kind.name();
    plan_err!(
        "{name} cannot take {culprit}, as in {name}({argument}). Select that in a subquery first, or put {name} inside it"
    )
}

/// Whether `column` stands for a call in the same SELECT. SQL's planner moves those down.
#[recursive]
fn is_aggregate_of(column: &Column, plan: &LogicalPlan) -> bool {
    let is_call = |call: &Expr| {
        !matches!(call, Expr::Alias(_))
            && column.relation.is_none()
            && call.schema_name().to_string() == column.name
    };
    match plan {
        LogicalPlan::Aggregate(node) => node.aggr_expr.iter().any(is_call),
        LogicalPlan::Window(node) => {
            node.window_expr.iter().any(is_call) || is_aggregate_of(column, &node.input)
        }
        LogicalPlan::Filter(node) => is_aggregate_of(column, &node.input),
        _ => false,
    }
}
