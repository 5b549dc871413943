//! Describes physical expressions to the classifier.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion_expr::{Operator, Volatility};
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, LambdaExpr, LambdaVariable, LikeExpr, Literal, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion_physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef, ScalarFunctionExpr};
use recursive::recursive;

use super::operand::Operand;
use super::{Classifier, operators};
use crate::config::Safety;
use crate::eval::{PrefilterExpr, RoutineExpr, ShortCircuitExpr};
use crate::functions::Carrier;
use crate::learn::{Barrier, Properties};

struct Typed<'a>(&'a PhysicalExprRef, &'a Schema);

impl Operand for Typed<'_> {
    fn data_type(&self) -> Option<DataType> {
        self.0.data_type(self.1).ok()
    }

    fn is_coerced(&self) -> bool {
        true
    }

    fn literal(&self) -> Option<ScalarValue> {
        self.0.downcast_ref::<Literal>().map(|literal| literal.value().clone())
    }
}

impl Classifier<'_> {
    /// The properties of `expr` and all that it contains.
    #[recursive]
    pub(crate) fn physical(self, expr: &PhysicalExprRef, schema: &Schema) -> Properties {
        let children = expr.children().into_iter().map(|child| self.physical(child, schema));
        self.physical_given(expr, children.collect(), schema)
    }

    /// The same, if those of its `children` are known.
    pub(crate) fn physical_given(
        self,
        expr: &PhysicalExprRef,
        children: Properties,
        schema: &Schema,
    ) -> Properties {
        // A sum can at most fail too, and asking a long one for the type of each part takes quadratic time.
        let adds = |e: &BinaryExpr| matches!(e.op(), Operator::Plus | Operator::Multiply);
        let properties = match children.can_fail && expr.downcast_ref().is_some_and(adds) {
            true => children,
            false => self.physical_node(expr, schema) | children,
        };
        let drops_errors = expr.is::<PrefilterExpr>()
            || Carrier::of_physical(expr).is_some_and(Carrier::drops_errors);
        properties.failing_if(properties.can_fail && !drops_errors)
    }

    /// The properties of the root of `expr` alone.
    pub(crate) fn physical_node<'e>(
        self,
        expr: &'e PhysicalExprRef,
        schema: &'e Schema,
    ) -> Properties {
        let typed = |expr: &'e PhysicalExprRef| Typed(expr, schema);
        if is_free(expr) {
            Properties::CHEAP
        } else if let Some(e) = expr.downcast_ref::<BinaryExpr>() {
            operators::binary(&typed(e.left()), *e.op(), &typed(e.right()))
        } else if let Some(e) = expr.downcast_ref::<NegativeExpr>() {
            operators::negative(&typed(e.arg()))
        } else if let Some(e) = expr.downcast_ref::<LikeExpr>() {
            operators::like(&typed(e.pattern()))
        } else if let Some(e) = expr.downcast_ref::<CastExpr>() {
            operators::cast(&typed(e.expr()), e.cast_type())
        } else if let Some(e) = expr.downcast_ref::<TryCastExpr>() {
            operators::try_cast(&typed(e.expr()), e.cast_type())
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            self.call(call.fun(), &call.args().iter().map(typed).collect::<Vec<_>>())
        } else if let Some(call) = expr.downcast_ref::<HigherOrderFunctionExpr>() {
            self.higher_order_call(call.fun())
        } else if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
            compiled.properties()
        } else if let Some(routine) = expr.downcast_ref::<RoutineExpr>() {
            routine.properties
        } else if expr.is_volatile_node() {
            Properties { barrier: Barrier::Volatile, ..Properties::UNKNOWN }
        } else if let Some(hint) = self.options.type_hint(expr) {
            let properties =
                self.with_hint(Some(hint), Volatility::Immutable, Some(Properties::UNKNOWN));
            let has_constants =
                || expr.children().iter().skip(1).all(|child| child.is::<Literal>());
            let is_total = hint.safety == Some(Safety::CannotFailOnConstants) && has_constants();
            properties.failing_if(properties.can_fail && !is_total)
        } else {
            Properties::UNKNOWN
        }
    }
}

/// Whether the node adds neither cost nor failure to its children.
fn is_free(expr: &PhysicalExprRef) -> bool {
    expr.is::<Column>()
        || expr.is::<Literal>()
        || expr.is::<NotExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr.is::<InListExpr>()
        || expr.is::<CaseExpr>()
        || expr.is::<LambdaExpr>()
        || expr.is::<LambdaVariable>()
        || expr.is::<ScalarSubqueryExpr>()
        || expr.is::<DynamicFilterPhysicalExpr>()
        || expr.is::<PrefilterExpr>()
        || Carrier::of_physical(expr).is_some()
}
