//! The SQL function `topic(text)`. It is an ordinary async function, and knows nothing of the extension.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::StringArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::cast::as_string_array;
use datafusion::common::{Result, exec_datafusion_err, not_impl_err};
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

const TEXTS_PER_REQUEST: usize = 100;
const PATIENCE: Duration = Duration::from_secs(3);

pub fn topic(url: &str) -> reqwest::Result<ScalarUDF> {
    let function = Topic {
        // Immutable says that one text always has one topic, so no text is sent twice.
        signature: Signature::exact(vec![DataType::Utf8], Volatility::Immutable),
        client: reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?,
        url: url.to_owned(),
    };
    Ok(AsyncScalarUDF::new(Arc::new(function)).into_scalar_udf())
}

#[derive(Debug)]
struct Topic {
    signature: Signature,
    client: reqwest::Client,
    url: String,
}

impl Topic {
    async fn post(&self, lines: String) -> reqwest::Result<String> {
        self.client.post(&self.url).body(lines).send().await?.error_for_status()?.text().await
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Topic {
    fn ideal_batch_size(&self) -> Option<usize> {
        Some(TEXTS_PER_REQUEST)
    }

    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = call.args[0].to_array(call.number_rows)?;
        let texts = as_string_array(&texts)?.iter();
        let lines = texts.map(|text| text.unwrap_or_default().replace('\n', " ") + "\n");
        let topics =
            self.post(lines.collect()).await.map_err(|error| match error.is_timeout() {
                true => exec_datafusion_err!("topic: no answer in {PATIENCE:?}"),
                false => exec_datafusion_err!("topic: {}", error.without_url()),
            })?;
        Ok(ColumnarValue::Array(Arc::new(topics.lines().map(Some).collect::<StringArray>())))
    }
}

impl ScalarUDFImpl for Topic {
    fn name(&self) -> &str {
        "topic"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("topic is async")
    }
}

impl PartialEq for Topic {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}

impl Eq for Topic {}

impl Hash for Topic {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.url.hash(state);
    }
}
