//! `short_circuit_between(value, low, high)`: a BETWEEN that evaluates its value once.
//!
//! Serialised plans name it, so its name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::compute::and_kleene;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::physical_expr_common::datum::apply_cmp;
use datafusion_expr::{
    ColumnarValue, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Between(Signature);

pub(crate) fn between() -> Arc<ScalarUDF> {
    static FUNCTION: LazyLock<Arc<ScalarUDF>> =
        LazyLock::new(|| Arc::new(Between(Signature::any(3, Volatility::Immutable)).into()));
    Arc::clone(&FUNCTION)
}

impl ScalarUDFImpl for Between {
    fn name(&self) -> &str {
        "short_circuit_between"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, low, high] = take_function_args(self.name(), &call.args)?;
        let test = |op, bound| apply_cmp(op, value, bound)?.into_array(call.number_rows);
        let (above, below) = (test(Operator::GtEq, low)?, test(Operator::LtEq, high)?);
        Ok(ColumnarValue::Array(Arc::new(and_kleene(above.as_boolean(), below.as_boolean())?)))
    }
}
