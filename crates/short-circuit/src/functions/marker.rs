//! Small scalar functions that the rules put into plans. Each passes on the value of its last argument.
//!
//! Serialised plans name these functions, so a name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::{Result, internal_err};
use datafusion_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::calendar::check_times;
use super::no_settings;
use crate::eval::{
    CHECKED_MARKER, NOT_NULL_MARKER, UNWRAP_MARKER, values_in_use, with_their_errors,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// A dictionary or a nested column without the values that no row uses. A cast
    /// would convert them all.
    ValuesInUse,
    /// Declared not nullable. DataFusion infers that of some CASEs from their
    /// conditions, which it cannot read once they are sealed.
    NotNull,
    /// Its other arguments are there to raise their errors.
    After,
    /// Hides its argument from a rewrite that would change its meaning.
    Opaque,
    /// Its first argument is a column of the outer query, which takes a subquery's conjunct up to the join.
    Tether,
    /// Volatile, which makes some stock rules leave a filter's order alone.
    /// It is in a plan only while they run.
    KeepOrder,
    /// Only in stored plans of formats 1 and 2: the condition of a key check.
    KeyCheck,
    /// Volatile, so that DataFusion neither moves nor copies it.
    Stay,
    /// A constant as a column. Volatile, so that what fails on it does so only for a row that gets there.
    Late,
    /// Raises an error for a time so near the end of the calendar that a time zone could take it past.
    InCalendar,
    /// The arguments before the last are error columns. It fails on the rows that have an error there.
    Checked,
    /// Its argument is a struct of a value and an error. It is that value, or fails with that error.
    Unwrap,
    /// A view's item in a condition. Its calls may see rows on which an earlier argument has failed.
    Item,
}

impl Marker {
    pub(crate) const ALL: [Self; 13] = [
        Self::ValuesInUse,
        Self::NotNull,
        Self::After,
        Self::Opaque,
        Self::Tether,
        Self::KeepOrder,
        Self::KeyCheck,
        Self::Stay,
        Self::Late,
        Self::InCalendar,
        Self::Checked,
        Self::Unwrap,
        Self::Item,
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

    pub(crate) fn physical(
        self,
        args: Vec<PhysicalExprRef>,
        schema: &Schema,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(ScalarFunctionExpr::try_new(self.function(), args, schema, no_settings())?))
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
            Marker::NotNull => NOT_NULL_MARKER,
            Marker::After => "short_circuit_after",
            Marker::Opaque => "short_circuit_opaque",
            Marker::Tether => "short_circuit_tether",
            Marker::KeepOrder => "short_circuit_keep_order",
            Marker::KeyCheck => "short_circuit_key_check",
            Marker::Stay => "short_circuit_stay",
            Marker::Late => "short_circuit_late",
            Marker::InCalendar => "short_circuit_in_calendar",
            Marker::Checked => CHECKED_MARKER,
            Marker::Unwrap => UNWRAP_MARKER,
            Marker::Item => "short_circuit_item",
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
        let value = match (self.marker, value.data_type()) {
            (Marker::Unwrap, DataType::Struct(parts)) => parts.first().unwrap_or(value),
            _ => value,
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
            (Marker::Checked | Marker::Unwrap, _) => {
                let (value, failures) =
                    with_their_errors(self.name(), &args.args, args.number_rows)?;
                failures.raise().map(|()| value)
            }
            _ => Ok(value.clone()),
        }
    }
}
