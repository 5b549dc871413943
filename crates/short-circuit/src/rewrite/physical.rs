//! Physical expressions as [`Tree`]s.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{BinaryExpr, LambdaExpr, LikeExpr, Literal, NotExpr};

use crate::eval::{Pattern, ShortCircuitExpr};
use crate::functions::Carrier;
use crate::tree::{Kind, Leaf, Top, Tree};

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
        contains(self, |node| node.is_volatile_node() && Carrier::of_physical(node).is_none())
    }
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
            expr.is::<ShortCircuitExpr>()
                || Carrier::of_physical(expr).is_some_and(Carrier::is_junction)
        }
    }
}

pub(crate) fn contains(
    expr: &PhysicalExprRef,
    is_wanted: impl Fn(&PhysicalExprRef) -> bool,
) -> bool {
    expr.exists(|node| Ok(is_wanted(node))).unwrap_or_default()
}

/// A LIKE, ILIKE or regex match against a constant.
pub(crate) struct PatternMatch<'a> {
    pub subject: &'a PhysicalExprRef,
    pub pattern: Pattern,
    pub is_negated: bool,
}

impl<'a> PatternMatch<'a> {
    pub(crate) fn of(expr: &'a PhysicalExprRef) -> Option<Self> {
        use Operator::*;
        let (subject, text, is_like, ignores_case, is_negated) = match expr
            .downcast_ref::<LikeExpr>()
        {
            Some(like) => {
                (like.expr(), like.pattern(), true, like.case_insensitive(), like.negated())
            }
            None => {
                let binary = expr.downcast_ref::<BinaryExpr>()?;
                let op = binary.op();
                let is_like = matches!(op, LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch);
                if !is_like
                    && !matches!(op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
                {
                    return None;
                }
                let ignores_case =
                    matches!(op, ILikeMatch | NotILikeMatch | RegexIMatch | RegexNotIMatch);
                let is_negated =
                    matches!(op, NotLikeMatch | NotILikeMatch | RegexNotMatch | RegexNotIMatch);
                (binary.left(), binary.right(), is_like, ignores_case, is_negated)
            }
        };
        let text = text.downcast_ref::<Literal>()?.value().try_as_str()??;
        let pattern = match is_like {
            true => Pattern::like(text, ignores_case),
            // An invalid regex is left to Arrow, for DataFusion's own error.
            false => regex_syntax::parse(text).ok().map(|_| Pattern::regex(text, ignores_case))?,
        };
        Some(Self { subject, pattern, is_negated })
    }
}
