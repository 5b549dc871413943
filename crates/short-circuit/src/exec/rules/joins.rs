//! Compiles a join's filter, and puts a rule join in the place of one that can gain by it.

use std::sync::Arc;

use datafusion::common::{JoinSide, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CaseExpr, LambdaExpr, LambdaVariable};
use datafusion_physical_expr::utils::collect_columns;
use log::debug;

use crate::classify::Classifier;
use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::exec::errors::Stage;
use crate::exec::join_parts::{JoinParts, is_outer_side};
use crate::exec::operators::compiled::CompiledExec;
use crate::exec::operators::rule_join::{Reading, RuleJoinExec};
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{contains, is_junction};
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// The side that holds the patterns is collected in place of the other if it has at most this many rows, as far
/// as is known. Beside a key, the other side may have had few rows to try anyway.
const MAX_RULES: usize = 1 << 20;
const MAX_RULES_BESIDE_A_KEY: usize = 1 << 16;

/// Compiles the filter of a join before DataFusion's physical rules run, or hides from them what
/// they must not move.
pub(super) fn compile_early(
    plan: &Plan,
    stage: Stage,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        let Some(filter) = join.filter() else { return Ok(None) };
        let is_indexed = stage == Stage::Last
            && (gains_from_an_index(plan, config)? || with_patterns_first(plan, config)?.is_some());
        with_nested_loop_filter(join, hide_guarded_parts(filter, stage, is_indexed, config)?)
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        if plan.boundedness().is_unbounded() {
            debug!("declined to compile a join's filter: a streaming join prunes by it");
            return Ok(None);
        }
        let filter = compile_join_filter(join.filter(), config)?;
        filter.map(|filter| join.builder().with_filter(Some(filter)).build_exec()).transpose()
    } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
        let Some(filter) = compile_join_filter(join.filter().as_ref(), config)? else {
            return Ok(None);
        };
        let [left, right] = [join.left(), join.right()].map(Arc::clone);
        let (on, options) = (join.on().to_vec(), join.sort_options().to_vec());
        Ok(Some(Arc::new(SortMergeJoinExec::try_new(
            left,
            right,
            on,
            Some(filter),
            join.join_type(),
            options,
            join.null_equality(),
        )?)))
    } else {
        Ok(None)
    }
}

/// Compiles a nested loop's filter once those rules have run, and gives a join an index if it gains
/// by one.
pub(super) fn compile_late(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    if CompiledExec::of(plan.as_ref()).is_some() {
        return Ok(None);
    }
    let compiled = match plan.downcast_ref::<NestedLoopJoinExec>() {
        Some(join) => with_nested_loop_filter(join, compile_join_filter(join.filter(), config)?)?,
        None => None,
    };
    let indexed = RuleJoinExec::in_place_of(
        compiled.as_ref().unwrap_or(plan),
        ShortCircuitOptions::of(config),
    )?;
    Ok(indexed.map(RuleJoinExec::into_plan).or(compiled))
}

fn reading<'a>(plan: &Plan, config: &'a ConfigOptions) -> Result<Option<Reading<'a>>> {
    JoinParts::of(plan).map_or(Ok(None), |join| Reading::of(&join, ShortCircuitOptions::of(config)))
}

fn gains_from_an_index(plan: &Plan, config: &ConfigOptions) -> Result<bool> {
    Ok(reading(plan, config)?.is_some_and(|reading| reading.gains_from_an_index()))
}

/// `plan` with its inputs swapped, if it is a join whose second input holds the patterns. Keys and ranges can be
/// indexed from either side.
pub(crate) fn with_patterns_first(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some(join) = JoinParts::of(plan).filter(|join| join.join_type.supports_swap()) else {
        return Ok(None);
    };
    // Across processes, the collected side cannot be one whose rows without a partner are wanted.
    if Stage::of(config) == Stage::First && is_outer_side(join.join_type, 1) {
        return Ok(None);
    }
    let is_expensive = |filter: &JoinFilter| {
        Classifier::of(config).physical(filter.expression(), filter.schema()).expensive
    };
    if !join.filter.is_some_and(is_expensive)
        || reading(plan, config)?.is_none_or(|reading| reading.has_patterns())
    {
        return Ok(None);
    }
    let (swapped, most) =
        match (plan.downcast_ref::<NestedLoopJoinExec>(), plan.downcast_ref::<HashJoinExec>()) {
            (Some(join), _) => (join.swap_inputs()?, MAX_RULES),
            (_, Some(join)) => (join.swap_inputs(*join.partition_mode())?, MAX_RULES_BESIDE_A_KEY),
            _ => return Ok(None),
        };
    let below = if swapped.is::<ProjectionExec>() { swapped.children()[0] } else { &swapped };
    if !reading(below, config)?.is_some_and(|reading| reading.has_patterns()) {
        return Ok(None);
    }
    let rules = StatisticsContext::new()
        .compute(below.children()[0].as_ref(), &StatisticsArgs::new())?
        .num_rows;
    Ok(rules.get_value().is_none_or(|&rules| rules <= most).then_some(swapped))
}

fn with_expression(filter: &JoinFilter, expression: PhysicalExprRef) -> Option<JoinFilter> {
    (!Arc::ptr_eq(&expression, filter.expression())).then(|| {
        JoinFilter::new(expression, filter.column_indices().to_vec(), Arc::clone(filter.schema()))
    })
}

fn compile_join_filter(
    filter: Option<&JoinFilter>,
    config: &ConfigOptions,
) -> Result<Option<JoinFilter>> {
    let Some(filter) = filter else { return Ok(None) };
    Ok(with_expression(
        filter,
        Compiler::new(config, filter.schema()).compile(filter.expression(), Context::Truth)?,
    ))
}

fn with_nested_loop_filter(
    join: &NestedLoopJoinExec,
    filter: Option<JoinFilter>,
) -> Result<Option<Plan>> {
    let Some(filter) = filter else { return Ok(None) };
    Ok(Some(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(Some(filter)).build()?)))
}

/// DataFusion computes each one-sided part of a nested-loop filter for every input row, even from
/// within a CASE or a lambda. This hides the parts that must not be: a call that leaves a trace, an AND
/// that a NULL would no longer decide, and what can fail once it is too late to carry its errors. It also hides
/// what is costly behind a guard or an index, since a rule join computes that only for the rows that need it.
fn hide_guarded_parts(
    filter: &JoinFilter,
    stage: Stage,
    is_indexed: bool,
    config: &ConfigOptions,
) -> Result<Option<JoinFilter>> {
    let compiler = Compiler::new(config, filter.schema());
    let may_run_on_any_row = |expr: &PhysicalExprRef| {
        let properties = compiler.classifier().physical(expr, compiler.schema);
        let is_harmless = properties.is_infallible()
            || (properties.is_traceless() && stage == Stage::Last && !contains(expr, is_junction));
        is_harmless && !(stage == Stage::Last && properties.expensive)
    };
    let has_guard = |node: &PhysicalExprRef| {
        let is_lazy =
            stage == Stage::First || is_indexed || node.is::<CaseExpr>() || is_junction(node);
        node.is::<LambdaExpr>() || (is_lazy && !may_run_on_any_row(node))
    };
    if !contains(filter.expression(), has_guard) {
        return Ok(None);
    }
    // A lambda numbers its variables after the columns, so there must be no more inputs than those.
    let has_variables = contains(filter.expression(), |node| node.is::<LambdaVariable>());
    // Which values of a dictionary are in use is known only under the mask.
    let needs_its_mask = |node: &PhysicalExprRef| {
        node.is::<LambdaExpr>() || Marker::of_physical(node) == Some(Marker::ValuesInUse)
    };
    // A `try` covers no column that has failed before it.
    let has_try = contains(filter.expression(), |node| {
        Carrier::of_physical(node).is_some_and(Carrier::drops_errors)
    });
    let is_caught = |expr: &PhysicalExprRef| {
        has_try && compiler.classifier().physical(expr, compiler.schema).can_fail
    };
    let can_be_lifted = |expr: &PhysicalExprRef| {
        let sides: Vec<JoinSide> =
            collect_columns(expr).iter().map(|c| filter.column_indices()[c.index()].side).collect();
        let is_one_sided =
            sides.first().is_some_and(|first| sides.iter().all(|side| side == first));
        is_one_sided
            && !has_variables
            && !contains(expr, needs_its_mask)
            && may_run_on_any_row(expr)
            && !is_caught(expr)
    };
    let tree = Tree::open(Arc::clone(filter.expression()), Context::Truth);
    // It is held, or DataFusion would lift the whole node once its guards have gone to the other
    // input.
    let node = compiler.node_with_inputs(tree, &can_be_lifted)?.held();
    Ok(with_expression(filter, Arc::new(node)))
}
