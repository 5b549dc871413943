//! A stock join, together with the judging of the pairs that it cannot judge.
//!
//! A hash key is computed before any pair exists. If it fails, the row might match any row of the other
//! input, so leaving it out would hide an error, and raising would ignore the rest of the condition. For
//! `a JOIN b ON CAST(a.s AS INT) = b.id AND a.day = b.day`, a bad `a.s` is an error only if `b` has a row of
//! that day. So such a row is *in doubt*: it bypasses the stock join, and is [compared](judge) with the
//! other input by the rest of the condition. What that does not decide comes out with the error.
//!
//! An input may also fail as a whole, since no error waits past a window or a LIMIT. A stock join leaves
//! one input unread if the other has no key, and which one depends on the partitions. Here such an error
//! counts if, and only if, the other input has a key.
//!
//! On clean data this costs a look at each batch's error columns. The stock join keeps its speed, its
//! dynamic filter and its order, and neither input is read twice.

mod classes;
mod judge;
mod lent;
mod run;
mod state;
mod stored;

use std::fmt::{self, Formatter};
use std::iter::successors;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::SortMergeJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties,
};
use datafusion_physical_expr::PhysicalExprRef;
use futures::TryStreamExt;
use futures::stream::once;

use super::rule_join::RuleJoinExec;
use crate::compile::{Compiler, Root};
use crate::config::ShortCircuitOptions;
use crate::eval::ShortCircuitExpr;
use crate::exec::columns::{error_field, extended, order_to_restore, with_schema};
use crate::exec::join_parts::JoinParts;
use crate::tree::Context;

type Plan = Arc<dyn ExecutionPlan>;

/// What a judged join has to look out for, and what it gives.
#[derive(Debug, Clone)]
pub(crate) struct JudgeOptions {
    pub sources: [ErrorSources; 2],
    /// The columns to give. A column of the join's own errors follows them.
    pub output: Vec<ColumnIndex>,
    /// Whether nothing above could drop a pair in doubt, so that the first one ends the query.
    pub raises: bool,
}

/// What can put a row of one input in doubt. The numbers are positions among its columns.
#[derive(Debug, Clone, Default)]
pub(crate) struct ErrorSources {
    /// The error columns of each key.
    pub keys: Vec<Vec<usize>>,
    /// Marks that the stock join would not pass on.
    pub marks: Vec<usize>,
    /// The columns by which the operators above may yet drop a pair. Pairs in doubt that agree in
    /// these share that fate, so one row can stand for them all.
    pub tested: Vec<usize>,
    /// Whether it is a padded side with one row for a key, so that no row of the join is in doubt.
    pub is_unique: bool,
    /// Whether it may end in an error, and the join has no use for its rows unless they find a partner.
    pub can_fail_whole: bool,
}

impl JudgeOptions {
    /// Whether the last column of a judged `join` can have an error in it.
    pub(crate) fn gives_errors(&self, join: &JoinParts) -> bool {
        join.filter.is_some() || self.sources.iter().any(ErrorSources::can_be_in_doubt)
    }
}

impl ErrorSources {
    pub(crate) fn errors(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().flatten().chain(&self.marks).copied()
    }

    pub(crate) fn can_be_in_doubt(&self) -> bool {
        self.errors().next().is_some()
    }
}

#[derive(Debug, Clone)]
pub(crate) struct JudgedJoinExec {
    /// The stock join with all its columns. It never runs itself: each execution builds a join like
    /// it.
    pub join: Plan,
    pub options: Arc<JudgeOptions>,
    /// How many operators above the second input belong to the join: its shuffle and its sort. That
    /// input is judged below them, where all of it is seen before any partition of the join ends.
    arranging: usize,
    /// For each input, whether it came in one partition. It must keep that, or a planner for several
    /// processes would deal it out.
    is_single: [bool; 2],
    properties: Arc<PlanProperties>,
    run: Arc<OnceLock<run::Started>>,
}

impl JudgedJoinExec {
    pub(crate) fn try_new(
        join: Plan,
        options: JudgeOptions,
        config: &ConfigOptions,
    ) -> Result<Self> {
        let parts = parts_of(&join)?;
        let [left, mut right] = [0, 1].map(|side| Arc::clone(join.children()[side]));
        let mut arranging = 0;
        if options.sources.iter().any(ErrorSources::can_be_in_doubt) {
            (right, arranging) = with_own_arrangement(&join, right)?;
        }
        let filter = parts.filter.map(|filter| {
            let condition = match Root::of(filter.expression(), Context::Truth)? {
                _ if filter.expression().is::<ShortCircuitExpr>() => {
                    Arc::clone(filter.expression())
                }
                root => Compiler::new(config, filter.schema()).node(root.tree)?,
            };
            Result::<_>::Ok(JoinFilter::new(
                condition,
                filter.column_indices().to_vec(),
                Arc::clone(filter.schema()),
            ))
        });
        let is_ready = filter.is_none()
            && parts.projection.is_none()
            && Arc::ptr_eq(&right, join.children()[1]);
        let join = if is_ready {
            Arc::clone(&join)
        } else {
            parts.over([left, right], filter.transpose()?, None)?
        };
        Self::of(join, Arc::new(options), arranging)
    }

    fn of(join: Plan, options: Arc<JudgeOptions>, arranging: usize) -> Result<Self> {
        let (parts, inputs) =
            (parts_of(&join)?, [0, 1].map(|side| Arc::clone(join.children()[side])));
        let narrow = parts.over(inputs, parts.filter.cloned(), Some(&options.output))?;
        let schema = extended(&narrow.schema(), &[error_field(options.output.len())]);
        let properties = with_schema(narrow.properties(), schema)?;
        let is_single =
            [0, 1].map(|side| join.children()[side].output_partitioning().partition_count() == 1);
        Ok(Self { join, options, arranging, is_single, properties, run: Arc::default() })
    }

    /// Whether it may give rows in doubt that the stock join does not, outside that one's order.
    pub(crate) fn adds_rows(&self) -> bool {
        !self.options.raises && self.options.sources.iter().any(|side| side.can_be_in_doubt())
    }

    /// The settings that its filter was compiled under, if it has one.
    fn planned_under(&self) -> Option<&ShortCircuitOptions> {
        Some(
            JoinParts::of(&self.join)?
                .filter?
                .expression()
                .downcast_ref::<ShortCircuitExpr>()?
                .options(),
        )
    }

    /// The second input of the stock join, over `rows` in place of ours.
    fn arranged(&self, rows: Plan) -> Result<Plan> {
        let operators =
            successors(Some(self.join.children()[1]), |above| above.children().first().copied());
        let operators = Vec::from_iter(operators.take(self.arranging));
        operators.into_iter().rev().try_fold(rows, |input, operator| {
            replace_children_if_necessary(Arc::clone(operator), vec![input])?.reset_state()
        })
    }
}

fn parts_of(join: &Plan) -> Result<JoinParts<'_>> {
    let parts = JoinParts::of(join).filter(|parts| parts.can_be_rebuilt);
    parts.ok_or_else(|| plan_datafusion_err!("{} is not a join that can be judged", join.name()))
}

/// The second input of `join` with a shuffle and a sort at its top, as far as the join needs them, and
/// the number of those. It mostly has them already, since its key is computed.
fn with_own_arrangement(join: &Plan, input: Plan) -> Result<(Plan, usize)> {
    let (partitioning, ordering) =
        (input.output_partitioning().clone(), order_to_restore(join, 1, &input));
    let is_merged = join.is::<SortMergeJoinExec>();
    let is_shuffled = join.children()[0].output_partitioning().partition_count() > 1;
    let has_sort =
        is_merged && input.downcast_ref::<SortExec>().is_some_and(|sort| sort.fetch().is_none());
    let mut rows = if has_sort { Arc::clone(input.children()[0]) } else { Arc::clone(&input) };
    if is_shuffled && !rows.is::<RepartitionExec>() {
        let shuffle = RepartitionExec::try_new(rows, partitioning)?;
        rows = Arc::new(if is_merged { shuffle } else { shuffle.with_preserve_order() });
    }
    if has_sort {
        rows = replace_children_if_necessary(input, vec![rows])?;
    } else if let Some(ordering) = ordering.filter(|_| is_merged) {
        rows = Arc::new(SortExec::new(ordering, rows).with_preserve_partitioning(true));
    }
    let arranging = usize::from(is_shuffled) + usize::from(is_merged && rows.is::<SortExec>());
    Ok((rows, arranging))
}

impl DisplayAs for JudgedJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        match self
            .planned_under()
            .and_then(|options| RuleJoinExec::in_place_of(&self.join, options).ok()?)
        {
            Some(indexed) => indexed.fmt_as(format, f)?,
            None => self.join.fmt_as(format, f)?,
        }
        f.write_str(if format == DisplayFormatType::TreeRender {
            "judges=its failures\n"
        } else {
            ", judges its failures"
        })
    }
}

impl ExecutionPlan for JudgedJoinExec {
    fn name(&self) -> &str {
        self.join.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        let inputs = self.join.children();
        vec![inputs[0], (0..self.arranging).fold(inputs[1], |above, _| above.children()[0])]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [left, right] = take_function_args(self.name(), children)?;
        let join = replace_children_if_necessary(
            Arc::clone(&self.join),
            vec![left, self.arranged(right)?],
        )?;
        if Arc::ptr_eq(join.properties(), self.join.properties()) {
            return Ok(Arc::new(Self { join, run: Arc::default(), ..Self::clone(&self) }));
        }
        let new = Self::of(join, Arc::clone(&self.options), self.arranging)?;
        Ok(Arc::new(Self { is_single: self.is_single, ..new }))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        let join = Arc::clone(&self.join).reset_state()?;
        Ok(Arc::new(Self { join, run: Arc::default(), ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.join.dynamic_expressions_produced()
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        ctx: &super::subquery_witness::Encoder,
    ) -> super::subquery_witness::Encoded {
        super::subquery_witness::encode_over(self.clone(), vec![Arc::clone(&self.join)], ctx)
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let required = self.is_single.map(|is_single| match is_single {
            true => Distribution::SinglePartition,
            false => Distribution::UnspecifiedDistribution,
        });
        InputDistributionRequirements::new(required.into())
    }

    fn fetch(&self) -> Option<usize> {
        self.join.fetch()
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let started = self.run.get_or_init(|| run::start(self, Arc::clone(&context))).clone();
        let batches = once(async move {
            started.await.map_err(DataFusionError::Shared)?.output(partition, context).await
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.run.get()?.peek()?.as_ref().ok()?.metrics()
    }
}
