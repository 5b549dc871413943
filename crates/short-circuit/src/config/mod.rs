//! What a session holds: settings, hints about functions, a clock, and what it has learned.

mod clock;
mod hint;
mod memory;
mod options;

pub(crate) use clock::Clock;
pub use hint::FunctionHint;
pub(crate) use hint::Safety;
pub(crate) use memory::{Lesson, Memory};
pub use options::{Mode, Providers, Reorder, ShortCircuitOptions};
