//! Physical expressions as [`Tree`]s.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{
    BinaryExpr, Column, LambdaExpr, LambdaVariable, Literal, NotExpr, lit,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::eval::ShortCircuitExpr;
use crate::functions::{Carrier, Marker};
use crate::tree::{Kind, Leaf, MAX_CHAIN, Top, Tree};

impl Leaf for PhysicalExprRef {
    fn top(self) -> Top<Self> {
        if !is_junction(&self) {
            return Top::Plain(Tree::Leaf(self));
        }
        if let Some(tree) = sealed(&self) {
            return Top::Sealed(tree);
        }
        let mut operands = self.children().into_iter().map(|child| Tree::Leaf(Arc::clone(child)));
        Top::Plain(match self.downcast_ref::<BinaryExpr>().map(BinaryExpr::op) {
            Some(Operator::Or) => Tree::Junction(Kind::Or, operands.collect()),
            Some(_) => Tree::Junction(Kind::And, operands.collect()),
            None => match operands.next().filter(|_| self.is::<NotExpr>()) {
                Some(inner) => Tree::Not(Box::new(inner)),
                None => Tree::Leaf(Arc::clone(&self)),
            },
        })
    }

    fn is_volatile(&self) -> bool {
        contains(self, |node| {
            node.is_volatile_node()
                && Carrier::of_physical(node).is_none()
                && Marker::of_physical(node).is_none()
        })
    }

    fn unbundled(self) -> Self {
        let is_a_bundle = |e: &&BinaryExpr| {
            *e.op() == Operator::IsNotDistinctFrom
                && e.right().eq(&lit(true))
                && is_a_long_junction(e.left())
        };
        self.downcast_ref().filter(is_a_bundle).map(|e| Arc::clone(e.left())).unwrap_or(self)
    }
}

/// The simplifier may have taken some terms out of a bundle.
fn is_a_long_junction(expr: &PhysicalExprRef) -> bool {
    let mut terms = 0;
    let _infallible = expr.apply(|node| {
        let is_an_operator =
            node.downcast_ref::<BinaryExpr>().is_some_and(|e| e.op().is_logic_operator());
        terms += usize::from(!is_an_operator);
        Ok(if is_an_operator { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
    });
    terms > MAX_CHAIN
}

fn sealed(expr: &PhysicalExprRef) -> Option<Tree<PhysicalExprRef>> {
    if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
        return compiled.written().ok();
    }
    Carrier::of_physical(expr)?;
    let shape = expr.children().first()?.downcast_ref::<Literal>().map(Literal::value);
    Tree::from_shape(Carrier::shape(shape), bodies(expr)).ok()
}

/// The lazy arguments of a carrier.
pub(crate) fn bodies(carrier: &PhysicalExprRef) -> impl Iterator<Item = PhysicalExprRef> {
    let lambdas =
        carrier.children().into_iter().filter_map(|child| child.downcast_ref::<LambdaExpr>());
    lambdas.map(|lambda| Arc::clone(lambda.body()))
}

/// Whether `expr` is an AND or OR, in any form, negated or not.
pub(crate) fn is_junction(mut expr: &PhysicalExprRef) -> bool {
    while let Some(not) = expr.downcast_ref::<NotExpr>() {
        expr = not.arg();
    }
    match expr.downcast_ref::<BinaryExpr>() {
        Some(binary) => matches!(binary.op(), Operator::And | Operator::Or),
        None => {
            expr.downcast_ref().is_some_and(ShortCircuitExpr::is_junction)
                || Carrier::of_physical(expr).is_some_and(Carrier::is_junction)
        }
    }
}

pub(crate) fn is_try(node: &PhysicalExprRef) -> bool {
    Carrier::of_physical(node).is_some_and(Carrier::is_try)
}

pub(crate) fn is_async_call(node: &PhysicalExprRef) -> bool {
    node.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.fun().as_async().is_some())
}

pub(crate) fn contains(
    expr: &PhysicalExprRef,
    is_wanted: impl Fn(&PhysicalExprRef) -> bool,
) -> bool {
    let (mut next, mut waiting) = (Some(expr), Vec::new());
    while let Some(node) = next {
        if is_wanted(node) {
            return true;
        }
        waiting.extend(node.children());
        next = waiting.pop();
    }
    false
}

/// `expr` with another expression in place of each column.
pub(crate) fn replace_columns(
    expr: PhysicalExprRef,
    replacement: impl Fn(&Column) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let replaced = expr.transform_up(|node| {
        Ok(node.downcast_ref().map(&replacement).map_or(Transformed::no(node), Transformed::yes))
    });
    replaced.data()
}

/// They are numbered after the columns, so an expression that has some cannot simply change its input.
pub(crate) fn has_lambda_variables(expr: &PhysicalExprRef) -> bool {
    contains(expr, |node| node.is::<LambdaVariable>())
}

/// `expr` for an input that has `more` columns than the one that it was written for.
pub(crate) fn shift_lambda_variables(
    expr: PhysicalExprRef,
    more: usize,
) -> Result<PhysicalExprRef> {
    let shifted = expr.transform_up(|node| {
        let Some(variable) = node.downcast_ref::<LambdaVariable>() else {
            return Ok(Transformed::no(node));
        };
        let variable = LambdaVariable::new(variable.index() + more, Arc::clone(variable.field()));
        Ok(Transformed::yes(Arc::new(variable) as _))
    });
    shifted.data()
}
