//! Describes logical expressions to the classifier.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Subquery};
use recursive::recursive;

use super::Classifier;
use super::operators::{self, Operand};
use crate::functions::Carrier;
use crate::learn::Traits;

struct Typed<'a>(&'a Expr, &'a DFSchema);

impl Operand for Typed<'_> {
    #[recursive]
    fn data_type(&self) -> Option<DataType> {
        // `get_type` builds a whole field, name and all, which would be most of our planning time.
        match self.0 {
            Expr::Column(column) => return self.1.data_type(column).ok().cloned(),
            Expr::Literal(value, _) => return Some(value.data_type()),
            Expr::Cast(cast) => return Some(cast.field.data_type().clone()),
            Expr::BinaryExpr(e) if e.op.is_numerical_operators() => {
                let [left, right] =
                    [&e.left, &e.right].map(|operand| Typed(operand, self.1).data_type());
                if left == right && left.as_ref().is_some_and(|t| t.is_integer() || t.is_floating())
                {
                    return left;
                }
            }
            _ => {}
        }
        self.0.get_type(self.1).ok()
    }

    fn literal(&self) -> Option<ScalarValue> {
        match self.0 {
            Expr::Literal(value, _) => Some(value.clone()),
            // Type coercion wraps literals, and constants are folded later.
            Expr::Cast(cast) => cast.expr.as_literal()?.cast_to(cast.field.data_type()).ok(),
            _ => None,
        }
    }
}

impl Classifier<'_> {
    /// The traits of `expr` and all that it contains.
    #[recursive]
    pub(crate) fn logical(self, expr: &Expr, schema: &DFSchema) -> Traits {
        let mut traits = self.logical_node(expr, schema);
        let _infallible = expr.apply_children(|child| {
            traits = traits | self.logical(child, schema);
            Ok(TreeNodeRecursion::Continue)
        });
        let drops_errors = Carrier::of(expr).is_some_and(Carrier::drops_errors);
        traits.failing_if(traits.can_fail && !drops_errors)
    }

    /// The traits of the root of `expr` alone.
    pub(crate) fn logical_node<'e>(self, expr: &'e Expr, schema: &'e DFSchema) -> Traits {
        let typed = |expr: &'e Expr| Typed(expr, schema);
        match expr {
            Expr::Column(_)
            | Expr::Literal(..)
            | Expr::Alias(_)
            | Expr::ScalarVariable(..)
            | Expr::Placeholder(_)
            | Expr::OuterReferenceColumn(..)
            | Expr::Lambda(_)
            | Expr::LambdaVariable(_)
            | Expr::Not(_)
            | Expr::Negative(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::IsTrue(_)
            | Expr::IsFalse(_)
            | Expr::IsUnknown(_)
            | Expr::IsNotTrue(_)
            | Expr::IsNotFalse(_)
            | Expr::IsNotUnknown(_)
            | Expr::Case(_)
            | Expr::GroupingSet(_)
            | Expr::AggregateFunction(_)
            | Expr::WindowFunction(_) => Traits::CHEAP,
            Expr::BinaryExpr(e) => operators::binary(&typed(&e.left), e.op, &typed(&e.right)),
            Expr::Between(e) => {
                operators::comparison(&typed(&e.expr), &typed(&e.low))
                    | operators::comparison(&typed(&e.expr), &typed(&e.high))
            }
            Expr::InList(e) => e.list.first().map_or(Traits::CHEAP, |first| {
                operators::comparison(&typed(&e.expr), &typed(first))
            }),
            Expr::Like(e) => operators::like(&typed(&e.pattern)),
            Expr::Cast(e) => operators::cast(&typed(&e.expr), e.field.data_type()),
            Expr::TryCast(e) => operators::try_cast(&typed(&e.expr), e.field.data_type()),
            Expr::ScalarFunction(call) => {
                self.call(&call.func, &call.args.iter().map(typed).collect::<Vec<_>>())
            }
            Expr::HigherOrderFunction(_) if Carrier::of(expr).is_some() => Traits::CHEAP,
            Expr::HigherOrderFunction(call) => {
                self.with_hints(call.func.name(), call.func.signature().volatility, None)
            }
            Expr::ScalarSubquery(subquery) => self.subquery(subquery),
            Expr::Exists(e) => self.subquery(&e.subquery),
            Expr::InSubquery(e) => self.subquery(&e.subquery),
            Expr::SetComparison(e) => self.subquery(&e.subquery),
            _ => Traits::EXPENSIVE.failing_if(true),
        }
    }

    /// Only the conditions that read the outer row depend on the outer query's guards.
    fn subquery(self, subquery: &Subquery) -> Traits {
        let fails_on_outer_row = |plan: &LogicalPlan| {
            let LogicalPlan::Filter(filter) = plan else { return Ok(false) };
            Ok(split_conjunction(&filter.predicate).into_iter().any(|conjunct| {
                conjunct.contains_outer()
                    && !self.logical(conjunct, filter.input.schema()).is_safe()
            }))
        };
        let is_correlated = !subquery.outer_ref_columns.is_empty();
        Traits::CHEAP.failing_if(
            is_correlated && subquery.subquery.exists(fails_on_outer_row).unwrap_or(true),
        )
    }
}
