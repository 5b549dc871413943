//! Makes an async function of an ordinary one.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// `function` under the same name, but async. Other partitions get to run while it is under way.
pub fn remote(function: ScalarUDF) -> ScalarUDF {
    AsyncScalarUDF::new(Arc::new(Remote(function))).into_scalar_udf()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Remote(ScalarUDF);

impl ScalarUDFImpl for Remote {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} is async", self.name())
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Remote {
    async fn invoke_async_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        tokio::task::yield_now().await;
        self.0.invoke_with_args(args)
    }
}
