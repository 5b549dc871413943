//! Gives a function's result the type that the function declares.
//!
//! A UDF in Python often lets pyarrow infer the type from the values. That works on a whole batch,
//! but the few rows that we leave it may all be NULL, or all whole numbers.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion_expr::ColumnarValue;
use datafusion_expr::binary::type_union_resolution;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

/// Only a narrower type is converted. Any other is the function's fault, and fails as on stock.
pub(super) fn as_declared(value: ColumnarValue, declared: &DataType) -> Result<ColumnarValue> {
    let types = [declared.clone(), value.data_type()];
    let is_narrower = types[0] != types[1]
        && (types[1].is_null() || type_union_resolution(&types).as_ref() == Some(declared));
    if is_narrower { value.cast_to(declared, None) } else { Ok(value) }
}

/// It stands only within a compiled program, so it is never shown or serialised.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct AsDeclaredExpr {
    call: [PhysicalExprRef; 1],
    field: FieldRef,
}

impl AsDeclaredExpr {
    pub(crate) fn around(call: PhysicalExprRef, schema: &Schema) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { field: call.return_field(schema)?, call: [call] }))
    }
}

impl PhysicalExpr for AsDeclaredExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        as_declared(self.call[0].evaluate(batch)?, self.field.data_type())
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.call.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let call = take_function_args("as_declared", children)?;
        Ok(Arc::new(Self { call, field: Arc::clone(&self.field) }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.call[0].fmt_sql(f)
    }
}

impl Display for AsDeclaredExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.call[0].fmt(f)
    }
}

// A debug build of DataFusion refuses such a function, so the Python tests cover whole queries.
#[cfg(test)]
mod tests {
    use arrow::array::new_null_array;

    use super::*;

    #[test]
    fn only_a_narrower_type_is_converted() {
        use DataType::{Float64, Int64, Null, Utf8};
        let list = |item| DataType::new_list(item, true);
        for (given, declared, expected) in [
            (Null, Utf8, Utf8),
            (Int64, Float64, Float64),
            (list(Null), list(Utf8), list(Utf8)),
            (Float64, Int64, Float64),
        ] {
            let value = as_declared(new_null_array(&given, 2).into(), &declared).unwrap();
            assert_eq!(value.data_type(), expected);
        }
    }
}
