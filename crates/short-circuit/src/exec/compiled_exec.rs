//! An operator that runs in a compiled form, and has the properties of the written one.
//!
//! `FilterExec` learns from `a = 5` that `a` is constant, and by the time that we compile, a sort on
//! `a` may have been removed on the strength of it. It can learn nothing from our node.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::{CardinalityEffect, replace_children_if_necessary};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};
use datafusion_physical_expr::{OrderingRequirements, PhysicalExprRef};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct CompiledExec {
    written: Plan,
    compiled: Plan,
    /// Whether EXPLAIN shows the compiled form.
    is_shown: bool,
}

impl CompiledExec {
    /// `written` is a `FilterExec`, and `predicate` means the same as its own.
    pub(super) fn filter(written: Plan, predicate: PhysicalExprRef) -> Result<Self> {
        let Some(filter) = written.downcast_ref::<FilterExec>() else {
            return internal_err!("{} is not a filter", written.name());
        };
        let compiled = Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?);
        Ok(Self { written, compiled, is_shown: true })
    }

    /// `compiled` gives the rows that `written` would, and has nothing more to tell a reader.
    pub(super) fn unseen(written: Plan, compiled: Plan) -> Self {
        Self { written, compiled, is_shown: false }
    }
}

/// What is known of the rows that reach `filter`, for the first order.
pub(super) fn input_statistics(filter: &FilterExec) -> Option<Arc<Statistics>> {
    StatisticsContext::new().compute(filter.input().as_ref(), &StatisticsArgs::new()).ok()
}

impl DisplayAs for CompiledExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        if self.is_shown { &self.compiled } else { &self.written }.fmt_as(format, f)
    }
}

impl ExecutionPlan for CompiledExec {
    fn name(&self) -> &str {
        self.compiled.name()
    }

    /// Whoever looks for a stock operator finds the written one, which guards without us.
    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.written.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.written.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.compiled.children()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let written = replace_children_if_necessary(Arc::clone(&self.written), children.clone())?;
        let compiled = replace_children_if_necessary(Arc::clone(&self.compiled), children)?;
        Ok(Arc::new(Self { written, compiled, ..*self }))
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
        self.compiled.execute(partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.compiled.metrics()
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
        let (written, compiled) =
            (self.written.with_fetch(fetch)?, self.compiled.with_fetch(fetch)?);
        Some(Arc::new(Self { written, compiled, ..*self }))
    }
}
