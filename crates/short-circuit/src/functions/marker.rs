//! Small scalar functions that the rules put into plans. Each has the value of its last argument.
//!
//! Serialised plans name these functions, so a name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, FieldRef};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::common::{Result, internal_err};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// A dictionary without the values that no row uses. Filtering leaves them in, and a
    /// cast would convert them all.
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
}

impl Marker {
    pub(crate) const ALL: [Self; 6] = [
        Self::ValuesInUse,
        Self::NotNull,
        Self::After,
        Self::KeepOrder,
        Self::KeyCheck,
        Self::Stay,
    ];

    pub(crate) fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref::<MarkerFunction>().map(|function| function.marker)
    }

    pub(crate) fn of_call(expr: &Expr) -> Option<Self> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Self::of(&call.func)
    }

    pub(crate) fn function(self) -> Arc<ScalarUDF> {
        static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; Marker::ALL.len()]> = LazyLock::new(|| {
            Marker::ALL.map(|marker| {
                let volatility =
                    if matches!(marker, Marker::KeepOrder | Marker::KeyCheck | Marker::Stay) {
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

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [.., value] = &args.args[..] else {
            return internal_err!("{} has no argument", self.name());
        };
        if let (Marker::ValuesInUse, ColumnarValue::Array(array)) = (self.marker, value)
            && let Some(dictionary) = array.as_any_dictionary_opt()
        {
            return Ok(garbage_collect_any_dictionary(dictionary)?.into());
        }
        Ok(value.clone())
    }
}
