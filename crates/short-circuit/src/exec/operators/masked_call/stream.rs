//! One partition of a [`MaskedCallExec`]: how many rows go into each round of calls.
//!
//! A round trip has a price too, so a round is as large as it can be. It starts small and grows only
//! where a large one would waste calls: under a LIMIT, and while an order has yet to be learned.
//! Rounds of the full size may overlap, up to `short_circuit.batches_in_flight`.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, MetricBuilder, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_physical_expr::ScalarFunctionExpr;
use futures::future::{BoxFuture, ok};
use futures::stream::{Fuse, try_unfold};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::config::{Reorder, ShortCircuitOptions};
use crate::eval::{Evaluation, Gather, Junctions, Lease};
use crate::exec::MaskedCallExec;
use crate::rewrite::physical::is_async_call;
use crate::rows::Rows;

/// The evaluation of some rows. It gives `None` if none of them passes.
type Round = BoxFuture<'static, Result<Option<RecordBatch>>>;

/// Enough to tell a call that decides most rows from one that decides few.
const FIRST_STEP: usize = 16;

/// While an order is learned, each step is this many times all those before it. Under a LIMIT it
/// is as large as they, so that at most half of the calls are in vain.
const GROWTH_FOR_LEARNING: usize = 3;

pub(super) struct CallStream {
    caller: Arc<Caller>,
    input: Fuse<SendableRecordBatchStream>,
    /// Rows that have been read and not yet evaluated.
    unread: Vec<RecordBatch>,
    batch_size: usize,
    /// Whether a small batch is worth holding back until more rows have come.
    has_round_trips: bool,
    is_learning: bool,
    rows_in: usize,
    rows_out: usize,
}

/// What the rounds of one partition share.
struct Caller {
    operator: MaskedCallExec,
    cache: Lease,
    baseline: BaselineMetrics,
    called_rows: Count,
    spared_rows: Count,
}

impl CallStream {
    pub(crate) fn start(
        operator: MaskedCallExec,
        input: SendableRecordBatchStream,
        partition: usize,
        context: &TaskContext,
    ) -> SendableRecordBatchStream {
        let counter = |name| MetricBuilder::new(&operator.metrics).counter(name, partition);
        let (schema, at_once) = (operator.schema(), rounds_at_once(&operator, context));
        let has_round_trips = operator.paid_calls().any(is_async_call);
        let stream = Self {
            input: input.fuse(),
            unread: Vec::new(),
            batch_size: context.session_config().batch_size(),
            has_round_trips,
            is_learning: operator.options().reorder >= Reorder::Adaptive
                && Junctions::of(&operator.exprs()).have_prices_to_weigh(),
            rows_in: 0,
            rows_out: 0,
            caller: Arc::new(Caller {
                cache: operator.cache.lease(context),
                baseline: BaselineMetrics::new(&operator.metrics, partition),
                called_rows: counter("called_rows"),
                spared_rows: counter("spared_rows"),
                operator,
            }),
        };
        let rounds = try_unfold(stream, |mut stream| async move {
            Ok(stream.next().await?.map(|round| (round, stream)))
        });
        Box::pin(RecordBatchStreamAdapter::new(
            schema,
            rounds.try_buffered(at_once).try_filter_map(ok),
        ))
    }

    async fn next(&mut self) -> Result<Option<Round>> {
        let (wanted, len) = (self.rows_wanted(), self.step());
        let Some(rows) = (if wanted > 0 { self.read(len).await? } else { None }) else {
            return Ok(None);
        };
        self.rows_in += rows.num_rows();
        let round = Arc::clone(&self.caller).round(rows, wanted);
        if self.caller.operator.fetch().is_none() && len == self.batch_size {
            return Ok(Some(round.boxed()));
        }
        // The next round depends on what this one finds.
        let output = round.await?;
        self.rows_out += output.as_ref().map_or(0, RecordBatch::num_rows);
        Ok(Some(ok(output).boxed()))
    }

    fn rows_wanted(&self) -> usize {
        self.caller.operator.fetch().map_or(usize::MAX, |fetch| fetch - self.rows_out)
    }

    /// The rows of the next round.
    fn step(&self) -> usize {
        let for_the_limit = match self.caller.operator.predicate() {
            Some(_) => self.rows_wanted().max(self.rows_in).max(FIRST_STEP),
            None => self.rows_wanted(),
        };
        let for_learning = match self.is_learning {
            true => self.rows_in.saturating_mul(GROWTH_FOR_LEARNING).max(FIRST_STEP),
            false => usize::MAX,
        };
        for_the_limit.min(for_learning).min(self.batch_size)
    }

    /// Up to `len` rows of the input, or `None` at its end.
    async fn read(&mut self, len: usize) -> Result<Option<RecordBatch>> {
        let enough = if self.has_round_trips { len } else { 1 };
        let mut rows: usize = self.unread.iter().map(RecordBatch::num_rows).sum();
        while rows < enough
            && let Some(batch) = self.input.try_next().await?
        {
            rows += batch.num_rows();
            self.unread.extend((batch.num_rows() > 0).then_some(batch));
        }
        let batch = match &std::mem::take(&mut self.unread)[..] {
            [] => return Ok(None),
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        let len = len.min(rows);
        self.unread.extend((len < rows).then(|| batch.slice(len, rows - len)));
        Ok(Some(batch.slice(0, len)))
    }
}

impl Caller {
    async fn round(
        self: Arc<Self>,
        rows: RecordBatch,
        wanted: usize,
    ) -> Result<Option<RecordBatch>> {
        let mut evaluation = Evaluation::new(&self.operator.outputs()[0], &rows, &self.cache);
        let timer = self.baseline.elapsed_compute().timer();
        let output = evaluate(&self.operator, &mut evaluation, &rows, wanted).await;
        timer.done();
        self.called_rows.add(evaluation.called_rows);
        self.spared_rows.add(evaluation.spared_rows);
        Ok(output?.map(|batch| batch.record_output(&self.baseline)))
    }
}

/// A function with a small ideal size gets several batches of one round, which count as in flight too.
///
/// A semaphore could deadlock: a partition may wait for a call of another one that nobody is reading.
fn rounds_at_once(operator: &MaskedCallExec, context: &TaskContext) -> usize {
    let config = context.session_config();
    let calls = operator
        .paid_calls()
        .filter_map(|call| call.downcast_ref::<ScalarFunctionExpr>()?.fun().as_async());
    let per_round = calls.map(|call| {
        call.ideal_batch_size().map_or(1, |size| config.batch_size().div_ceil(size.max(1)))
    });
    let in_flight = ShortCircuitOptions::of(config.options()).batches_in_flight.get();
    per_round.max().map_or(1, |per_round| (in_flight / per_round).max(1))
}

/// The operator's output for `batch`, cut off after `wanted` rows. `None` if no row passes.
async fn evaluate(
    operator: &MaskedCallExec,
    evaluation: &mut Evaluation<'_>,
    batch: &RecordBatch,
    wanted: usize,
) -> Result<Option<RecordBatch>> {
    let mut rows = Rows::all(batch.num_rows());
    if let Some(predicate) = operator.predicate() {
        rows = evaluation.filter(predicate, &rows).await?;
    }
    if rows.count() > wanted {
        let mut places = 0..wanted;
        rows = rows.filter(|_| places.next().is_some());
    }
    if rows.is_empty() {
        return Ok(None);
    }
    let mut gather = Gather::new(&rows, batch.num_columns());
    let mut columns = batch.columns().iter().map(|c| gather.of(c)).collect::<Result<Vec<_>>>()?;
    for column in operator.columns() {
        columns.push(evaluation.value(column, &rows).await?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.count()));
    Ok(Some(RecordBatch::try_new_with_options(operator.schema(), columns, &options)?))
}
