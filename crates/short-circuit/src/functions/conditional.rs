//! `if` and `multi_if`, which become a CASE and so are lazy.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, internal_err, plan_datafusion_err, plan_err};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion_expr::{
    Case, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Conditional {
    is_multi: bool,
    aliases: Vec<String>,
    signature: Signature,
}

impl Conditional {
    pub(crate) fn functions() -> [ScalarUDF; 2] {
        let function = |is_multi, aliases: &[&str]| {
            let aliases = aliases.iter().map(ToString::to_string).collect();
            Self { is_multi, aliases, signature: Signature::user_defined(Volatility::Immutable) }
                .into()
        };
        // Unquoted names are lowered, unless the session turns that off.
        [function(false, &[]), function(true, &["multiif", "multiIf"])]
    }

    /// The (condition, value) pairs and the final value.
    fn split<'a, T>(&self, arguments: &'a [T]) -> Result<(&'a [[T; 2]], &'a T)> {
        match arguments.as_chunks() {
            (branches @ [_], [otherwise]) => Ok((branches, otherwise)),
            (branches @ [_, ..], [otherwise]) if self.is_multi => Ok((branches, otherwise)),
            _ => plan_err!(
                "{} takes {}, but was given {} arguments",
                self.name(),
                if self.is_multi {
                    "(condition, value, ..., else)"
                } else {
                    "(condition, then, else)"
                },
                arguments.len()
            ),
        }
    }

    fn result_type(&self, types: &[DataType]) -> Result<DataType> {
        let (branches, otherwise) = self.split(types)?;
        let values: Vec<DataType> = branches.iter().map(|[_, value]| value.clone()).collect();
        get_coerce_type_for_case_expression(&values, Some(otherwise)).ok_or_else(|| {
            let listed: Vec<String> =
                values.iter().chain([otherwise]).map(ToString::to_string).collect();
            plan_datafusion_err!(
                "the values of {} have no common type: {}",
                self.name(),
                listed.join(", ")
            )
        })
    }
}

fn is_condition(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_condition(values),
        other => matches!(other, DataType::Boolean | DataType::Null),
    }
}

impl ScalarUDFImpl for Conditional {
    fn name(&self) -> &str {
        if self.is_multi { "multi_if" } else { "if" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let (branches, _) = self.split(types)?;
        if let Some([other, _]) = branches.iter().find(|[condition, _]| !is_condition(condition)) {
            return plan_err!("a condition of {} must be Boolean, not {other}", self.name());
        }
        let result = self.result_type(types)?;
        let branches = branches.iter().flat_map(|_| [DataType::Boolean, result.clone()]);
        Ok(branches.chain([result.clone()]).collect())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} implements return_field_from_args", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> =
            args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let (branches, otherwise) = self.split(args.arg_fields)?;
        let is_nullable =
            otherwise.is_nullable() || branches.iter().any(|[_, value]| value.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.result_type(&types)?, is_nullable)))
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let (branches, otherwise) = self.split(&arguments)?;
        let boxed = |expr: &Expr| Box::new(expr.clone());
        let branches = branches.iter().map(|[condition, value]| (boxed(condition), boxed(value)));
        Ok(ExprSimplifyResult::Simplified(Expr::Case(Case::new(
            None,
            branches.collect(),
            Some(boxed(otherwise)),
        ))))
    }

    /// Reached only with constant arguments, or in an expression that no optimizer has seen.
    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = args.args.iter().map(|argument| argument.to_array(args.number_rows));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let (branches, otherwise) = self.split(&arrays)?;
        let mut result = Arc::clone(otherwise);
        for [condition, value] in branches.iter().rev() {
            let Some(condition) = condition.as_boolean_opt() else {
                return plan_err!("a condition of {} must be Boolean", self.name());
            };
            result = zip(condition, value, &result)?;
        }
        Ok(result.into())
    }
}
