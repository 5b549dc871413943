//! A filter that runs a compiled predicate and has the properties of the written one.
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
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_physical_expr::PhysicalExprRef;

#[derive(Debug)]
pub(crate) struct CompiledFilterExec {
    written: Arc<dyn ExecutionPlan>,
    compiled: FilterExec,
}

impl CompiledFilterExec {
    /// `written` is a `FilterExec`, and `predicate` means the same as its own.
    pub(super) fn try_new(
        written: Arc<dyn ExecutionPlan>,
        predicate: PhysicalExprRef,
    ) -> Result<Self> {
        let Some(filter) = written.downcast_ref::<FilterExec>() else {
            return internal_err!("{} is not a filter", written.name());
        };
        let compiled = FilterExecBuilder::from(filter).with_predicate(predicate).build()?;
        Ok(Self { written, compiled })
    }
}

impl DisplayAs for CompiledFilterExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        self.compiled.fmt_as(format, f)
    }
}

impl ExecutionPlan for CompiledFilterExec {
    fn name(&self) -> &str {
        self.compiled.name()
    }

    /// Whoever looks for a `FilterExec` finds the written one, which guards without us.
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
        let written = replace_children_if_necessary(Arc::clone(&self.written), children)?;
        Ok(Arc::new(Self::try_new(written, Arc::clone(self.compiled.predicate()))?))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.written.apply_expressions(f)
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
        let limited =
            Self::try_new(self.written.with_fetch(fetch)?, Arc::clone(self.compiled.predicate()));
        limited.ok().map(|filter| Arc::new(filter) as _)
    }
}
