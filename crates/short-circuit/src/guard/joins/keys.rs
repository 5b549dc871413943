//! Equalities between a join's inputs, where one has a call that leaves a trace.
//!
//! They must stay in sight to become hash keys, and a key is computed for every input row. So the
//! guards on the same input go inside the key. For `a LEFT JOIN b ON a.kind = 1 AND f(a.s) = b.id`:
//!
//! ```text
//! Stock: Left Join: f(a.s) = b.id, Filter: a.kind = 1
//! Ours:  Left Join: CASE WHEN a.kind = 1 THEN f(a.s) END = b.id, Filter: a.kind = 1
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan};

use super::async_calls::move_async_calls_below;
use super::inputs::JoinInputs;
use crate::classify::Classifier;
use crate::functions::Marker;
use crate::guard::seal::conjuncts::{Conjunct, Conjuncts, Role, guards_of};
use crate::guard::seal::masks::{only_when, passing_where_it_fails, untethered};
use crate::guard::seal::normal_form;
use crate::guard::simplify::unused_values;
use crate::rewrite::logical::is_junction;
use crate::rewrite::plan::{join_scope, narrowed};
use crate::tree::{Context, Tree};

/// Gives the role [`Role::Free`] to those of `conjuncts` that can be keys of `join`, so that they
/// stay outside any carrier. A pinned one gets its guards built in.
pub(crate) fn free_keys(join: &Join, conjuncts: &mut Vec<Conjunct>, filters: Conjuncts) {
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

    for position in 0..conjuncts.len() {
        let conjunct = &conjuncts[position];
        if (conjunct.role != Role::Pinned && !conjunct.is_async())
            || conjunct.properties.is_volatile()
        {
            continue;
        }
        let pair = inputs.read_by(&conjunct.expr);
        // These inputs have a key already. As a filter above the join, a paid call sees fewer rows
        // than as a second key.
        if conjunct.properties.is_paid && keyed.contains(&pair) {
            continue;
        }
        // Later guards on the same input go below an inner join by themselves.
        let end = if join.join_type == JoinType::Inner { position + 1 } else { conjuncts.len() };
        if let Some(key) = inputs.guarded_key(&conjuncts[..end], position, filters) {
            conjuncts[position] = Conjunct { role: Role::Free, ..filters.conjunct(key) };
            keyed.push(pair);
        }
    }
}

impl JoinInputs {
    /// `NOT (a.id <> b.id OR f)` as `a.id = b.id` and `NOT f`. A NULL then decides the row, which
    /// under NOT it does not, so this is done only for a key.
    fn with_keys_out_of_not(&self, conjunct: Conjunct, filters: Conjuncts) -> Vec<Conjunct> {
        if (conjunct.role == Role::Pinned || conjunct.is_async())
            && !conjunct.properties.is_volatile()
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

    /// The conjunct at `position`, with each pinned operand in a CASE of the guards on its own
    /// inputs. `None` if it is no key.
    fn guarded_key(
        &self,
        conjuncts: &[Conjunct],
        position: usize,
        filters: Conjuncts,
    ) -> Option<Expr> {
        let operand_inputs = self.key_inputs(&conjuncts[position].expr)?;
        let Expr::BinaryExpr(mut key) = conjuncts[position].expr.clone() else { return None };
        for (operand, inputs) in [&mut key.left, &mut key.right].into_iter().zip(operand_inputs) {
            if filters.classifier.logical(operand, filters.schema).is_traceless() {
                continue;
            }
            let is_local = |guard: &&Conjunct| {
                !matches!(guard.role, Role::Alone | Role::Free)
                    && !guard.properties.is_volatile()
                    && self.read_by(&guard.expr).iter().all(|input| inputs.contains(input))
            };
            let guards = guards_of(conjuncts, position);
            let condition = passing_where_it_fails(guards.filter(is_local), filters);
            **operand = only_when(condition, std::mem::take(operand.as_mut()));
        }
        Some(Expr::BinaryExpr(key))
    }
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
    {
        let schema = join_scope(join);
        if let Some(on) = join.filter.take_if(|on| !classifier.logical(on, &schema).is_infallible())
        {
            let on = unused_values::compact_within(on, classifier, &schema)?;
            let filters = Conjuncts { classifier, schema: &schema };
            join.filter = if classifier.logical(&on, &schema).is_traceless() {
                Some(on)
            } else {
                let conjuncts = filters.open(on).into_iter().filter_map(|conjunct| {
                    match Marker::of_call(&conjunct.expr) {
                        Some(Marker::Tether) => {
                            untethered(conjunct.expr).map(|e| filters.conjunct(e))
                        }
                        _ => Some(conjunct),
                    }
                });
                let mut conjuncts = Vec::from_iter(conjuncts);
                if join.join_type != JoinType::Inner {
                    free_keys(join, &mut conjuncts, filters);
                }
                filters.close(conjuncts)
            };
        }
    }
    let extracted = stock.rewrite(plan, config)?;
    Ok(extracted.update_data(|plan| narrowed(plan, output)))
}
