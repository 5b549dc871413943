//! An input that is lent to the stock join. That may drop a partition early, and the judge still
//! has to see the rest of it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::{once, poll_fn};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use crate::exec::operators::source::{Batches, Source};

pub(super) struct Lent {
    input: Arc<dyn ExecutionPlan>,
    opened: Arc<Mutex<HashMap<usize, Arc<Mutex<Batches>>>>>,
}

impl Lent {
    pub(super) fn new(input: Arc<dyn ExecutionPlan>) -> Self {
        Self { input, opened: Arc::default() }
    }

    pub(super) fn for_the_reader(&self) -> Result<Arc<dyn ExecutionPlan>> {
        let opened = Arc::clone(&self.opened);
        Source::over(&self.input, self.input.schema(), move |partition, _| {
            let batches = opened.lock().get(&partition).cloned().map(borrowed);
            batches.ok_or_else(|| internal_datafusion_err!("partition {partition} is not open"))
        })
    }

    pub(super) fn was_opened(&self, partition: usize) -> bool {
        self.opened.lock().contains_key(&partition)
    }

    /// Readies `partition` for the reader, from its start. Gives whatever the reader will have left of it.
    pub(super) fn open(&self, partition: usize, context: Arc<TaskContext>) -> Batches {
        let input = Arc::clone(&self.input);
        let batches = once(async move { input.execute(partition, context) }).try_flatten();
        let batches = Arc::new(Mutex::new(batches.fuse().boxed()));
        self.opened.lock().insert(partition, Arc::clone(&batches));
        borrowed(batches)
    }
}

fn borrowed(batches: Arc<Mutex<Batches>>) -> Batches {
    poll_fn(move |task| batches.lock().poll_next_unpin(task)).boxed()
}
