//! Stands around a call whose result cannot be taken as it comes.
//!
//! - A UDF in Python often lets pyarrow infer its type from the values. That works on a whole batch,
//!   but the few rows that we leave it may all be NULL, or all whole numbers.
//! - Some built-ins panic on a value, such as a time at the end of the calendar. That becomes an error,
//!   so that it belongs to its row like any other.

use std::fmt::{self, Display, Formatter};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, exec_err};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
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

/// It stands only within a compiled program, so it is never shown or serialised. Its children are
/// those of the call.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallExpr {
    call: [PhysicalExprRef; 1],
    field: FieldRef,
    is_users: bool,
}

impl CallExpr {
    /// `call` is of a function that `is_users`, or else of a built-in that can panic.
    pub(crate) fn around(
        call: PhysicalExprRef,
        is_users: bool,
        schema: &Schema,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { field: call.return_field(schema)?, call: [call], is_users }))
    }

    pub(super) fn is_users(&self) -> bool {
        self.is_users
    }
}

impl PhysicalExpr for CallExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let [call] = &self.call;
        if self.is_users {
            return as_declared(call.evaluate(batch)?, self.field.data_type());
        }
        // A built-in keeps no state, so unwinding damages none.
        catch_unwind(AssertUnwindSafe(|| call.evaluate(batch))).unwrap_or_else(|_| {
            exec_err!("a value is out of the range of {}", fmt_sql(call.as_ref()))
        })
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.call[0].children()
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let call = [Arc::clone(&self.call[0]).with_new_children(children)?];
        Ok(Arc::new(Self { call, field: Arc::clone(&self.field), ..*self }))
    }

    fn is_volatile_node(&self) -> bool {
        self.call[0].is_volatile_node()
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.call[0].fmt_sql(f)
    }
}

impl Display for CallExpr {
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
