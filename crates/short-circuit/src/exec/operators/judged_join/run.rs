//! One execution of a [`JudgedJoinExec`]: builds the stock join around the [`Judge`], and finishes its rows.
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

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::utils::memory::{RecordBatchMemoryCounter, get_record_batch_memory_size};
use datafusion::common::{DataFusionError, JoinSide, JoinType, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared, ready, try_join_all};
use futures::stream::{iter, once, poll_fn, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::judge::{Findings, Input, Judge, columns_of_pairs, rows_in_doubt};
use super::parts_of;
use crate::eval::column::{self, Texts};
use crate::eval::{Answer, ShortCircuitExpr, by_rows};
use crate::exec::columns::{batch_of, column, extended};
use crate::exec::join_parts::{
    JoinParts, SIDES, is_inner_side, is_outer_side, is_padded, with_left_columns_first,
};
use crate::exec::operators::lenient::{Doubts, LenientFilter};
use crate::exec::operators::rule_join::RuleJoinExec;
use crate::exec::operators::source::{Batches, Source};
use crate::exec::{ErrorSources, JudgeOptions, JudgedJoinExec};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::rows::Rows;

type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Started = Shared<BoxFuture<'static, Result<Arc<Run>, Arc<DataFusionError>>>>;

/// What all partitions share while rows come in.
struct JoinState {
    /// The pattern for the stock join.
    join: Plan,
    options: Arc<JudgeOptions>,
    schema: SchemaRef,
    /// The type that the stock join runs as.
    kind: JoinType,
    /// The first input with its numbers, if rows can be in doubt.
    left: Vec<RecordBatch>,
    is_left_in_doubt: bool,
    judge: Mutex<Option<Judge>>,
    doubts: Arc<Doubts>,
    /// Rows of the output that the stock join will not give.
    added: Mutex<Vec<RecordBatch>>,
    reservation: MemoryReservation,
}

pub(super) struct Run {
    state: Arc<JoinState>,
    /// It has the output's columns, and then those that `finish` reads.
    join: Plan,
    filter: Option<Arc<LenientFilter>>,
    /// The partitions of its second input. It may stop early, and all of them have to be judged.
    unread: Vec<Arc<Mutex<Batches>>>,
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

/// Each partition of `rows`, read in parallel.
async fn read_whole(
    rows: &Plan,
    reservation: &MemoryReservation,
    context: &Arc<TaskContext>,
) -> Result<Vec<Vec<RecordBatch>>> {
    let reservation = Arc::new(reservation.new_empty());
    let partitions = (0..rows.output_partitioning().partition_count()).map(|partition| {
        let (batches, reservation) =
            (rows.execute(partition, Arc::clone(context)), Arc::clone(&reservation));
        let mut counter = RecordBatchMemoryCounter::new();
        let reserve = move |batch: RecordBatch| {
            ready(reservation.try_grow(counter.count_batch(&batch)).map(|()| batch))
        };
        let task =
            SpawnedTask::spawn(
                async move { batches?.and_then(reserve).try_collect::<Vec<_>>().await },
            );
        async move {
            task.join_unwind()
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
        }
    });
    try_join_all(partitions).await
}

/// Gives the `partitions` that were read of `input`.
fn replaying(input: &Plan, schema: SchemaRef, partitions: Vec<Vec<RecordBatch>>) -> Result<Plan> {
    Source::over(input, schema, move |partition, _| {
        Ok(iter(partitions[partition].clone()).map(Ok).boxed())
    })
}

impl Run {
    async fn new(operator: JudgedJoinExec, context: Arc<TaskContext>) -> Result<Self> {
        let (parts, options) = (parts_of(&operator.join)?, Arc::clone(&operator.options));
        let inputs = [0, 1].map(|side| Arc::clone(operator.children()[side]));
        let can_doubt = options.sources.each_ref().map(ErrorSources::can_be_in_doubt);
        let mut state = JoinState {
            join: Arc::clone(&operator.join),
            options: Arc::clone(&options),
            schema: operator.schema(),
            kind: parts.join_type,
            left: Vec::new(),
            is_left_in_doubt: false,
            judge: Mutex::default(),
            doubts: Arc::default(),
            added: Mutex::default(),
            reservation: MemoryConsumer::new("JudgedJoin").register(context.memory_pool()),
        };
        let schemas = [0, 1].map(|side| state.with_numbers(side, &inputs[side].schema()));
        let mut collected = None;
        if can_doubt.contains(&true) {
            collected = Some(state.read_left(&inputs[0], &schemas[0], &context).await?);
        }
        let filter_can_fail = parts
            .filter
            .and_then(|f| f.expression().downcast_ref::<ShortCircuitExpr>())
            .is_some_and(|f| f.properties().can_fail);
        let is_in_doubt = [state.is_left_in_doubt, can_doubt[1]];
        state.kind = running_kind(
            &parts,
            filter_can_fail || (0..2).any(|s| is_in_doubt[s] && is_inner_side(parts.join_type, s)),
        );
        let state = Arc::new(state);

        let left = match collected {
            Some(partitions) => {
                let sound = |batches: Vec<_>| {
                    batches.into_iter().map(|b| state.for_the_join(0, b)).collect()
                };
                replaying(
                    &inputs[0],
                    Arc::clone(&schemas[0]),
                    partitions.into_iter().map(sound).collect::<Result<_>>()?,
                )?
            }
            None => state.source(0, &inputs[0], &schemas[0])?,
        };
        let mut right = state.source(1, &inputs[1], &schemas[1])?;
        // The one row for each row of the first input has to come out with all its doubts.
        if can_doubt[1] && options.sources[1].is_unique {
            right = replaying(
                &right,
                right.schema(),
                read_whole(&right, &state.reservation, &context).await?,
            )?;
        }
        let (right, unread) = lent(operator.arranged(right)?, &context)?;
        let (mut join, filter) = state.stock_join([left, right], filter_can_fail)?;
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
        let must_read_all =
            is_in_doubt.contains(&true) && state.left.iter().any(|batch| batch.num_rows() > 0);
        Ok(Self { state, join, filter, unread: if must_read_all { unread } else { Vec::new() } })
    }

    pub(super) fn metrics(&self) -> Option<MetricsSet> {
        let join =
            if self.join.is::<ProjectionExec>() { self.join.children()[0] } else { &self.join };
        join.metrics()
    }

    pub(super) fn output(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (run, state, fetch) =
            (Arc::clone(&self), Arc::clone(&self.state), self.state.join.fetch());
        let joined =
            self.join.execute(partition, context)?.map(move |batch| run.finish(batch?).map(Some));
        let unread = iter(self.unread.get(partition).cloned()).flat_map(borrowed).map_ok(|_| None);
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
            (kind, [numbers, own_errors @ .., marks]) if is_mark(state.kind) => {
                // A key that has failed holds a placeholder, and its matches mean nothing.
                let matched = Answer::read(Arc::clone(marks).into(), &kept)?.is_true;
                let matched = own_errors
                    .iter()
                    .filter_map(|e| column::failed_rows(e))
                    .fold(matched, |m, failed| m.without(&failed));
                let errors = state.doubts.of(&[numbers], len, |row| matched.contains(row));
                if matches!(kind, JoinType::LeftSemi | JoinType::RightSemi) {
                    kept = column::failed_rows(&errors)
                        .map_or(matched.clone(), |failed| failed.or(&matched));
                } else if !is_mark(kind) {
                    kept = kept.without(&matched);
                }
                errors
            }
            (_, numbers) => {
                let errors = state.doubts.of(&Vec::from_iter(numbers), len, |_| false);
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

fn is_mark(kind: JoinType) -> bool {
    matches!(kind, JoinType::LeftMark | JoinType::RightMark)
}

/// An outer row that is in doubt has to come out, matched or not. So a semi or anti join runs as a mark
/// join. A semi join need not if only a row's own key `can_doubt_sound_rows`, and a NOT IN cannot.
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

/// `input` for a reader that may drop a partition early, and each partition for whoever reads the rest.
fn lent(input: Plan, context: &Arc<TaskContext>) -> Result<(Plan, Vec<Arc<Mutex<Batches>>>)> {
    let partitions = (0..input.output_partitioning().partition_count()).map(|partition| {
        let (input, context) = (Arc::clone(&input), Arc::clone(context));
        Arc::new(Mutex::new(
            once(async move { input.execute(partition, context) }).try_flatten().fuse().boxed(),
        ))
    });
    let partitions = Vec::from_iter(partitions);
    let for_the_reader = partitions.clone();
    let source = Source::over(&input, input.schema(), move |partition, _| {
        Ok(borrowed(Arc::clone(&for_the_reader[partition])))
    });
    Ok((source?, partitions))
}

fn borrowed(batches: Arc<Mutex<Batches>>) -> Batches {
    poll_fn(move |task| batches.lock().poll_next_unpin(task)).boxed()
}

impl JoinState {
    fn with_numbers(&self, side: usize, schema: &SchemaRef) -> SchemaRef {
        let numbers = Arc::new(Field::new(format!("{COLUMN_PREFIX}_row"), DataType::UInt64, false));
        if is_outer_side(self.kind, side) {
            extended(schema, &[numbers])
        } else {
            Arc::clone(schema)
        }
    }

    fn numbered(&self, batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        if batch.num_columns() == schema.fields().len() {
            return Ok(batch);
        }
        batch_of(
            schema,
            [batch.columns(), &[self.doubts.numbers(batch.num_rows())]].concat(),
            batch.num_rows(),
        )
    }

    async fn read_left(
        &mut self,
        input: &Plan,
        schema: &SchemaRef,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<Vec<RecordBatch>>> {
        let mut partitions = read_whole(input, &self.reservation, context).await?;
        for batches in &mut partitions {
            // A hash join would make this copy itself, and reserves it. So the rows are held only once.
            if self.join.is::<HashJoinExec>() && batches.len() > 1 {
                *batches = vec![concat_batches(&input.schema(), &*batches)?];
            } else if !self.join.is::<HashJoinExec>() {
                self.reservation
                    .try_grow(batches.iter().map(get_record_batch_memory_size).sum())?;
            }
            *batches = batches
                .drain(..)
                .map(|batch| self.numbered(batch, schema))
                .collect::<Result<_>>()?;
        }
        self.left = partitions.concat();
        for batch in &self.left {
            self.is_left_in_doubt |= !self.rows_in_doubt(0, batch)?.is_empty();
        }
        Ok(partitions)
    }

    /// The input on `side` as the stock join reads it, batch by batch.
    fn source(self: &Arc<Self>, side: usize, input: &Plan, schema: &SchemaRef) -> Result<Plan> {
        let (state, rows, numbered) = (Arc::clone(self), Arc::clone(input), Arc::clone(schema));
        Source::over(input, Arc::clone(schema), move |partition, context| {
            let (state, schema) = (Arc::clone(&state), Arc::clone(&numbered));
            let batches = rows.execute(partition, context)?.map(move |batch| {
                let batch = state.numbered(batch?, &schema)?;
                if side == 1 {
                    state.judge_batch(&batch)?;
                }
                state.for_the_join(side, batch)
            });
            Ok(batches.boxed())
        })
    }

    /// Whether the stock join gives each row on `side` whether it has a partner or not.
    fn keeps_every_row(&self, side: usize) -> bool {
        is_padded(self.kind, 1 - side) || (is_mark(self.kind) && is_outer_side(self.kind, side))
    }

    /// `batch` without its rows in doubt, unless they have to come out in their place.
    fn for_the_join(&self, side: usize, batch: RecordBatch) -> Result<RecordBatch> {
        let is_not_in = matches!(self.kind, JoinType::LeftAnti | JoinType::RightAnti)
            && is_outer_side(self.kind, side);
        let rows = self.rows_in_doubt(side, &batch)?;
        if rows.is_empty() || self.keeps_every_row(side) || is_not_in {
            return Ok(batch);
        }
        Ok(filter_record_batch(&batch, &Rows::all(batch.num_rows()).without(&rows).to_mask())?)
    }

    /// There are none if only the filter can fail.
    fn rows_in_doubt(&self, side: usize, batch: &RecordBatch) -> Result<Rows> {
        match self.left.is_empty() && side == 1 && !self.options.sources[1].can_be_in_doubt() {
            true => Ok(Rows::all(batch.num_rows()).none()),
            false => {
                rows_in_doubt(batch, side, &parts_of(&self.join)?, &self.options.sources[side])
            }
        }
    }

    /// Judges a batch of the second input against all of the first.
    fn judge_batch(&self, batch: &RecordBatch) -> Result<()> {
        let is_clean = !self.is_left_in_doubt && self.rows_in_doubt(1, batch)?.is_empty();
        let Some(first) = self.left.first().filter(|_| !is_clean) else { return Ok(()) };
        let parts = parts_of(&self.join)?;
        let right = Input::new(batch.clone(), 1, &parts, &self.options.sources[1])?;
        let mut judge = self.judge.lock();
        let judge = match &mut *judge {
            Some(judge) => judge,
            none => none.insert(Judge::new(
                &parts,
                Arc::clone(&self.options),
                concat_batches(first.schema_ref(), &self.left)?,
            )?),
        };
        let Findings { pairs, outer_rows } = judge.judge(&right)?;
        let inputs = [&judge.left, &right];
        self.add_rows(inputs, &pairs, None)?;
        for (side, mut pairs) in
            outer_rows.into_iter().enumerate().filter(|(_, pairs)| !pairs.is_empty())
        {
            let known = inputs.map(Input::texts);
            let texts =
                pairs.iter().map(|&pair| (pair[side] as usize, text_of(&known, pair, side)));
            self.doubts.add(inputs[side].batch.column(inputs[side].batch.num_columns() - 1), texts);
            // A row of the first input may have come out already. Other joins drop one whose key has failed.
            let is_late =
                side == 0 && is_padded(self.kind, 1) && !self.options.sources[1].is_unique;
            pairs.retain(|pair| {
                is_late
                    || (!self.keeps_every_row(side) && inputs[side].error_at(pair[side]).is_some())
            });
            self.add_rows(inputs, &pairs, Some(side))?;
        }
        Ok(())
    }

    /// Adds `pairs` to the output, or only their rows on one `side`.
    fn add_rows(&self, inputs: [&Input; 2], pairs: &[[u32; 2]], side: Option<usize>) -> Result<()> {
        if pairs.is_empty() {
            return Ok(());
        }
        let mut columns = columns_of_pairs(inputs, pairs, &self.options.output)?;
        for (column, source) in columns.iter_mut().zip(&self.options.output) {
            if side.is_some_and(|side| source.side != SIDES[side]) {
                *column = new_null_array(column.data_type(), pairs.len());
            }
        }
        let mut errors = column::Builder::new(pairs.len());
        let texts = inputs.map(Input::texts);
        errors
            .extend(pairs.iter().map(|&pair| text_of(&texts, pair, side.unwrap_or(1))).enumerate());
        columns.push(errors.finish());
        let batch = batch_of(&self.schema, columns, pairs.len())?;
        self.reservation.try_grow(batch.get_array_memory_size())?;
        self.added.lock().push(batch);
        Ok(())
    }

    /// The join that runs, and its filter if that can fail.
    fn stock_join(
        &self,
        inputs: [Plan; 2],
        filter_can_fail: bool,
    ) -> Result<(Plan, Option<Arc<LenientFilter>>)> {
        let mut pattern = Arc::clone(&self.join);
        if let Some(join) = pattern.downcast_ref::<HashJoinExec>() {
            // A dynamic filter would prune the rows that a key in doubt might match.
            let builder =
                if self.is_left_in_doubt { join.builder().reset_state() } else { join.builder() };
            pattern = builder.with_fetch(None).build_exec()?;
        }
        let parts = JoinParts { join_type: self.kind, ..parts_of(&pattern)? };
        let outer = Vec::from_iter((0..2).filter(|&side| is_outer_side(self.kind, side)));
        let numbers = Vec::from_iter(outer.iter().map(|&side| ColumnIndex {
            side: SIDES[side],
            index: inputs[side].schema().fields().len() - 1,
        }));
        let mut output = [&self.options.output[..], &numbers].concat();
        if let (true, &[side]) = (is_mark(self.kind), &outer[..]) {
            output.extend(
                self.options.sources[side]
                    .errors()
                    .map(|index| ColumnIndex { side: SIDES[side], index }),
            );
            output.push(ColumnIndex { side: JoinSide::None, index: 0 });
        }
        let Some(filter) = parts.filter.filter(|_| filter_can_fail) else {
            return Ok((parts.over(inputs, parts.filter.cloned(), Some(&output))?, None));
        };
        let (read, schema) = (filter.column_indices(), filter.schema());
        if self.kind == JoinType::Inner {
            output.extend_from_slice(read);
        }
        let fields = outer
            .iter()
            .zip(&numbers)
            .map(|(&side, source)| Arc::clone(&inputs[side].schema().fields()[source.index]));
        let (sources, schema) =
            ([read, &numbers].concat(), extended(schema, &Vec::from_iter(fields)));
        let filter = with_left_columns_first(JoinFilter::new(
            Arc::clone(filter.expression()),
            sources,
            schema,
        ))?;
        let sources = filter.column_indices();
        let lenient = Arc::new(LenientFilter {
            condition: Arc::clone(filter.expression()),
            passes: !(0..2).any(|side| is_inner_side(self.kind, side)),
            numbers: (0..sources.len())
                .filter(|&i| numbers.contains(&sources[i]))
                .map(|i| column(filter.schema(), i))
                .collect(),
            doubts: Arc::clone(&self.doubts),
            has_failed: Arc::default(),
        });
        let filter = JoinFilter::new(
            Arc::clone(&lenient) as _,
            sources.to_vec(),
            Arc::clone(filter.schema()),
        );
        Ok((parts.over(inputs, Some(filter), Some(&output))?, Some(lenient)))
    }
}

/// The error of a `pair` in doubt. That of its row on `side` comes first.
fn text_of<'a>(texts: &[Vec<Texts<'a>>; 2], pair: [u32; 2], side: usize) -> &'a str {
    let of = |side: usize| texts[side].iter().find_map(|texts| texts.at(pair[side] as usize));
    of(side).or_else(|| of(1 - side)).unwrap_or_default()
}
