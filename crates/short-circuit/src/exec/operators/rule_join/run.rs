//! One execution of a rule join: collects the rules, and then joins each partition to them or leaves it to the stock join.

use std::collections::VecDeque;
use std::fmt::{self, Formatter};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::instant::Instant;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, HashSet, Result, internal_err};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce::LimitedBatchCoalescer;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput, Time,
};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::{BoxFuture, Shared, ready};
use futures::stream::{empty, iter, once, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::condition::Condition;
use super::probe::{MAX_RUN, Output, Probe};
use super::rules::{MIN_COMPARISONS, Rules};
use super::side::{Kept, Parts, ROWS, RULES, Side};
use crate::exec::join_parts::JoinParts;
use crate::exec::operators::coalesced::coalesced;
use crate::exec::operators::source::{Batches, Source};
use crate::index::{NO_RULE, Operands, hashes};
use crate::pattern::Spelling;

type Plan = Arc<dyn ExecutionPlan>;
type Collecting = Shared<BoxFuture<'static, Result<Arc<Collected>, Arc<DataFusionError>>>>;

/// A hash join is as quick on fewer rules for each key, if its filter only compares.
const MANY_RULES_PER_KEY: usize = 16;
/// The rules by which that is judged.
const SAMPLED_RULES: usize = 8192;

pub(super) struct Run {
    join: Plan,
    /// One, or else one for each partition of a partitioned hash join.
    collecting: Vec<Collecting>,
    /// The same join over what has been collected. It gets no rows in the partitions that are ours.
    stock: Plan,
    metrics: ExecutionPlanMetricsSet,
}

struct Collected {
    /// Unless they are left to the stock join.
    rules: Option<Arc<Rules>>,
    /// The first input once more, for the stock join.
    replay: Mutex<Option<Batches>>,
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.stock.fmt(f)
    }
}

impl Run {
    pub(super) fn new(
        join: &Plan,
        condition: &Arc<Condition>,
        metrics: &ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Self> {
        condition.tallies.start_over();
        let [left, right] = [RULES, ROWS].map(|side| Arc::clone(join.children()[side]));
        let collecting = (0..left.output_partitioning().partition_count()).map(|partition| {
            let collected = collect(
                Arc::clone(join),
                partition,
                Arc::clone(condition),
                metrics.clone(),
                Arc::clone(context),
            );
            collected.map(|collected| collected.map(Arc::new).map_err(Arc::new)).boxed().shared()
        });
        let collecting = Vec::from_iter(collecting);
        let source = |input: Plan, open: fn(&Collected) -> Option<Batches>| {
            let collecting = collecting.clone();
            Source::over(&Arc::clone(&input), input.schema(), move |partition, context| {
                let (input, collected) =
                    (Arc::clone(&input), collecting[partition % collecting.len()].clone());
                let batches = collected.map(move |collected| {
                    match open(collected.map_err(DataFusionError::Shared)?.as_ref()) {
                        Some(batches) => Ok(batches),
                        None => input.execute(partition, context).map(StreamExt::boxed),
                    }
                });
                Ok(once(batches).try_flatten().boxed())
            })
        };
        // A nested loop that is short of memory reads its first input a second time.
        let left = source(left, |collected| collected.replay.lock().take())?;
        let right = source(right, |collected| collected.rules.as_ref().map(|_| empty().boxed()))?;
        let stock = replace_children_if_necessary(Arc::clone(join), vec![left, right])?;
        Ok(Self { join: Arc::clone(join), collecting, stock, metrics: metrics.clone() })
    }

    /// Those of the stock join, if it has done any of the work.
    pub(super) fn stock_metrics(&self) -> Option<MetricsSet> {
        let is_stocks = |collecting: &Collecting| {
            collecting.peek().is_some_and(|c| c.as_ref().is_ok_and(|c| c.rules.is_none()))
        };
        self.stock.metrics().filter(|_| self.collecting.iter().any(is_stocks))
    }

    pub(super) async fn output(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let collected = self.collecting[partition % self.collecting.len()]
            .clone()
            .await
            .map_err(DataFusionError::Shared)?;
        let Some(rules) = collected.rules.clone() else {
            return Ok(self.stock.execute(partition, context)?.boxed());
        };
        // Only the stock join can tell a scan which keys there are.
        if !self.join.dynamic_expressions_produced().is_empty() {
            self.stock
                .execute(partition, Arc::clone(&context))?
                .try_for_each(|_| ready(Ok(())))
                .await?;
        }
        let Some(parts) = JoinParts::of(&self.join) else {
            return internal_err!("{} is no join", self.join.name());
        };
        let (schema, counter) =
            (self.join.schema(), |name| MetricBuilder::new(&self.metrics).counter(name, partition));
        let output = Output {
            kind: parts.join_type,
            columns: parts.output(),
            schema: Arc::clone(&schema),
            ready: VecDeque::new(),
            candidates: counter("candidates"),
            matches: counter("matches"),
        };
        let (baseline, batch_size) =
            (BaselineMetrics::new(&self.metrics, partition), context.session_config().batch_size());
        let rows = self.join.children()[ROWS].execute(partition, context)?;
        let joining = Joining {
            rules,
            rows: Some(rows),
            probe: None,
            left_over: 0..0,
            output,
            time: baseline.elapsed_compute().clone(),
        };
        let steps = try_unfold(joining, |mut joining| async move {
            Ok(joining.step().await?.map(|batch| (batch, joining)))
        });
        // A step may give no rows, and there may be very many such.
        let steps =
            make_cooperative(Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), steps)));
        let coalescer = LimitedBatchCoalescer::new(schema, batch_size, self.join.fetch());
        Ok(coalesced(steps, coalescer).map_ok(move |batch| batch.record_output(&baseline)).boxed())
    }
}

async fn collect(
    join: Plan,
    partition: usize,
    condition: Arc<Condition>,
    metrics: ExecutionPlanMetricsSet,
    context: Arc<TaskContext>,
) -> Result<Collected> {
    let (left, right) = (join.children()[RULES], join.children()[ROWS]);
    let reservation =
        MemoryConsumer::new(format!("RuleJoin[{partition}]")).register(context.memory_pool());
    let (mut input, mut batches) = (left.execute(partition, context)?.fuse(), Vec::new());
    let (mut counter, mut fits, mut len) = (RecordBatchMemoryCounter::new(), true, 0);
    while fits && let Some(batch) = input.try_next().await? {
        len += batch.num_rows();
        fits =
            reservation.try_grow(counter.count_batch(&batch)).is_ok() && len < NO_RULE as usize / 2;
        batches.push(batch);
    }
    let mut rules = None;
    if fits && len > 0 && beats_stock(&join, &batches, &condition)? {
        let all = concat_batches(&left.schema(), &batches)?;
        batches = vec![all.clone()];
        let partitions = right.output_partitioning().partition_count()
            / left.output_partitioning().partition_count();
        let kept = Kept { tally: condition.tallies.add_table(&all), reservation };
        rules = Rules::new(
            Side::new(all, RULES, &Arc::clone(&condition.parts), Some(kept)),
            condition,
            partitions,
        )?;
    }
    MetricBuilder::new(&metrics).counter("rules", partition).add(rules.as_ref().map_or(0, |_| len));
    Ok(Collected {
        rules: rules.map(Arc::new),
        replay: Mutex::new(Some(iter(batches).map(Ok).chain(input).boxed())),
    })
}

/// A hash join is hard to beat, unless it tries many pairs for each row or repeats costly work.
fn beats_stock(join: &Plan, rules: &[RecordBatch], condition: &Condition) -> Result<bool> {
    let len: usize = rules.iter().map(RecordBatch::num_rows).sum();
    let Some(hash_join) = join.downcast_ref::<HashJoinExec>() else {
        return Ok(len >= MIN_COMPARISONS || !condition.properties.is_trivial());
    };
    let Parts { each, patterns, .. } = condition.parts.as_ref();
    let is_costly = |side: usize| each[side].iter().any(|part| part.is_costly);
    // Arrow may compile such a pattern for each pair.
    let compiles = patterns.iter().any(|column| !matches!(column.spelling, Spelling::Needle(_)));
    let rows = StatisticsContext::new()
        .compute(hash_join.right().as_ref(), &StatisticsArgs::new())?
        .num_rows;
    let rules_repeat = rows.get_value().is_none_or(|&rows| rows >= 2 * len);
    if condition.properties.user_defined || (rules_repeat && (compiles || is_costly(RULES))) {
        return Ok(true);
    }
    let (mut sampled, mut distinct) = (0, HashSet::new());
    for batch in rules {
        let sample = batch.slice(0, batch.num_rows().min(SAMPLED_RULES - sampled));
        let keys = hash_join
            .on()
            .iter()
            .map(|(key, _)| key.evaluate(&sample)?.into_array(sample.num_rows()));
        distinct.extend(hashes(&keys.collect::<Result<Vec<_>>>()?)?);
        sampled += sample.num_rows();
        if sampled == SAMPLED_RULES {
            break;
        }
    }
    Ok(sampled
        >= distinct.len() * if condition.properties.expensive { 2 } else { MANY_RULES_PER_KEY })
}

/// One partition at work.
struct Joining {
    rules: Arc<Rules>,
    /// Until they have all been read.
    rows: Option<SendableRecordBatchStream>,
    probe: Option<Probe>,
    /// The rules whose own output this partition has yet to give.
    left_over: Range<usize>,
    output: Output,
    time: Time,
}

impl Joining {
    /// The output of a bounded amount of work, which may be no rows. `None` at the end.
    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        if !self.output.ready.is_empty() {
            return Ok(self.output.ready.pop_front());
        }
        if let Some(probe) = self.probe.as_mut().filter(|probe| !probe.is_done(&self.output)) {
            let start = Instant::now();
            probe.step(&mut self.output)?;
            let elapsed = start.elapsed();
            self.time.add_duration(elapsed);
            self.rules.side.tally().inspect(|tally| tally.joining.add(0, elapsed));
        } else if let Some(rows) = &mut self.rows {
            self.probe = rows.try_next().await?.map(|batch| Probe::new(&self.rules, batch));
            if self.probe.is_none() {
                let is_last = self.rules.partitions_left.fetch_sub(1, AcqRel) == 1;
                (self.rows, self.left_over) =
                    (None, 0..if is_last { self.rules.side.len() } else { 0 });
            }
        } else if !self.left_over.is_empty() {
            let run = self.left_over.start..self.left_over.end.min(self.left_over.start + MAX_RUN);
            self.left_over.start = run.end;
            self.output.add_outer(RULES, &self.rules.side, run, &self.rules.matched)?;
        } else {
            return Ok(None);
        }
        Ok(Some(
            self.output
                .ready
                .pop_front()
                .unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(&self.output.schema))),
        ))
    }
}
