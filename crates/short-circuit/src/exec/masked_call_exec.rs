//! An operator that makes one async call, for the rows that meet a condition.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::compute::{filter_record_batch, interleave};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::async_func::AsyncFuncExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::async_scalar_function::AsyncFuncExpr;
use futures::TryStreamExt;

use crate::eval::{Answer, Rows};

/// Adds the call's result as a last column. In the other rows that column holds a filler.
#[derive(Debug, Clone)]
pub(crate) struct MaskedCallExec {
    pub call: Arc<AsyncFuncExpr>,
    pub condition: PhysicalExprRef,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl MaskedCallExec {
    pub(crate) fn try_new(
        call: Arc<AsyncFuncExpr>,
        condition: PhysicalExprRef,
        input: Arc<dyn ExecutionPlan>,
    ) -> Result<Self> {
        let unmasked = AsyncFuncExec::try_new(vec![Arc::clone(&call)], Arc::clone(&input))?;
        let properties = Arc::clone(unmasked.properties());
        Ok(Self { call, condition, input, properties, metrics: ExecutionPlanMetricsSet::new() })
    }
}

/// What each partition needs to process a batch.
struct Caller {
    call: Arc<AsyncFuncExpr>,
    condition: PhysicalExprRef,
    schema: SchemaRef,
    config: Arc<ConfigOptions>,
    called_rows: Count,
    baseline: BaselineMetrics,
}

impl Caller {
    async fn add_result(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let field = self.schema.field(batch.num_columns());
        let rows = match batch.num_rows() {
            0 => Rows::all(0),
            len => Answer::read(self.condition.evaluate(&batch)?, &Rows::all(len))?.is_true,
        };
        self.called_rows.add(rows.count());
        let results = if rows.is_empty() {
            new_empty_array(field.data_type())
        } else {
            let wanted = filter_record_batch(&batch, &rows.to_mask())?;
            self.call
                .invoke_with_args(&wanted, Arc::clone(&self.config))
                .await?
                .into_array(rows.count())?
        };

        let filler = match field.is_nullable() {
            true => ScalarValue::try_new_null(field.data_type())?,
            false => ScalarValue::new_default(field.data_type())?,
        };
        let (mut sources, mut next) = (vec![(1, 0); batch.num_rows()], 0..);
        rows.for_each(|row| sources[row] = (0, next.next().unwrap_or_default()));
        let column = interleave(&[&results, &filler.to_array()?], &sources)?;
        let batch =
            RecordBatch::try_new(Arc::clone(&self.schema), [batch.columns(), &[column]].concat())?;
        Ok(batch.record_output(&self.baseline))
    }
}

impl DisplayAs for MaskedCallExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}: {}, where={}", self.name(), self.call, self.condition)
    }
}

impl ExecutionPlan for MaskedCallExec {
    fn name(&self) -> &str {
        "MaskedCallExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::try_new(Arc::clone(&self.call), Arc::clone(&self.condition), input)?))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots([&self.condition, &self.call.func], f)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        ctx: &super::subquery_witness::Encoder,
    ) -> super::subquery_witness::Encoded {
        super::subquery_witness::encode(self.clone(), ctx)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let caller = Arc::new(Caller {
            call: Arc::clone(&self.call),
            condition: Arc::clone(&self.condition),
            schema: self.schema(),
            config: Arc::clone(context.session_config().options()),
            called_rows: MetricBuilder::new(&self.metrics).counter("called_rows", partition),
            baseline: BaselineMetrics::new(&self.metrics, partition),
        });
        let batches = self.input.execute(partition, context)?.and_then(move |batch| {
            let caller = Arc::clone(&caller);
            async move { caller.add_result(batch).await }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
