//! Describes logical expressions to the classifier.

use std::borrow::Borrow;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{Expr, LogicalPlan, Subquery};
use recursive::recursive;

use super::operand::Operand;
use super::types::{of_operator, type_of};
use super::{Classifier, operators};
use crate::functions::Carrier;
use crate::learn::Properties;

struct Typed<'a> {
    expr: &'a Expr,
    schema: &'a DFSchema,
    /// Its type, if that has been worked out along the way.
    known: Option<DataType>,
}

impl Operand for Typed<'_> {
    fn data_type(&self) -> Option<DataType> {
        self.known.clone().or_else(|| type_of(self.expr, self.schema))
    }

    fn literal(&self) -> Option<ScalarValue> {
        match self.expr {
            Expr::Literal(value, _) => Some(value.clone()),
            // Type coercion wraps literals, and constants are folded later.
            Expr::Cast(cast) => cast.expr.as_literal()?.cast_to(cast.field.data_type()).ok(),
            _ => None,
        }
    }
}

impl Classifier<'_> {
    /// The properties of `expr` and all that it contains.
    pub(crate) fn logical(self, expr: &Expr, schema: &DFSchema) -> Properties {
        let properties = Self::new(self.options).judged(expr, schema).0;
        if self.pins_errors && properties.can_fail {
            properties | Properties::PINNED
        } else {
            properties
        }
    }

    /// Whether `expr` leaves a trace. Only a call can, so most need no `schema` to tell.
    pub(crate) fn leaves_a_trace<S: Borrow<DFSchema>>(
        self,
        expr: &Expr,
        schema: impl FnOnce() -> S,
    ) -> bool {
        let is_plain = |node: &Expr| {
            matches!(
                node,
                Expr::Column(_) | Expr::Literal(..) | Expr::Cast(_) | Expr::BinaryExpr(_)
            )
        };
        let has_a_call = expr.exists(|node| Ok(!is_plain(node))).unwrap_or(true);
        (has_a_call || self.pins_errors) && self.logical(expr, schema().borrow()).leaves_a_trace()
    }

    /// Hands each operator's type up, or a long sum would take time quadratic in its length.
    #[recursive]
    fn judged<'e>(self, expr: &'e Expr, schema: &'e DFSchema) -> (Properties, Typed<'e>) {
        let Expr::BinaryExpr(e) = expr else {
            return (self.with_children(expr, schema), Typed { expr, schema, known: None });
        };
        let (left_properties, mut left) = self.judged(&e.left, schema);
        let (right_properties, mut right) = self.judged(&e.right, schema);
        let mut known = None;
        if e.op.is_numerical_operators() {
            (left.known, right.known) = (left.data_type(), right.data_type());
            let types = left.known.as_ref().zip(right.known.as_ref());
            known = types.and_then(|(left, right)| of_operator(left, e.op, right));
        }
        let properties =
            operators::binary(&left, e.op, &right) | left_properties | right_properties;
        (properties, Typed { expr, schema, known })
    }

    fn with_children(self, expr: &Expr, schema: &DFSchema) -> Properties {
        let mut properties = self.logical_node(expr, schema);
        let _infallible = expr.apply_children(|child| {
            if child.as_literal().is_none() {
                properties = properties | self.logical(child, schema);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        let drops_errors = Carrier::of(expr).is_some_and(Carrier::drops_errors);
        properties.failing_if(properties.can_fail && !drops_errors)
    }

    /// The properties of the root of `expr` alone.
    pub(crate) fn logical_node<'e>(self, expr: &'e Expr, schema: &'e DFSchema) -> Properties {
        let typed = |expr: &'e Expr| Typed { expr, schema, known: None };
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
            | Expr::WindowFunction(_) => Properties::CHEAP,
            Expr::BinaryExpr(e) => operators::binary(&typed(&e.left), e.op, &typed(&e.right)),
            Expr::Between(e) => {
                operators::comparison(&typed(&e.expr), &typed(&e.low))
                    | operators::comparison(&typed(&e.expr), &typed(&e.high))
            }
            Expr::InList(e) => e.list.first().map_or(Properties::CHEAP, |first| {
                operators::comparison(&typed(&e.expr), &typed(first))
            }),
            Expr::Negative(e) => operators::negative(&typed(e)),
            Expr::Like(e) => operators::like(&typed(&e.pattern)),
            Expr::Cast(e) => operators::cast(&typed(&e.expr), e.field.data_type()),
            Expr::TryCast(e) => operators::try_cast(&typed(&e.expr), e.field.data_type()),
            Expr::ScalarFunction(call) => {
                let properties =
                    self.call(&call.func, &call.args.iter().map(typed).collect::<Vec<_>>());
                // What is safe gets copied and pushed down. Only the evaluator may move a paid call.
                if properties.is_paid { properties | Properties::UNKNOWN } else { properties }
            }
            Expr::HigherOrderFunction(_) if Carrier::of(expr).is_some() => Properties::CHEAP,
            Expr::HigherOrderFunction(call) => self.higher_order_call(&call.func),
            Expr::ScalarSubquery(subquery) => self.correlated(subquery),
            Expr::Exists(e) => self.correlated(&e.subquery),
            Expr::InSubquery(e) => self.correlated(&e.subquery),
            Expr::SetComparison(e) => self.correlated(&e.subquery),
            _ => Properties::EXPENSIVE.failing_if(true),
        }
    }

    fn correlated(self, subquery: &Subquery) -> Properties {
        match subquery.outer_ref_columns.is_empty() {
            true => Properties::CHEAP,
            false => self.subquery(&subquery.subquery),
        }
    }

    /// Only what runs on correlated rows depends on the outer query's guards.
    pub(crate) fn subquery(self, plan: &LogicalPlan) -> Properties {
        if self.correlation(plan) == Some(true) {
            Properties::PINNED.failing_if(true)
        } else {
            Properties::CHEAP
        }
    }

    /// If `plan` reads the outer row, whether something that leaves a trace runs at that point or after it.
    #[recursive]
    fn correlation(self, plan: &LogicalPlan) -> Option<bool> {
        let inputs = plan.inputs();
        let below = inputs.iter().filter_map(|input| self.correlation(input)).max();
        if below == Some(true) || (below.is_none() && !plan.contains_outer_reference()) {
            return below;
        }
        let schema = merge_schema(&inputs);
        Some(plan.expressions().iter().any(|expr| self.logical(expr, &schema).leaves_a_trace()))
    }
}
