//! One step of filter pushdown.
//!
//! A conjunct goes wherever DataFusion takes it, and its errors travel back up with its rows. Two kinds
//! are *held* on the way, while a [prefilter](Conjuncts::prefilter) goes on in their place:
//!
//! - one that leaves a trace, where it would part from its guards;
//! - one that can fail, above an aggregate or a window. A row in doubt puts its group's values in doubt,
//!   and those may be what guards it. For `WHERE n > 1 AND 10 / k > 1` over a count for each `k`:
//!
//! ```text
//! Stock                          Ours
//! Filter: n > 1                  Filter: n > 1 AND held(n > 1, 10 / k > 1)
//!   Aggregate                      Aggregate
//!     Filter: 10 / k > 1             Filter: maybe(10 / k > 1)
//! ```

mod growth;
mod items;
mod join;
mod partitions;
mod scan;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::optimizer::simplify_expressions::simplify_predicates;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, LogicalPlan, Operator, lit};

use self::growth::would_multiply;
use self::items::with_pinned_items_marked;
use super::keep_order;
use crate::classify::Classifier;
use crate::compat::qualifiers::qualify_filter;
use crate::compat::with_mergeable_comparisons;
use crate::config::Reorder;
use crate::guard::seal::conjuncts::{Conjunct, Conjuncts, Role};
use crate::rewrite::logical::{contains, is_junction, is_ours};
use crate::rewrite::plan::{has_guard, input_schema, is_extracted_field, is_in_memory};
use crate::rewrite::tables::is_partitioned;

#[derive(Clone, Copy)]
pub(super) struct PushDown<'a> {
    pub classifier: Classifier<'a>,
    pub stock: &'a dyn OptimizerRule,
    pub config: &'a dyn OptimizerConfig,
    /// Whether the filter stands right below a LIMIT, past which no error waits.
    pub is_limited: bool,
}

/// The node that a filter was pushed through, and the conjuncts that stayed above it.
struct Pushed {
    kept: Vec<Expr>,
    node: Arc<LogicalPlan>,
}

impl<'a> PushDown<'a> {
    pub(super) fn step(self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if limits_a_listing(&plan) {
            return plan.map_children(|filter| Self { is_limited: true, ..self }.step(filter));
        }
        let plan = with_mergeable_comparisons(qualify_filter(plan)?)?;
        #[cfg(feature = "datafusion-55")]
        if let Some(split) = crate::compat::volatile_keys::with_draws_on_top(&plan) {
            return Ok(Transformed::no(split));
        }
        if is_above_a_total(&plan) || would_multiply(&plan) {
            return Ok(Transformed::no(plan));
        }
        if let LogicalPlan::Filter(Filter { predicate, input, .. }) = &plan
            && split_conjunction(predicate)
                .iter()
                .any(|c| c.as_literal().is_some_and(ScalarValue::is_null))
            && !self.classifier.leaves_a_trace(predicate, || input.schema().as_ref())
        {
            // No row passes a NULL conjunct. DataFusion sees that only if the NULL happens to end
            // up in a filter of its own.
            return Ok(Transformed::yes(LogicalPlan::Filter(Filter::new(
                lit(false),
                Arc::clone(input),
            ))));
        }
        let plan = with_pinned_items_marked(plan, self.classifier)?;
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

        // Where the conjuncts need several filters, nothing is pushed in this step. The optimizer
        // goes down the plan, so it brings the lowest of them here again.
        let mut levels =
            filters.levels(tightened(filters.deduplicated(conjuncts.collect()), filters)?, &input);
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
            let properties = self.classifier.logical(condition, schema);
            let has_order = properties.expensive
                || properties.user_defined
                || self.classifier.options.reorder == Reorder::Off;
            properties.is_infallible()
                && !contains(condition, is_ours)
                && (!has_order || (is_alone && !is_junction(condition)))
        };
        while let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan {
            if !split_conjunction(predicate).iter().all(|c| is_plain(c, input.schema(), false)) {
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
        let is_a_guard = combines_rows(&node) || matches!(node.as_ref(), LogicalPlan::Unnest(_));
        let waits = |conjunct: &Conjunct| {
            is_a_guard
                && (conjunct.is_pinned()
                    || (conjunct.role == Role::Guard
                        && conjunct.properties.can_fail
                        && combines_rows(&node)))
        };
        if !conjuncts.iter().any(|conjunct| conjunct.role == Role::Held || waits(conjunct)) {
            let has_carrier = conjuncts.iter().any(Conjunct::is_pinned);
            let predicate = filters.close_with_all_guards(conjuncts);
            let pushed = self.push(predicate, node)?;
            let kept: HashSet<Expr> = pushed.kept.iter().cloned().collect();
            let all = conjunction(pushed.kept).map(|predicate| filters.open(predicate));
            (conjuncts, node) = (remaining(all.unwrap_or_default(), &kept), pushed.node);
            // Physical pushdown goes through a projection where logical pushdown does not, and
            // would take the pinned call below a guard there.
            if has_carrier
                && matches!(node.as_ref(), LogicalPlan::Projection(_))
                && has_guard(&node)
            {
                hold(&mut conjuncts);
            }
            return Ok(filters.filter(conjuncts, node));
        }
        let ahead: Vec<Option<Expr>> = (conjuncts.iter())
            .map(|c| {
                if c.is_pinned() || waits(c) { filters.prefilter(c) } else { Some(c.expr.clone()) }
            })
            .collect();
        let offered: Vec<Expr> = ahead.iter().flatten().cloned().collect();
        let pushed = self.push(conjunction(offered.iter().cloned()), Arc::clone(&node))?;
        let mut kept: HashSet<Expr> = pushed.kept.into_iter().collect();
        let is_as_offered = is_within(&kept, &offered);
        for (conjunct, ahead) in conjuncts.iter_mut().zip(&ahead) {
            let has_stayed = |e: &Expr| split_conjunction(e).into_iter().all(|e| kept.contains(e));
            if waits(conjunct)
                && conjunct.role == Role::Guard
                && ahead.as_ref().is_some_and(has_stayed)
            {
                kept.insert(conjunct.expr.clone());
            } else if waits(conjunct) || conjunct.is_pinned() {
                conjunct.hold();
                kept.insert(conjunct.expr.clone());
            }
        }
        let conjuncts = if is_as_offered { remaining(conjuncts, &kept) } else { conjuncts };
        Ok(filters.filter(conjuncts, pushed.node))
    }
}

/// Keeps the tightest of a column's bounds, as the stock rule does before it rearranges a filter. On DataFusion 56
/// that goes for the branches of an OR too. Beside a call that leaves a trace, a looser bound may be that call's guard.
fn tightened(mut conjuncts: Vec<Conjunct>, filters: Conjuncts) -> Result<Vec<Conjunct>> {
    let has_bounds = |conjunct: &Conjunct| match &conjunct.expr {
        Expr::BinaryExpr(e) if e.op == Operator::Or => {
            cfg!(feature = "datafusion-56")
                && conjunct.role == Role::Guard
                && !conjunct.properties.user_defined
        }
        Expr::BinaryExpr(e) => e.left.try_as_col().is_some() && e.right.as_literal().is_some(),
        _ => false,
    };
    let written =
        Vec::from_iter(conjuncts.iter().filter(|c| has_bounds(c)).map(|c| c.expr.clone()));
    let has_several = written.len() > 1 || written.iter().any(is_junction);
    if has_several && conjuncts.iter().all(|conjunct| conjunct.properties.is_traceless()) {
        let tightest = simplify_predicates(written)?;
        let mut new: HashSet<&Expr> = tightest.iter().collect();
        conjuncts.retain(|conjunct| !has_bounds(conjunct) || new.remove(&conjunct.expr));
        let added = tightest.iter().filter(|expr| new.contains(expr));
        conjuncts.extend(added.flat_map(|expr| filters.open(expr.clone())));
    }
    Ok(conjuncts)
}

/// Whether `plan` is a LIMIT that could go into a listing, were it not for the filter between them.
fn limits_a_listing(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Limit(limit) = plan else { return false };
    let LogicalPlan::Filter(filter) = limit.input.as_ref() else { return false };
    matches!(filter.input.as_ref(), LogicalPlan::TableScan(scan) if is_partitioned(scan))
}

/// Whether a filter below `plan`, or in it, would save it work.
fn gains_from_a_prefilter(plan: &LogicalPlan) -> Result<bool> {
    Ok(match plan {
        LogicalPlan::TableScan(scan) => !is_in_memory(&scan.source),
        _ => plan.inputs().len() > 1 || combines_rows(plan),
    })
}

/// The prefilters of the conjuncts that an async call is about to hold in the upper `levels`. They
/// go on down in their place.
fn ahead_of_async_calls(levels: &[Vec<Conjunct>], filters: Conjuncts) -> Vec<Expr> {
    let all = || levels.iter().flatten();
    if !all().any(Conjunct::is_async)
        || all().any(|c| c.properties.is_volatile() || c.expr.contains_outer())
    {
        return Vec::new();
    }
    levels[1..].iter().flatten().filter_map(|conjunct| filters.prefilter(conjunct)).collect()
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

/// Whether one row of the input of `plan` has a say in the values of other rows.
fn combines_rows(plan: &LogicalPlan) -> bool {
    #[cfg(feature = "datafusion-56")]
    if matches!(plan, LogicalPlan::AsOfJoin(_)) {
        return true;
    }
    matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_))
}

/// Whether `plan` is a filter that had reached its table when DataFusion slid a projection of struct
/// fields under it. Pushing part of it through that would only run the part twice.
fn has_arrived(plan: &LogicalPlan) -> bool {
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan else { return false };
    let LogicalPlan::Projection(projection) = input.as_ref() else { return false };
    matches!(projection.input.as_ref(), LogicalPlan::TableScan(_))
        && predicate.column_refs().iter().any(|c| is_extracted_field(&c.name))
}

/// The pinned conjuncts, and the others that were `kept`. A guard that was pushed has done its
/// work by the time that the rows get here.
fn remaining(mut conjuncts: Vec<Conjunct>, kept: &HashSet<Expr>) -> Vec<Conjunct> {
    conjuncts.retain(|conjunct| conjunct.is_pinned() || kept.contains(&conjunct.expr));
    conjuncts
}

/// Whether DataFusion has `kept` only what it was `offered`. It may keep a conjunct in a simplified
/// form, and then there is no telling which were pushed.
fn is_within(kept: &HashSet<Expr>, offered: &[Expr]) -> bool {
    let offered: HashSet<&Expr> = offered.iter().flat_map(split_conjunction).collect();
    kept.iter().all(|conjunct| offered.contains(conjunct))
}

/// Keeps the pinned ones of `conjuncts` where they are.
fn hold(conjuncts: &mut [Conjunct]) {
    conjuncts.iter_mut().filter(|conjunct| conjunct.is_pinned()).for_each(Conjunct::hold);
}
