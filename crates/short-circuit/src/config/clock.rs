//! Where timings come from.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::common::instant::Instant;

/// The system's monotonic clock, or a user's stand-in for it.
#[derive(Clone, Default)]
pub(crate) struct Clock(Option<Arc<dyn Fn() -> Duration + Send + Sync>>);

impl Clock {
    pub(crate) fn new(now: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(now)))
    }

    pub(crate) fn now(&self) -> Duration {
        static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.0.as_ref().map_or_else(|| EPOCH.elapsed(), |now| now())
    }

    pub(crate) fn since(&self, start: Duration) -> Duration {
        self.now().saturating_sub(start)
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "CustomClock" } else { "SystemClock" })
    }
}
