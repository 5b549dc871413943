//! An operator that runs in a compiled form, and has the properties of the written one.
//!
//! `FilterExec` learns from `a = 5` that `a` is constant, and by the time that we compile, a sort on
//! `a` may have been removed on the strength of it. It can learn nothing from our node.
//!
//! It is also what adds our [figures](mod@super::figures) to an operator's metrics, gives its programs the memory pool,
//! and holds its part of the [profile](mod@crate::exec::profile).

use std::any::Any;
use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, replace_children_if_necessary};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::metrics::{
    ExecutionPlanMetricsSet, MetricBuilder, MetricCategory, MetricValue, MetricsSet, Time,
};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use datafusion_physical_expr::{OrderingRequirements, PhysicalExprRef, conjunction};
use futures::StreamExt;

use crate::eval::{Junctions, ShortCircuitExpr};
use crate::exec::profile::explain::Watched;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Clone)]
pub(crate) struct CompiledExec {
    written: Plan,
    compiled: Plan,
    /// What is serialised in place of `written`, if that would lose its guards.
    sealed: Option<Plan>,
    /// Whether EXPLAIN shows the compiled form.
    is_shown: bool,
    /// The expressions whose figures it reports.
    metered: Vec<PhysicalExprRef>,
    /// The properties that it claims in place of those of `written`.
    properties: Option<Arc<PlanProperties>>,
    watched: Option<Watched>,
}

impl CompiledExec {
    /// `written` is a `FilterExec`, and `predicate` means the same as its own.
    pub(crate) fn filter(written: Plan, predicate: PhysicalExprRef) -> Result<Self> {
        let metered = vec![Arc::clone(&predicate)];
        let compiled = with_predicate(&written, predicate)?;
        Ok(Self::standing_in(written, compiled, metered))
    }

    /// The same, for a predicate that can fail. It is serialised as the `plain` conjuncts, from which a
    /// receiver learns its properties, and then the compiled predicate.
    pub(crate) fn guarded_filter(
        written: Plan,
        plain: Vec<PhysicalExprRef>,
        predicate: PhysicalExprRef,
    ) -> Result<Self> {
        let both = conjunction(plain.into_iter().chain([Arc::clone(&predicate)]));
        let sealed = with_predicate(&written, both)?;
        Ok(Self { sealed: Some(sealed), ..Self::filter(written, predicate)? })
    }

    /// `compiled` gives the rows that `written` would, and has nothing more to tell a reader.
    pub(crate) fn unseen(written: Plan, compiled: Plan) -> Self {
        Self {
            written,
            compiled,
            sealed: None,
            is_shown: false,
            metered: Vec::new(),
            properties: None,
            watched: None,
        }
    }

    /// The same for a `compiled` form that EXPLAIN shows, with the figures of its expressions `metered`.
    pub(super) fn standing_in(
        written: Plan,
        compiled: Plan,
        metered: Vec<PhysicalExprRef>,
    ) -> Self {
        Self { is_shown: true, metered, ..Self::unseen(written, compiled) }
    }

    /// An operator that only passes the rows of `input` on, and claims `properties` for them.
    pub(crate) fn claiming(input: Plan, properties: Arc<PlanProperties>) -> Self {
        let operator: Plan = Arc::new(CooperativeExec::new(input));
        Self { properties: Some(properties), ..Self::unseen(Arc::clone(&operator), operator) }
    }

    /// `operator` as it is, with the figures of its expressions `metered`.
    pub(super) fn metering(operator: Plan, metered: Vec<PhysicalExprRef>) -> Self {
        Self::standing_in(Arc::clone(&operator), operator, metered)
    }

    /// `plan` with this part in a profile.
    pub(crate) fn watching(plan: &Plan, watched: Watched) -> Plan {
        let plain = || Self::unseen(Arc::clone(plan), Arc::clone(plan));
        Arc::new(Self {
            watched: Some(watched),
            ..Self::of(plan.as_ref()).map_or_else(plain, Self::clone)
        })
    }

    pub(crate) fn watched(&self) -> Option<&Watched> {
        self.watched.as_ref()
    }

    fn running(&self) -> &Plan {
        self.watched().and_then(|watched| watched.running.as_ref()).unwrap_or(&self.compiled)
    }

    /// The `CompiledExec` that `plan` is or wraps. A plain downcast would go right through it, to
    /// the written operator.
    pub(crate) fn of(plan: &dyn ExecutionPlan) -> Option<&Self> {
        std::iter::successors(Some(plan), |plan| plan.downcast_delegate())
            .find_map(|plan| (plan as &dyn Any).downcast_ref())
    }

    /// The operator that runs, apart from what watches its rules.
    pub(crate) fn compiled(&self) -> &Plan {
        &self.compiled
    }

    pub(super) fn junctions(&self) -> Junctions<'_> {
        Junctions::of(&self.metered)
    }

    /// A copy with `change` applied to each form of the operator.
    fn map<E>(&self, change: impl Fn(&Plan) -> Result<Plan, E>) -> Result<Plan, E> {
        let (written, compiled) = match Arc::ptr_eq(&self.written, &self.compiled) {
            true => change(&self.written).map(|both| (Arc::clone(&both), both))?,
            false => (change(&self.written)?, change(&self.compiled)?),
        };
        let sealed = self.sealed.as_ref().map(&change).transpose()?;
        let mut changed = Self { written, compiled, sealed, ..self.clone() };
        if let Some(running) = changed.watched.as_mut().and_then(|watched| watched.running.as_mut())
        {
            *running = change(running)?;
        }
        Ok(Arc::new(changed))
    }
}

pub(crate) fn with_predicate(filter: &Plan, predicate: PhysicalExprRef) -> Result<Plan> {
    let Some(filter) = filter.downcast_ref::<FilterExec>() else {
        return internal_err!("{} is not a filter", filter.name());
    };
    Ok(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?))
}

/// The predicate that `operator` evaluates, if it is a filter.
pub(crate) fn running_predicate(operator: &Plan) -> Option<PhysicalExprRef> {
    let running = CompiledExec::of(operator.as_ref()).map_or(operator, |wrapper| &wrapper.compiled);
    running.downcast_ref::<FilterExec>().map(|filter| Arc::clone(filter.predicate()))
}

/// What is known of the rows that reach `filter`, for the first order.
pub(crate) fn input_statistics(filter: &FilterExec) -> Option<Arc<Statistics>> {
    StatisticsContext::new().compute(filter.input().as_ref(), &StatisticsArgs::new()).ok()
}

impl DisplayAs for CompiledExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender
            && let Some(filter) = self.compiled.downcast_ref::<FilterExec>()
            && let Some(predicate) = filter.predicate().downcast_ref::<ShortCircuitExpr>()
            && let Some(arguments) = predicate.boxed_arguments()
        {
            filter.fetch().iter().try_for_each(|fetch| writeln!(f, "fetch={fetch}"))?;
            return f.write_str(&arguments);
        }
        let shown = if self.is_shown { &self.compiled } else { &self.written };
        match self.watched().filter(|_| format == DisplayFormatType::Default) {
            Some(watched) => watched.fmt_line(fmt::from_fn(|f| shown.fmt_as(format, f)), f),
            None => shown.fmt_as(format, f),
        }
    }
}

impl ExecutionPlan for CompiledExec {
    fn name(&self) -> &str {
        self.compiled.name()
    }

    /// Whoever looks for a stock operator finds the written one, which guards without us.
    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.sealed.as_ref().unwrap_or(&self.written).as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.properties.as_ref().unwrap_or(self.written.properties())
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.compiled.children()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.map(|form| replace_children_if_necessary(Arc::clone(form), children.clone()))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.map(|form| Arc::clone(form).reset_state())
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        self.map(|form| form.with_new_state(Arc::clone(&state)).ok_or(())).ok()
    }

    fn repartitioned(&self, partitions: usize, config: &ConfigOptions) -> Result<Option<Plan>> {
        let changed =
            self.map(|form| form.repartitioned(partitions, config).map_err(Some)?.ok_or(None));
        changed.map(Some).or_else(|error| error.map_or(Ok(None), Err))
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.compiled.dynamic_expressions_produced()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.written.benefits_from_input_partitioning()
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.written.apply_expressions(f)
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.written.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.written.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.written.maintains_input_order()
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.junctions().open_accounts(context.memory_pool());
        let Some(profile) = self.watched().map(|watched| Arc::clone(&watched.profile)) else {
            return self.compiled.execute(partition, context);
        };
        profile.note_run(context.session_id());
        let batches = self.running().execute(partition, context)?;
        // The stream may outlive the plan, and its rules go on counting.
        let schema = batches.schema();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            batches.inspect(move |_| {
                let _held = &profile;
            }),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let metrics = self.running().metrics();
        let metrics = if self.watched.is_some() { metrics.map(Watched::abridged) } else { metrics };
        if self.metered.is_empty() {
            return metrics;
        }
        let mut metrics = metrics.unwrap_or_default();
        add_totals(&self.junctions(), &mut metrics);
        Some(metrics)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.written.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.written.statistics_from_inputs(inputs, args)
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.written.cardinality_effect()
    }

    fn fetch(&self) -> Option<usize> {
        self.written.fetch()
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        self.map(|form| form.with_fetch(fetch).ok_or(())).ok()
    }
}

/// All partitions share one set of figures, so these metrics belong to none of them.
fn add_totals(junctions: &Junctions, metrics: &mut MetricsSet) {
    if junctions.is_empty() {
        return;
    }
    let ((evaluated, decided, elapsed), ours) =
        (junctions.totals(), ExecutionPlanMetricsSet::new());
    let rows = || MetricBuilder::new(&ours).with_category(MetricCategory::Rows);
    rows().global_counter("short_circuit_rows_evaluated").add(evaluated as usize);
    rows().global_counter("short_circuit_rows_decided").add(decided as usize);
    let time = Time::new();
    time.add_duration(elapsed);
    MetricBuilder::new(&ours)
        .with_category(MetricCategory::Timing)
        .build(MetricValue::Time { name: "short_circuit_time".into(), time });
    ours.clone_inner().iter().for_each(|metric| metrics.push(Arc::clone(metric)));
}
