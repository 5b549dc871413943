//! Higher-order functions that carry lazy arguments through a logical plan.
//!
//! A scalar function cannot, since its arguments are evaluated before it is called. A lambda
//! without parameters reaches its function unevaluated, wherever the call ends up. So a carrier
//! guards by itself, and the physical rule only makes it fast.
//!
//! Serialised plans name these functions, so a name and its meaning never change.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion_expr::expr::{HigherOrderFunction, Lambda};
use datafusion_expr::{
    ColumnarValue, Expr, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature,
    HigherOrderUDF, HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility, lit,
};
use datafusion_physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef};

use super::in_order;
use crate::eval::{JUNCTION_CARRIER, PREFILTER_CARRIER, Tolerance, attempt_fields};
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
    /// A value that is NULL on the rows that it fails on.
    OrNull,
    /// COALESCE that evaluates each argument once.
    Coalesce,
    /// Whether a condition is true, or NULL on rows that it may fail on.
    Verdict,
    /// Like `OrNull`, but it hides only the errors that a row can cause.
    Try,
    /// The same as a struct: the `value`, and the message of its `error`.
    Attempt,
}

impl Carrier {
    pub(crate) const ALL: [Self; 8] = [
        Self::Junction,
        Self::Held,
        Self::Prefilter,
        Self::OrNull,
        Self::Coalesce,
        Self::Verdict,
        Self::Try,
        Self::Attempt,
    ];

    pub(crate) fn of(expr: &Expr) -> Option<Self> {
        let Expr::HigherOrderFunction(call) = expr else { return None };
        Self::of_function(&call.func)
    }

    pub(crate) fn of_physical(expr: &PhysicalExprRef) -> Option<Self> {
        Self::of_function(expr.downcast_ref::<HigherOrderFunctionExpr>()?.fun())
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
        }
    }

    pub(crate) fn is_junction(self) -> bool {
        matches!(self, Self::Junction | Self::Held)
    }

    pub(crate) fn drops_errors(self) -> bool {
        matches!(self, Self::Prefilter | Self::OrNull | Self::Verdict | Self::Try | Self::Attempt)
    }

    /// What it makes of its argument's errors, if it gives NULL for exactly those.
    pub(crate) fn tolerance(self) -> Option<Tolerance> {
        match self {
            Self::OrNull => Some(Tolerance::AnyError),
            Self::Try => Some(Tolerance::DataErrors),
            Self::Attempt => Some(Tolerance::DataErrorsWithMessages),
            _ => None,
        }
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
            (Carrier::Prefilter | Carrier::Verdict, 0, [_]) => (DataType::Boolean, true),
            (Carrier::OrNull | Carrier::Try, 0, [body]) => (body.data_type().clone(), true),
            (Carrier::Attempt, 0, [body]) => {
                (DataType::Struct(attempt_fields(body.data_type())), false)
            }
            (Carrier::Coalesce, 0, [first, ..]) => {
                let typed = bodies.iter().find(|body| !body.data_type().is_null()).unwrap_or(first);
                (typed.data_type().clone(), bodies.iter().all(|body| body.is_nullable()))
            }
            _ => {
                return plan_err!("{} is internal, and does not take these arguments", self.name());
            }
        };
        Ok(Arc::new(Field::new(self.name(), data_type, is_nullable)))
    }

    fn invoke_with_args(&self, args: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        in_order::invoke(self.carrier, &args)
    }
}
