//! A paid function with its constant arguments, apart from any place that calls it.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion_physical_expr::async_scalar_function::AsyncFuncExpr;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use futures::stream::iter;
use futures::{StreamExt, TryStreamExt};

use super::Distinct;
use crate::config::ShortCircuitOptions;
use crate::eval::call::as_declared;
use crate::eval::failure::locate;
use crate::eval::{CallExpr, Failures, Outcome};
use crate::rows::Rows;

#[derive(Debug, Clone)]
pub(crate) struct Function {
    /// Reads a batch that has a column for each of the other arguments.
    call: PhysicalExprRef,
    schema: SchemaRef,
    is_volatile: bool,
}

impl Function {
    pub(crate) fn new(call: PhysicalExprRef, arguments: Vec<Field>, is_volatile: bool) -> Self {
        Self { call, schema: Arc::new(Schema::new(arguments)), is_volatile }
    }

    pub(super) fn name(&self) -> &str {
        self.call.downcast_ref().map_or("", ScalarFunctionExpr::name)
    }

    pub(super) fn is_async(&self) -> bool {
        let call = self.call.downcast_ref::<ScalarFunctionExpr>();
        call.is_some_and(|call| call.fun().as_async().is_some())
    }

    /// Whether the two give the same answers, whatever their columns are called.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let mut fields = self.schema.fields().iter().zip(other.schema.fields());
        self.call.eq(&other.call)
            && fields.all(|(a, b)| a.data_type() == b.data_type() && a.metadata() == b.metadata())
    }

    pub(super) fn batch(&self, arguments: Vec<ArrayRef>, len: usize) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arguments, &options)?)
    }

    /// `None` if each row needs a call of its own.
    pub(super) fn distinct(&self, arguments: &RecordBatch) -> Result<Option<Distinct>> {
        if self.is_volatile { Ok(None) } else { Distinct::of(arguments) }
    }

    pub(super) fn data_type(&self) -> Result<DataType> {
        self.call.data_type(&self.schema)
    }

    /// The outcome of a call that has failed with `error`. An async one is not made again to find the
    /// rows at fault, so it fails on all.
    pub(super) fn locate(
        &self,
        arguments: &RecordBatch,
        error: DataFusionError,
    ) -> Result<Outcome> {
        if self.is_async() {
            let failures = Failures::of_all(&Rows::all(arguments.num_rows()), error)?;
            return Ok((ScalarValue::try_new_null(&self.data_type()?)?.into(), failures));
        }
        let call = CallExpr::around(Arc::clone(&self.call), true, &self.schema)?;
        locate(&call, arguments, error, true)
    }

    pub(super) fn call_at_once(&self, arguments: &RecordBatch) -> Result<ArrayRef> {
        let value = self.call.evaluate(arguments)?;
        as_declared(value, &self.data_type()?)?.into_array(arguments.num_rows())
    }

    /// An async function gets `arguments` in batches of its ideal size, as many at once as `config` allows.
    pub(super) async fn call(
        self,
        arguments: RecordBatch,
        config: Arc<ConfigOptions>,
    ) -> Result<ArrayRef> {
        if !self.is_async() {
            return self.call_at_once(&arguments);
        }
        let (call, len) =
            (AsyncFuncExpr::try_new("", self.call, &self.schema)?, arguments.num_rows());
        let answer = |batch: RecordBatch| {
            let (call, config) = (&call, Arc::clone(&config));
            async move { call.invoke_with_args(&batch, config).await?.into_array(batch.num_rows()) }
        };
        let Some(size) = call.ideal_batch_size()?.filter(|size| (1..len).contains(size)) else {
            return answer(arguments).await;
        };
        let batches =
            (0..len).step_by(size).map(|start| arguments.slice(start, size.min(len - start)));
        let in_flight = ShortCircuitOptions::of(&config).batches_in_flight.get();
        let answers: Vec<ArrayRef> =
            iter(batches).map(answer).buffered(in_flight).try_collect().await?;
        Ok(concat(&Vec::from_iter(answers.iter().map(AsRef::as_ref)))?)
    }
}
