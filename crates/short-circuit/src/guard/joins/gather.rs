//! Gathers the conditions of a query's inner joins above them all, where each can guard the others.
//!
//! DataFusion gathers them too, but outermost first, and not past an outer join.
//!
//! ```text
//! Join: a.k = c.k                                 Filter: is_spam(a.x)
//!   Left Join: a.j = d.j                            Join: a.k = c.k
//!     Join: a.i = b.i AND is_spam(a.x)      ->        Left Join: a.j = d.j
//!                                                       Join: a.i = b.i
//! ```

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Operator};
use recursive::recursive;

use super::inputs::JoinInputs;
use crate::classify::Classifier;
use crate::guard::seal::conjuncts::{Conjuncts, Role};
use crate::guard::seal::normal_form::{factored, negated};
use crate::rewrite::descent::filterable_sides;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::join_scope;
use crate::tree::{Context, Tree};

/// Whether `join`, or one that [`take_conditions`] would reach, is an inner join with a condition
/// that leaves a trace.
#[recursive]
pub(crate) fn has_pinned_conditions(join: &Join, classifier: Classifier) -> bool {
    let mut inputs = [&join.left, &join.right].into_iter().zip(open_sides(join, classifier));
    (join.join_type == JoinType::Inner && (has_pinned_filter(join, classifier) || has_pinned_keys(join, classifier)))
        || inputs.any(|(input, is_open)| {
            is_open && matches!(input.as_ref(), LogicalPlan::Join(lower) if has_pinned_conditions(lower, classifier))
        })
}

/// Takes the conditions out of a tree of inner joins, in written order, and leaves the keys that
/// have no pinned call. From below an outer join it takes only what is pinned and no key.
pub(crate) fn take_conditions(join: &mut Join, filters: Conjuncts) -> Vec<Expr> {
    let mut taken = Vec::new();
    take(join, &JoinInputs::of(join), false, filters, &mut taken);
    taken
}

#[recursive]
fn take(
    join: &mut Join,
    inputs: &JoinInputs,
    is_below_outer: bool,
    filters: Conjuncts,
    taken: &mut Vec<Expr>,
) {
    let (is_inner, open) =
        (join.join_type == JoinType::Inner, open_sides(join, filters.classifier));
    for (input, is_open) in [&mut join.left, &mut join.right].into_iter().zip(open) {
        if is_open
            && matches!(input.as_ref(), LogicalPlan::Join(_))
            && let LogicalPlan::Join(lower) = Arc::make_mut(input)
        {
            let own_inputs = (!is_inner).then(|| JoinInputs::of(lower));
            take(
                lower,
                own_inputs.as_ref().unwrap_or(inputs),
                is_below_outer || !is_inner,
                filters,
                taken,
            );
        }
    }
    if !is_inner {
        return;
    }
    if !is_below_outer {
        taken.extend(take_pinned_keys(join, filters.classifier));
    }
    let is_traceless = |part: &Expr| is_traceless(part, filters);
    let has_a_key = |part: &Expr| may_have_a_key(part, inputs);
    let conditions = join.filter.take().into_iter().flat_map(split_conjunction_owned);
    let conditions = Vec::from_iter(conditions.flat_map(|c| with_keys_apart(c, inputs, filters)));
    // A pinned key has to stay, however it is written, and so have its guards.
    let all_stay =
        is_below_outer && conditions.iter().any(|part| !is_traceless(part) && has_a_key(part));
    // The simplifier may yet find a key in an OR. The keys' order decides which column gets the copy of a condition.
    let may_hide_a_key =
        |part: &Expr| has_a_key(part) && filters.conjunct(part.clone()).properties.is_infallible();
    let stays = |part: &Expr| {
        all_stay
            || (is_traceless(part)
                && (is_below_outer || inputs.is_key(part) || may_hide_a_key(part)))
    };
    let (kept, others): (Vec<_>, Vec<_>) = conditions.into_iter().partition(stays);
    join.filter = conjunction(kept);
    taken.extend(others);
}

/// The conjuncts of `condition`, with those among them that a NOT or an OR had hidden. The simplifier would find
/// the key in `NOT (a.k <> b.k)`, or one that is common to an OR's branches, only after it has left its join.
fn with_keys_apart(condition: Expr, inputs: &JoinInputs, filters: Conjuncts) -> Vec<Expr> {
    let may_open = |part: &Expr| is_traceless(part, filters) && may_have_a_key(part, inputs);
    let condition = match condition {
        Expr::Not(inner) if may_open(&inner) => {
            negated(Tree::open(*inner, Context::Value)).into_plain()
        }
        other => other,
    };
    let out_of_or = |part: Expr| {
        if !may_open(&part) || contains(&part, is_ours) {
            return vec![part];
        }
        let factors = factored(Tree::open(part, Context::Truth));
        factors.into_iter().map(Tree::<Expr>::into_plain).collect()
    };
    split_conjunction_owned(condition).into_iter().flat_map(out_of_or).collect()
}

fn is_traceless(condition: &Expr, filters: Conjuncts) -> bool {
    filters.conjunct(condition.clone()).role == Role::Guard
}

/// Whether a part of `condition` is a key of `inputs`, or the negation of one.
fn may_have_a_key(condition: &Expr, inputs: &JoinInputs) -> bool {
    contains(condition, |node| {
        matches!(node, Expr::BinaryExpr(e) if matches!(e.op, Operator::Eq | Operator::NotEq)
            && inputs.is_key(&e.left.as_ref().clone().eq(e.right.as_ref().clone())))
    })
}

/// For each input, whether its conditions may move above `join`. They may not if an outer join's
/// own condition has a pinned call, since they guard that.
fn open_sides(join: &Join, classifier: Classifier) -> [bool; 2] {
    let can_wait = join.join_type == JoinType::Inner
        || !(has_pinned_filter(join, classifier) || has_pinned_keys(join, classifier));
    filterable_sides(join.join_type).map(|is_filterable| is_filterable && can_wait)
}

fn has_pinned_filter(join: &Join, classifier: Classifier) -> bool {
    join.filter.as_ref().is_some_and(|on| classifier.leaves_a_trace(on, || join_scope(join)))
}

/// USING and the DataFrame API put keys straight into the join, where no filter shows their order.
/// A lone key has no other key to guard it, and does not count.
fn has_pinned_keys(join: &Join, classifier: Classifier) -> bool {
    join.on.len() > 1 && join.on.iter().any(|key| is_pinned_key(key, join, classifier))
}

fn is_pinned_key((left, right): &(Expr, Expr), join: &Join, classifier: Classifier) -> bool {
    join.null_equality == NullEquality::NullEqualsNothing
        && (classifier.logical(left, join.left.schema()).leaves_a_trace()
            || classifier.logical(right, join.right.schema()).leaves_a_trace())
}

pub(crate) fn take_pinned_keys(join: &mut Join, classifier: Classifier) -> Vec<Expr> {
    if !has_pinned_keys(join, classifier) {
        return Vec::new();
    }
    let keys = std::mem::take(&mut join.on);
    let (pinned, safe): (Vec<_>, Vec<_>) =
        keys.into_iter().partition(|key| is_pinned_key(key, join, classifier));
    join.on = safe;
    pinned.into_iter().map(|(left, right)| left.eq(right)).collect()
}
