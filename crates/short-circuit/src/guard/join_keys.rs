//! Equalities between a join's inputs, where one can fail.
//!
//! They must stay in sight to become hash keys, and a key is computed for every input row. So a
//! guard on the same input goes inside the key, and one on another input into a
//! [key check](super::key_check). For `a LEFT JOIN b ON a.kind = 1 AND CAST(a.s AS INT) = b.id`:
//!
//! ```text
//! Stock: Left Join: CAST(a.s AS INT) = b.id, Filter: a.kind = 1
//! Ours:  Left Join: CASE WHEN a.kind = 1 THEN CAST(a.s AS INT) END = b.id, Filter: a.kind = 1
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{BinaryExpr, Case, Expr, Join, JoinType, LogicalPlan, TryCast};
use log::debug;
use recursive::recursive;

use super::async_in_joins::move_async_calls_below;
use super::calendar::without_panics_on_times;
use super::conjuncts::{Conjunct, Conjuncts, Role, later_guards, safe_first};
use super::correlated::is_tether;
use super::join_inputs::JoinInputs;
use super::key_check::{KeyChecks, is_key_check};
use super::{normal_form, unused_values};
use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::rewrite::logical::{contains, has_exact_try_cast, is_async_call, is_junction};
use crate::rewrite::plan::{join_scope, narrowed};
use crate::tree::{Context, Tree};

/// Frees those of `conjuncts` that can be keys of `join`, with their guards built in. That may add
/// columns to the join.
pub(crate) fn free_keys(
    join: &mut Join,
    conjuncts: &mut Vec<Conjunct>,
    filters: Conjuncts,
    config: &dyn OptimizerConfig,
) -> Result<()> {
    let inputs = JoinInputs::of(join);
    let opened = conjuncts.drain(..).flat_map(|c| inputs.with_keys_out_of_not(c, filters));
    *conjuncts = opened.collect();
    let keys = inputs.conditions.iter().filter(|condition| inputs.is_key(condition));
    let mut keyed: Vec<_> = keys.map(|key| inputs.read_by(key)).collect();
    for conjunct in conjuncts.iter_mut().filter(|conjunct| conjunct.role == Role::Guard) {
        if inputs.is_key(&conjunct.expr) {
            conjunct.role = Role::Free;
            keyed.push(inputs.read_by(&conjunct.expr));
        }
    }

    let mut checks = KeyChecks::new(&inputs, conjuncts.clone(), filters, config);
    for position in 0..conjuncts.len() {
        let conjunct = &conjuncts[position];
        let is_async = conjunct.is_async();
        if (conjunct.role != Role::Risky && !is_async) || conjunct.traits.is_volatile() {
            continue;
        }
        let Some(operand_inputs) = inputs.key_inputs(&conjunct.expr) else { continue };
        let pair = inputs.read_by(&conjunct.expr);
        // Later guards on the same input go below an inner join by themselves.
        let end = if join.join_type == JoinType::Inner { position + 1 } else { conjuncts.len() };
        let needs_key = !keyed.contains(&pair);
        // After the join, an async call has fewer rows to see. Its errors cannot be set aside.
        if is_async && !needs_key {
            continue;
        }
        let checked = if is_async { None } else { checks.checked_key(position, needs_key)? };
        // The other key is a guard. Without a key check, that holds only after the join.
        if checked.is_none() && !needs_key && !checks.are_possible() {
            continue;
        }
        let key = checked.or_else(|| {
            inputs.guarded_key(&conjuncts[..end], position, operand_inputs, needs_key, filters)
        });
        if let Some(key) = key {
            conjuncts[position] = Conjunct { role: Role::Free, ..filters.conjunct(key) };
            keyed.push(pair);
        }
    }
    checks.install(join)
}

impl JoinInputs {
    /// `NOT (a.id <> b.id OR f)` as `a.id = b.id` and `NOT f`. A NULL then decides the row, which
    /// under NOT it does not, so this is done only for a key.
    fn with_keys_out_of_not(&self, conjunct: Conjunct, filters: Conjuncts) -> Vec<Conjunct> {
        if (conjunct.role == Role::Risky || conjunct.is_async())
            && !conjunct.traits.is_volatile()
            && is_junction(&conjunct.expr)
            && let Tree::Not(inner) = Tree::open(conjunct.expr.clone(), Context::Truth)
        {
            let parts = normal_form::negated(*inner).flatten(Context::Truth).into_conjuncts();
            let parts =
                parts.into_iter().map(|part| part.close(filters.classifier, filters.schema));
            let parts: Vec<Conjunct> = parts.map(|part| filters.conjunct(part)).collect();
            if parts.iter().any(|part| self.is_key(&part.expr)) {
                return parts;
            }
        }
        vec![conjunct]
    }

    /// `None` if the equality is better left as an exact check after the join.
    fn guarded_key(
        &self,
        conjuncts: &[Conjunct],
        position: usize,
        operand_inputs: [Vec<usize>; 2],
        needs_key: bool,
        filters: Conjuncts,
    ) -> Option<Expr> {
        let equality = &conjuncts[position].expr;
        let Expr::BinaryExpr(mut key) = equality.clone() else { return None };
        for (operand, inputs) in [&mut key.left, &mut key.right].into_iter().zip(operand_inputs) {
            if filters.classifier.logical(operand, filters.schema).is_safe() {
                continue;
            }
            let is_local = |guard: &&Conjunct| {
                guard.role != Role::Alone
                    && !guard.traits.is_volatile()
                    && self.read_by(&guard.expr).iter().all(|input| inputs.contains(input))
            };
            let later = later_guards(conjuncts, position).filter(is_local);
            let guards =
                later.chain(&conjuncts[..position]).filter(|conjunct| conjunct.role != Role::Free);
            let (local, remote): (Vec<_>, Vec<_>) = guards.partition(is_local);
            if !remote.is_empty() && !needs_key {
                debug!("declined to make a join key of {equality}: its guard reads another table");
                return None;
            }
            // A guard on the other input alone says nothing about this one's rows. A guard on
            // both does, and cannot run before the key, so the key has to drop its errors.
            let is_opaque =
                |guard: &&Conjunct| self.read_by(&guard.expr).iter().any(|i| inputs.contains(i));
            let value = std::mem::take(operand.as_mut());
            let may_drop_errors = !contains(&value, is_async_call);
            let guarded = only_when(passing_where_it_fails(local.into_iter(), filters), value);
            **operand = match may_drop_errors && remote.iter().any(is_opaque) {
                true => or_null(guarded, filters),
                false => guarded,
            };
        }
        Some(Expr::BinaryExpr(key))
    }
}

/// All of `guards` as one condition for an input of a join. A row on which one fails passes, so that
/// the guard raises in its own place.
pub(super) fn passing_where_it_fails<'c>(
    guards: impl Iterator<Item = &'c Conjunct>,
    filters: Conjuncts,
) -> Option<Expr> {
    let guards = guards.map(|guard| filters.conjunct(guard.expr.clone()));
    let all = filters.close(safe_first(guards.collect()))?;
    let traits = filters.classifier.logical(&all, filters.schema);
    Some(if traits.can_fail && !traits.can_panic { Carrier::Prefilter.call([all]) } else { all })
}

/// Guards the keys of a join that was a subquery until now, and lets `stock` extract them.
pub(crate) fn extract_keys(
    mut plan: LogicalPlan,
    classifier: Classifier,
    stock: &dyn OptimizerRule,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let output = Arc::clone(plan.schema());
    move_async_calls_below(&mut plan, classifier, config)?;
    if let LogicalPlan::Join(join) = &mut plan
        && join.filter.is_some()
        && !is_key_check(join)
    {
        let schema = join_scope(join);
        if let Some(on) = join.filter.take_if(|on| !classifier.logical(on, &schema).is_safe()) {
            let on = unused_values::compact_within(on, classifier, &schema)?;
            let filters = Conjuncts { classifier, schema: &schema };
            let mut conjuncts = filters.open(on);
            conjuncts.retain(|conjunct| !is_tether(&conjunct.expr));
            if join.join_type != JoinType::Inner {
                free_keys(join, &mut conjuncts, filters, config)?;
            }
            join.filter = filters.close(conjuncts);
        }
    }
    let extracted = stock.rewrite(plan, config)?;
    Ok(extracted.update_data(|plan| narrowed(plan, output)))
}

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

/// `value`, or NULL on the rows where it fails.
pub(crate) fn or_null(value: Expr, filters: Conjuncts) -> Expr {
    let value = with_try_casts(
        without_panics_on_times(value, filters.classifier, filters.schema),
        filters.schema,
    );
    match filters.classifier.logical(&value, filters.schema).is_safe() {
        true => value,
        false => Carrier::OrNull.call([value]),
    }
}

/// `value` with TRY_CAST for each cast whose NULL would make the whole NULL. That finds the bad rows
/// in one pass, where the carrier takes several calls for each.
#[recursive]
fn with_try_casts(value: Expr, schema: &DFSchema) -> Expr {
    let within = |operand: Box<Expr>| Box::new(with_try_casts(*operand, schema));
    match value {
        Expr::Cast(cast) if has_exact_try_cast(&cast, schema) => {
            Expr::TryCast(TryCast::new_from_field(within(cast.expr), cast.field))
        }
        Expr::Negative(operand) => Expr::Negative(within(operand)),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            Expr::BinaryExpr(BinaryExpr::new(within(left), op, within(right)))
        }
        Expr::Case(mut case) if case.else_expr.is_none() => {
            let branches = case.when_then_expr.into_iter();
            case.when_then_expr = branches.map(|(when, then)| (when, within(then))).collect();
            Expr::Case(case)
        }
        other => other,
    }
}
