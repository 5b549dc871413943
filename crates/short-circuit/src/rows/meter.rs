//! Who is charged for work that is shared.
//!
//! Whichever argument runs first computes a shared value for all. If it were timed as it ran, it
//! would look slow and the others free, in any order. So shared work is set aside from its time,
//! and is spread over all the rows that its readers have asked for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Rows and time so far, in all partitions.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    rows: AtomicU64,
    nanos: AtomicU64,
    /// If the work is shared: the rows that each reader has asked for, summed.
    asked: AtomicU64,
}

impl Meter {
    pub(crate) fn add(&self, rows: usize, elapsed: Duration) {
        self.rows.fetch_add(rows as u64, Relaxed);
        self.nanos.fetch_add(elapsed.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows.load(Relaxed)
    }

    pub(crate) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    pub(crate) fn nanos_per_row(&self) -> Option<f64> {
        let rows = self.rows();
        (rows > 0).then(|| self.nanos.load(Relaxed) as f64 / rows as f64)
    }
}

/// Running totals for one batch.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Ledger {
    set_aside: Duration,
    charged: Duration,
}

impl Ledger {
    /// Takes time that has a meter of its own off whatever is being timed around it.
    pub(crate) fn set_aside(&mut self, elapsed: Duration) {
        self.set_aside += elapsed;
    }

    /// Charges a reader for `rows` of the work on `meter`.
    pub(crate) fn charge(&mut self, meter: &Meter, rows: usize) {
        let asked = meter.asked.fetch_add(rows as u64, Relaxed) + rows as u64;
        let nanos = meter.nanos.load(Relaxed) as f64 * rows as f64 / asked.max(1) as f64;
        self.charged += Duration::from_nanos(nanos as u64);
    }

    /// What is left of `elapsed` without the time that was set aside since `before`.
    pub(crate) fn own_time(self, before: Self, elapsed: Duration) -> Duration {
        elapsed.saturating_sub(self.set_aside - before.set_aside)
    }

    pub(crate) fn charged_since(self, before: Self) -> Duration {
        self.charged - before.charged
    }
}

/// What a rule has done so far, in all partitions.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// The rows that it has seen, and its time without the work that it shares.
    pub seen: Meter,
    matched: AtomicU64,
}

impl Tally {
    pub(crate) fn add_matches(&self, rows: usize) {
        if rows > 0 {
            self.matched.fetch_add(rows as u64, Relaxed);
        }
    }

    pub(crate) fn matched(&self) -> u64 {
        self.matched.load(Relaxed)
    }
}
