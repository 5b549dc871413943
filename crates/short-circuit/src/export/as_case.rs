//! Spells a sealed AND or OR as a CASE, the one construct that SQL evaluates lazily.
//!
//! ```text
//! WHERE x <> 0 AND 10 / x > 1   ->   x <> 0 AND CASE true WHEN x <> 0 THEN 10 / x > 1 ELSE false END
//! SELECT x = 0 OR 10 / x > 1    ->   CASE true WHEN x = 0 THEN true ELSE x = 0 OR 10 / x > 1 END
//! ```
//!
//! It has an operand because DataFusion 55 would turn `CASE WHEN` back into AND and OR.

use datafusion::common::{Result, ScalarValue};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Case, Expr, lit};
use recursive::recursive;

use super::Exporter;
use crate::functions::Carrier;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::repeatable::can_be_repeated;
use crate::tree::{Context, Kind, Leaf, Top, Tree};

impl Exporter<'_> {
    /// `expr` is an AND or OR, sealed or not.
    pub(super) fn junction(self, expr: Expr, context: Context) -> Result<Expr> {
        if split_conjunction(&expr).into_iter().any(is_sealed_filter) {
            return self.filter(expr);
        }
        match expr.top() {
            Top::Sealed(tree) => self.lazy(tree, context),
            Top::Plain(tree) => {
                let context = if matches!(tree, Tree::Not(_)) { Context::Value } else { context };
                let tree = tree.try_map(&mut |operand| self.expr(operand, context))?;
                Ok(match tree {
                    // What is left of a prefilter.
                    Tree::Junction(Kind::And, mut operands) => {
                        operands.retain(|operand| *operand != Tree::Leaf(lit(true)));
                        Tree::Junction(Kind::And, operands)
                    }
                    other => other,
                }
                .into_plain())
            }
        }
    }

    /// The safe conjuncts stay in sight, for the receiver's indexes. They all guard the others.
    fn filter(self, predicate: Expr) -> Result<Expr> {
        let (sealed, safe): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(is_sealed_filter);
        let mut pinned =
            Tree::open(conjunction(sealed).unwrap_or(lit(true)), Context::Truth).into_conjuncts();
        let guards = safe.iter().filter(|c| can_be_repeated(c) && !contains(c, is_subquery));
        let guards: Vec<Expr> = guards.cloned().collect();
        // The seal says which rows a volatile conjunct sees.
        if !pinned.iter().any(Tree::is_volatile) {
            let opened: Vec<_> =
                guards.iter().map(|g| Tree::open(g.clone(), Context::Truth)).collect();
            pinned.retain(|conjunct| !opened.contains(conjunct));
            let guard = conjunction(guards).filter(|_| !pinned.is_empty());
            pinned.splice(0..0, guard.map(Tree::Leaf));
        }
        let safe = safe.into_iter().map(|conjunct| self.expr(conjunct, Context::Truth));
        let all = safe.chain([self.lazy(Tree::Junction(Kind::Where, pinned), Context::Truth)]);
        let all = all.collect::<Result<Vec<_>>>()?.into_iter().filter(|c| *c != lit(true));
        Ok(conjunction(all).unwrap_or(lit(true)))
    }

    #[recursive]
    fn lazy(self, tree: Tree<Expr>, context: Context) -> Result<Expr> {
        let is_volatile = tree.is_volatile();
        let (kind, arguments) = match tree {
            Tree::Leaf(leaf) => return self.expr(leaf, context),
            Tree::Not(inner) => return Ok(Expr::Not(Box::new(self.lazy(*inner, Context::Value)?))),
            Tree::Junction(Kind::And, arguments) if context == Context::Truth => {
                (Kind::Where, arguments)
            }
            Tree::Junction(kind, arguments) => (kind, arguments),
        };
        let sizes: Vec<usize> =
            arguments.iter().map(|argument| argument.leaves().count()).collect();
        let context = kind.inner_context(context);
        let arguments = arguments.into_iter().map(|argument| self.lazy(argument, context));
        let mut arguments = arguments.collect::<Result<Vec<_>>>()?;
        if context == Context::Truth {
            arguments.retain(|argument| kind == Kind::Or || *argument != lit(true));
            return Ok(for_truth(kind, arguments));
        }
        // To tell NULL from false, an argument is written twice. A volatile one must not be.
        if is_volatile {
            return Ok(plain(kind, arguments));
        }
        // Nor is the largest, or a deep nest would double at each level.
        let largest = (0..sizes.len()).max_by_key(|&i| sizes[i]).filter(|&i| i + 1 < sizes.len());
        if let Some(largest) = largest {
            let rest = for_value(kind, arguments.split_off(largest + 1));
            let (decides, unknown) = (kind == Kind::Or, lit(ScalarValue::Boolean(None)));
            let branches = [(lit(decides), lit(decides)), (lit(!decides), rest.clone())];
            let first = arguments.pop().unwrap_or_default();
            arguments.push(case(first, branches, plain(kind, vec![unknown, rest])));
        }
        Ok(for_value(kind, arguments))
    }
}

fn is_sealed_filter(conjunct: &Expr) -> bool {
    let Expr::HigherOrderFunction(call) = conjunct else { return false };
    Carrier::of(conjunct).is_some_and(Carrier::is_junction)
        && Carrier::shape(call.args.first().and_then(Expr::as_literal)).starts_with("where")
}

/// An expression that is true where the junction is.
fn for_truth(kind: Kind, mut arguments: Vec<Expr>) -> Expr {
    let last = arguments.pop().unwrap_or(lit(kind != Kind::Or));
    match (kind, &arguments[..]) {
        (_, []) => last,
        (Kind::Or, _) => case(lit(true), arguments.into_iter().map(|a| (a, lit(true))), last),
        (_, [guard]) => case(lit(true), [(guard.clone(), last)], lit(false)),
        _ => case(lit(true), arguments.into_iter().map(|a| (a.is_not_true(), lit(false))), last),
    }
}

/// An expression with the junction's value, NULL included.
fn for_value(kind: Kind, arguments: Vec<Expr>) -> Expr {
    let decides = lit(kind == Kind::Or);
    let earlier = arguments.split_last().map_or(&[][..], |(_, earlier)| earlier);
    let branches: Vec<_> = earlier.iter().map(|a| (a.clone(), decides.clone())).collect();
    let whole = plain(kind, arguments);
    if branches.is_empty() { whole } else { case(decides, branches, whole) }
}

fn plain(kind: Kind, arguments: Vec<Expr>) -> Expr {
    Tree::Junction(kind, arguments.into_iter().map(Tree::Leaf).collect()).into_plain()
}

fn case(operand: Expr, branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Expr) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(Some(Box::new(operand)), branches.collect(), Some(Box::new(otherwise))))
}
