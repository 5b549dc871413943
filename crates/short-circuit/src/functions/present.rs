//! `short_circuit_present(a, b, ...)`: a list of those of its arguments that are not NULL, which have one type.
//!
//! It stands for a list that is unnested and then rid of its NULLs. A hundred rules of which few fire make
//! a list of nearly nothing but NULLs. Serialised plans name it, so its name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::rows::Rows;
use crate::rows::buckets::Buckets;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Present(Signature);

impl Present {
    pub(crate) fn function() -> Arc<ScalarUDF> {
        static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
            Arc::new(Present(Signature::variadic_any(Volatility::Immutable)).into())
        });
        Arc::clone(&FUNCTION)
    }

    pub(crate) fn is_called_by(expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<Self>())
    }
}

impl ScalarUDFImpl for Present {
    fn name(&self) -> &str {
        "short_circuit_present"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let item = arguments.first().filter(|&first| arguments.iter().all(|other| other == first));
        let item = item
            .ok_or_else(|| plan_datafusion_err!("{} takes arguments of one type", self.name()))?;
        Ok(DataType::new_list(item.clone(), true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (len, mut places) = (call.number_rows, Vec::new());
        let columns =
            call.args.iter().map(|argument| argument.to_array(1)).collect::<Result<Vec<_>>>()?;
        for (number, (argument, column)) in call.args.iter().zip(&columns).enumerate() {
            match argument {
                ColumnarValue::Array(_) => Rows::all(len)
                    .not_null(column)
                    .for_each(|row| places.push((row, (number, row)))),
                ColumnarValue::Scalar(value) if value.is_null() => {}
                ColumnarValue::Scalar(_) => places.extend((0..len).map(|row| (row, (number, 0)))),
            }
        }
        let by_row = Buckets::new(len, places.iter().copied());
        let places = Vec::from_iter((0..len).flat_map(|row| by_row.of(row)).copied());
        let items = interleave(&Vec::from_iter(columns.iter().map(AsRef::as_ref)), &places)?;
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths((0..len).map(|row| by_row.of(row).len()));
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(field, offsets, items, None)?)))
    }
}
