//! Our own implementations of `ExecutionPlan`.

pub(crate) mod compiled;
pub(crate) mod figures;
pub(crate) mod judged_join;
pub(crate) mod masked_call;
pub(crate) mod outcome;
mod source;
#[cfg(feature = "proto")]
pub(crate) mod subquery_witness;
