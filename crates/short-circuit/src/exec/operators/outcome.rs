//! Runs a scalar subquery whose error has to [wait for a row](crate::guard::subqueries::uncorrelated) that needs it.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::array::{RecordBatch, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use datafusion_physical_expr::{EquivalenceProperties, PhysicalExprRef};
use futures::{FutureExt, TryStreamExt};

use crate::eval::Failures;
use crate::guard::subqueries::uncorrelated::OUTCOME;
use crate::rows::Rows;

type Plan = Arc<dyn ExecutionPlan>;

/// Gives one row: that of its input, or else the error that ended the input or would end the subquery.
#[derive(Debug)]
pub(crate) struct OutcomeExec {
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl OutcomeExec {
    pub(crate) fn new(input: Plan) -> Self {
        let (known, one) =
            (EquivalenceProperties::new(input.schema()), Partitioning::UnknownPartitioning(1));
        let properties =
            Arc::new(PlanProperties::new(known, one, EmissionType::Final, input.boundedness()));
        Self { input, properties }
    }

    /// `subquery` in this operator, if its column is an outcome.
    pub(crate) fn around(subquery: Plan) -> Plan {
        match matches!(&subquery.schema().fields()[..], [column] if column.name() == OUTCOME)
            && !subquery.is::<Self>()
        {
            true => Arc::new(Self::new(subquery)),
            false => subquery,
        }
    }
}

async fn only_row(input: Plan, context: Arc<TaskContext>) -> Result<RecordBatch> {
    let (mut row, mut batches) =
        (RecordBatch::new_empty(input.schema()), execute_stream(input, context)?);
    while let Some(batch) = batches.try_next().await? {
        match row.num_rows() + batch.num_rows() {
            2.. => return exec_err!("Scalar subquery returned more than one row"),
            _ if batch.num_rows() > 0 => row = batch,
            _ => {}
        }
    }
    Ok(row)
}

fn row_with(error: DataFusionError, schema: SchemaRef) -> Result<RecordBatch> {
    let DataType::Struct(fields) = schema.field(0).data_type() else { return Err(error) };
    let error = cast(&Failures::of_all(&Rows::all(1), error)?.to_column(1), &DataType::Utf8)?;
    let outcome = StructArray::try_new(
        fields.clone(),
        vec![new_null_array(fields[0].data_type(), 1), error],
        None,
    )?;
    Ok(RecordBatch::try_new(schema, vec![Arc::new(outcome)])?)
}

impl DisplayAs for OutcomeExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        f.write_str(if format == DisplayFormatType::TreeRender { "" } else { self.name() })
    }
}

impl ExecutionPlan for OutcomeExec {
    fn name(&self) -> &str {
        "OutcomeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self::new(input)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (row, schema) = (only_row(Arc::clone(&self.input), context), self.schema());
        let row = row.map(|row| row.or_else(|error| row_with(error, schema)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), row.into_stream())))
    }
}
