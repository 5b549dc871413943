//! Makes whole batches of an operator's small ones, as DataFusion's filters and joins do.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coalesce::{LimitedBatchCoalescer, PushBatchStatus};
use futures::stream::try_unfold;
use futures::{Stream, TryStreamExt};

/// It ends once the `coalescer` has reached its limit.
pub(super) fn coalesced(
    input: SendableRecordBatchStream,
    coalescer: LimitedBatchCoalescer,
) -> impl Stream<Item = Result<RecordBatch>> {
    try_unfold((Some(input), coalescer), |(mut input, mut coalescer)| async move {
        loop {
            if let Some(batch) = coalescer.next_completed_batch() {
                return Ok(Some((batch, (input, coalescer))));
            }
            let Some(batches) = &mut input else { return Ok(None) };
            let status =
                batches.try_next().await?.map(|batch| coalescer.push_batch(batch)).transpose()?;
            if status != Some(PushBatchStatus::Continue) {
                coalescer.finish()?;
                input = None;
            }
        }
    })
}
