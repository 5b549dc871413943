//! The stock physical rules that run on a plan which we have readied: join selection, filter pushdown, the
//! final check, and two that can carry something fallible past a guard:
//!
//! - projection pushdown may swap a projection with the filter or limit below it;
//! - a dynamic filter takes a join or sort key into a scan, where it may run first.
//!
//! Each asks an operator what it will let through. So while they run, a [`Checkpoint`] stands
//! above the operators concerned and answers for them.
//!
//! ```text
//! Stock                             Ours
//! Filter: x <> 0                    Projection: x, 10 / x
//!   Projection: x, 10 / x             Filter: x <> 0
//!
//! Scan: [10 / x >= least]           Scan: [maybe(10 / x >= least)]
//! ```

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::utils::collect_columns;

use crate::classify::Classifier;
#[cfg(feature = "datafusion-55")]
use crate::compat::lost_sorts::with_required_sorts;
use crate::config::ShortCircuitOptions;
use crate::eval::PrefilterExpr;
use crate::exec::before_filter_pushdown;
use crate::exec::operators::compiled::CompiledExec;
use crate::exec::parquet::{converted_columns, file_scan, filters_rows};
use crate::exec::rules::estimates::with_stock_estimate;
use crate::exec::rules::joins::with_patterns_first;
use crate::exec::rules::projection::{
    has_projection_to_keep_above, is_limit, must_stay_above, would_multiply_a_filter,
};
use crate::rewrite::wrappers::with_wrappers;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

#[derive(Debug, Clone, Copy)]
enum Concern {
    JoinSides,
    ScanFilters,
    Projections,
    DynamicFilters,
    #[cfg(feature = "datafusion-55")]
    Sanity,
}

/// A stock rule that runs on a plan which we have readied for it.
#[derive(Debug)]
pub(crate) struct Checkpointed {
    stock: Rule,
    concern: Concern,
}

impl Checkpointed {
    /// `rule`, with checkpoints if it needs them.
    pub(crate) fn wrap(rule: Rule) -> Rule {
        let concern = match rule.name() {
            "ProjectionPushdown" => Concern::Projections,
            "join_selection" => Concern::JoinSides,
            "FilterPushdown" => Concern::ScanFilters,
            "FilterPushdown(Post)" => Concern::DynamicFilters,
            #[cfg(feature = "datafusion-55")]
            "SanityCheckPlan" => Concern::Sanity,
            _ => return rule,
        };
        Arc::new(Self { stock: rule, concern })
    }
}

impl PhysicalOptimizerRule for Checkpointed {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = ShortCircuitOptions::of(config);
        let stock = |plan| self.stock.optimize(plan, config);
        let with_checkpoints = |plan, needs_one: &dyn Fn(&Plan) -> bool| {
            let checkpoint = |node: &Plan| {
                needs_one(node)
                    .then(|| Checkpoint { input: Arc::clone(node), options: options.clone() })
            };
            with_wrappers(plan, checkpoint, |checkpoint| &checkpoint.input, stock)
        };
        match self.concern {
            _ if options.is_disabled() => stock(plan),
            Concern::JoinSides if plan.exists(|node| Ok(node.children().len() > 1))? => {
                let chosen = with_wrappers(
                    plan,
                    |node| with_stock_estimate(node, config),
                    CompiledExec::compiled,
                    stock,
                )?;
                let swap = |node: Plan| {
                    Ok(with_patterns_first(&node, config)?
                        .map_or(Transformed::no(node), Transformed::yes))
                };
                chosen.transform_up(swap).data()
            }
            Concern::ScanFilters => {
                with_checkpoints(before_filter_pushdown(plan, config)?, &would_multiply_a_filter)
            }
            Concern::Projections
                if has_projection_to_keep_above(&plan, options)?
                    || plan.exists(|node| Ok(has_merge_join_filter(node)))? =>
            {
                with_checkpoints(plan, &|node| {
                    node.is::<FilterExec>() || is_limit(node) || has_merge_join_filter(node)
                })
            }
            // A sort gets one too, since it evaluates a dynamic filter that cannot be pushed below
            // it.
            Concern::DynamicFilters => with_checkpoints(plan, &|node| {
                node.is::<SortExec>()
                    || would_multiply_a_filter(node)
                    || file_scan(node.as_ref()).is_some_and(|scan| filters_rows(scan, config))
            }),
            #[cfg(feature = "datafusion-55")]
            Concern::Sanity => {
                stock(Arc::clone(&plan)).or_else(|_| stock(with_required_sorts(plan)?))
            }
            Concern::JoinSides | Concern::Projections => stock(plan),
        }
    }

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn schema_check(&self) -> bool {
        self.stock.schema_check()
    }
}

/// DataFusion 55 pushes a projection through such a join without renumbering its filter's columns.
fn has_merge_join_filter(plan: &Plan) -> bool {
    plan.downcast_ref::<SortMergeJoinExec>().is_some_and(|join| join.filter().is_some())
}

/// Stands above `input` while a stock rule runs, and answers for it. It is taken out again
/// afterwards.
#[derive(Debug)]
struct Checkpoint {
    input: Plan,
    options: ShortCircuitOptions,
}

impl Checkpoint {
    /// A dynamic filter only saves work, so it may keep the rows that it cannot judge.
    fn made_infallible(&self, filter: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let classifier = Classifier::new(&self.options);
        let Some(scan) = file_scan(self.input.as_ref()) else {
            let can_fail = classifier.physical(&filter, &self.input.schema()).can_fail;
            return Ok(if can_fail { Arc::new(PrefilterExpr(filter)) } else { filter });
        };
        let source = scan.file_source();
        let in_scan = source
            .projection()
            .map_or(Ok(Arc::clone(&filter)), |projection| projection.unproject_expr(&filter))?;
        let can_fail = classifier.physical(&in_scan, source.table_schema().table_schema()).can_fail;
        let converted = converted_columns(scan);
        let can_fail =
            can_fail || collect_columns(&filter).iter().any(|c| converted.contains(&c.index()));
        Ok(if can_fail { Arc::new(PrefilterExpr(filter)) } else { filter })
    }
}

impl DisplayAs for Checkpoint {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Checkpoint {
    fn name(&self) -> &str {
        "ShortCircuitCheckpoint"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self { input, options: self.options.clone() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let [input] = take_function_args(self.name(), inputs)?;
        Ok(Arc::clone(input))
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let direct = replace_children_if_necessary(
            Arc::new(projection.clone()),
            vec![Arc::clone(&self.input)],
        )?;
        let Some(direct) = direct.downcast_ref::<ProjectionExec>() else { return Ok(None) };
        match self.input.downcast_ref::<FilterExec>() {
            Some(filter) if must_stay_above(direct, &self.options) => {
                try_embed_projection(direct, filter)
            }
            None if has_merge_join_filter(&self.input)
                || must_stay_above(direct, &self.options) =>
            {
                Ok(None)
            }
            _ => self.input.try_swapping_with_projection(direct),
        }
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        if would_multiply_a_filter(&self.input) {
            return Ok(FilterDescription::all_unsupported(&filters, &self.children()));
        }
        let filters = filters.into_iter().map(|filter| self.made_infallible(filter));
        FilterDescription::from_children(filters.collect::<Result<_>>()?, &self.children())
    }
}
