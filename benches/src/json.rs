//! `json_get_str`, which two of the workload's queries call.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

#[cfg(feature = "datafusion-55")]
pub fn register(ctx: &mut SessionContext) -> Result<()> {
    datafusion_functions_json::register_all(ctx)
}

/// `datafusion-functions-json` has no release for DataFusion 56, so this stands in, on its parser.
#[cfg(feature = "datafusion-56")]
pub fn register(ctx: &mut SessionContext) -> Result<()> {
    use datafusion::logical_expr::{Signature, Volatility};
    ctx.register_udf(stand_in::JsonGetStr(Signature::variadic_any(Volatility::Immutable)).into());
    Ok(())
}

#[cfg(feature = "datafusion-56")]
mod stand_in {
    use std::sync::Arc;

    use datafusion::arrow::array::{AsArray, StringBuilder};
    use datafusion::arrow::compute::cast;
    use datafusion::arrow::datatypes::DataType;
    use datafusion::common::{Result, exec_datafusion_err};
    use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature};
    use jiter::Jiter;

    #[derive(Debug, PartialEq, Eq, Hash)]
    pub struct JsonGetStr(pub Signature);

    impl ScalarUDFImpl for JsonGetStr {
        fn name(&self) -> &str {
            "json_get_str"
        }

        fn signature(&self) -> &Signature {
            &self.0
        }

        fn return_type(&self, _: &[DataType]) -> Result<DataType> {
            Ok(DataType::Utf8)
        }

        fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
            let keys = call.args[1..].iter().map(|key| match key {
                ColumnarValue::Scalar(key) => key.try_as_str().flatten(),
                ColumnarValue::Array(_) => None,
            });
            let path: Vec<&str> = keys
                .collect::<Option<_>>()
                .ok_or_else(|| exec_datafusion_err!("keys must be constant"))?;
            let documents = cast(&call.args[0].to_array(call.number_rows)?, &DataType::Utf8View)?;

            let mut values = StringBuilder::new();
            for document in documents.as_string_view() {
                let mut parser = Jiter::new(document.unwrap_or_default().as_bytes());
                values.append_option(
                    descend(&mut parser, &path).and_then(|()| parser.next_str().ok()),
                );
            }
            Ok(ColumnarValue::Array(Arc::new(values.finish())))
        }
    }

    fn descend(parser: &mut Jiter, path: &[&str]) -> Option<()> {
        for wanted in path {
            let mut is_found = parser.next_object().ok()?? == *wanted;
            while !is_found {
                parser.next_skip().ok()?;
                is_found = parser.next_key().ok()?? == *wanted;
            }
        }
        Some(())
    }
}
