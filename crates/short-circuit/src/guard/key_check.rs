//! Judges the errors of a hash key whose guards read other tables.
//!
//! The key is NULL where it fails, so it stays a key and the joins keep their order. A *side plan*
//! joins only the failed rows by the other conditions, and raises if one is left. It hangs on an
//! anti join that drops no row, which becomes an operator that runs it only once the key has failed.
//! For `FROM a, b WHERE a.k = b.k AND CAST(a.s AS INT) = b.id`:
//!
//! ```text
//! Join: a.k = b.k, key = b.id
//!   LeftAnti Join: key_check(key IS NULL AND fails(CAST(a.s AS INT)))
//!     Projection: a.*, TRY_CAST(a.s AS INT) AS key
//!     Filter: held(raises(CAST(a.s AS INT)))              the side plan
//!       Join: a.k = b.k
//!         Filter: fails(CAST(a.s AS INT))
//!         TableScan: b
//!   TableScan: b
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, lit};

use super::conjuncts::{Conjunct, Conjuncts, Role, is_subquery, later_guards};
use super::join_inputs::JoinInputs;
use super::join_keys::or_null;
use crate::functions::{Carrier, Marker};
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{filter, new_column_name, with_columns};
use crate::rewrite::repeatable::{can_be_repeated, can_run_twice};
use crate::tree::{Kind, Tree};

pub(crate) fn is_key_check(join: &Join) -> bool {
    let is_marker = |node: &Expr| Marker::of_call(node) == Some(Marker::KeyCheck);
    join.join_type == JoinType::LeftAnti
        && join.filter.as_ref().is_some_and(|on| contains(on, is_marker))
}

fn subqueries_can_be_repeated(expr: &Expr) -> bool {
    !contains(expr, |node| is_subquery(node) && !can_be_repeated(node))
}

/// The checks of the keys of one join, or of one tree of inner joins.
pub(super) struct KeyChecks<'a> {
    inputs: &'a JoinInputs,
    /// As written, apart from the keys that have been checked.
    conjuncts: Vec<Conjunct>,
    filters: Conjuncts<'a>,
    config: &'a dyn OptimizerConfig,
    /// The inputs with their columns for keys. `None` until there is one.
    checked: Option<Vec<Arc<LogicalPlan>>>,
}

/// What stands between the rows of one operand and its errors.
struct Guards {
    /// Ascending.
    inputs: Vec<usize>,
    conjuncts: Vec<Conjunct>,
}

impl<'a> KeyChecks<'a> {
    pub(super) fn new(
        inputs: &'a JoinInputs,
        conjuncts: Vec<Conjunct>,
        filters: Conjuncts<'a>,
        config: &'a dyn OptimizerConfig,
    ) -> Self {
        Self { inputs, conjuncts, filters, config, checked: None }
    }

    /// Whether a side plan could read all the tables and guards again.
    pub(super) fn are_possible(&self) -> bool {
        self.inputs.plans.iter().all(|input| can_run_twice(input))
            && self.conjuncts.iter().all(|conjunct| subqueries_can_be_repeated(&conjunct.expr))
    }

    /// The key at `position` in a form that cannot fail, if it needs a check and can have one.
    pub(super) fn checked_key(
        &mut self,
        position: usize,
        is_only_key: bool,
    ) -> Result<Option<Expr>> {
        let written = self.conjuncts[position].expr.clone();
        let (Some([left, right]), Expr::BinaryExpr(mut key)) =
            (self.inputs.key_inputs(&written), written)
        else {
            return Ok(None);
        };
        // Beside another key, DataFusion makes none of a null-safe equality.
        if key.op != Operator::Eq && !is_only_key {
            return Ok(None);
        }
        let (mut risky, mut is_needed) = (Vec::new(), false);
        for (operand, own, other) in
            [(&mut key.left, &left, &right), (&mut key.right, &right, &left)]
        {
            if !self.filters.classifier.logical(operand, self.filters.schema).is_safe() {
                let Some(guards) = self.guards(position, own, other) else { return Ok(None) };
                // Within the key, a paid guard would be called for every row, and again above the join.
                let stays_out = |c: &Conjunct| c.role == Role::Alone || c.traits.is_paid;
                is_needed |= guards.inputs != *own || guards.conjuncts.iter().any(stays_out);
                risky.push((operand, own, guards));
            }
        }
        if !is_needed || !risky.iter().all(|(operand, ..)| can_be_repeated(operand)) {
            return Ok(None);
        }

        let mut totals = Vec::new();
        for (operand, own, guards) in risky {
            let value = std::mem::take(operand.as_mut());
            totals.push((value.clone(), or_null(value.clone(), self.filters)));
            **operand = self.check(value, own, guards)?;
        }
        // It guards the later keys, in side plans that do not have its column.
        let total = self.conjuncts[position].expr.clone().map_children(|operand| {
            let total = totals.iter().find(|(value, _)| *value == operand);
            Ok(Transformed::yes(total.map_or(operand, |(_, total)| total.clone())))
        });
        self.conjuncts[position] =
            Conjunct { role: Role::Free, ..self.filters.conjunct(total?.data) };
        Ok(Some(Expr::BinaryExpr(key)))
    }

    /// The conditions that lead from the inputs of an operand, its `own`, to others. Only a key
    /// leads to those of the `other` operand: anything else would pair each failed row with all of
    /// their rows. `None` if an earlier conjunct would be missing.
    fn guards(&self, position: usize, own: &[usize], other: &[usize]) -> Option<Guards> {
        let before = &self.conjuncts[..position];
        let is_usable = |c: &Conjunct| {
            !c.traits.is_volatile()
                && !c.expr.contains_outer()
                && subqueries_can_be_repeated(&c.expr)
        };
        if !before.iter().all(|c| is_usable(c) || c.role == Role::Free || c.expr.contains_outer()) {
            return None;
        }
        let later = later_guards(&self.conjuncts, position);
        let in_joins = self.inputs.conditions.iter().map(|c| self.filters.conjunct(c.clone()));
        let all =
            in_joins.filter(|c| c.traits.is_safe()).chain(before.iter().chain(later).cloned());
        let mut candidates: Vec<_> =
            all.filter(is_usable).map(|c| (self.inputs.read_by(&c.expr), c)).collect();

        let mut reached = own.to_vec();
        while let Some((reads, _)) = candidates.iter().find(|(reads, conjunct)| {
            let mut new = reads.iter().filter(|input| !reached.contains(input)).peekable();
            new.peek().is_some()
                && reads.iter().any(|input| reached.contains(input))
                && (self.inputs.is_key(&conjunct.expr) || new.all(|input| !other.contains(input)))
        }) {
            reached.extend(reads);
        }
        reached.sort_unstable();
        reached.dedup();

        let is_within = |reads: &[usize]| reads.iter().all(|input| reached.contains(input));
        let is_missing = |guard: &Conjunct| {
            let reads = self.inputs.read_by(&guard.expr);
            guard.role != Role::Free
                && !is_within(&reads)
                && reads.iter().any(|input| own.contains(input))
        };
        if before.iter().any(is_missing)
            || !reached.iter().all(|&i| can_run_twice(&self.inputs.plans[i]))
        {
            return None;
        }
        candidates.retain(|(reads, _)| is_within(reads));
        Some(Guards {
            inputs: reached,
            conjuncts: candidates.into_iter().map(|(_, c)| c).collect(),
        })
    }

    /// Puts the check of `value` on the first of its `own` inputs, and returns its form for the key.
    fn check(&mut self, value: Expr, own: &[usize], guards: Guards) -> Result<Expr> {
        let total = or_null(value.clone(), self.filters);
        let evaluating =
            |result: bool| Marker::After.function().call(vec![value.clone(), lit(result)]);
        let fails_if_null = |key: &Expr, fails: Expr| {
            let both = vec![Tree::Leaf(key.clone().is_null()), Tree::Leaf(fails)];
            Carrier::Junction.seal(Tree::Junction(Kind::Where, both))
        };
        let fails = fails_if_null(&total, Carrier::OrNull.call([evaluating(true)]).is_null());
        let side_plan = self.side_plan(guards, own, fails, evaluating(false))?;

        let input = &mut self.checked.get_or_insert_with(|| self.inputs.plans.clone())[own[0]];
        // An operand that reads two inputs has no rows of its own to watch.
        let (mut key, mut trigger) = (total, lit(true));
        if own.len() == 1 {
            let name = new_column_name(self.filters.schema, self.config);
            *input = with_columns(Arc::clone(input), vec![key.alias(&name)])?;
            key = Column::from_name(name).into();
            trigger = fails_if_null(&key, Carrier::Prefilter.call([evaluating(false)]));
        }
        let checked = LogicalPlanBuilder::from(Arc::clone(input));
        let trigger = Marker::KeyCheck.call(trigger);
        *input = Arc::new(checked.join_on(side_plan, JoinType::LeftAnti, [trigger])?.build()?);
        Ok(key)
    }

    /// A plan without rows, that evaluates `raises` on the rows that pass `fails` and `guards`.
    fn side_plan(
        &self,
        guards: Guards,
        own: &[usize],
        fails: Expr,
        raises: Expr,
    ) -> Result<LogicalPlan> {
        let Guards { mut inputs, mut conjuncts } = guards;
        inputs.retain(|input| !own.contains(input));
        let joined = |first: Arc<LogicalPlan>, rest: &[usize]| {
            let mut rest = rest.iter().map(|&i| self.inputs.plans[i].as_ref().clone());
            rest.try_fold(LogicalPlanBuilder::from(first), LogicalPlanBuilder::cross_join)?
                .build()
                .map(Arc::new)
        };
        let first = Arc::clone(&self.inputs.plans[own[0]]);
        let rows = if own.len() == 1 {
            joined(filter(Some(fails), first), &inputs)?
        } else {
            conjuncts.push(self.filters.conjunct(fails));
            joined(first, &[&own[1..], &inputs].concat())?
        };
        let raises = Conjunct { role: Role::Held, ..self.filters.conjunct(raises) };
        let judged = filter(self.filters.close(vec![raises]), self.filters.filter(conjuncts, rows));
        let name = new_column_name(self.filters.schema, self.config);
        LogicalPlanBuilder::from(judged).project([lit(true).alias(name)])?.build()
    }

    pub(super) fn install(self, join: &mut Join) -> Result<()> {
        self.checked.map_or(Ok(()), |plans| JoinInputs::replace(join, &mut plans.into_iter()))
    }
}
