//! Keeps a correlated subquery to the inner rows that some outer row asks about.
//!
//! A semi join with a copy of the outer rows does that, as in Neumann and Kemper's unnesting. For
//! `SELECT (SELECT sum(parse(a.s)) FROM a WHERE a.k = f.k) FROM f WHERE f.is_number`:
//!
//! ```text
//! Aggregate: sum(parse(a.s))              Aggregate: sum(parse(a.s))
//!   Filter: a.k = outer(f.k)                Filter: a.k = outer(f.k)
//!     TableScan: a                    ->      LeftSemi Join: a.k = wanted
//!                                               TableScan: a
//!                                               Projection: f.k AS wanted
//!                                                 Filter: f.is_number
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder};
use log::debug;
use recursive::recursive;

use crate::guard::seal::Sealer;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::plan::{COLUMN_PREFIX, any_expression, any_node, filter, new_column_name};
use crate::rewrite::repeatable::{can_be_repeated, can_run_twice, depends_on_row_order};

/// Each copy of the outer rows may hold subqueries that are restricted in turn. These limits keep
/// that from doubling the plan again and again.
const MAX_OPERATORS: usize = 200;
const MAX_PINNED_SUBQUERIES: usize = 3;

/// The rows that reach a subquery.
#[derive(Clone)]
pub(super) struct OuterRows<'a> {
    pub rows: Arc<LogicalPlan>,
    /// What a row has passed when it reaches the subquery, in an order in which these may run.
    pub conditions: Vec<Expr>,
    pub config: &'a dyn OptimizerConfig,
}

pub(crate) fn is_restricted(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.join_type == JoinType::LeftSemi
        && join.right.schema().fields().iter().all(|field| field.name().starts_with(COLUMN_PREFIX)))
}

impl OuterRows<'_> {
    /// The rows of `inner` that pass the correlated ones of `conjuncts` with some outer row.
    pub(crate) fn restrict(
        &self,
        inner: Arc<LogicalPlan>,
        conjuncts: &[Expr],
        sealer: &Sealer,
    ) -> Result<Arc<LogicalPlan>> {
        let is_traceless =
            |expr: &Expr| sealer.classifier.logical(expr, inner.schema()).is_traceless();
        // An async call must not be made twice, so it is left out. So are the later calls that
        // leave a trace, which it may guard.
        let call = conjuncts.iter().position(|conjunct| contains(conjunct, is_async_call));
        let (before, after) = conjuncts.split_at(call.unwrap_or(conjuncts.len()));
        let conjuncts: Vec<&Expr> =
            before.iter().chain(after.iter().filter(|c| is_traceless(c))).collect();
        // A correlated conjunct that is pinned needs its guards.
        let end = conjuncts
            .iter()
            .rposition(|c| c.contains_outer() && !is_traceless(c))
            .map(|last| last + 1);
        let is_needed = |&(position, c): &(usize, &Expr)| {
            c.contains_outer() || end.is_some_and(|end| position < end || is_traceless(c))
        };
        let on: Vec<&Expr> = conjuncts
            .into_iter()
            .enumerate()
            .filter(is_needed)
            .map(|(_, conjunct)| conjunct)
            .collect();

        let mut wanted: Vec<(Column, String)> = Vec::new();
        let mut is_known = on.iter().any(|conjunct| conjunct.contains_outer())
            && !on.iter().any(|conjunct| conjunct.is_volatile() || contains(conjunct, is_subquery));
        let renamed =
            conjunction(on.into_iter().cloned()).unwrap_or_default().transform_up(|node| {
                let Expr::OuterReferenceColumn(_, column) = node else {
                    return Ok(Transformed::no(node));
                };
                is_known &= self.rows.schema().has_column(&column);
                let known =
                    wanted.iter().find(|(other, _)| *other == column).map(|(_, name)| name.clone());
                let name = known.unwrap_or_else(|| {
                    let name = new_column_name(inner.schema(), self.config);
                    wanted.push((column, name.clone()));
                    name
                });
                Ok(Transformed::yes(Column::from_name(name).into()))
            });
        let on = renamed.data()?;
        let rows = at_least(&self.rows)
            .filter(|rows| is_known && can_run_twice(rows) && size(rows) <= MAX_OPERATORS);
        let Some(rows) = rows else {
            debug!("declined to restrict a subquery by {on}: its outer rows cannot be copied");
            return Ok(inner);
        };
        let reaching = LogicalPlanBuilder::from(filter(self.condition(sealer), Arc::new(rows)));
        let reaching = reaching
            .project(wanted.into_iter().map(|(column, name)| Expr::from(column).alias(name)))?;
        LogicalPlanBuilder::from(inner)
            .join_on(reaching.build()?, JoinType::LeftSemi, [on])?
            .build()
            .map(Arc::new)
    }

    /// Those of the conditions that can be copied. Once one cannot, a later one that leaves a trace
    /// would lack its guard, and is left out too.
    fn condition(&self, sealer: &Sealer) -> Option<Expr> {
        let (mut is_complete, mut pinned_subqueries) = (true, 0);
        let kept = self.conditions.iter().filter(|condition| {
            let is_traceless = sealer.properties(condition).is_traceless();
            pinned_subqueries += usize::from(!is_traceless && contains(condition, is_subquery));
            let is_kept = can_be_repeated(condition)
                && (is_traceless || (is_complete && pinned_subqueries <= MAX_PINNED_SUBQUERIES));
            is_complete &= is_kept;
            is_kept
        });
        conjunction(kept.cloned())
    }
}

/// Whether a copy of `plan` is small, and sure to give the same rows.
pub(crate) fn can_be_read_twice(plan: &LogicalPlan) -> bool {
    size(plan) <= MAX_OPERATORS && can_run_twice(plan) && at_least(plan).as_ref() == Some(plan)
}

/// A plan that is sure to give every row of `plan`, however ties are broken in the two.
#[recursive]
fn at_least(plan: &LogicalPlan) -> Option<LogicalPlan> {
    use LogicalPlan::*;
    let has_unsteady_subquery = |expr: &Expr| !can_be_repeated(expr);
    let grows_with_its_inputs =
        matches!(plan, Projection(_) | Filter(_) | SubqueryAlias(_) | Union(_))
            || matches!(plan, Join(join) if join.join_type == JoinType::Inner);
    match plan {
        _ if !any_node(plan, depends_on_row_order) => Some(plan.clone()),
        Limit(limit) => at_least(&limit.input),
        Sort(sort) => at_least(&sort.input),
        _ if grows_with_its_inputs && !any_expression(plan, has_unsteady_subquery) => {
            let mut inputs =
                plan.inputs().into_iter().map(at_least).collect::<Option<Vec<_>>>()?.into_iter();
            plan.clone()
                .map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))
                .data()
                .ok()
        }
        _ => None,
    }
}

fn size(plan: &LogicalPlan) -> usize {
    let mut operators = 0;
    let _infallible = plan.apply_with_subqueries(|_| {
        operators += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    operators
}
