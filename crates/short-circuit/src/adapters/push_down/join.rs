//! Pushdown through a join.
//!
//! A call that leaves a trace goes to its input together with the guards on that input, and is copied
//! nowhere. A paid one stays above, where it has fewer values to see. For
//! `FROM a JOIN b ON a.k = b.k WHERE a.x > 0 AND b.y > 0 AND f(a.k) AND paid(b.s)`:
//!
//! ```text
//! Filter: held(paid(b.s))
//!   Join: a.k = b.k
//!     Filter: a.x > 0 AND short_circuit(a.x > 0, f(a.k))
//!     Filter: b.y > 0
//! ```

use std::sync::Arc;

use datafusion::common::{HashSet, JoinType, Result, internal_err};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{EmptyRelation, Expr, Join, LogicalPlan, Operator};

use super::{PushDown, Pushed, hold};
use crate::config::Providers;
use crate::guard::joins::keys::free_keys;
use crate::guard::seal::conjuncts::{Conjunct, Conjuncts, Role};
use crate::learn::Properties;
use crate::rewrite::descent::filterable_sides;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::{filter, join_scope, reads_only};
use crate::rewrite::tables::{is_for_a_provider, prunes_partitions};

impl PushDown<'_> {
    pub(super) fn through_join(
        self,
        mut above: Vec<Conjunct>,
        mut join: Join,
    ) -> Result<Arc<LogicalPlan>> {
        let (output, schema) = (Arc::clone(&join.schema), join_scope(&join));
        let (filters, is_inner) = (self.filters(&schema), join.join_type == JoinType::Inner);
        let mut on = join.filter.take().map(|on| filters.open(on)).unwrap_or_default();
        let written = WrittenOrder::of(&on, &above);
        if is_inner && on.iter().any(Conjunct::is_pinned) {
            on.append(&mut above);
            above = filters.deduplicated(std::mem::take(&mut on));
        }
        let conditions = if is_inner { &mut above } else { &mut on };
        if conditions.iter().any(Conjunct::is_pinned) {
            free_keys(&join, conditions, filters);
        }
        let keys =
            conditions.iter().filter(|c| c.role == Role::Free && c.properties.leaves_a_trace());
        let keys: HashSet<Expr> = keys.map(|key| key.expr.clone()).collect();
        let open = join.join_type.on_lr_is_preserved().into();
        let on_ahead = sink(&mut on, open, Place::On, &mut join, filters);
        let open = filterable_sides(join.join_type);
        let ahead = sink(&mut above, open, Place::Above, &mut join, filters);

        let inputs = [&join.left, &join.right].map(Arc::clone);
        join.filter = conjunction(on_ahead.iter().cloned());
        let Some((kept, mut join)) = self.push_into(ahead.clone(), join)? else {
            let empty = EmptyRelation { produce_one_row: false, schema: output };
            return Ok(Arc::new(LogicalPlan::EmptyRelation(empty)));
        };
        let offered: HashSet<&Expr> = ahead.iter().chain(&on_ahead).collect();
        for (input, before) in [&mut join.left, &mut join.right].into_iter().zip(&inputs) {
            if !Arc::ptr_eq(input, before) {
                *input = with_copies_as_prefilters(input, &offered, filters);
            }
        }

        let in_join = join.filter.take().into_iter().flat_map(split_conjunction_owned);
        let mut on = with_what_stayed(on, in_join.collect(), filters);
        // The pinned keys have their guards built in. They must stay outside the carrier, for the
        // next pass to make keys of them.
        on.iter_mut().filter(|c| keys.contains(&c.expr)).for_each(|key| key.role = Role::Free);
        let mut above = with_what_stayed(above, kept, filters);
        // A lone pinned conjunct needs no carrier in the join's filter, where other rules can then
        // see it.
        let mut pinned = on.iter().chain(&above).filter(|conjunct| conjunct.is_pinned());
        let is_alone = pinned.next().is_some_and(|only| can_stay_plain(only, &join))
            && pinned.next().is_none();
        if !is_alone {
            hold(&mut on);
        } else if is_inner {
            on.extend(above.extract_if(.., |conjunct| conjunct.is_pinned()));
        }
        join.filter = filters.close(written.restored(on));
        hold(&mut above);
        Ok(filters.filter(written.restored(above), Arc::new(LogicalPlan::Join(join))))
    }

    /// Lets the stock rule push `conjuncts` and the join's own filter. Gives back those that
    /// stayed above, or nothing if it found that they contradict each other.
    fn push_into(self, conjuncts: Vec<Expr>, join: Join) -> Result<Option<(Vec<Expr>, Join)>> {
        let join = LogicalPlan::Join(join);
        let Pushed { kept, node } = match conjunction(conjuncts) {
            None => {
                let node = self.stock.rewrite(join, self.config)?.data;
                Pushed { kept: Vec::new(), node: Arc::new(node) }
            }
            predicate => self.push(predicate, Arc::new(join))?,
        };
        match Arc::unwrap_or_clone(node) {
            LogicalPlan::Join(join) => Ok(Some((kept, join))),
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, .. }) => Ok(None),
            other => internal_err!("filter pushdown replaced a join by {}", other.display()),
        }
    }
}

/// The written order of the conjuncts, from the first pinned one on. A pinned call is shown no row
/// on which an earlier conjunct has failed, so it guards only those that stay behind it.
struct WrittenOrder(Vec<Expr>);

impl WrittenOrder {
    fn of(on: &[Conjunct], above: &[Conjunct]) -> Self {
        let from_the_first_pinned = on.iter().chain(above).skip_while(|c| !c.is_pinned());
        Self(from_the_first_pinned.map(|conjunct| conjunct.expr.clone()).collect())
    }

    /// `conjuncts` in that order again. Those that cannot fail come first, where they save calls.
    fn restored(&self, mut conjuncts: Vec<Conjunct>) -> Vec<Conjunct> {
        conjuncts.sort_by_cached_key(|c| {
            if !c.has_a_place() {
                return None;
            }
            let place = self.0.iter().position(|written| *written == c.expr);
            place.or(c.is_pinned().then_some(usize::MAX))
        });
        conjuncts
    }
}

/// Where a join's conjuncts stand.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    On,
    Above,
}

/// Moves the conjuncts that leave a trace to the inputs that are `open` to them, and leaves only those
/// that have to stay. Returns what DataFusion may push.
fn sink(
    conjuncts: &mut Vec<Conjunct>,
    open: [bool; 2],
    place: Place,
    join: &mut Join,
    filters: Conjuncts,
) -> Vec<Expr> {
    let (mut ahead, inputs) = (Vec::new(), [&join.left, &join.right]);
    // Whether every guard so far reads that input alone.
    let mut has_its_guards = [true; 2];
    for conjunct in conjuncts.iter_mut() {
        let is_local = inputs.map(|input| reads_only(&conjunct.expr, input.schema()));
        let goes_to = |is_taken: &dyn Fn(usize) -> bool| {
            !conjunct.properties.is_infallible()
                && conjunct.role != Role::Free
                && (0..2).any(|i| is_local[i] && is_taken(i))
        };
        // An error within a table cannot wait for the join. So a conjunct is held if a listing
        // would make a user's call for it, or a provider would run it without its guards.
        let prunes = conjunct.properties.has_a_pinned_udf()
            && goes_to(&|i| prunes_partitions(&conjunct.expr, inputs[i]));
        let is_unguarded = filters.classifier.options.providers == Providers::Guarded
            && goes_to(&|i| !has_its_guards[i] && is_for_a_provider(&conjunct.expr, inputs[i]));
        if conjunct.role != Role::Free && !(is_local == [false; 2] && is_equality(&conjunct.expr)) {
            has_its_guards = [0, 1].map(|i| has_its_guards[i] && is_local[i]);
        }
        if prunes || is_unguarded {
            ahead.extend(
                filters.prefilter_of(
                    conjunct,
                    if prunes { |_| true } else { Properties::is_traceless },
                ),
            );
            conjunct.hold();
        } else if conjunct.is_pinned() {
            ahead.extend(filters.prefilter(conjunct));
        } else {
            ahead.push(conjunct.expr.clone());
        }
    }
    for (input, _) in [&mut join.left, &mut join.right].into_iter().zip(open).filter(|s| s.1) {
        let is_local = |conjunct: &Conjunct| reads_only(&conjunct.expr, input.schema());
        let moves = |c: &Conjunct| {
            c.role == Role::Pinned
                && !c.properties.is_volatile()
                && is_local(c)
                && (!c.properties.is_paid
                    || place == Place::On
                    || is_for_a_provider(&c.expr, input))
        };
        if conjuncts.iter().any(moves) {
            let local =
                conjuncts.iter().filter(|c| moves(c) || (c.role == Role::Guard && is_local(c)));
            let predicate = filters.close(local.cloned().collect());
            conjuncts.retain(|conjunct| !moves(conjunct));
            *input = filter(predicate, Arc::clone(input));
        }
    }
    conjuncts.retain(Conjunct::is_pinned);
    ahead
}

/// The conjuncts that DataFusion has `kept`, followed by those that `stayed` because it was not
/// offered them. A prefilter that got no further than its original is dropped.
fn with_what_stayed(stayed: Vec<Conjunct>, kept: Vec<Expr>, filters: Conjuncts) -> Vec<Conjunct> {
    let prefilters = stayed.iter().filter_map(|conjunct| filters.prefilter(conjunct));
    let prefilters: HashSet<Expr> = prefilters.flat_map(split_conjunction_owned).collect();
    let kept = kept.into_iter().filter(|conjunct| !prefilters.contains(conjunct));
    kept.map(|conjunct| filters.conjunct(conjunct)).chain(stayed).collect()
}

/// DataFusion copies conditions across a key, and derives others from an OR. The original has the last
/// word on each row, so such a copy has no errors of its own to report.
fn with_copies_as_prefilters(
    input: &Arc<LogicalPlan>,
    offered: &HashSet<&Expr>,
    filters: Conjuncts,
) -> Arc<LogicalPlan> {
    let LogicalPlan::Filter(pushed) = input.as_ref() else { return Arc::clone(input) };
    let conjuncts = split_conjunction(&pushed.predicate).into_iter().filter_map(|expr| {
        let copy = (!offered.contains(expr)).then(|| filters.conjunct(expr.clone()));
        match copy.filter(|copy| copy.role == Role::Guard && copy.properties.can_fail) {
            Some(copy) => filters.prefilter(&copy),
            None => Some(expr.clone()),
        }
    });
    filter(conjunction(conjuncts), Arc::clone(&pushed.input))
}

/// Whether DataFusion would leave `conjunct` whole, in the join's filter.
fn can_stay_plain(conjunct: &Conjunct, join: &Join) -> bool {
    let Conjunct { expr, properties, role } = conjunct;
    let is_one_sided = [&join.left, &join.right].iter().any(|side| reads_only(expr, side.schema()));
    *role == Role::Pinned
        && !(is_one_sided || is_equality(expr) || properties.is_paid || expr.contains_outer())
        && !contains(expr, |node| is_ours(node) || matches!(node, Expr::ScalarSubquery(_)))
}

/// If it reads both inputs, DataFusion makes a key of it.
fn is_equality(expr: &Expr) -> bool {
    matches!(expr, Expr::BinaryExpr(e) if matches!(e.op, Operator::Eq | Operator::IsNotDistinctFrom))
}
