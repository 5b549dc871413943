//! The two rules that install our node: one before DataFusion's own, and one after.

pub(crate) mod estimates;
mod filtered_aggregates;
pub(crate) mod hand_over;
mod paid_calls;
pub(crate) mod projection;
mod spreading;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_physical_expr::expressions::{CaseExpr, LambdaExpr, LambdaVariable};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, split_conjunction};
use log::debug;

use self::hand_over::hand_over;
use self::projection::{has_projection_to_keep_above, is_limit};
use super::errors::{self, Stage};
use super::operators::compiled::{CompiledExec, input_statistics};
use super::operators::figures::metered;
use super::parquet::stages;
use crate::compat::lambdas;
use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{contains, is_junction};
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// The first rule. It compiles in projections and joins, before a scan absorbs the former and
/// DataFusion lifts subexpressions out of the latter.
#[derive(Debug)]
pub(crate) struct CompileOperators;

impl CompileOperators {
    pub(crate) const NAME: &str = "ShortCircuitOperators";
}

/// The last rule. Filters are compiled only now, when pushdown, pruning and the estimates of their
/// selectivity have all seen them as written.
#[derive(Debug)]
pub(crate) struct CompileFilters;

impl CompileFilters {
    pub(crate) const NAME: &str = "ShortCircuitFilters";
}

impl PhysicalOptimizerRule for CompileOperators {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        compile_operators(plan, Stage::of(config), config)
    }

    fn name(&self) -> &str {
        Self::NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl PhysicalOptimizerRule for CompileFilters {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        compile_filters(plan, Some(Stage::of(config)).filter(|&stage| stage == Stage::Last), config)
    }

    fn name(&self) -> &str {
        Self::NAME
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Gives a physical plan the learning evaluator wherever it lacks it, under the settings in `config`.
///
/// A session with the extension does this to every plan that it makes. Call it on a plan that was
/// decoded: a filter travels as written, so that it keeps its properties. Such a plan has all its
/// guards without this call, but its filters run their arguments in the written order, the
/// expressions of a projection share no work, and it has no [`figures`](crate::figures).
///
/// # Errors
///
/// If the plan is malformed.
pub fn fuse_filters(
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    // Without our codec's help, these have travelled as written too.
    let plan = rewrite(plan, config, |plan| {
        #[cfg(feature = "parquet")]
        if let Some(scan) = super::parquet::provider_scan::with_carriers_compiled(plan, config)? {
            return Ok(Some(scan));
        }
        let is_compiled_early = plan.is::<ProjectionExec>()
            || plan.is::<HashJoinExec>()
            || plan.is::<SortMergeJoinExec>();
        if is_compiled_early { compile_operator(plan, Stage::Last, config) } else { Ok(None) }
    })?;
    compile_filters(plan, None, config)
}

fn compile_operators(plan: Plan, stage: Stage, config: &ConfigOptions) -> Result<Plan> {
    if ShortCircuitOptions::of(config).is_disabled() {
        return Ok(plan);
    }
    #[cfg(feature = "parquet")]
    let plan = super::parquet::provider_scan::guard_predicates(plan, config)?;
    let plan = paid_calls::place(plan, config)?;
    let mut plan = rewrite(plan, config, |plan| {
        plan.downcast_ref().map_or(Ok(None), |upper| projection::rejoin(upper, config))
    })?;
    if stage == Stage::First {
        plan = stages::lay_out_filters(errors::carry(plan, stage, config)?, false, config)?;
    }
    rewrite(plan, config, |plan| compile_operator(plan, stage, config))
}

/// Lays out the filters that DataFusion is about to push into Parquet scans. Any earlier, it would
/// estimate their selectivity otherwise than on stock, and choose other sides for its joins.
pub(crate) fn before_filter_pushdown(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    match Stage::of(config) {
        Stage::First => Ok(plan),
        Stage::Last => stages::lay_out_filters(plan, false, config),
    }
}

/// Carries the errors too, if it is given the `stage` for that.
fn compile_filters(plan: Plan, stage: Option<Stage>, config: &ConfigOptions) -> Result<Plan> {
    if ShortCircuitOptions::of(config).is_disabled() {
        return Ok(plan);
    }
    let plan =
        rewrite(plan, config, |plan| plan.downcast_ref().map_or(Ok(None), lambdas::renumbered))?;
    let plan = rewrite(plan, config, |plan| {
        plan.downcast_ref().map_or(Ok(None), |merge| spreading::undone(merge, config))
    })?;
    let mut plan = hand_over(plan, config)?;
    if let Some(stage) = stage {
        plan = errors::carry(plan, stage, config)?;
    }
    let plan = paid_calls::share_cache(plan)?;
    rewrite(plan, config, |plan| {
        let compiled = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            compile_filter(plan, filter, config)
        } else if let Some(projection) = plan.downcast_ref().filter(|p| projection::is_split(p)) {
            projection::compile(projection, config)
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            filtered_aggregates::compile(plan, aggregate, config)
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            with_nested_loop_filter(join, compile_join_filter(join.filter(), config)?)
        } else {
            Ok(None)
        }?;
        Ok(metered(compiled.as_ref().unwrap_or(plan), config)?.or(compiled))
    })
}

/// Readies a physical plan for DataFusion's stock optimizer rules.
///
/// Only a planner that runs those in place of the session's own rules needs this, as Ballista's
/// adaptive planner does. They could otherwise lift an expression out from behind its guard.
/// Pass the optimized plan through [`fuse_filters`].
///
/// # Errors
///
/// If the plan is malformed.
pub fn shield(
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = compile_operators(plan, Stage::First, config)?;
    let has_one_to_keep_above =
        has_projection_to_keep_above(&plan, ShortCircuitOptions::of(config))?;
    // No projection is swapped with an operator of ours.
    rewrite(plan, config, |plan| {
        if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|_| has_one_to_keep_above) {
            let predicate = Arc::clone(filter.predicate());
            return Ok(Some(Arc::new(CompiledExec::filter(Arc::clone(plan), predicate)?)));
        }
        // DataFusion 55 pushes one through a merge join without renumbering the filter's columns,
        // and an adaptive planner may turn a hash join into a merge join.
        let has_filter = plan.downcast_ref::<HashJoinExec>().is_some_and(|j| j.filter().is_some())
            || plan.downcast_ref::<SortMergeJoinExec>().is_some_and(|j| j.filter().is_some());
        Ok((has_filter || (has_one_to_keep_above && is_limit(plan))).then(|| {
            let fence: Plan = Arc::new(CooperativeExec::new(Arc::clone(plan)));
            Arc::new(CompiledExec::unseen(Arc::clone(&fence), fence)) as _
        }))
    })
}

fn rewrite(
    plan: Plan,
    config: &ConfigOptions,
    node: impl Fn(&Plan) -> Result<Option<Plan>>,
) -> Result<Plan> {
    if ShortCircuitOptions::of(config).is_disabled() {
        return Ok(plan);
    }
    plan.transform_up(|plan| Ok(node(&plan)?.map_or(Transformed::no(plan), Transformed::yes)))
        .data()
}

fn compile_operator(plan: &Plan, stage: Stage, config: &ConfigOptions) -> Result<Option<Plan>> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        projection::compile(projection, config)
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        with_nested_loop_filter(
            join,
            join.filter()
                .map(|filter| hide_guarded_parts(filter, stage, config))
                .transpose()?
                .flatten(),
        )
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
        Ok(Some(Arc::new(SortMergeJoinExec::try_new(
            Arc::clone(join.left()),
            Arc::clone(join.right()),
            join.on().to_vec(),
            Some(filter),
            join.join_type(),
            join.sort_options().to_vec(),
            join.null_equality(),
        )?)))
    } else {
        Ok(None)
    }
}

fn compile_filter(
    plan: &Plan,
    filter: &FilterExec,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let schema = filter.input().schema();
    let compiler = Compiler::new(config, &schema);
    let properties = compiler.classifier().physical(filter.predicate(), &schema);
    let statistics =
        compiler.is_worth_a_junction(properties).then(|| input_statistics(filter)).flatten();
    let compiled = Compiler { statistics: statistics.as_deref(), ..compiler }
        .compile(&stages::without_page_filters(filter.predicate()), Context::Truth)?;
    if Arc::ptr_eq(&compiled, filter.predicate()) {
        return Ok(None);
    }
    if !properties.can_fail || properties.is_volatile() {
        return Ok(Some(Arc::new(CompiledExec::filter(Arc::clone(plan), compiled)?)));
    }
    let is_plain =
        |part: &&PhysicalExprRef| compiler.classifier().physical(part, &schema).is_trivial();
    let plain =
        split_conjunction(filter.predicate()).into_iter().filter(is_plain).cloned().collect();
    Ok(Some(Arc::new(CompiledExec::guarded_filter(Arc::clone(plan), plain, compiled)?)))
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
/// that a NULL would no longer decide, and what can fail once it is too late to carry its errors.
fn hide_guarded_parts(
    filter: &JoinFilter,
    stage: Stage,
    config: &ConfigOptions,
) -> Result<Option<JoinFilter>> {
    let compiler = Compiler::new(config, filter.schema());
    let may_run_on_any_row = |expr: &PhysicalExprRef| {
        let properties = compiler.classifier().physical(expr, compiler.schema);
        properties.is_infallible()
            || (properties.is_traceless() && stage == Stage::Last && !contains(expr, is_junction))
    };
    let has_guard = |node: &PhysicalExprRef| {
        let is_lazy = stage == Stage::First || node.is::<CaseExpr>() || is_junction(node);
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
    // The whole node is one-sided too, if its guards have gone to the other input.
    let node = compiler.node_with_inputs(tree, &can_be_lifted)?.held();
    Ok(with_expression(filter, Arc::new(node)))
}
