//! Learns the fastest order of a junction's arguments, from timings that it is handed.
//!
//! Sorting by rank, as ClickHouse and Velox do, is the first step and no more. An argument's
//! figures describe the rows that happened to reach it, so they are wrong for any other place if
//! arguments are correlated, and they go stale. Now and then the learner therefore holds a
//! *sampling round* for each place: the arguments that could win it are scored on one sample of the rows
//! that reach it. That builds the greedy order of Babu et al., "Adaptive Ordering of Pipelined
//! Stream Filters" (SIGMOD 2004).
//!
//! A sample would cost money where a call is paid for. Such a junction goes by [`estimate`]s alone.

mod cost;
mod estimate;
mod order;
mod properties;
mod recall;
mod schedule;
mod statistics;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use self::schedule::Schedule;
use crate::config::{PredicateStats, Reorder};

pub(crate) use estimate::EVEN_ODDS;
pub(crate) use properties::{Barrier, Properties, cheap_first};
pub(crate) use recall::{Fingerprint, Recall};

/// Whether an argument runs on the undecided rows alone, or on the whole batch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Masking {
    Always,
    WhenItPays,
    Never,
}

/// What the learner is told about an argument beforehand.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Profile {
    pub properties: Properties,
    pub masking: Masking,
    /// For one row, summed over its calls that have one.
    pub price: Option<Duration>,
    /// As a hint or the column statistics have it.
    pub share_decided: Option<f64>,
    /// What it did in an earlier query.
    pub remembered: Option<PredicateStats>,
}

/// How to run the next batch.
#[derive(Debug)]
pub(crate) struct Plan {
    /// Indices of the arguments.
    pub order: Vec<usize>,
    /// The first place that may change hands.
    pub first_open_place: usize,
    /// While the order is a guess, the rows to try it on before the learner is asked again. A whole batch
    /// in the wrong order can cost as much as twenty in the right one.
    pub next_step: Option<usize>,
    /// By ascending place. Usually there is none.
    pub samplings: Vec<Sampling>,
    /// Varies the sample from one round of sampling to the next.
    pub round: usize,
    /// For each argument, the share of a batch below which it is masked.
    mask_below: Vec<f64>,
}

impl Plan {
    pub(crate) fn masks(&self, index: usize, rows: usize, batch_len: usize) -> bool {
        (rows as f64) < self.mask_below[index] * batch_len as f64
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Sampling {
    pub place: usize,
    /// The argument that holds the place, then those that could take it.
    pub entrants: Vec<usize>,
}

/// The outcome of a [`Sampling`].
#[derive(Debug, Clone)]
pub(crate) struct Score {
    pub sampled: usize,
    /// For each entrant, the sampled rows that it decided.
    pub decided: Vec<usize>,
}

/// One argument's run on one batch.
#[derive(Debug)]
pub(crate) struct Observation {
    pub index: usize,
    /// The rows that reached it.
    pub undecided: usize,
    pub decided: usize,
    /// The rows that it saw, which includes a sample, or all if it ran unmasked.
    pub evaluated: usize,
    pub elapsed: Duration,
    /// The part of `elapsed` that is its share of work that others use too.
    pub charged: Duration,
    /// The part of `elapsed` that went into gathering.
    pub gathering: Option<Duration>,
}

/// What happened on one batch.
#[derive(Debug)]
pub(crate) struct Report {
    pub batch_len: usize,
    pub observations: Vec<Observation>,
    /// One for each of the plan's sampling rounds.
    pub scores: Vec<Score>,
    /// Whether it was only the plan's next step.
    pub is_a_step: bool,
}

/// The statistics of one junction, shared by all partitions.
#[derive(Debug)]
pub(crate) struct Learner {
    plan: RwLock<Arc<Plan>>,
    schedule: Mutex<Schedule>,
}

impl Learner {
    /// Starts from `order`, as far as prices and the `recall` have nothing against it. Below
    /// [`Reorder::Adaptive`] it learns only when to mask.
    pub(crate) fn new(
        profiles: Vec<Profile>,
        order: Vec<usize>,
        reorder: Reorder,
        recall: Option<Recall>,
    ) -> Self {
        let schedule = Schedule::new(profiles, order, reorder, recall);
        Self { plan: RwLock::new(Arc::new(schedule.plan())), schedule: Mutex::new(schedule) }
    }

    pub(crate) fn plan(&self) -> Arc<Plan> {
        Arc::clone(&self.plan.read())
    }

    /// Takes in a batch that ran under `plan`. No partition waits for another: if the learner is
    /// busy, or has moved on, the report is dropped.
    pub(crate) fn record(&self, plan: &Arc<Plan>, report: &Report) {
        let Some(mut schedule) = self.schedule.try_lock() else { return };
        if Arc::ptr_eq(plan, &self.plan.read()) && schedule.record(report) {
            *self.plan.write() = Arc::new(schedule.plan());
        }
    }

    /// From now on, argument `index` runs masked and behind all that was written before it.
    pub(crate) fn record_failure(&self, index: usize) {
        let mut schedule = self.schedule.lock();
        if schedule.record_failure(index) {
            *self.plan.write() = Arc::new(schedule.plan());
        }
    }
}
