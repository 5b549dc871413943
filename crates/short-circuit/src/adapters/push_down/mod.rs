//! One step of filter pushdown that keeps each risky conjunct behind its guards.
//!
//! Safe conjuncts go wherever DataFusion takes them. A risky one goes only as far as all its
//! guards do. There it is *held*, and a [prefilter](Conjuncts::prefilter) goes on in its place.
//! For `WHERE n > 1 AND 10 / k > 1` over `SELECT k, count(*) AS n ... GROUP BY k`:
//!
//! ```text
//! Stock                          Ours
//! Filter: n > 1                  Filter: n > 1 AND held(n > 1, 10 / k > 1)
//!   Aggregate                      Aggregate
//!     Filter: 10 / k > 1             Filter: maybe(10 / k > 1)
//! ```

mod join;
mod scan;
mod sink;
mod verdict;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, Join, LogicalPlan, Projection};

use super::keep_order;
use crate::classify::Classifier;
use crate::compat::qualifiers::qualify_filter;
use crate::config::Reorder;
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role, safe_first};
use crate::guard::key_check::is_key_check;
use crate::rewrite::logical::{contains, is_junction, is_ours};
use crate::rewrite::plan::{COLUMN_PREFIX, has_guard, input_schema, is_in_memory};

#[derive(Clone, Copy)]
pub(super) struct PushDown<'a> {
    pub classifier: Classifier<'a>,
    pub stock: &'a dyn OptimizerRule,
    pub config: &'a dyn OptimizerConfig,
}

/// The node that a filter was pushed through, and the conjuncts that stayed above it.
struct Pushed {
    kept: Vec<Expr>,
    node: Arc<LogicalPlan>,
}

impl<'a> PushDown<'a> {
    pub(super) fn step(self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let plan = qualify_filter(plan)?;
        if is_above_a_total(&plan) {
            return Ok(Transformed::no(plan));
        }
        if self.can_leave_to_stock(&plan) {
            return self.stock.rewrite(plan, self.config);
        }
        if has_arrived(&plan) {
            return Ok(Transformed::no(plan));
        }
        let (mut predicates, mut input) = (Vec::new(), plan);
        while let LogicalPlan::Filter(filter) = input {
            predicates.push(filter.predicate);
            input = Arc::unwrap_or_clone(filter.input);
        }
        let schema = Arc::clone(input.schema());
        let filters = self.filters(&schema);
        let conjuncts = predicates.into_iter().rev().flat_map(|predicate| filters.open(predicate));

        // The optimizer descends, so the lowest of several filters comes by here again.
        let mut levels = filters.levels(filters.deduplicated(conjuncts.collect()));
        let plan = if levels.len() > 1 {
            if input.exists(gains_from_a_prefilter)? {
                let ahead = ahead_of_async_calls(&levels, filters);
                levels[0].extend(ahead.into_iter().map(|expr| filters.conjunct(expr)));
            }
            levels[1..].iter_mut().for_each(|level| hold(level));
            levels.into_iter().fold(Arc::new(input), |input, level| filters.filter(level, input))
        } else {
            let conjuncts = levels.pop().unwrap_or_default();
            match input {
                LogicalPlan::Join(join) if is_key_check(&join) => {
                    through_key_check(conjuncts, join, filters)
                }
                LogicalPlan::Join(join) => self.through_join(conjuncts, join)?,
                LogicalPlan::TableScan(scan) => self.into_scan(conjuncts, scan, filters)?,
                node => self.through(conjuncts, Arc::new(node), filters)?,
            }
        };
        Ok(Transformed::yes(Arc::unwrap_or_clone(plan)))
    }

    fn filters<'s>(self, schema: &'s DFSchema) -> Conjuncts<'s>
    where
        'a: 's,
    {
        Conjuncts { classifier: self.classifier, schema }
    }

    /// Whether no condition that this step touches has an order worth keeping.
    fn can_leave_to_stock(self, mut plan: &LogicalPlan) -> bool {
        let is_plain = |condition: &Expr, schema: &DFSchema, is_alone: bool| {
            let traits = self.classifier.logical(condition, schema);
            let has_order = traits.expensive
                || traits.user_defined
                || self.classifier.options.reorder == Reorder::Off;
            traits.is_safe()
                && !contains(condition, is_ours)
                && (!has_order || (is_alone && !is_junction(condition)))
        };
        while let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan {
            if !is_plain(predicate, input.schema(), false) {
                return false;
            }
            plan = input;
        }
        match plan {
            LogicalPlan::Join(join) => {
                join.filter.as_ref().is_none_or(|on| is_plain(on, &input_schema(plan), true))
            }
            _ => true,
        }
    }

    /// Lets the stock rule push `predicate` one step.
    fn push(self, predicate: Option<Expr>, node: Arc<LogicalPlan>) -> Result<Pushed> {
        let Some(predicate) = predicate else {
            return Ok(Pushed { kept: Vec::new(), node });
        };
        Ok(match keep_order::push_down(predicate, node, self.stock, self.config)? {
            LogicalPlan::Filter(Filter { predicate, input, .. }) => {
                Pushed { kept: split_conjunction_owned(predicate), node: input }
            }
            node => Pushed { kept: Vec::new(), node: Arc::new(node) },
        })
    }

    /// Pushes through a node with one input, or through a union.
    fn through(
        self,
        mut conjuncts: Vec<Conjunct>,
        mut node: Arc<LogicalPlan>,
        filters: Conjuncts,
    ) -> Result<Arc<LogicalPlan>> {
        // With a column's definition in its place, a later guard may no longer look like one.
        if let LogicalPlan::Projection(Projection { expr, input, .. }) = node.as_ref()
            && expr.iter().any(|item| !self.classifier.logical(item, input.schema()).is_safe())
        {
            conjuncts = safe_first(conjuncts);
        }
        let is_guard = stops_risks(&node)
            || (merges_rows(&node) && conjuncts.iter().any(|c| c.traits.is_paid));
        if !is_guard && conjuncts.iter().all(|conjunct| conjunct.role != Role::Held) {
            let pushed = self.push(filters.close_with_all_guards(conjuncts), node)?;
            let kept: HashSet<Expr> = pushed.kept.iter().cloned().collect();
            let all = conjunction(pushed.kept).map(|predicate| filters.open(predicate));
            (conjuncts, node) = (remaining(all.unwrap_or_default(), &kept), pushed.node);
            if !conjuncts.iter().any(Conjunct::is_risky) {
                return Ok(filters.filter(conjuncts, node));
            }
        }

        // Physical pushdown goes through a projection where logical pushdown does not.
        let is_passable =
            is_guard || (matches!(node.as_ref(), LogicalPlan::Projection(_)) && has_guard(&node));
        let mut ahead = Vec::new();
        for conjunct in &mut conjuncts {
            if verdict::must_run_once(conjunct)
                && !scan::is_for_a_table(&conjunct.expr, &node, self.classifier)
            {
                ahead.extend(filters.safe_part(conjunct));
                conjunct.role = Role::Held;
            }
        }
        let ahead = [safe_and_prefilters(&conjuncts, filters), ahead].concat();
        let pushed = self.push(conjunction(ahead.iter().cloned()), node)?;
        let kept: HashSet<Expr> = pushed.kept.into_iter().collect();
        let has_prefilter_ahead = conjuncts
            .iter()
            .filter_map(|c| filters.prefilter(c))
            .any(|prefilter| !kept.contains(&prefilter));

        let mut conjuncts = remaining_of(conjuncts, &ahead, &kept);
        if is_passable || has_prefilter_ahead {
            hold(&mut conjuncts);
        }
        Ok(filters.filter(conjuncts, pushed.node))
    }
}

fn gains_from_a_prefilter(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        LogicalPlan::TableScan(scan) => !is_in_memory(&scan.source),
        _ => plan.inputs().len() > 1 || merges_rows(plan),
    })
}

/// What may go on down of the conjuncts that are about to be held above the first of `levels`.
fn ahead_of_async_calls(levels: &[Vec<Conjunct>], filters: Conjuncts) -> Vec<Expr> {
    let all = || levels.iter().flatten();
    if !all().any(Conjunct::is_async)
        || all().any(|c| c.traits.is_volatile() || c.expr.contains_outer())
    {
        return Vec::new();
    }
    let ahead = |conjunct: &Conjunct| match verdict::must_run_once(conjunct) {
        true => filters.safe_part(conjunct),
        false => filters.prefilter(conjunct),
    };
    levels[1..].iter().flatten().filter_map(ahead).collect()
}

/// Whether `plan` filters an aggregate without GROUP BY. DataFusion would push a condition that reads
/// no column below it, though its one row comes regardless.
fn is_above_a_total(mut plan: &LogicalPlan) -> bool {
    let mut has_constant = false;
    while let LogicalPlan::Filter(filter) = plan {
        has_constant |= split_conjunction(&filter.predicate).iter().any(|c| !c.any_column_refs());
        plan = &filter.input;
    }
    has_constant
        && matches!(plan, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
}

/// Unnesting drops the rows whose list is empty. An ASOF join copies a condition to its other side.
fn stops_risks(plan: &LogicalPlan) -> bool {
    #[cfg(feature = "datafusion-56")]
    if matches!(plan, LogicalPlan::AsOfJoin(_)) {
        return true;
    }
    matches!(plan, LogicalPlan::Unnest(_))
}

/// Above these, a paid call has fewer rows to see.
fn merges_rows(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_))
}

/// A condition on the key, which DataFusion may have inferred, would drop the failed rows unseen.
fn through_key_check(
    mut conjuncts: Vec<Conjunct>,
    mut check: Join,
    filters: Conjuncts,
) -> Arc<LogicalPlan> {
    let reads_a_key =
        |c: &Conjunct| c.expr.column_refs().iter().any(|c| c.name.starts_with(COLUMN_PREFIX));
    let mut is_open = !conjuncts.iter().any(|c| c.role == Role::Guard && reads_a_key(c));
    let below = conjuncts.extract_if(.., |conjunct| {
        let goes = !reads_a_key(conjunct)
            && conjunct.role != Role::Held
            && (is_open || !conjunct.is_risky());
        is_open &= goes;
        goes
    });
    check.left = filters.filter(below.collect(), check.left);
    filters.filter(conjuncts, Arc::new(LogicalPlan::Join(check)))
}

/// Whether `plan` is a filter that had reached its table when DataFusion slid a projection of struct
/// fields under it. Pushing part of it through that would only run the part twice.
fn has_arrived(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan else { return false };
    let LogicalPlan::Projection(projection) = input.as_ref() else { return false };
    matches!(projection.input.as_ref(), LogicalPlan::TableScan(_))
        && predicate.column_refs().iter().any(|c| c.name.starts_with("__datafusion_extracted"))
}

/// What may go ahead of the guards, in written order.
fn safe_and_prefilters(conjuncts: &[Conjunct], filters: Conjuncts) -> Vec<Expr> {
    let ahead =
        |c: &Conjunct| if c.is_risky() { filters.prefilter(c) } else { Some(c.expr.clone()) };
    conjuncts.iter().filter_map(ahead).collect()
}

/// The risky conjuncts, and the safe ones that were `kept`. A guard that was pushed has done its
/// work by the time that the rows get here.
fn remaining(mut conjuncts: Vec<Conjunct>, kept: &HashSet<Expr>) -> Vec<Conjunct> {
    conjuncts.retain(|conjunct| conjunct.is_risky() || kept.contains(&conjunct.expr));
    conjuncts
}

/// The same, when DataFusion was `offered` parts of the conjuncts. It may keep one in a simplified
/// form, and then there is no telling which were pushed.
fn remaining_of(conjuncts: Vec<Conjunct>, offered: &[Expr], kept: &HashSet<Expr>) -> Vec<Conjunct> {
    let offered: HashSet<&Expr> = offered.iter().flat_map(split_conjunction).collect();
    match kept.iter().all(|conjunct| offered.contains(conjunct)) {
        true => remaining(conjuncts, kept),
        false => conjuncts,
    }
}

fn hold(conjuncts: &mut [Conjunct]) {
    for conjunct in conjuncts.iter_mut().filter(|conjunct| conjunct.role == Role::Risky) {
        conjunct.role = Role::Held;
    }
}
