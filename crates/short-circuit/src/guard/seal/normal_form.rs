//! The simplifier's rules for AND, OR and NOT, in forms that keep the written order.
//!
//! The simplifier cannot look into a carrier, so without these a sealed OR would hide a join's key.
//! With `key` for `CAST(a.n AS INT) = b.id`:
//!
//! ```text
//! 1 = 0 OR key                      ->  key
//! (key AND p) OR (key AND q)        ->  key AND (p OR q)
//! (p AND key) OR (q AND key AND r)  ->  (p OR q) AND key AND (p OR (q AND r))
//! ```

use datafusion::common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, Operator, lit};
use recursive::recursive;

use crate::tree::{Context, Kind, Tree};

/// `tree` without the constants that decide nothing, or NULL where only truth matters.
///
/// A constant that decides stays, since what is written before it may still raise.
#[recursive]
pub(super) fn without_constants(tree: Tree<Expr>, context: Context) -> Tree<Expr> {
    let (kind, arguments) = match tree {
        Tree::Junction(kind, arguments) => (kind, arguments),
        Tree::Not(inner) => return Tree::Not(Box::new(without_constants(*inner, Context::Value))),
        leaf => return leaf,
    };
    let context = kind.inner_context(context);
    let is_idle = |argument: &Tree<Expr>| match argument {
        Tree::Leaf(Expr::Literal(value, _)) if value.is_null() => {
            kind == Kind::Or && context == Context::Truth
        }
        Tree::Leaf(Expr::Literal(ScalarValue::Boolean(Some(value)), _)) => {
            *value != (kind == Kind::Or)
        }
        _ => false,
    };
    let arguments = arguments.into_iter().map(|argument| without_constants(argument, context));
    junction(kind, arguments.filter(|argument| !is_idle(argument)).collect())
}

/// The conjuncts of an OR of which only the truth matters, with what is common to its branches taken
/// out. Nothing runs on a row that it would not see as written.
pub(crate) fn factored(or: Tree<Expr>) -> Vec<Tree<Expr>> {
    let Tree::Junction(Kind::Or, written) = &or else { return vec![or] };
    if or.is_volatile() {
        return vec![or];
    }
    let mut branches: Vec<Vec<_>> = written.iter().cloned().map(Tree::into_conjuncts).collect();
    let is_common = |part: &&Tree<Expr>| branches.iter().all(|branch| branch.contains(part));
    let common: Vec<_> = branches.iter().take(1).flatten().filter(is_common).cloned().collect();
    if common.is_empty() {
        return vec![or];
    }
    // An empty branch is true, and so is an OR that has one.
    let any = |branches: Vec<Vec<Tree<Expr>>>| {
        let is_true = branches.iter().any(Vec::is_empty);
        let branches = branches.into_iter().map(|branch| junction(Kind::Where, branch));
        (!is_true).then(|| junction(Kind::Or, branches.collect()))
    };
    let mut conjuncts = Vec::new();
    for part in common {
        let before = |branch: &Vec<_>| branch.iter().take_while(|p| **p != part).cloned().collect();
        conjuncts.extend(any(branches.iter().map(before).collect()));
        branches.iter_mut().for_each(|branch| branch.retain(|other| *other != part));
        conjuncts.push(part);
    }
    conjuncts.extend(any(branches));
    conjuncts
}

/// `NOT tree`, by De Morgan's laws.
#[recursive]
pub(crate) fn negated(tree: Tree<Expr>) -> Tree<Expr> {
    match tree {
        Tree::Not(inner) => *inner,
        Tree::Junction(kind @ (Kind::And | Kind::Or), arguments) => {
            let opposite = if kind == Kind::Or { Kind::And } else { Kind::Or };
            Tree::Junction(opposite, arguments.into_iter().map(negated).collect())
        }
        Tree::Leaf(Expr::BinaryExpr(e))
            if matches!(e.op, Operator::NotEq | Operator::IsDistinctFrom) =>
        {
            let op =
                if e.op == Operator::NotEq { Operator::Eq } else { Operator::IsNotDistinctFrom };
            Tree::Leaf(Expr::BinaryExpr(BinaryExpr { op, ..e }))
        }
        Tree::Leaf(leaf) => Tree::Leaf(Expr::Not(Box::new(leaf))),
        other => Tree::Not(Box::new(other)),
    }
}

/// A junction of `arguments`, or the only one itself.
pub(super) fn junction(kind: Kind, arguments: Vec<Tree<Expr>>) -> Tree<Expr> {
    match <[_; 1]>::try_from(arguments) {
        Ok([only]) => only,
        Err(none) if none.is_empty() => Tree::Leaf(lit(kind != Kind::Or)),
        Err(several) => Tree::Junction(kind, several),
    }
}
