//! Records the written order before DataFusion can lose it, by *sealing* whatever needs a guard
//! in a carrier: conditions, subqueries, join keys and the arguments of filtered aggregates.

mod after_limit;
mod async_in_joins;
mod calendar;
mod conditions;
pub(crate) mod conjuncts;
pub(crate) mod constants;
mod correlated;
pub(crate) mod dml;
mod gather;
pub(crate) mod hoist;
mod in_common;
pub(crate) mod in_place;
mod join_inputs;
pub(crate) mod join_keys;
pub(crate) mod lone;
mod normal_form;
mod prefilter;
pub(crate) mod remote;
mod restrict;
mod rule;
mod seal;
mod sealer;
pub(crate) mod simplify;
pub(crate) mod subqueries;
mod tries;
mod try_casts;
mod unused_values;

pub(crate) use rule::Guard;
