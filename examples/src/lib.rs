//! What the examples share.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, not_impl_err};
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::prelude::SessionContext;

/// Runs the README's Rust example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

/// The async function `is_spam(id)`, which stands for a service that charges by the row.
#[derive(Debug)]
pub struct RemoteModel {
    signature: Signature,
    rows: AtomicUsize,
}

impl RemoteModel {
    /// Adds the function to `ctx`.
    pub fn register(ctx: &SessionContext) -> Arc<Self> {
        let signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
        let model = Arc::new(Self { signature, rows: AtomicUsize::new(0) });
        ctx.register_udf(AsyncScalarUDF::new(model.clone()).into_scalar_udf());
        model
    }

    /// The rows that it has been called for.
    pub fn rows_paid_for(&self) -> usize {
        self.rows.load(Relaxed)
    }
}

impl ScalarUDFImpl for RemoteModel {
    fn name(&self) -> &str {
        "is_spam"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("is_spam is async")
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for RemoteModel {
    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.rows.fetch_add(call.number_rows, Relaxed);
        let ids = call.args[0].to_array(call.number_rows)?;
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(
            ids.as_primitive::<Int64Type>(),
            |id| id % 7 == 0,
        ))))
    }
}

impl PartialEq for RemoteModel {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for RemoteModel {}

impl Hash for RemoteModel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.signature.hash(state);
    }
}
