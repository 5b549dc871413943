//! Our operators, and the physical rules that install programs in operators.

mod call_stream;
pub(crate) mod columns;
mod compiled_exec;
mod errors;
mod figures;
mod filtered_aggregates;
mod hand_over;
pub(crate) mod join_parts;
mod judged_join;
mod masked_call_exec;
mod outcome_exec;
mod paid_calls;
pub(crate) mod projection;
#[cfg(feature = "parquet")]
mod provider_scan;
mod rules;
pub(crate) mod scan;
mod spreading;
#[cfg(feature = "proto")]
pub(crate) mod subquery_witness;

pub(crate) use compiled_exec::running_predicate;
pub(crate) use errors::first_error;
pub use figures::figures;
pub(crate) use hand_over::is_handed_over;
pub(crate) use judged_join::{Charge, JudgedJoinExec, Suspects};
pub(crate) use masked_call_exec::MaskedCallExec;
pub(crate) use outcome_exec::OutcomeExec;
pub(crate) use rules::{CompileFilters, CompileOperators, before_filter_pushdown};
pub use rules::{fuse_filters, shield};
