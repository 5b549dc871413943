//! A filter as a list of conjuncts in written order.
//!
//! In a plan, `g AND f AND h`, where `f` leaves a trace, stands as `g AND short_circuit(g, f) AND h`.
//! The carrier contains its own guards, so it is right wherever DataFusion moves it. The other
//! conjuncts stay in sight, for pushdown and pruning.

use std::sync::Arc;

use datafusion::common::{DFSchema, HashSet};
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator};

use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::learn::Properties;
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::logical::{contains, equates_columns, is_async_call, is_junction, subquery_of};
use crate::rewrite::plan::filter;
use crate::tree::{Context, Kind, Tree};

/// How a conjunct may move, relative to the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// It leaves no trace, so it may run anywhere. A copy goes into the carrier of each later
    /// pinned conjunct.
    Guard,
    /// It leaves a trace, so it must not run ahead of the conjuncts before it.
    Pinned,
    /// Its guards are in the operators below it, so it is pushed no further.
    Held,
    /// Goes where DataFusion takes it and guards nothing: a join key, or a
    /// [prefilter](Conjuncts::prefilter).
    Free,
    /// Cannot stand in a lambda, so it gets a filter of its own: a subquery that will become a
    /// join, or an async call.
    Alone,
}

#[derive(Debug, Clone)]
pub(crate) struct Conjunct {
    pub expr: Expr,
    pub properties: Properties,
    pub role: Role,
}

impl Conjunct {
    pub(crate) fn is_pinned(&self) -> bool {
        self.role == Role::Held || (self.role != Role::Free && self.properties.leaves_a_trace())
    }

    /// Whether its order relative to the pinned conjuncts matters. That goes for those, and for one
    /// that can fail, since a pinned call may be its guard.
    pub(crate) fn has_a_place(&self) -> bool {
        self.is_pinned() || (self.role == Role::Guard && self.properties.can_fail)
    }

    /// Keeps it where it is, unless it may run anywhere.
    pub(crate) fn hold(&mut self) {
        if matches!(self.role, Role::Guard | Role::Pinned) && !self.properties.is_infallible() {
            self.role = Role::Held;
        }
    }

    /// Whether it stands alone for an async call, and for no other reason.
    pub(crate) fn is_async(&self) -> bool {
        self.role == Role::Alone && !contains(&self.expr, becomes_join)
    }
}

/// Reads and writes the conjuncts of filters over one schema.
#[derive(Clone, Copy)]
pub(crate) struct Conjuncts<'a> {
    pub classifier: Classifier<'a>,
    pub schema: &'a DFSchema,
}

impl Conjuncts<'_> {
    /// The conjuncts of `predicate` in written order, with those in carriers taken out.
    pub(crate) fn open(self, predicate: Expr) -> Vec<Conjunct> {
        let parts = |expr: Expr| {
            let trees = Tree::open(expr, Context::Truth).into_conjuncts();
            trees.into_iter().map(move |tree| tree.close(self.classifier, self.schema))
        };
        let held = split_conjunction(&predicate)
            .into_iter()
            .filter(|e| Carrier::of(e) == Some(Carrier::Held));
        let held: HashSet<Expr> = held.cloned().flat_map(parts).collect();

        let mut conjuncts: Vec<Conjunct> =
            parts(predicate).map(|expr| self.conjunct(expr)).collect();
        conjuncts.iter_mut().filter(|c| held.contains(&c.expr)).for_each(Conjunct::hold);
        conjuncts
    }

    pub(crate) fn conjunct(self, expr: Expr) -> Conjunct {
        let properties = self.classifier.logical(&expr, self.schema);
        // Inlining a projection can put something fallible into the plain parts of a prefilter.
        let role = if !properties.can_fail && is_prefilter(&expr) {
            Role::Free
        } else if contains(&expr, |node| becomes_join(node) || is_async_call(node)) {
            Role::Alone
        } else if is_correlated_key(&expr) {
            Role::Free
        } else if properties.is_traceless() {
            Role::Guard
        } else {
            Role::Pinned
        };
        Conjunct { expr, properties, role }
    }

    /// Drops repeats, and prefilters that have met their originals.
    pub(crate) fn deduplicated(self, conjuncts: Vec<Conjunct>) -> Vec<Conjunct> {
        let prefilters: Vec<Expr> =
            match conjuncts.iter().any(|conjunct| conjunct.role == Role::Free) {
                true => conjuncts.iter().filter_map(|conjunct| self.prefilter(conjunct)).collect(),
                false => Vec::new(),
            };
        let mut seen: HashSet<&Expr> = prefilters.iter().collect();
        let is_new: Vec<bool> =
            conjuncts.iter().map(|c| c.properties.is_volatile() || seen.insert(&c.expr)).collect();
        drop(seen);
        conjuncts.into_iter().zip(is_new).filter_map(|(c, is_new)| is_new.then_some(c)).collect()
    }

    /// The conjuncts as one predicate. Those that must stand alone are left unguarded, and with an
    /// async one all stay plain, in their order.
    ///
    /// A guard that is written after all that is pinned stays outside the carrier. The evaluator has
    /// the whole predicate, and lets such a guard save a row.
    pub(crate) fn close(self, conjuncts: Vec<Conjunct>) -> Option<Expr> {
        self.close_up_to(conjuncts, |c| matches!(c.role, Role::Pinned | Role::Held))
    }

    /// The same with those guards in the carrier too, for a rule that may take the predicate apart.
    pub(crate) fn close_with_all_guards(self, conjuncts: Vec<Conjunct>) -> Option<Expr> {
        if conjuncts.iter().any(|c| c.properties.is_volatile())
            || !conjuncts.iter().any(Conjunct::is_pinned)
        {
            return self.close(conjuncts);
        }
        self.close_up_to(conjuncts, |c| matches!(c.role, Role::Pinned | Role::Held | Role::Guard))
    }

    fn close_up_to(
        self,
        conjuncts: Vec<Conjunct>,
        is_inside: fn(&Conjunct) -> bool,
    ) -> Option<Expr> {
        let is_held = conjuncts.iter().any(|conjunct| conjunct.role == Role::Held);
        let last = conjuncts.iter().rposition(is_inside);
        let needs_carrier =
            is_held || (conjuncts.len() > 1 && !conjuncts.iter().any(Conjunct::is_async));
        let Some(last) = last.filter(|_| needs_carrier) else {
            return conjunction(conjuncts.into_iter().map(|conjunct| conjunct.expr));
        };

        // A carrier that reads the outer row ends up in a join. A pinned key must be inside it, to
        // find its guards there.
        let is_correlated = conjuncts[..=last]
            .iter()
            .any(|c| !matches!(c.role, Role::Free | Role::Alone) && c.expr.contains_outer());
        let (mut outside, mut inside) = (Vec::new(), Vec::new());
        let mut conjuncts = conjuncts.into_iter();
        for Conjunct { expr, role, properties } in conjuncts.by_ref().take(last + 1) {
            let keeps_its_place =
                is_correlated && properties.leaves_a_trace() && is_correlated_key(&expr);
            match if role == Role::Free && keeps_its_place { Role::Guard } else { role } {
                Role::Guard => {
                    inside.push(Tree::Leaf(expr.clone()));
                    outside.push(expr);
                }
                Role::Pinned | Role::Held => inside.push(Tree::open(expr, Context::Truth)),
                Role::Free | Role::Alone => outside.push(expr),
            }
        }
        let carrier = if is_held { Carrier::Held } else { Carrier::Junction };
        outside.push(carrier.seal(Tree::Junction(Kind::Where, inside)));
        conjunction(outside.into_iter().chain(conjuncts.map(|conjunct| conjunct.expr)))
    }

    /// Sorts the conjuncts into a stack of filters, bottom first. One filter is enough, unless some
    /// conjunct is pinned and another must stand [alone](Role::Alone). Then the keys come first,
    /// the guards next, and the rest in written order. The guards are repeated beside the last
    /// subquery, so that DataFusion can copy them into each subquery's side of its join.
    pub(crate) fn levels(
        self,
        conjuncts: Vec<Conjunct>,
        input: &LogicalPlan,
    ) -> Vec<Vec<Conjunct>> {
        let is_guarded_key = |c: &Conjunct| {
            c.properties.leaves_a_trace()
                && (c.properties.can_fail || !is_prefilter(&c.expr))
                && !c.expr.contains_outer()
        };
        if !conjuncts.iter().any(|c| c.is_pinned() || is_guarded_key(c))
            || conjuncts.iter().all(|c| c.role != Role::Alone)
        {
            return vec![conjuncts];
        }
        // DataFusion decorrelates only one of a stack of filters, and takes that one up to the join.
        if conjuncts.iter().any(|c| c.expr.contains_outer()) {
            let (correlated, own) = conjuncts.into_iter().partition(|c| c.expr.contains_outer());
            let mut levels = self.levels(own, input);
            levels.retain(|level| !level.is_empty());
            levels.push(correlated);
            return levels;
        }
        // A key must be right above its join to become one, and the simplifier may yet find one in an OR.
        let may_hide_a_key = |c: &Conjunct| {
            c.role == Role::Guard && is_junction(&c.expr) && contains(&c.expr, equates_columns)
        };
        let can_fail =
            |c: &Conjunct| c.properties.can_fail || can_fail_below(&c.expr, input, self.classifier);
        let (keys, safe) = (0, 1);
        let mut levels = vec![Vec::new(); 3];
        let (mut may_overtake, mut last_pinned) = (true, None::<usize>);
        for conjunct in conjuncts {
            may_overtake &= !conjunct.properties.is_volatile();
            let top = levels.len() - 1;
            match (conjunct.role, last_pinned) {
                (Role::Free, _) if may_overtake => levels[keys].push(conjunct),
                // What can fail stays behind the pinned call that may guard it, in case the two
                // filters are merged further down.
                (Role::Guard, Some(level)) if may_overtake && can_fail(&conjunct) => {
                    levels[level].push(conjunct)
                }
                _ if may_overtake && may_hide_a_key(&conjunct) => levels[keys].push(conjunct),
                _ if may_overtake && !conjunct.is_pinned() => levels[safe].push(conjunct),
                (Role::Alone, _) => levels.extend([vec![conjunct], Vec::new()]),
                (role, _) => {
                    last_pinned = if role == Role::Pinned { Some(top) } else { last_pinned };
                    levels[top].push(conjunct);
                }
            }
        }
        let last_join =
            levels.iter().rposition(|level| level.iter().any(|c| contains(&c.expr, becomes_join)));
        if let Some(level) = last_join.filter(|&level| level > safe && may_overtake) {
            let guards: Vec<_> =
                levels[safe].iter().filter(|c| c.role == Role::Guard).cloned().collect();
            levels[level].extend(guards);
        }
        levels.retain(|level| !level.is_empty());
        levels
    }

    /// Filters `input` by the conjuncts.
    pub(crate) fn filter(
        self,
        conjuncts: Vec<Conjunct>,
        input: Arc<LogicalPlan>,
    ) -> Arc<LogicalPlan> {
        self.levels(conjuncts, &input)
            .into_iter()
            .fold(input, |input, level| filter(self.close(level), input))
    }
}

/// `conjuncts` with the infallible guards in front, for a reader that goes strictly from left to
/// right. Nothing passes a volatile one.
pub(crate) fn guards_first(mut conjuncts: Vec<Conjunct>) -> Vec<Conjunct> {
    let end = conjuncts.iter().position(|c| c.properties.is_volatile()).unwrap_or(conjuncts.len());
    conjuncts[..end].sort_by_key(Conjunct::has_a_place);
    conjuncts
}

/// The conjuncts that guard the one at `position`, in their order.
pub(crate) fn guards_of(
    conjuncts: &[Conjunct],
    position: usize,
) -> impl Iterator<Item = &Conjunct> {
    let later = conjuncts[position..].iter().take_while(|c| !c.properties.is_volatile());
    conjuncts[..position].iter().chain(later.skip(1).filter(|c| c.properties.is_traceless()))
}

pub(crate) fn is_prefilter(expr: &Expr) -> bool {
    contains(expr, |node| Carrier::of(node) == Some(Carrier::Prefilter))
}

pub(crate) fn is_subquery(node: &Expr) -> bool {
    subquery_of(node).is_some()
}

fn becomes_join(node: &Expr) -> bool {
    match node {
        Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_) => true,
        Expr::ScalarSubquery(subquery) => !subquery.outer_ref_columns.is_empty(),
        _ => false,
    }
}

/// An equality of the inner row with the outer one. It must stay plain to be decorrelated, and
/// gets its guards once it is a join's condition.
pub(crate) fn is_correlated_key(expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = expr else { return false };
    let is_pair = |outer: &Expr, inner: &Expr| {
        outer.contains_outer()
            && !outer.any_column_refs()
            && inner.any_column_refs()
            && !inner.contains_outer()
    };
    is_pair(left, right) || is_pair(right, left)
}
