//! The two rules that install our node: one before DataFusion's own, and one after.

pub(crate) mod estimates;
mod filtered_aggregates;
pub(crate) mod folders;
pub(crate) mod hand_over;
pub(crate) mod joins;
mod late_items;
mod paid_calls;
pub(crate) mod projection;
mod sorted_calls;
mod spreading;
mod watching;

use std::iter::successors;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::{PhysicalExprRef, split_conjunction};

use self::hand_over::hand_over;
use self::projection::{has_projection_to_keep_above, is_limit};
use self::watching::watch_rules;
use super::errors::{self, Stage};
use super::operators::compiled::{CompiledExec, input_statistics};
use super::operators::figures::metered;
use super::parquet::{file_scan, stages};
use super::profile::LastProfiles;
use crate::compat::lambdas;
use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::rewrite::physical::has_lambda_variables;
use crate::tree::Context;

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
pub(crate) struct CompileFilters(pub Arc<LastProfiles>);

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
        let stage = Some(Stage::of(config)).filter(|&stage| stage == Stage::Last);
        watch_rules(compile_filters(plan, stage, config)?, Some(&self.0), config)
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
    watch_rules(compile_filters(plan, None, config)?, None, config)
}

fn compile_operators(plan: Plan, stage: Stage, config: &ConfigOptions) -> Result<Plan> {
    if ShortCircuitOptions::of(config).is_disabled() {
        return Ok(plan);
    }
    let plan = rewrite(plan, config, |plan| {
        plan.downcast_ref()
            .map_or(Ok(None), |filter| folders::without_settled_conditions(filter, config))
    })?;
    #[cfg(feature = "datafusion-55")]
    let plan = rewrite(plan, config, |plan| {
        Ok(plan.downcast_ref().and_then(crate::compat::bounds::with_estimate))
    })?;
    #[cfg(feature = "parquet")]
    let plan = super::parquet::provider_scan::guard_predicates(plan, config)?;
    let plan = paid_calls::place(plan, config)?;
    let mut plan = rewrite(plan, config, |plan| match plan.downcast_ref() {
        Some(upper) => projection::rejoin(upper, config),
        None => late_items::above_join(plan, config),
    })?;
    if stage == Stage::First {
        plan = stages::lay_out_filters(errors::carry(plan, stage, config)?, false, config)?;
    }
    let plan = rewrite(plan, config, |plan| compile_operator(plan, stage, config))?;
    rewrite(plan, config, with_lambdas_renumbered)
}

/// A projection may yet go into the scan below it, where it meets all of the table's columns.
fn with_lambdas_renumbered(plan: &Plan) -> Result<Option<Plan>> {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    if !projection.expr().iter().any(|item| has_lambda_variables(&item.expr)) {
        return Ok(None);
    }
    let leaf = successors(Some(plan), |above| above.children().first().copied()).last();
    let scan = leaf.and_then(|leaf| file_scan(leaf.as_ref()));
    let of_the_table =
        scan.map_or(0, |scan| scan.file_source().table_schema().table_schema().fields().len());
    lambdas::renumbered(projection, of_the_table.max(projection.input().schema().fields().len()))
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
    let plan = rewrite(plan, config, with_lambdas_renumbered)?;
    let plan = rewrite(plan, config, |plan| {
        plan.downcast_ref().map_or(Ok(None), |merge| spreading::undone(merge, config))
    })?;
    let mut plan = hand_over(plan, config)?;
    if let Some(stage) = stage {
        plan = errors::carry(plan, stage, config)?;
        let sorted = |plan: Plan| {
            Ok(sorted_calls::in_place_of(&plan, config)?
                .map_or(Transformed::no(plan), Transformed::yes))
        };
        plan = plan.transform_down(sorted).data()?;
    }
    let plan = paid_calls::share_cache(plan)?;
    rewrite(plan, config, |plan| {
        let compiled = if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            compile_filter(plan, filter, config)
        } else if let Some(projection) = plan.downcast_ref().filter(|p| projection::is_split(p)) {
            projection::compile(projection, config)
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            filtered_aggregates::compile(plan, aggregate, config)
        } else {
            joins::compile_late(plan, config)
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
    } else {
        joins::compile_early(plan, stage, config)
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
