//! Support for the SQL-level tests in `tests/`.

#![allow(missing_docs, reason = "test support, not a public interface")]

#[cfg(feature = "datafusion-55")]
pub extern crate datafusion;
#[cfg(feature = "datafusion-56")]
pub extern crate datafusion_56 as datafusion;

mod counted;
mod excuses;
pub mod fuzz;
pub mod plans;
mod remote;
mod session;
pub mod slt;
mod spy;

pub use counted::Counted;
pub use excuses::{Excuse, Excuses};
pub use remote::remote;
pub use session::Session;
pub use spy::{SimulatedClock, Spy};
