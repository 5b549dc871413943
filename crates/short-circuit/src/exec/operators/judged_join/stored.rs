//! An input that is read whole before its join starts.
//!
//! A merge join or a nested loop needs no memory for all its rows, so for those a partition that the pool
//! has no room for goes to disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::utils::memory::{RecordBatchMemoryCounter, get_record_batch_memory_size};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, SpillManager};
use futures::future::try_join_all;
use futures::stream::{empty, iter};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::exec::operators::source::Batches;
use crate::rows::account::leaves_room;

pub(super) struct Stored {
    partitions: Vec<Partition>,
    spills: SpillManager,
    /// For the partitions in memory.
    reservation: MemoryReservation,
    /// Whether a hash join reads it. That makes one batch of its first input, and reserves the
    /// memory itself. So it is handed one batch, and the rows are held only once.
    is_hashed: bool,
    context: Arc<TaskContext>,
}

enum Partition {
    Memory(Vec<RecordBatch>),
    Disk(Arc<dyn SpillFile>),
}

impl Stored {
    /// An empty store, for [`Self::read`] to fill.
    pub(super) fn new(
        schema: SchemaRef,
        is_hashed: bool,
        reservation: MemoryReservation,
        context: &Arc<TaskContext>,
    ) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let spills = SpillManager::new(context.runtime_env(), metrics, schema)
            .with_compression_type(context.session_config().spill_compression());
        Self {
            partitions: Vec::new(),
            spills,
            reservation,
            is_hashed,
            context: Arc::clone(context),
        }
    }

    /// Reads the partitions of `input` in parallel, and stores what `prepare` makes of each batch.
    pub(super) async fn read(
        &mut self,
        input: &Arc<dyn ExecutionPlan>,
        prepare: &(dyn Fn(RecordBatch) -> Result<RecordBatch> + Sync),
    ) -> Result<()> {
        let (count, stored) = (input.output_partitioning().partition_count(), &*self);
        let partitions = (0..count).map(|partition| async move {
            let batches = input.execute(partition, Arc::clone(&stored.context))?;
            let batches = if count > 1 { spawn_buffered(batches, 1) } else { batches };
            stored.store(batches.map(|batch| prepare(batch?))).await
        });
        self.partitions = try_join_all(partitions).await?;
        if self.is_hashed {
            self.reservation.free();
        }
        Ok(())
    }

    async fn store(
        &self,
        mut batches: impl Stream<Item = Result<RecordBatch>> + Unpin,
    ) -> Result<Partition> {
        let can_spill =
            !self.is_hashed && self.context.runtime_env().disk_manager.tmp_files_enabled();
        let (mut held, mut counter, mut reserved) =
            (Vec::new(), RecordBatchMemoryCounter::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            let bytes = counter.count_batch(&batch);
            held.push(batch);
            if !can_spill {
                self.reservation.try_grow(bytes)?;
            } else if !leaves_room(self.context.memory_pool().as_ref(), bytes)
                || self.reservation.try_grow(bytes).is_err()
            {
                let mut file = self.spills.create_in_progress_file("an input of a join")?;
                held.into_iter().try_for_each(|batch| file.append_batch(&batch).map(drop))?;
                self.reservation.shrink(reserved);
                while let Some(batch) = batches.try_next().await? {
                    file.append_batch(&batch)?;
                }
                return Ok(file.finish()?.map_or(Partition::Memory(Vec::new()), Partition::Disk));
            }
            reserved += bytes;
        }
        if self.is_hashed && held.len() > 1 {
            held = vec![concat_batches(self.spills.schema(), &held)?];
        }
        Ok(Partition::Memory(held))
    }

    pub(super) fn replay(&self, partition: usize) -> Result<Batches> {
        Ok(match self.partitions.get(partition) {
            Some(Partition::Memory(batches)) => iter(batches.clone()).map(Ok).boxed(),
            Some(Partition::Disk(file)) => {
                self.spills.read_spill_as_stream(Arc::clone(file), None)?.boxed()
            }
            None => empty().boxed(),
        })
    }

    /// All its rows in memory, or the pool's error.
    pub(super) async fn as_one_batch(&self) -> Result<RecordBatch> {
        let mut all = Vec::new();
        for (number, partition) in self.partitions.iter().enumerate() {
            let mut batches = self.replay(number)?;
            while let Some(batch) = batches.try_next().await? {
                if matches!(partition, Partition::Disk(_)) {
                    self.reservation.try_grow(get_record_batch_memory_size(&batch))?;
                }
                all.push(batch);
            }
        }
        Ok(concat_batches(self.spills.schema(), &all)?)
    }
}
