//! What the user tells us: settings, hints about functions, and a clock.

mod clock;
mod hint;
mod options;

pub(crate) use clock::Clock;
pub use hint::FunctionHint;
pub(crate) use hint::Safety;
pub use options::{Mode, Providers, Reorder, ShortCircuitOptions};
