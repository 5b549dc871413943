//! `try` and `try_error` as a query has them. The first rule turns them into carriers.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, internal_err, plan_err};
use datafusion_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Try {
    Value,
    Error,
}

impl Try {
    pub(crate) fn functions() -> [ScalarUDF; 2] {
        [Self::Value, Self::Error].map(|kind| {
            TryFunction { kind, signature: Signature::any(1, Volatility::Immutable) }.into()
        })
    }

    /// The kind of call that `expr` is, and its argument.
    pub(crate) fn of(expr: &Expr) -> Option<(Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref::<TryFunction>()?.kind, call.args.first()?))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Value => "try",
            Self::Error => "try_error",
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TryFunction {
    kind: Try,
    signature: Signature,
}

impl ScalarUDFImpl for TryFunction {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} implements return_field_from_args", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let [value] = take_function_args(self.name(), args.arg_fields)?;
        let data_type =
            if self.kind == Try::Value { value.data_type().clone() } else { DataType::Utf8 };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    /// By now the argument has been evaluated, and any error raised.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        plan_err!(
            "{} works only in a query that the session's optimizer has seen, after `register`",
            self.name()
        )
    }
}
