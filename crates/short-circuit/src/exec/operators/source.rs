//! Stands between a stock join and one of its inputs.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_physical_expr::PhysicalExprRef;
use futures::stream::BoxStream;

use crate::exec::columns::with_schema;

type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;
type Open = Arc<dyn Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync>;

/// Gives what `open` makes of each partition of its input. It exists only while a join runs.
#[derive(Clone)]
pub(super) struct Source {
    /// A join looks here for the scan that takes its dynamic filter.
    input: Plan,
    open: Open,
    properties: Arc<PlanProperties>,
}

impl Source {
    pub(super) fn over(
        input: &Plan,
        schema: SchemaRef,
        open: impl Fn(usize, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Result<Plan> {
        let properties = with_schema(input.properties(), schema)?;
        Ok(Arc::new(Self { input: Arc::clone(input), open: Arc::new(open), properties }))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Source {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Source {
    fn name(&self) -> &str {
        "JoinInput"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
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
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.open)(partition, context)?)))
    }
}
