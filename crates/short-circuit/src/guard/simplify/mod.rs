//! Lets DataFusion's simplifier run without weakening a guard: by [folding](self::constants) a
//! constant that fails, by dropping a [TRY_CAST](try_casts), or by taking a CASE apart.
//!
//! DataFusion 55 turns a Boolean CASE into AND and OR, which it then rearranges. It does that
//! only to the searched form, so for the time being the CASE is written `CASE true WHEN ...`.

pub(crate) mod constants;
pub(crate) mod unused_values;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result, ScalarValue};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Case, Expr, ExprSchemable, LogicalPlan, lit};

use super::seal::conditions::is_guarded_condition;
use crate::classify::Classifier;
use crate::compat::{simplifier, try_casts};
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names};
use crate::tree::Context;

#[cfg(feature = "datafusion-55")]
use crate::compat::zone_casts;

pub(crate) fn context(schema: DFSchemaRef, config: &dyn OptimizerConfig) -> SimplifyContext {
    SimplifyContext::builder()
        .with_schema(schema)
        .with_config_options(config.options())
        .with_query_execution_start_time(config.query_execution_start_time())
        .build()
}

/// Runs the stock simplifier on one expression.
pub(crate) fn expression(
    expr: Expr,
    classifier: Classifier,
    context: &SimplifyContext,
) -> Result<Expr> {
    let simplifier = ExprSimplifier::new(context.clone()).with_canonicalize(false);
    let schema = context.schema();
    let expr = simplifier::corrected(&expr, Context::Value, context)?.unwrap_or(expr);
    let expr = try_casts::hidden(expr, schema)?;
    #[cfg(feature = "datafusion-55")]
    let expr = zone_casts::hidden(expr, schema)?;
    let simplified = simplifier.simplify(protect(expr, classifier, schema)?)?;
    #[cfg(feature = "datafusion-55")]
    let simplified = zone_casts::with_local_constants(simplified, schema)?;
    restore(simplified, schema)
}

/// Runs the `stock` simplifier on one node.
pub(crate) fn node(
    mut plan: LogicalPlan,
    classifier: Classifier,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    #[cfg(feature = "datafusion-55")]
    let simplify = |plan| zone_casts::keeping_zones(plan, |plan| stock.rewrite(plan, config));
    #[cfg(feature = "datafusion-56")]
    let simplify = |plan| stock.rewrite(plan, config);
    if any_expression(&plan, |expr| contains(expr, simplifier::is_suspect)) {
        let (schema, place) = match &plan {
            LogicalPlan::TableScan(scan) => (
                Arc::new(DFSchema::try_from_qualified_schema(
                    scan.table_name.clone(),
                    &scan.source.schema(),
                )?),
                Context::Truth,
            ),
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) => (input_schema(&plan), Context::Truth),
            _ => (input_schema(&plan), Context::Value),
        };
        let scope = context(schema, config);
        if any_expression(&plan, |expr| {
            !matches!(simplifier::corrected(expr, place, &scope), Ok(None))
        }) {
            // A table must not be handed our calls.
            if matches!(plan, LogicalPlan::TableScan(_)) {
                return Ok(Transformed::no(plan));
            }
            plan = map_keeping_names(plan, |expr| {
                Ok(simplifier::corrected(&expr, place, &scope)?.unwrap_or(expr))
            })?;
        }
    }
    let is_suspect = |node: &Expr| {
        matches!(node, Expr::Case(_) | Expr::TryCast(_))
            || constants::constant_operand(node).is_some()
    };
    if plan.inputs().is_empty() || !any_expression(&plan, |expr| contains(expr, is_suspect)) {
        return simplify(plan);
    }
    let schema = input_schema(&plan);
    let has = |plan: &LogicalPlan, is_wanted: &dyn Fn(&Expr) -> bool| {
        any_expression(plan, |expr| contains(expr, is_wanted))
    };
    if has(&plan, &|node| constants::may_be_refused(node, classifier, &schema)) {
        let (is_guarded, context) =
            (constants::is_guarded(&plan), context(Arc::clone(&schema), config));
        plan = map_keeping_names(plan, |expr| {
            constants::deferred(expr, is_guarded, classifier, &context)
        })?;
    }
    if has(&plan, &|node| try_casts::compared(node, &schema).is_some()) {
        let is_filter = matches!(plan, LogicalPlan::Filter(_));
        let hide = if is_filter { try_casts::hidden_in_condition } else { try_casts::hidden };
        plan = map_keeping_names(plan, |expr| hide(expr, &schema))?;
    }
    // `CASE WHEN g THEN f ELSE false END` as a conjunct means `g AND f`. The simplifier may take
    // that apart, which keeps its pushdown.
    let is_an_and = |node: &Expr| {
        matches!((&plan, node), (LogicalPlan::Filter(filter), Expr::Case(case))
            if is_guarded_condition(case) && split_conjunction(&filter.predicate).contains(&node))
    };
    if !has(&plan, &|node| must_stay_whole(node, classifier, &schema) && !is_an_and(node)) {
        return simplify(plan);
    }
    let plan = map_keeping_names(plan, |expr| protect(expr, classifier, &schema))?;
    simplify(plan)?.map_data(|plan| map_keeping_names(plan, |expr| restore(expr, &schema)))
}

fn is_boolean(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|data_type| data_type == DataType::Boolean)
}

/// Whether `node` is a CASE that the simplifier might turn into AND and OR, at the cost of a guard
/// or an error.
fn must_stay_whole(node: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    let Expr::Case(Case { expr: None, when_then_expr, .. }) = node else { return false };
    // Compared with a literal, a CASE of literals becomes a Boolean one.
    let is_constant = |value: &Expr| !value.any_column_refs();
    let may_turn_boolean = when_then_expr.iter().all(|(_, value)| is_constant(value))
        || when_then_expr.iter().any(|(_, value)| is_boolean(value, schema));
    // As a conjunct, a branch that is false would hide the error of its condition.
    let can_fail = |(when, _): &(Box<Expr>, Box<Expr>)| classifier.logical(when, schema).can_fail;
    may_turn_boolean
        && (when_then_expr.iter().any(can_fail)
            || classifier.logical(node, schema).leaves_a_trace())
}

fn protect(expr: Expr, classifier: Classifier, schema: &DFSchema) -> Result<Expr> {
    let protected = expr.transform_up(|node| {
        let must_stay_whole = must_stay_whole(&node, classifier, schema);
        Ok(match node {
            Expr::Case(case) if must_stay_whole => {
                Transformed::yes(Expr::Case(Case { expr: Some(Box::new(lit(true))), ..case }))
            }
            other => Transformed::no(other),
        })
    });
    protected.data()
}

fn restore(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let restored = expr.transform_up(|node| {
        Ok(match node {
            Expr::Case(case)
                if case.expr.as_deref() == Some(&lit(true))
                    && case.when_then_expr.iter().all(|(when, _)| {
                        when.get_type(schema)
                            .is_ok_and(|t| matches!(t, DataType::Boolean | DataType::Null))
                    }) =>
            {
                Transformed::yes(without_dead_branches(Case { expr: None, ..case }, schema)?)
            }
            other => Transformed::no(other),
        })
    });
    restored.data()
}

/// `case` without the branches that a constant condition rules out. The simplifier does this only
/// to the searched form, which it was not shown.
fn without_dead_branches(case: Case, schema: &DFSchema) -> Result<Expr> {
    if case.when_then_expr.iter().all(|(when, _)| when.as_literal().is_none()) {
        return Ok(Expr::Case(case));
    }
    let data_type = Expr::Case(case.clone()).get_type(schema)?;
    let (mut branches, mut otherwise) = (Vec::new(), case.else_expr);
    for (when, then) in case.when_then_expr {
        match when.as_literal() {
            None => branches.push((when, then)),
            Some(ScalarValue::Boolean(Some(true))) => {
                otherwise = Some(then);
                break;
            }
            Some(_) => {}
        }
    }
    let live = match otherwise {
        _ if !branches.is_empty() => Expr::Case(Case::new(None, branches, otherwise)),
        Some(value) => *value,
        None => lit(ScalarValue::try_new_null(&data_type)?),
    };
    live.cast_to(&data_type, schema)
}
