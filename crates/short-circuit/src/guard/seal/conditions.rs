//! Rewrites of a condition that is about to be sealed, so that it loses nothing by it.
//!
//! ```text
//! CASE WHEN g THEN f ELSE false END    ->   g AND f
//! (a AND g) OR (b AND g)               ->   g AND (a OR b)
//! (g OR f) AND g                       ->   g
//! ```

use datafusion::common::{Result, ScalarValue};
use datafusion_expr::{Case, Expr, lit};
use recursive::recursive;

use super::Sealer;
use super::conjuncts::is_subquery;
use super::normal_form::{factored, junction};
use crate::rewrite::logical::{contains, equates_columns, is_async_call};
use crate::tree::{Context, Kind, Tree};

impl Sealer<'_> {
    /// `tree` with an AND in place of each CASE that [means one](is_guarded_condition).
    #[recursive]
    pub(crate) fn with_lazy_conditions(
        &self,
        tree: Tree<Expr>,
        context: Context,
    ) -> Result<Tree<Expr>> {
        Ok(match tree {
            Tree::Junction(kind, arguments) => {
                let context = kind.inner_context(context);
                let arguments =
                    arguments.into_iter().map(|a| self.with_lazy_conditions(a, context));
                Tree::Junction(kind, arguments.collect::<Result<_>>()?)
            }
            Tree::Not(inner) => {
                Tree::Not(Box::new(self.with_lazy_conditions(*inner, Context::Value)?))
            }
            // The usual workaround, `CASE WHEN g THEN f ELSE false END`, keeps its pushdown.
            Tree::Leaf(Expr::Case(case))
                if context == Context::Truth && is_guarded_condition(&case) =>
            {
                let parts = case.when_then_expr.into_iter().flat_map(|(when, then)| [*when, *then]);
                let conjunction = Tree::Junction(Kind::Where, parts.map(Tree::Leaf).collect());
                self.with_lazy_conditions(conjunction.flatten(context), context)?
            }
            leaf => leaf,
        })
    }
}

/// Whether `case` is true exactly where its one condition and that value both are.
pub(crate) fn is_guarded_condition(case: &Case) -> bool {
    let is_not_true =
        |value: &Expr| *value == lit(false) || value.as_literal().is_some_and(ScalarValue::is_null);
    case.expr.is_none()
        && case.when_then_expr.len() == 1
        && case.else_expr.as_deref().is_none_or(is_not_true)
}

/// `(a AND g) OR (b AND g)` as `g AND (a OR b)`, for each safe `g`. The simplifier does this to
/// find join keys, and cannot once the OR is sealed. A pinned `g` comes out behind its guards.
pub(crate) fn with_common_guards_first(tree: Tree<Expr>, sealer: &Sealer) -> Tree<Expr> {
    let is_traceless =
        |tree: &Tree<Expr>| tree.leaves().all(|leaf| sealer.properties(leaf).is_traceless());
    let mut conjuncts = Vec::new();
    let mut written = tree.into_conjuncts().into_iter().peekable();
    while let Some(conjunct) = written.next() {
        let Tree::Junction(Kind::Or, branches) = &conjunct else {
            conjuncts.push(conjunct);
            continue;
        };
        let mut neighbours = conjuncts.last().into_iter().chain(written.peek());
        if neighbours.any(|other| branches.contains(other) && is_traceless(other))
            && !conjunct.is_volatile()
        {
            continue;
        }
        let mut branches: Vec<Vec<_>> =
            branches.iter().cloned().map(Tree::into_conjuncts).collect();
        // What can fail stays behind a pinned call, which may be its guard.
        let may_lead = |part: &Tree<Expr>, branch: &[Tree<Expr>]| {
            let can_fail = |leaf: &Expr| {
                sealer.properties(leaf).can_fail
                    || leaf.column_refs().into_iter().any(|column| sealer.can_fail_below(column))
            };
            branch.iter().take_while(|&other| other != part).all(is_traceless)
                || !part.leaves().any(can_fail)
        };
        let is_common = |part: &&Tree<Expr>| {
            is_traceless(part)
                && branches.iter().all(|branch| branch.contains(part) && may_lead(part, branch))
        };
        let common: Vec<_> = branches[0].iter().filter(is_common).cloned().collect();
        branches.iter_mut().for_each(|branch| branch.retain(|part| !common.contains(part)));

        // Factoring copies parts of the OR into new guards. A subquery would not stay behind those,
        // and an async call would be made twice.
        let comes_out = |leaf: &Expr| {
            let leaf = Tree::Leaf(leaf.clone());
            branches.iter().all(|branch| branch.contains(&leaf))
        };
        let can_be_moved = !conjunct.leaves().any(|leaf| {
            contains(leaf, is_subquery)
                || leaf.contains_outer()
                || (contains(leaf, is_async_call) && !comes_out(leaf))
        });
        let has_equality = |or: &Tree<Expr>| or.leaves().any(equates_columns);
        let parts = |or| if can_be_moved && has_equality(&or) { factored(or) } else { vec![or] };

        if conjunct.is_volatile() || is_traceless(&conjunct) {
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
