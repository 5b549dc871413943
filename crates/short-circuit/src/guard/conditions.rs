//! Rewrites of a condition that is about to be sealed, so that it loses nothing by it.
//!
//! ```text
//! CASE WHEN g THEN f ELSE false END    ->   g AND f
//! (a AND g) OR (b AND g)               ->   g AND (a OR b)
//! g OR f IN (SELECT ...)               ->   g OR after(f, or_null(f) IN (SELECT ...))
//! ```

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::{Case, Expr, Operator, lit};
use recursive::recursive;

use super::conjuncts::is_subquery;
use super::join_keys::or_null;
use super::normal_form::{factored, junction};
use super::sealer::Sealer;
use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_async_call};
use crate::tree::{Context, Kind, Tree};

impl Sealer<'_> {
    /// Rewrites the leaves that DataFusion would not evaluate lazily. `is_nested` is whether
    /// `tree` stands under an OR or a NOT, where a filter of its own cannot guard it.
    #[recursive]
    pub(crate) fn with_lazy_conditions(
        &self,
        tree: Tree<Expr>,
        context: Context,
        is_nested: bool,
    ) -> Result<Tree<Expr>> {
        Ok(match tree {
            Tree::Junction(kind, arguments) => {
                let (context, is_nested) =
                    (kind.inner_context(context), is_nested || kind != Kind::Where);
                let arguments =
                    arguments.into_iter().map(|a| self.with_lazy_conditions(a, context, is_nested));
                Tree::Junction(kind, arguments.collect::<Result<_>>()?)
            }
            Tree::Not(inner) => {
                Tree::Not(Box::new(self.with_lazy_conditions(*inner, Context::Value, true)?))
            }
            // The usual workaround, `CASE WHEN g THEN f ELSE false END`, keeps its pushdown.
            Tree::Leaf(Expr::Case(case))
                if context == Context::Truth && is_guarded_condition(&case) =>
            {
                let parts = case.when_then_expr.into_iter().flat_map(|(when, then)| [*when, *then]);
                let conjunction = Tree::Junction(Kind::Where, parts.map(Tree::Leaf).collect());
                self.with_lazy_conditions(conjunction.flatten(context), context, is_nested)?
            }
            Tree::Leaf(leaf) => {
                let is_plain_in = matches!(leaf, Expr::InSubquery(_));
                Tree::Leaf(if is_nested || !is_plain_in {
                    self.with_lazy_operands(leaf)?
                } else {
                    leaf
                })
            }
        })
    }

    /// The operand of an IN becomes a join key, computed for every row. So the key drops its
    /// errors, and the operand is evaluated once more in its written place to raise them.
    fn with_lazy_operands(&self, leaf: Expr) -> Result<Expr> {
        let rewritten = leaf.transform_up(|node| {
            let Expr::InSubquery(mut test) = node else { return Ok(Transformed::no(node)) };
            let traits = self.traits(&test.expr);
            if !traits.can_fail || traits.is_volatile() || contains(&test.expr, is_async_call) {
                return Ok(Transformed::no(Expr::InSubquery(test)));
            }
            let operand = test.expr.as_ref().clone();
            *test.expr = or_null(*test.expr, self.filters());
            Ok(Transformed::yes(
                Marker::After.function().call(vec![operand, Expr::InSubquery(test)]),
            ))
        });
        rewritten.data()
    }
}

fn is_guarded_condition(case: &Case) -> bool {
    let is_not_true =
        |value: &Expr| *value == lit(false) || value.as_literal().is_some_and(ScalarValue::is_null);
    case.expr.is_none()
        && case.when_then_expr.len() == 1
        && case.else_expr.as_deref().is_none_or(is_not_true)
}

/// `(a AND g) OR (b AND g)` as `g AND (a OR b)`, for each safe `g`. The simplifier does this to
/// find join keys, and cannot once the OR is sealed. A risky `g` comes out behind its guards.
pub(crate) fn with_common_guards_first(tree: Tree<Expr>, sealer: &Sealer) -> Tree<Expr> {
    let is_safe = |tree: &Tree<Expr>| tree.leaves().all(|leaf| sealer.traits(leaf).is_safe());
    let mut conjuncts = Vec::new();
    for conjunct in tree.into_conjuncts() {
        let Tree::Junction(Kind::Or, branches) = &conjunct else {
            conjuncts.push(conjunct);
            continue;
        };
        let mut branches: Vec<Vec<_>> =
            branches.iter().cloned().map(Tree::into_conjuncts).collect();
        let is_common = |part: &&Tree<Expr>| {
            branches.iter().all(|branch| branch.contains(part)) && is_safe(part)
        };
        let common: Vec<_> = branches[0].iter().filter(is_common).cloned().collect();
        branches.iter_mut().for_each(|branch| branch.retain(|part| !common.contains(part)));

        // A subquery would not stay behind the guards that are made for it, and an async call
        // that stays in the OR would be copied into them.
        let comes_out = |leaf: &Expr| {
            let leaf = Tree::Leaf(leaf.clone());
            branches.iter().all(|branch| branch.contains(&leaf))
        };
        let can_be_moved = !conjunct.leaves().any(|leaf| {
            contains(leaf, is_subquery)
                || leaf.contains_outer()
                || (contains(leaf, is_async_call) && !comes_out(leaf))
        });
        let has_equality = |or: &Tree<Expr>| {
            let is_equality = |leaf: &Expr| {
                matches!(leaf, Expr::BinaryExpr(e)
                    if matches!(e.op, Operator::Eq | Operator::IsNotDistinctFrom)
                        && e.left.any_column_refs() && e.right.any_column_refs())
            };
            or.leaves().any(is_equality)
        };
        let parts = |or| if can_be_moved && has_equality(&or) { factored(or) } else { vec![or] };

        if conjunct.is_volatile() || is_safe(&conjunct) {
            conjuncts.push(conjunct);
        } else if common.is_empty() {
            conjuncts.extend(parts(conjunct));
        } else if branches.iter().any(Vec::is_empty) {
            // That branch decides every row that passes the common guards.
            conjuncts.extend(common);
        } else {
            conjuncts.extend(common);
            let branches = branches.into_iter().map(|branch| Tree::Junction(Kind::Where, branch));
            conjuncts.extend(parts(Tree::Junction(Kind::Or, branches.collect())));
        }
    }
    junction(Kind::Where, conjuncts)
}
