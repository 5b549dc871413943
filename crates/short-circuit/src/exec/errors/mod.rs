//! Lets an error travel with its row, until something needs that row.
//!
//! DataFusion pushes conditions below joins and computes a view's items before the query that filters
//! it, so an expression often fails on a row that the query goes on to drop. This pass leaves every
//! operator where it is. Wherever something above might still drop a failed row or leave its value
//! unread, it puts the error into a [column](crate::eval::column) instead of raising it. For
//! `FROM a JOIN b ON a.k = b.k WHERE 10 / a.x > 1`:
//!
//! ```text
//! Stock                          Ours
//!                                Filter: checked(e, true)
//! Join: a.k = b.k                  Join: a.k = b.k
//!   Filter: 10 / x > 1               Filter: v IS NOT FALSE
//!                                      Projection: verdict(10 / x > 1) AS v, error(10 / x > 1) AS e
//!   Scan: b                          Scan: b
//! ```
//!
//! An error belongs either to a value or, as a *mark*, to a whole row, which then may or may not exist.
//! One rule decides what each operator does with them: an error may cross it only if every output that
//! depends on the failed row or value takes the error along. An operator that is not known here gets
//! none, since they are raised below it.
//!
//! A [`Demand`] goes down the plan, and [`Tracked`] operators come back up. Error columns come after an
//! operator's own, so no column is ever renumbered.

mod aggregate;
mod demand;
pub(crate) mod first_error;
mod join;
mod layout;
mod padding;
mod picks;
mod raising;
mod rows;
mod scan;
mod select;
mod tracked;
mod union;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use recursive::recursive;

use self::demand::Demand;
use self::tracked::Tracked;
use super::columns::is_error_column;
use super::join_parts::JoinParts;
use super::parquet::file_scan;
use super::rules::projection::is_limit;

pub(crate) use first_error::first_error;

type Plan = Arc<dyn ExecutionPlan>;

/// When the pass runs, among DataFusion's physical rules.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// After them, so that they plan just as they would without us.
    Last,
    /// Before them, where the plan will be cut up for several processes by rules that we do not see.
    First,
}

impl Stage {
    pub(super) fn of(config: &ConfigOptions) -> Self {
        let mut prefixes = config.extensions.iter().map(|(prefix, _)| prefix);
        if prefixes.any(|p| matches!(p, "ballista" | "distributed")) {
            Self::First
        } else {
            Self::Last
        }
    }
}

/// `plan` with its errors carried. A plan that carries some already stays as it is.
pub(super) fn carry(plan: Plan, stage: Stage, config: &ConfigOptions) -> Result<Plan> {
    let is_done =
        |node: &Plan| Ok(node.schema().fields().iter().any(|field| is_error_column(field)));
    if plan.exists(is_done)? {
        return Ok(plan);
    }
    let pass = Pass { config, stage, work_table: None };
    Ok(pass.carry(&plan, &Demand::everything(&plan))?.plan)
}

#[derive(Clone, Copy)]
struct Pass<'a> {
    config: &'a ConfigOptions,
    stage: Stage,
    /// In a recursive term, the rows of the iteration before.
    work_table: Option<&'a Tracked>,
}

impl Pass<'_> {
    /// `plan` with the errors that `demand` can use, and with all others raised.
    #[recursive]
    fn carry(self, plan: &Plan, demand: &Demand) -> Result<Tracked> {
        // A marked row that a LIMIT has counted cannot be dropped later.
        let demand =
            &Demand { may_drop_rows: demand.may_drop_rows && !is_limit(plan), ..demand.clone() };
        let mut before_the_limit = demand.clone();
        before_the_limit.columns.iter_mut().for_each(|usage| usage.is_certain &= !is_limit(plan));
        let tracked = self.operator(plan, &before_the_limit)?;
        self.fit_to_travel(
            self.with_properties_of(plan, tracked)?.raising_all_but(demand, self.config)?,
        )
    }

    fn operator(self, plan: &Plan, demand: &Demand) -> Result<Tracked> {
        if let Some(projection) = plan.downcast_ref() {
            self.projection(plan, projection, demand)
        } else if let Some(filter) = plan.downcast_ref() {
            self.filter(plan, filter, demand)
        } else if let Some(calls) = plan.downcast_ref() {
            self.calls(plan, calls, demand)
        } else if let Some(join) = JoinParts::of(plan) {
            self.join(&join, demand)
        } else if let Some(aggregate) = plan.downcast_ref() {
            self.aggregate(plan, aggregate, demand)
        } else if let Some(unnest) = plan.downcast_ref() {
            self.unnest(plan, unnest, demand)
        } else if let Some(scan) = file_scan(plan.as_ref()) {
            self.scan(plan, scan, demand)
        } else if plan.is::<UnionExec>() || plan.is::<InterleaveExec>() {
            self.union(plan, demand)
        } else if let Some(query) = plan.downcast_ref() {
            self.recursion(plan, query, demand)
        } else if let Some(table) = plan.downcast_ref() {
            self.work_table(plan, table)
        } else if plan.is::<WindowAggExec>() || plan.is::<BoundedWindowAggExec>() {
            self.window(plan, demand)
        } else if rows::only_moves_rows(plan) {
            self.moving_rows(plan, demand)
        } else {
            self.raising_below(plan)
        }
    }

    /// `plan` over inputs that raise all their errors themselves.
    fn raising_below(self, plan: &Plan) -> Result<Tracked> {
        let inputs = plan.children().into_iter().enumerate().map(|(position, input)| {
            Ok(self.input(plan, position, &Demand::everything(input))?.plan)
        });
        let inputs = inputs.collect::<Result<_>>()?;
        Ok(Tracked::clean(replace_children_if_necessary(Arc::clone(plan), inputs)?))
    }

    /// Carries the errors of the input of `plan` at `position`, and keeps that input in the order
    /// and the partitions that `plan` relies on.
    fn input(self, plan: &Plan, position: usize, demand: &Demand) -> Result<Tracked> {
        let tracked = self.carry(plan.children()[position], demand)?;
        layout::as_required_by(plan, position, tracked)
    }
}
