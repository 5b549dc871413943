//! Small expressions that keep a pinned call from some rows, where no carrier can stand.

use datafusion::common::tree_node::TreeNode;
use datafusion_expr::{Case, Expr, lit};

use super::conjuncts::{Conjunct, Conjuncts, guards_first};
use crate::functions::{Carrier, Marker};

/// `CASE WHEN condition THEN value END`, unless that is what `value` already is.
pub(crate) fn only_when(condition: Option<Expr>, value: Expr) -> Expr {
    let Some(condition) = condition else { return value };
    match &value {
        Expr::Case(Case { expr: None, when_then_expr, else_expr: None }) if matches!(&when_then_expr[..], [(when, _)] if **when == condition) => {
            value
        }
        _ => Expr::Case(Case::new(None, vec![(Box::new(condition), Box::new(value))], None)),
    }
}

/// All of `guards` as one condition for an input of a join. A row on which one fails passes, so that
/// the guard raises in its own place.
pub(crate) fn passing_where_it_fails<'c>(
    guards: impl Iterator<Item = &'c Conjunct>,
    filters: Conjuncts,
) -> Option<Expr> {
    let guards = guards.map(|guard| filters.conjunct(guard.expr.clone()));
    let all = filters.close(guards_first(guards.collect()))?;
    let can_fail = filters.classifier.logical(&all, filters.schema).can_fail;
    Some(if can_fail { Carrier::Prefilter.call([all]) } else { all })
}

/// A *tether*: a condition that is always true and reads the outer row, as `conjunct` does. Sealed
/// in with a pinned call, it makes the carrier correlated, so that DataFusion has to take the call
/// up to the join.
pub(crate) fn tether_for(conjunct: &Expr) -> Option<Expr> {
    let mut outer = None;
    let _infallible = conjunct.exists(|node| {
        outer = matches!(node, Expr::OuterReferenceColumn(..)).then(|| node.clone());
        Ok(outer.is_some())
    });
    Some(Marker::Tether.function().call(vec![outer?, lit(true)]))
}

pub(crate) fn is_tether(conjunct: &Expr) -> bool {
    matches!(conjunct, Expr::ScalarFunction(call) if Marker::of(&call.func) == Some(Marker::Tether)
        && matches!(&call.args[..], [Expr::OuterReferenceColumn(..) | Expr::Column(_), last] if *last == lit(true)))
}

/// `conjunct` in a form that reads the outer row, as `tether` does.
pub(crate) fn tethered(conjunct: Expr, tether: &Expr) -> Expr {
    Marker::Tether.function().call(vec![tether.clone(), conjunct])
}

/// A conjunct that has got to the join without its tether. `None` for one that is nothing else.
pub(crate) fn untethered(conjunct: Expr) -> Option<Expr> {
    match conjunct {
        _ if is_tether(&conjunct) => None,
        Expr::ScalarFunction(mut call) if call.args.first().is_some_and(is_tether) => {
            call.args.pop()
        }
        other => Some(other),
    }
}
