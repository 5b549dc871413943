//! One execution of a [`JudgedJoinExec`]: builds the stock join around the [judge](super::judge),
//! and finishes its rows.
//!
//! ```text
//! first input --(read whole)--+--> stock join --> errors looked up --> output
//!                             v        ^                                 ^
//! second input ----------> judge --(shuffle, sort)                       |
//!                             +------------- rows in doubt --------------+
//! ```

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::future::{BoxFuture, Shared};
use futures::stream::{empty, iter, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::lent::Lent;
use super::parts_of;
use super::state::{JoinState, Left, is_mark};
use super::stored::Stored;
use crate::eval::column;
use crate::eval::{Answer, ShortCircuitExpr, by_rows};
use crate::exec::columns::batch_of;
use crate::exec::join_parts::{JoinParts, is_inner_side, is_outer_side};
use crate::exec::operators::lenient::LenientFilter;
use crate::exec::operators::rule_join::RuleJoinExec;
use crate::exec::operators::source::{Batches, Source};
use crate::exec::{ErrorSources, JudgedJoinExec};
use crate::rows::Rows;

type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Started = Shared<BoxFuture<'static, Result<Arc<Run>, Arc<DataFusionError>>>>;

pub(super) struct Run {
    state: Arc<JoinState>,
    /// The stock join that runs. It has the output's columns, followed by those that `finish`
    /// reads.
    join: Plan,
    filter: Option<Arc<LenientFilter>>,
    right: Lent,
    /// Whether all of the second input has to be seen, though the stock join may stop early.
    must_read_all: bool,
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.join.fmt(f)
    }
}

pub(super) fn start(operator: &JudgedJoinExec, context: Arc<TaskContext>) -> Started {
    // Without its own run, which would otherwise never be dropped.
    let operator = JudgedJoinExec { run: Arc::default(), ..operator.clone() };
    async move { Run::new(operator, context).await.map(Arc::new).map_err(Arc::new) }
        .boxed()
        .shared()
}

/// `input`, which has been read to its end when this returns.
async fn read_ahead(input: Plan, state: &JoinState, context: &Arc<TaskContext>) -> Result<Plan> {
    let mut rows = Stored::new(input.schema(), false, state.reservation.new_empty(), context);
    rows.read(&input, &Ok).await?;
    Source::over(&input, input.schema(), move |partition, _| rows.replay(partition))
}

impl Run {
    async fn new(operator: JudgedJoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let (parts, options) = (parts_of(&operator.join)?, Arc::clone(&operator.options));
        let inputs = [0, 1].map(|side| Arc::clone(operator.children()[side]));
        let can_doubt = options.sources.each_ref().map(ErrorSources::can_be_in_doubt);
        let filter_can_fail = parts
            .filter
            .and_then(|f| f.expression().downcast_ref::<ShortCircuitExpr>())
            .is_some_and(|f| f.properties().can_fail);
        let mut state = JoinState {
            join: Arc::clone(&operator.join),
            options: Arc::clone(&options),
            schema: operator.schema(),
            kind: parts.join_type,
            left: None,
            filter_can_fail,
            filters_padded_rows: [0, 1].map(|side| parts.filters_padded_rows(side)),
            judge: futures::lock::Mutex::default(),
            doubts: Arc::default(),
            added: Mutex::default(),
            reservation: MemoryConsumer::new("JudgedJoin").register(context.memory_pool()),
        };
        let can_fail_whole = options.sources.each_ref().map(|input| input.can_fail_whole);
        if can_doubt.contains(&true) || can_fail_whole.contains(&true) {
            state.left = Some(state.read_left(&inputs[0], &context).await?);
        }
        let is_in_doubt = [state.is_left_in_doubt(), can_doubt[1]];
        state.kind = running_kind(
            &parts,
            filter_can_fail || (0..2).any(|s| is_in_doubt[s] && is_inner_side(parts.join_type, s)),
        );
        let state = Arc::new(state);

        let left = state.source(0, &inputs[0])?;
        let mut right = state.source(1, &inputs[1])?;
        let has_left = |test: fn(&Left) -> bool| state.left.as_ref().is_some_and(test);
        let has_failed = has_left(|left| left.error.is_some());
        if can_fail_whole[1] && !has_failed && !has_left(|left| left.has_a_key) {
            right = Source::over(&right, right.schema(), |_, _| Ok(empty().boxed()))?;
        }
        // Each row of the first input comes out once, and must have all its doubts by then. So the
        // second input is judged whole beforehand.
        if can_doubt[1] && options.sources[1].is_unique {
            right = read_ahead(right, &state, &context).await?;
        }
        let right = Lent::new(operator.arranged(right)?);
        let (mut join, filter) = state.stock_join([left, right.for_the_reader()?])?;
        if let Some(options) = operator.planned_under() {
            let indexed = |join: Plan| {
                Ok(RuleJoinExec::in_place_of(&join, options)?
                    .map_or(join, |ours| Arc::new(ours) as _))
            };
            join = match join.is::<ProjectionExec>() {
                true => join.map_children(|join| indexed(join).map(Transformed::yes))?.data,
                false => indexed(join)?,
            };
        }
        let must_read_all = has_failed
            || can_fail_whole[1]
            || (is_in_doubt.contains(&true) && has_left(|left| left.has_rows));
        Ok(Self { state, join, filter, right, must_read_all })
    }

    pub(super) fn metrics(&self) -> Option<MetricsSet> {
        let join =
            if self.join.is::<ProjectionExec>() { self.join.children()[0] } else { &self.join };
        join.metrics()
    }

    pub(super) async fn output(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (run, state, fetch) =
            (Arc::clone(&self), Arc::clone(&self.state), self.state.join.fetch());
        // A plan may be executed again. The judge would take its rows for ones that it has dealt with.
        if self.right.was_opened(partition) {
            *self.state.judge.lock().await = None;
        }
        let right = self.right.open(partition, Arc::clone(&context));
        let joined =
            self.join.execute(partition, context)?.map(move |batch| run.finish(batch?).map(Some));
        let unread = iter(self.must_read_all.then_some(right)).flatten().map_ok(|_| None);
        let batches = joined.chain(unread).chain(iter([Ok(None)])).flat_map(move |batch| {
            let added = std::mem::take(&mut *state.added.lock());
            added.iter().for_each(|batch| state.reservation.shrink(batch.get_array_memory_size()));
            iter(added.into_iter().map(Ok).chain(batch.transpose()))
        });
        let limited = try_unfold(
            (batches.boxed(), fetch.unwrap_or(usize::MAX)),
            |(mut batches, wanted)| async move {
                let batch = if wanted > 0 { batches.try_next().await? } else { None };
                Ok(batch
                    .map(|batch| batch.slice(0, wanted.min(batch.num_rows())))
                    .map(|b| (b.clone(), (batches, wanted - b.num_rows()))))
            },
        );
        Ok(limited.boxed())
    }

    /// A batch of the stock join with its column of errors.
    fn finish(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (state, len) = (self.state.as_ref(), batch.num_rows());
        let parts = parts_of(&state.join)?;
        let (output, rest) = batch.columns().split_at(state.options.output.len());
        let (mut output, mut kept) = (output.to_vec(), Rows::all(len));
        let errors = match (parts.join_type, rest) {
            (JoinType::Inner, read) => match (parts.filter, &self.filter) {
                (Some(filter), Some(lenient)) if lenient.has_failed.load(Relaxed) => {
                    by_rows(filter.expression(), &batch_of(filter.schema(), read.to_vec(), len)?)?
                        .1
                        .to_column(len)
                }
                _ => column::without_errors(len),
            },
            (kind, [rest @ .., marks]) if is_mark(state.kind) => {
                let outer = usize::from(is_outer_side(state.kind, 1));
                let (notes, own_errors) = rest.split_at(state.notes(outer).len());
                // A key that has failed holds a placeholder, and its matches mean nothing.
                let matched = Answer::read(Arc::clone(marks).into(), &kept)?.is_true;
                let matched = own_errors
                    .iter()
                    .filter_map(|e| column::failed_rows(e))
                    .fold(matched, |m, failed| m.without(&failed));
                let failures = state.noted(notes).within(&kept.without(&matched));
                if matches!(kind, JoinType::LeftSemi | JoinType::RightSemi) {
                    kept = failures.among(&kept).or(&matched);
                } else if !is_mark(kind) {
                    kept = kept.without(&matched);
                }
                failures.to_column(len)
            }
            (_, notes) => {
                let errors = state.noted(notes).to_column(len);
                if parts.null_aware_keys > 0 {
                    kept = kept.filter(|row| column::text_at(&errors, row) != Some(""));
                }
                errors
            }
        };
        output.push(errors);
        let batch = batch_of(&state.schema, output, len)?;
        Ok(if kept.is_all() { batch } else { filter_record_batch(&batch, &kept.to_mask())? })
    }
}

/// The type that the stock join runs as. An outer row in doubt has to come out whether it has a
/// match or not, so a semi or anti join runs as a mark join. A semi join stays one unless something
/// other than a row's own key can put it in doubt. A NOT IN has no such form.
fn running_kind(join: &JoinParts, can_doubt_sound_rows: bool) -> JoinType {
    use JoinType::*;
    match join.join_type {
        kind if join.null_aware_keys > 0 => kind,
        kind @ (LeftSemi | RightSemi) if !can_doubt_sound_rows => kind,
        LeftSemi | LeftAnti => LeftMark,
        RightSemi | RightAnti => RightMark,
        kind => kind,
    }
}
