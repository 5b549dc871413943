//! Our own implementations of `ExecutionPlan`.

mod coalesced;
pub(crate) mod compiled;
pub(crate) mod figures;
pub(crate) mod judged_join;
mod lenient;
pub(crate) mod masked_call;
pub(crate) mod outcome;
pub(crate) mod rule_join;
mod source;
#[cfg(feature = "proto")]
pub(crate) mod subquery_witness;
