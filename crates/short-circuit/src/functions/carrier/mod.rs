//! Higher-order functions that carry lazy arguments through a logical plan.
//!
//! A scalar function cannot, since its arguments are evaluated before it is called. A lambda
//! without parameters reaches its function unevaluated, wherever the call ends up. So a carrier
//! guards by itself, and the physical rule only makes it fast.
//!
//! Serialised plans name these functions, so a name and its meaning never change.

mod in_order;

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion_expr::expr::{HigherOrderFunction, Lambda};
use datafusion_expr::{
    ColumnarValue, Expr, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature,
    HigherOrderUDF, HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility, lit,
};
use datafusion_physical_expr::expressions::{LambdaExpr, Literal};
use datafusion_physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef};

use super::no_settings;
use crate::eval::{Catch, JUNCTION_CARRIER, PREFILTER_CARRIER};
use crate::tree::Tree;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Carrier {
    /// `short_circuit(shape, leaves...)`: a tree of AND, OR and NOT, evaluated as written.
    Junction,
    /// The same, for a filter whose guards are in the operators below it. It claims to be
    /// volatile, which keeps DataFusion from pushing it any further.
    Held,
    /// A condition that is TRUE on the rows that it fails on.
    Prefilter,
    /// `Try` under the name that stored plans have for a key.
    OrNull,
    /// COALESCE that evaluates each argument once.
    Coalesce,
    /// Whether a condition is true, or NULL on the rows that it fails on.
    Verdict,
    /// A value that is NULL on the rows that it fails on.
    Try,
    /// The same as a struct: the `value`, and the message of its `error`.
    Attempt,
    /// A value whose errors are in a column beside it.
    Value,
    /// That column.
    Error,
}

impl Carrier {
    pub(crate) const ALL: [Self; 10] = [
        Self::Junction,
        Self::Held,
        Self::Prefilter,
        Self::OrNull,
        Self::Coalesce,
        Self::Verdict,
        Self::Try,
        Self::Attempt,
        Self::Value,
        Self::Error,
    ];

    pub(crate) fn of(expr: &Expr) -> Option<Self> {
        let Expr::HigherOrderFunction(call) = expr else { return None };
        Self::of_function(&call.func)
    }

    pub(crate) fn of_physical(expr: &PhysicalExprRef) -> Option<Self> {
        Self::of_function(expr.downcast_ref::<HigherOrderFunctionExpr>()?.fun())
    }

    /// Whether it stands for a `try` or a `try_error`. Those cover what is written inside them, and not the
    /// columns that they read, so nothing that can fail may be moved out of one.
    pub(crate) fn is_try(self) -> bool {
        matches!(self, Self::Try | Self::Attempt)
    }

    fn of_function(function: &HigherOrderUDF) -> Option<Self> {
        Self::ALL.into_iter().find(|carrier| carrier.name() == function.name())
    }

    fn name(self) -> &'static str {
        match self {
            Self::Junction => JUNCTION_CARRIER,
            Self::Held => "short_circuit_held",
            Self::Prefilter => PREFILTER_CARRIER,
            Self::OrNull => "short_circuit_or_null",
            Self::Coalesce => "short_circuit_coalesce",
            Self::Verdict => "short_circuit_verdict",
            Self::Try => "short_circuit_try",
            Self::Attempt => "short_circuit_attempt",
            Self::Value => "short_circuit_value",
            Self::Error => "short_circuit_error",
        }
    }

    pub(crate) fn is_junction(self) -> bool {
        matches!(self, Self::Junction | Self::Held)
    }

    pub(crate) fn drops_errors(self) -> bool {
        self.catch().is_some()
    }

    /// What it makes of the rows on which its argument fails.
    pub(crate) fn catch(self) -> Option<Catch> {
        Some(match self {
            Self::Junction | Self::Held | Self::Coalesce => return None,
            Self::Try | Self::OrNull => Catch::Null,
            Self::Attempt => Catch::Attempt,
            Self::Prefilter => Catch::Prefilter,
            Self::Verdict => Catch::Verdict,
            Self::Value => Catch::Value,
            Self::Error => Catch::Error,
        })
    }

    pub(crate) fn function(self) -> Arc<HigherOrderUDF> {
        static FUNCTIONS: LazyLock<[Arc<HigherOrderUDF>; Carrier::ALL.len()]> =
            LazyLock::new(|| {
                Carrier::ALL.map(|carrier| {
                    let volatility = if carrier == Carrier::Held {
                        Volatility::Volatile
                    } else {
                        Volatility::Immutable
                    };
                    let signature = HigherOrderSignature::variadic_any(volatility);
                    Arc::new(HigherOrderUDF::new_from_impl(CarrierFunction { carrier, signature }))
                })
            });
        Arc::clone(&FUNCTIONS[self as usize])
    }

    /// A call with `bodies` as its lazy arguments.
    pub(crate) fn call(self, bodies: impl IntoIterator<Item = Expr>) -> Expr {
        self.call_with(None, bodies)
    }

    /// A call of a junction carrier. One call holds the whole tree, because DataFusion takes
    /// time exponential in the depth of nested lambdas to find their types.
    pub(crate) fn seal(self, tree: Tree<Expr>) -> Expr {
        let (shape, leaves) = tree.into_shape();
        self.call_with(Some(lit(shape)), leaves)
    }

    fn call_with(self, shape: Option<Expr>, bodies: impl IntoIterator<Item = Expr>) -> Expr {
        let lambdas = bodies.into_iter().map(|body| Expr::Lambda(Lambda::new(Vec::new(), body)));
        Expr::HigherOrderFunction(HigherOrderFunction::new(
            self.function(),
            shape.into_iter().chain(lambdas).collect(),
        ))
    }

    /// A physical call with `tree` as its lazy argument. A junction goes into a carrier of its own.
    pub(crate) fn around(
        self,
        tree: Tree<PhysicalExprRef>,
        schema: &Schema,
    ) -> Result<PhysicalExprRef> {
        let (shape, bodies) = match tree {
            Tree::Leaf(body) => (None, vec![body]),
            tree if self.is_junction() => {
                let (shape, leaves) = tree.into_shape();
                (Some(Arc::new(Literal::new(shape.into())) as _), leaves)
            }
            tree => (None, vec![Self::Junction.around(tree, schema)?]),
        };
        let mut args = Vec::from_iter(shape);
        for body in bodies {
            args.push(Arc::new(LambdaExpr::try_new(Vec::new(), body)?) as _);
        }
        let call = HigherOrderFunctionExpr::try_new_with_schema(
            self.function(),
            args,
            schema,
            no_settings(),
        );
        Ok(Arc::new(call?))
    }

    /// The lazy arguments of a call.
    pub(crate) fn bodies(call: HigherOrderFunction) -> impl Iterator<Item = Expr> {
        call.args.into_iter().filter_map(|argument| match argument {
            Expr::Lambda(lambda) => Some(*lambda.body),
            _ => None,
        })
    }

    /// The text of a junction's first argument.
    pub(crate) fn shape(literal: Option<&ScalarValue>) -> &str {
        literal.and_then(|literal| literal.try_as_str().flatten()).unwrap_or_default()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CarrierFunction {
    carrier: Carrier,
    signature: HigherOrderSignature,
}

impl HigherOrderUDFImpl for CarrierFunction {
    fn name(&self) -> &str {
        self.carrier.name()
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn lambda_parameters(
        &self,
        _step: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        let lambdas = fields.iter().filter(|field| matches!(field, ValueOrLambda::Lambda(_)));
        Ok(LambdaParametersProgress::Complete(lambdas.map(|_| Vec::new()).collect()))
    }

    fn return_field_from_args(&self, args: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        let bodies: Vec<&FieldRef> = args
            .arg_fields
            .iter()
            .filter_map(|field| match field {
                ValueOrLambda::Lambda(body) => Some(body),
                ValueOrLambda::Value(_) => None,
            })
            .collect();
        let value_count = args.arg_fields.len() - bodies.len();

        let (data_type, is_nullable) = match (self.carrier, value_count, &bodies[..]) {
            (Carrier::Junction | Carrier::Held, 1, _) => {
                Tree::from_shape(Carrier::shape(args.scalar_arguments[0]), &bodies)?;
                (DataType::Boolean, bodies.iter().any(|body| body.is_nullable()))
            }
            (carrier, 0, [body]) if let Some(catch) = carrier.catch() => catch.result(body),
            (Carrier::Coalesce, 0, [first, ..]) => {
                let typed = bodies.iter().find(|body| !body.data_type().is_null()).unwrap_or(first);
                (typed.data_type().clone(), bodies.iter().all(|body| body.is_nullable()))
            }
            _ => {
                return plan_err!("{} is internal, and does not take these arguments", self.name());
            }
        };
        let field = Field::new(self.name(), data_type, is_nullable);
        Ok(Arc::new(match self.carrier {
            // It stands in for its argument, whose metadata may be an extension type.
            Carrier::Value => field.with_metadata(bodies[0].metadata().clone()),
            _ => field,
        }))
    }

    fn invoke_with_args(&self, args: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        in_order::invoke(self.carrier, &args)
    }
}
