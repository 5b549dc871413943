//! Moves expressions out of aggregates, windows and sorts into a projection below them.
//!
//! The physical rule can rebuild a projection, and those operators it cannot.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::expr::AggregateFunctionParams;
use datafusion_expr::{Expr, LogicalPlan, Operator, Projection};

use super::join_keys::only_when;
use crate::classify::Classifier;
use crate::config::Mode;
use crate::functions::Carrier;
use crate::rewrite::logical::{contains, is_async_call, is_junction};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names, new_column_name};
use crate::tree::{Context, Kind, Tree};

/// Whether the physical rule would do better with `expr` than the operator that holds it.
fn is_worth_hoisting(expr: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    use Operator::*;
    contains(expr, |node| match node {
        Expr::BinaryExpr(e)
            if matches!(e.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) =>
        {
            true
        }
        Expr::Like(like) => like.case_insensitive,
        // DataFusion cannot always tell that rows sorted by these are in their order.
        Expr::AggregateFunction(call) if has_masked_keys(&call.params) => true,
        _ if Carrier::of(node) == Some(Carrier::Coalesce) => true,
        _ => {
            is_junction(node)
                && (classifier.options.mode == Mode::ForceEnable
                    || !classifier.logical(node, schema).is_trivial())
        }
    })
}

fn has_masked_keys(call: &AggregateFunctionParams) -> bool {
    call.filter.is_some() && call.order_by.iter().any(|key| matches!(key.expr, Expr::Case(_)))
}

pub(crate) fn has_junctions_to_hoist(plan: &LogicalPlan, classifier: Classifier) -> bool {
    matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_))
        && any_expression(plan, |expr| is_worth_hoisting(expr, classifier, &input_schema(plan)))
}

pub(crate) fn hoist_junctions(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    hoist(plan, config, |expr, below| {
        let schema = Arc::clone(&below.schema);
        let mut expr = expr.unalias_nested().data;
        if let Expr::AggregateFunction(call) = &mut expr
            && has_masked_keys(&call.params)
        {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            for key in keys.filter(|key| matches!(key, Expr::Case(_))) {
                *key = below.column_for(std::mem::take(key));
            }
        }
        let mut operand = |operand: Expr| match is_worth_hoisting(&operand, classifier, &schema) {
            true => below.column_for(operand),
            false => operand,
        };
        if let Some((filter, _)) = filtered_arguments(&mut expr)
            && is_junction(filter)
            && is_worth_hoisting(filter, classifier, &schema)
        {
            *filter = as_condition(std::mem::take(filter));
        }
        match expr {
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                Ok(expr.map_children(|child| Ok(Transformed::yes(operand(child))))?.data)
            }
            key => Ok(operand(key)),
        }
    })
}

/// Records that only the truth of `filter` matters, which a projection cannot know.
fn as_condition(filter: Expr) -> Expr {
    if contains(&filter, is_async_call) {
        return filter;
    }
    Carrier::Junction
        .seal(Tree::Junction(Kind::Where, Tree::open(filter, Context::Truth).into_conjuncts()))
}

/// The FILTER of an aggregate or window call, and the expressions that it guards.
fn filtered_arguments(expr: &mut Expr) -> Option<(&mut Expr, Vec<&mut Expr>)> {
    match expr {
        Expr::Alias(alias) => filtered_arguments(&mut alias.expr),
        Expr::AggregateFunction(call) => {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            Some((call.params.filter.as_mut()?, call.params.args.iter_mut().chain(keys).collect()))
        }
        Expr::WindowFunction(call) => {
            Some((call.params.filter.as_mut()?, call.params.args.iter_mut().collect()))
        }
        _ => None,
    }
}

fn needs_mask(argument: &Expr, filter: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    let traits = classifier.logical(argument, schema);
    // Some aggregates insist on a constant, such as a percentile.
    (argument.any_column_refs() || traits.is_volatile())
        && (!traits.is_safe() || is_worth_hoisting(argument, classifier, schema))
        && only_when(Some(filter.clone()), argument.clone()) != *argument
}

pub(crate) fn has_arguments_to_mask(
    expr: &Expr,
    classifier: Classifier,
    schema: &DFSchema,
) -> bool {
    let has_filter = |node: &Expr| match node {
        Expr::AggregateFunction(call) => call.params.filter.is_some(),
        Expr::WindowFunction(call) => call.params.filter.is_some(),
        _ => false,
    };
    contains(expr, has_filter)
        && filtered_arguments(&mut expr.clone()).is_some_and(|(filter, arguments)| {
            arguments.iter().any(|argument| needs_mask(argument, filter, classifier, schema))
        })
}

/// Makes a FILTER guard its call's arguments, which DataFusion may evaluate first:
/// `sum(f) FILTER (WHERE g)` becomes `sum(CASE WHEN c THEN f END) FILTER (WHERE c)` over `g AS c`.
pub(crate) fn mask_filtered_arguments(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let schema = input_schema(&plan);
    if !any_expression(&plan, |expr| has_arguments_to_mask(expr, classifier, &schema)) {
        return Ok(plan);
    }
    hoist(plan, config, |mut expr, below| {
        if let Some((filter, mut arguments)) = filtered_arguments(&mut expr) {
            arguments.retain(|argument| needs_mask(argument, filter, classifier, &schema));
            if !arguments.is_empty() && !matches!(filter, Expr::Column(_)) {
                *filter = below.column_for(std::mem::take(filter));
            }
            for argument in arguments {
                *argument = only_when(Some(filter.clone()), std::mem::take(argument));
            }
        }
        Ok(expr)
    })
}

/// The projection that is being built under a node.
struct Below<'a> {
    schema: DFSchemaRef,
    added: Vec<(Expr, String)>,
    config: &'a dyn OptimizerConfig,
}

impl Below<'_> {
    fn column_for(&mut self, expr: Expr) -> Expr {
        if let Some((_, name)) =
            self.added.iter().find(|(known, _)| *known == expr && !expr.is_volatile())
        {
            return Column::from_name(name).into();
        }
        let name = new_column_name(&self.schema, self.config);
        self.added.push((expr, name.clone()));
        Column::from_name(name).into()
    }
}

fn hoist(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
    mut rewrite: impl FnMut(Expr, &mut Below) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let output = Arc::clone(plan.schema());
    let mut below = Below { schema: input_schema(&plan), added: Vec::new(), config };
    let plan = map_keeping_names(plan, |expr| rewrite(expr, &mut below))?;
    if below.added.is_empty() {
        return Ok(plan);
    }

    let added = below.added.into_iter().map(|(expr, name)| expr.alias(name));
    let exprs: Vec<Expr> = below.schema.iter().map(Expr::from).chain(added).collect();
    let project = |input| {
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(
            exprs.clone(),
            Arc::new(input),
        )?)))
    };
    let plan = plan.map_children(project)?.data;
    if matches!(plan, LogicalPlan::Aggregate(_)) {
        return Ok(plan);
    }
    // A window or a sort passes its input's columns on, the new ones too.
    Ok(LogicalPlan::Projection(Projection::new_from_schema(
        Arc::new(plan.recompute_schema()?),
        output,
    )))
}
