//! What a session holds: settings, hints about functions, a clock, and what it has learned.

mod clock;
mod hint;
mod options;
mod stats_cache;

pub(crate) use clock::Clock;
pub use hint::FunctionHint;
pub(crate) use hint::Safety;
pub use options::{Mode, Providers, Reorder, ShortCircuitOptions};
pub(crate) use stats_cache::{PredicateStats, StatsCache};
