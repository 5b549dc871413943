//! Rearranges AND and OR in a logical plan: their order, and the shape of a long chain.

pub(crate) mod balance;
mod cheap_first;

pub(crate) use balance::{Balance, balance};
pub use cheap_first::CheapFirst;
