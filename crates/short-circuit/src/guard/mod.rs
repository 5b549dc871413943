//! Records the written order before DataFusion can lose it, by *sealing* whatever needs a guard
//! in a carrier: conditions, subqueries, join keys and the arguments of filtered aggregates.

pub(crate) mod dml;
pub(crate) mod hoist;
pub(crate) mod joins;
mod lambdas;
mod late;
pub(crate) mod migrate;
mod need;
pub(crate) mod remote;
mod rule;
pub(crate) mod seal;
pub(crate) mod simplify;
pub(crate) mod subqueries;
mod tries;

pub(crate) use rule::Guard;
