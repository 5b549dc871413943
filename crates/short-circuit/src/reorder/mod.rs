//! Rearranges AND and OR in a logical plan: their order, and the shape of a long chain.

pub(crate) mod balance;
mod bundles;
mod cheap_first;
mod runs;

pub(crate) use balance::{Balance, balance};
pub use cheap_first::CheapFirst;
pub(crate) use runs::Runs;
