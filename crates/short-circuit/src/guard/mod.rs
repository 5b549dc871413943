//! Records the written order of the calls that *leave a trace*: volatile, pinned and paid ones, of
//! which somebody can tell which rows they have run on. Before DataFusion can move such a call, it
//! is *sealed* with its guards in a carrier, a function that evaluates its arguments lazily. A
//! built-in that merely can fail needs none of this, since a physical pass lets its error wait with
//! its row.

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
