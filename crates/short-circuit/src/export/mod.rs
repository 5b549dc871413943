//! Takes our functions out of an expression or a plan, for a system that does not know them.

mod as_case;
mod total;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::optimizer::{OptimizerConfig, OptimizerContext};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Case, Expr, LogicalPlan, lit};
use recursive::recursive;

use self::total::total;
use crate::classify::Classifier;
use crate::functions::{Between, Carrier, Conditional, Marker, Present, Try};
use crate::guard::seal::in_place;
use crate::guard::subqueries::uncorrelated::without_outcome;
use crate::rewrite::logical::{contains, is_junction, is_ours};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names};
use crate::rewrite::repeatable::can_be_repeated;
use crate::rewrite::unseal::first_not_null;
use crate::tree::Context;

/// `plan` in DataFusion's own terms, ready for `plan_to_sql` or for Substrait.
///
/// A guard within one expression becomes a CASE, which the receiver has to honour. A guard in another
/// operator, such as a join, holds only as far as the receiver keeps the plan's shape.
///
/// The plan may be optimized or not. For SQL, prefer one that is not: it has each WHERE in one piece.
///
/// # Errors
///
/// If the plan has a `try_error`, or a `try` of more than casts, division and other operators.
pub fn export_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let config = OptimizerContext::new().without_query_execution_start_time();
    without_our_functions(in_place::sealed(plan, Classifier::of(&config.options()), &config)?)
}

/// The same, without sealing anything anew.
pub(crate) fn without_our_functions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let exported = plan.transform_up_with_subqueries(|node| {
        if !any_expression(&node, |expr| contains(expr, is_foreign)) {
            return Ok(Transformed::no(node));
        }
        let schema = input_schema(&node);
        let is_filter = matches!(node, LogicalPlan::Filter(_));
        let context = if is_filter { Context::Truth } else { Context::Value };
        Ok(Transformed::yes(
            match map_keeping_names(node, |e| Exporter(&schema).expr(e, context))? {
                LogicalPlan::Filter(f) if f.predicate == lit(true) => Arc::unwrap_or_clone(f.input),
                other => other,
            },
        ))
    });
    exported.data()
}

/// `expr` over `schema` in DataFusion's own terms, with a CASE for each guard.
/// The plans of its subqueries are left to [`export_plan`].
///
/// # Errors
///
/// As for [`export_plan`].
pub fn export_expr(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let config = OptimizerContext::new().without_query_execution_start_time();
    let options = config.options();
    let classifier = Classifier::of(&options);
    let sealed = in_place::sealed_value(expr.clone(), schema, classifier, &config)?;
    if sealed == expr {
        return Exporter(schema).expr(expr, Context::Value);
    }
    // What cannot fail stays in sight, for the receiver's indexes.
    let mut conjuncts = split_conjunction_owned(expr);
    conjuncts.retain(|c| classifier.logical(c, schema).is_infallible() && can_be_repeated(c));
    Exporter(schema).expr(
        conjunction(conjuncts.into_iter().chain([sealed])).unwrap_or_default(),
        Context::Value,
    )
}

/// Whether another system would not know `node`.
fn is_foreign(node: &Expr) -> bool {
    is_ours(node)
        || Try::of(node).is_some()
        || is_conditional(node)
        || matches!(node, Expr::ScalarFunction(call) if call.func.inner().is::<Between>())
}

fn is_conditional(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(call) if call.func.inner().is::<Conditional>())
}

#[derive(Clone, Copy)]
struct Exporter<'a>(&'a DFSchema);

impl Exporter<'_> {
    #[recursive]
    fn expr(self, expr: Expr, context: Context) -> Result<Expr> {
        if !contains(&expr, is_foreign) {
            return Ok(expr);
        }
        if is_junction(&expr) && !matches!(expr, Expr::Alias(_)) {
            return self.junction(expr, context);
        }
        let value = |expr| self.expr(expr, Context::Value);
        if let Some(subquery) = without_outcome(&expr) {
            return Ok(subquery);
        }
        if let Some((kind, argument)) = Try::of(&expr) {
            return self.attempt(kind, value(argument.clone())?);
        }
        match (Carrier::of(&expr), is_conditional(&expr), expr) {
            (Some(carrier), _, Expr::HigherOrderFunction(call)) => {
                let bodies = || Carrier::bodies(call.clone()).map(value).collect::<Result<_>>();
                match carrier {
                    Carrier::Prefilter => Ok(lit(true)),
                    Carrier::Verdict => Ok(lit(ScalarValue::Boolean(None))),
                    Carrier::Try => self.attempt(Try::Value, first_not_null(bodies()?)),
                    Carrier::Attempt => self.attempt(Try::Error, first_not_null(bodies()?)),
                    // As a key, it then raises where stock's would.
                    Carrier::OrNull => {
                        let key = first_not_null(bodies()?);
                        Ok(total(&key, self.0).unwrap_or(key))
                    }
                    _ => bodies().map(first_not_null),
                }
            }
            (_, _, Expr::ScalarFunction(mut call)) if Marker::of(&call.func).is_some() => {
                self.expr(call.args.pop().unwrap_or_default(), context)
            }
            (_, _, Expr::ScalarFunction(call)) if call.func.inner().is::<Between>() => {
                let [operand, low, high] = take_function_args(call.func.name(), call.args)?;
                value(operand.between(low, high))
            }
            // The filter that drops the NULLs is still there.
            (_, _, Expr::ScalarFunction(call)) if call.func.inner().is::<Present>() => {
                let functions = SessionStateDefaults::default_scalar_functions();
                match functions.iter().find(|function| function.name() == "make_array") {
                    Some(list) => value(list.call(call.args)),
                    None => not_impl_err!(
                        "a shared scan cannot be exported without DataFusion's `make_array`"
                    ),
                }
            }
            (_, true, Expr::ScalarFunction(call)) => {
                match call.func.simplify(call.args, &SimplifyContext::default())? {
                    ExprSimplifyResult::Simplified(case) => self.expr(case, context),
                    ExprSimplifyResult::Original(args) => Ok(call.func.call(args)),
                }
            }
            (_, _, Expr::Case(Case { expr: None, when_then_expr, else_expr })) => {
                let branches = when_then_expr.into_iter().map(|(when, then)| {
                    Ok((Box::new(self.expr(*when, Context::Truth)?), Box::new(value(*then)?)))
                });
                let otherwise = else_expr.map(|other| value(*other).map(Box::new)).transpose()?;
                Ok(Expr::Case(Case::new(None, branches.collect::<Result<_>>()?, otherwise)))
            }
            (_, _, other) => other.map_children(|child| value(child).map(Transformed::yes)).data(),
        }
    }

    fn attempt(self, kind: Try, argument: Expr) -> Result<Expr> {
        match total(&argument, self.0).filter(|_| kind == Try::Value) {
            Some(total) => Ok(total),
            None => not_impl_err!(
                "{}({argument}) cannot be exported: only a try of casts and operators has an equivalent",
                kind.name()
            ),
        }
    }
}
