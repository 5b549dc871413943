//! Stand-ins for services that charge by the row.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::cast::as_string_array;
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Gives one of its `answers` for a text, and always the same one.
#[derive(Debug, Clone)]
pub struct Service {
    name: String,
    answers: Vec<String>,
    signature: Signature,
    calls: Arc<AtomicUsize>,
    /// What an async call waits for each batch.
    pub latency: Duration,
}

impl Service {
    /// It adds each row that it is given to `calls`.
    pub fn new(name: &str, answers: Vec<String>, calls: Arc<AtomicUsize>) -> Self {
        let signature = Signature::exact(vec![DataType::Utf8], Volatility::Immutable);
        Self { name: name.to_owned(), answers, signature, calls, latency: Duration::ZERO }
    }

    pub fn into_async(self) -> ScalarUDF {
        AsyncScalarUDF::new(Arc::new(self)).into_scalar_udf()
    }
}

impl ScalarUDFImpl for Service {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.calls.fetch_add(call.number_rows, Relaxed);
        let texts = call.args[0].to_array(call.number_rows)?;
        let answer = |text| {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.name, text));
            &self.answers[hash as usize % self.answers.len()]
        };
        let answers = as_string_array(&texts)?.iter().map(|text| text.map(answer));
        Ok(ColumnarValue::Array(Arc::new(answers.collect::<StringArray>())))
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Service {
    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        self.invoke_with_args(call)
    }
}

impl PartialEq for Service {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Service {}

impl Hash for Service {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
