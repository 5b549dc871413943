//! Keeps true what the plan above an operator assumes of its order and its partitions.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    Distribution, ExecutionPlan, ExecutionPlanProperties, Partitioning,
};
use recursive::recursive;

use super::tracked::Tracked;
use super::{Pass, Stage};
use crate::exec::JudgedJoinExec;
use crate::exec::columns::{
    is_error_column, keeps_equalities, keeps_order_and_partitions, order_to_restore, with_schema,
};
use crate::exec::operators::compiled::CompiledExec;

type Plan = Arc<dyn ExecutionPlan>;

impl Pass<'_> {
    /// `tracked` with the plan properties of the operator as `written`. DataFusion has removed
    /// sorts and shuffles by those, such as that a filter makes a column constant. They still hold
    /// of the rows without errors, but it can no longer derive them.
    pub(super) fn with_properties_of(self, written: &Plan, tracked: Tracked) -> Result<Tracked> {
        let (new, old) = (tracked.plan.properties(), written.properties());
        if self.stage == Stage::First
            || Arc::ptr_eq(written, &tracked.plan)
            || (keeps_order_and_partitions(new, old) && keeps_equalities(new, old))
        {
            return Ok(tracked);
        }
        let properties = with_schema(written.properties(), tracked.plan.schema())?;
        Ok(Tracked {
            plan: Arc::new(CompiledExec::claiming(Arc::clone(&tracked.plan), properties)),
            ..tracked
        })
    }
}

/// A [`JudgedJoinExec`] adds its rows in doubt to any partition, at any time. If `plan` relies on where
/// the rows of its input at `position` are, this puts them there.
pub(super) fn as_required_by(plan: &Plan, position: usize, mut input: Tracked) -> Result<Tracked> {
    if !input.has_error_columns() {
        return Ok(input);
    }
    let partitioning = input.plan.output_partitioning().clone();
    let requirements = plan.input_distribution_requirements();
    let needs_partitions = matches!(
        requirements.per_child_distributions().nth(position),
        Some(Distribution::KeyPartitioned(_))
    );
    let is_shuffled = needs_partitions
        && matches!(partitioning, Partitioning::Hash(_, 2..))
        && has_stray_rows(&input.plan, &|below| below.is::<RepartitionExec>());
    let is_sorted = plan.required_input_ordering()[position].is_some()
        && (is_shuffled || has_stray_rows(&input.plan, &|below| below.is::<SortExec>()));
    let ordering = is_sorted.then(|| order_to_restore(plan, position, &input.plan)).flatten();
    if is_shuffled {
        let shuffle = RepartitionExec::try_new(input.plan, partitioning)?;
        input.plan = Arc::new(if is_sorted { shuffle } else { shuffle.with_preserve_order() });
    }
    if let Some(ordering) = ordering {
        input.plan = Arc::new(SortExec::new(ordering, input.plan).with_preserve_partitioning(true));
    }
    Ok(input)
}

/// Whether a judged join below `plan` adds rows, with no operator in between that
/// `puts_them_right`.
#[recursive]
fn has_stray_rows(plan: &Plan, puts_them_right: &dyn Fn(&Plan) -> bool) -> bool {
    !puts_them_right(plan)
        && plan.schema().fields().iter().any(|field| is_error_column(field))
        && (plan.downcast_ref().is_some_and(JudgedJoinExec::adds_rows)
            || plan.children().into_iter().any(|input| has_stray_rows(input, puts_them_right)))
}
