//! Small scalar functions that the rules put into plans. Each has the value of its last argument.
//!
//! Serialised plans name these functions, so a name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, internal_err};
use datafusion_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::calendar::check_times;
use super::values_in_use::values_in_use;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// A dictionary or a nested column without the values that no row uses. A cast
    /// would convert them all.
    ValuesInUse,
    /// Declared not nullable. DataFusion infers that of some CASEs from their
    /// conditions, which it cannot read once they are sealed.
    NotNull,
    /// Its first argument is there to raise its errors.
    After,
    /// Volatile, which makes some stock rules leave a filter's order alone.
    /// It is in a plan only while they run.
    KeepOrder,
    /// The condition of a key check. Volatile, so that it stays whole.
    KeyCheck,
    /// Volatile, so that a filter is not pushed through a projection, with a copy of its column.
    Stay,
    /// A constant as a column. Volatile, so that what fails on it does so only for a row that gets there.
    Late,
    /// Raises an error for a time so near the end of the calendar that a time zone could take it past.
    InCalendar,
}

impl Marker {
    pub(crate) const ALL: [Self; 8] = [
        Self::ValuesInUse,
        Self::NotNull,
        Self::After,
        Self::KeepOrder,
        Self::KeyCheck,
        Self::Stay,
        Self::Late,
        Self::InCalendar,
    ];

    pub(crate) fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref::<MarkerFunction>().map(|function| function.marker)
    }

    pub(crate) fn of_call(expr: &Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Self::of(&call.func)
    }

    pub(crate) fn of_physical(expr: &PhysicalExprRef) -> Option<Self> {
        Self::of(expr.downcast_ref::<ScalarFunctionExpr>()?.fun())
    }

    pub(crate) fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; Marker::ALL.len()]> = LazyLock::new(|| {
            Marker::ALL.map(|marker| {
                let volatility = if matches!(
                    marker,
                    Marker::KeepOrder | Marker::KeyCheck | Marker::Stay | Marker::Late
                ) {
                    Volatility::Volatile
                } else {
                    Volatility::Immutable
                };
                Arc::new(
                    MarkerFunction { marker, signature: Signature::variadic_any(volatility) }
                        .into(),
                )
            })
        });
        Arc::clone(&FUNCTIONS[self as usize])
    }

    pub(crate) fn call(self, argument: Expr) -> Expr {
        self.function().call(vec![argument])
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MarkerFunction {
    marker: Marker,
    signature: Signature,
}

impl ScalarUDFImpl for MarkerFunction {
    fn name(&self) -> &str {
        match self.marker {
            Marker::ValuesInUse => "short_circuit_values_in_use",
            Marker::NotNull => "short_circuit_not_null",
            Marker::After => "short_circuit_after",
            Marker::KeepOrder => "short_circuit_keep_order",
            Marker::KeyCheck => "short_circuit_key_check",
            Marker::Stay => "short_circuit_stay",
            Marker::Late => "short_circuit_late",
            Marker::InCalendar => "short_circuit_in_calendar",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} implements return_field_from_args", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [.., value] = args.arg_fields else {
            return internal_err!("{} has no argument", self.name());
        };
        let is_nullable = value.is_nullable() && self.marker != Marker::NotNull;
        Ok(Arc::new(value.as_ref().clone().with_nullable(is_nullable)))
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        Ok(inputs.last().map_or(SortProperties::Unordered, |value| value.sort_properties))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [.., value] = &args.args[..] else {
            return internal_err!("{} has no argument", self.name());
        };
        match (self.marker, value) {
            (Marker::ValuesInUse, ColumnarValue::Array(array)) => {
                values_in_use(array).map(Into::into)
            }
            (Marker::Late, _) => value.to_array(args.number_rows).map(Into::into),
            (Marker::InCalendar, _) => check_times(&value.to_array(1)?).map(|()| value.clone()),
            _ => Ok(value.clone()),
        }
    }
}
