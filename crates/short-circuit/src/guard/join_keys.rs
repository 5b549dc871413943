//! Equalities between a join's inputs. They must stay in sight to become hash keys, and a key
//! is computed for every input row, so a guard has to go inside it.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchemaRef, Result};
use datafusion_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion_expr::{BinaryExpr, Case, Expr, Join, JoinType, LogicalPlan, Operator, TryCast};
use log::debug;
use recursive::recursive;

use super::conjuncts::{Conjunct, Conjuncts, Role};
use super::{dictionaries, normal_form};
use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::rewrite::logical::is_junction;
use crate::tree::{Context, Tree};

/// The inputs of a join, or of a tree of inner joins that DataFusion may rearrange.
pub(crate) struct JoinInputs {
    schemas: Vec<DFSchemaRef>,
    /// For each key that the joins already have, the inputs that it reads.
    keys: Vec<Vec<usize>>,
}

impl JoinInputs {
    pub(crate) fn of(join: &Join) -> Self {
        let (mut stack, mut schemas) = (vec![&join.right, &join.left], Vec::new());
        let mut joins = vec![join];
        while let Some(plan) = stack.pop() {
            match plan.as_ref() {
                LogicalPlan::Join(lower)
                    if join.join_type == JoinType::Inner && lower.join_type == JoinType::Inner =>
                {
                    stack.extend([&lower.right, &lower.left]);
                    joins.push(lower);
                }
                input => schemas.push(Arc::clone(input.schema())),
            }
        }
        let mut inputs = Self { schemas, keys: Vec::new() };
        for join in joins {
            let extracted = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
            let written = join.filter.iter().flat_map(split_conjunction).cloned();
            for key in extracted.chain(written) {
                if inputs.is_key(&key) {
                    inputs.keys.push(inputs.read_by(&key));
                }
            }
        }
        inputs
    }

    /// The inputs that `expr` reads, ascending.
    fn read_by(&self, expr: &Expr) -> Vec<usize> {
        let columns = expr.column_refs();
        (0..self.schemas.len())
            .filter(|&i| columns.iter().any(|column| self.schemas[i].has_column(column)))
            .collect()
    }

    /// The inputs that each operand reads, if `expr` can be a key.
    fn key_inputs(&self, expr: &Expr) -> Option<[Vec<usize>; 2]> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Eq | Operator::IsNotDistinctFrom,
            right,
        }) = expr
        else {
            return None;
        };
        let (left, right) = (self.read_by(left), self.read_by(right));
        let is_key = !left.is_empty()
            && !right.is_empty()
            && left.iter().all(|input| !right.contains(input));
        is_key.then_some([left, right])
    }

    pub(crate) fn is_key(&self, expr: &Expr) -> bool {
        self.key_inputs(expr).is_some()
    }

    /// Frees the conjuncts that can be keys, with their guards built in.
    pub(crate) fn free_keys(&self, conjuncts: &mut Vec<Conjunct>, filters: Conjuncts) {
        let opened = conjuncts.drain(..).flat_map(|c| self.with_keys_out_of_not(c, filters));
        *conjuncts = opened.collect();
        let mut keyed = self.keys.clone();
        for conjunct in conjuncts.iter_mut().filter(|conjunct| conjunct.role == Role::Guard) {
            if self.is_key(&conjunct.expr) {
                conjunct.role = Role::Free;
                keyed.push(self.read_by(&conjunct.expr));
            }
        }
        for position in 0..conjuncts.len() {
            let (before, [conjunct, ..]) = conjuncts.split_at_mut(position) else { continue };
            if conjunct.role != Role::Risky || conjunct.traits.is_volatile() {
                continue;
            }
            let Some(operand_inputs) = self.key_inputs(&conjunct.expr) else { continue };
            let inputs = self.read_by(&conjunct.expr);
            let needs_key = !keyed.contains(&inputs);
            if let Some(key) =
                self.guarded_key(&conjunct.expr, operand_inputs, before, needs_key, filters)
            {
                *conjunct = Conjunct { role: Role::Free, ..filters.conjunct(key) };
                keyed.push(inputs);
            }
        }
    }

    /// `NOT (a.id <> b.id OR f)` as `a.id = b.id` and `NOT f`. A NULL then decides the row, which
    /// under NOT it does not, so this is done only for a key.
    fn with_keys_out_of_not(&self, conjunct: Conjunct, filters: Conjuncts) -> Vec<Conjunct> {
        if conjunct.role == Role::Risky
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
        equality: &Expr,
        operand_inputs: [Vec<usize>; 2],
        before: &[Conjunct],
        needs_key: bool,
        filters: Conjuncts,
    ) -> Option<Expr> {
        let Expr::BinaryExpr(mut key) = equality.clone() else { return None };
        for (operand, inputs) in [&mut key.left, &mut key.right].into_iter().zip(operand_inputs) {
            if filters.classifier.logical(operand, filters.schema).is_safe() {
                continue;
            }
            let guards = before.iter().filter(|conjunct| conjunct.role != Role::Free);
            let (local, remote): (Vec<_>, Vec<_>) = guards.partition(|guard| {
                guard.role != Role::Alone
                    && !guard.traits.is_volatile()
                    && self.read_by(&guard.expr).iter().all(|input| inputs.contains(input))
            });
            if !remote.is_empty() && !needs_key {
                debug!("declined to make a join key of {equality}: its guard reads another table");
                return None;
            }
            // A guard on the other input alone says nothing about this one's rows. A guard on
            // both does, and cannot run before the key, so the key has to drop its errors.
            let is_opaque = |guard: &&Conjunct| {
                let reads_them =
                    |expr: &Expr| self.read_by(expr).iter().any(|i| inputs.contains(i));
                let mut correlated = outer_columns(&guard.expr).into_iter();
                reads_them(&guard.expr) || correlated.any(|column| reads_them(&column))
            };
            let value = std::mem::take(operand.as_mut());
            let local = local.into_iter().map(|guard| filters.conjunct(guard.expr.clone()));
            **operand = if remote.iter().any(is_opaque) {
                // A row on which a guard fails keeps its key, so that the guard raises later.
                let prefilters = local.map(|guard| filters.prefilter(&guard).unwrap_or(guard.expr));
                or_null(only_when(conjunction(prefilters), value), filters)
            } else {
                only_when(filters.close(local.collect()), value)
            };
        }
        Some(Expr::BinaryExpr(key))
    }
}

/// The columns that the subqueries in `expr` read of their outer query.
fn outer_columns(expr: &Expr) -> Vec<Expr> {
    let mut columns = Vec::new();
    let _infallible = expr.apply(|node| {
        let references = match node {
            Expr::ScalarSubquery(subquery) => &subquery.outer_ref_columns[..],
            Expr::Exists(test) => &test.subquery.outer_ref_columns,
            Expr::InSubquery(test) => &test.subquery.outer_ref_columns,
            Expr::SetComparison(test) => &test.subquery.outer_ref_columns,
            _ => &[],
        };
        columns.extend(references.iter().filter_map(|reference| match reference {
            Expr::OuterReferenceColumn(_, column) => Some(Expr::Column(column.clone())),
            _ => None,
        }));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

/// Guards the keys of a join that was a subquery until now.
pub(crate) fn guard_new_keys(mut plan: LogicalPlan, classifier: Classifier) -> Result<LogicalPlan> {
    if let LogicalPlan::Join(join) = &mut plan
        && join.filter.is_some()
    {
        let schema = merge_schema(&[&join.left, &join.right]);
        if let Some(on) = join.filter.take_if(|on| !classifier.logical(on, &schema).is_safe()) {
            let on = dictionaries::compact_within(on, classifier, &schema)?;
            let filters = Conjuncts { classifier, schema: &schema };
            join.filter = if join.join_type == JoinType::Inner {
                Some(on)
            } else {
                let mut conjuncts = filters.open(on);
                JoinInputs::of(join).free_keys(&mut conjuncts, filters);
                filters.close(conjuncts)
            };
        }
    }
    Ok(plan)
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
    let value = with_try_casts(value);
    match filters.classifier.logical(&value, filters.schema).is_safe() {
        true => value,
        false => Carrier::OrNull.call([value]),
    }
}

/// `value` with TRY_CAST for each cast whose NULL would make the whole NULL. That finds the bad rows
/// in one pass, where the carrier takes several calls for each.
#[recursive]
fn with_try_casts(value: Expr) -> Expr {
    let within = |operand: Box<Expr>| Box::new(with_try_casts(*operand));
    match value {
        Expr::Cast(cast) => Expr::TryCast(TryCast::new_from_field(within(cast.expr), cast.field)),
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
