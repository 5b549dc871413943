//! Our operators, and the physical rules that install programs in operators.

mod call_stream;
mod compiled_exec;
mod figures;
mod filtered_aggregates;
mod hand_over;
mod key_check_exec;
mod masked_call_exec;
mod paid_calls;
pub(crate) mod projection;
#[cfg(feature = "parquet")]
mod provider_scan;
mod rules;
pub(crate) mod scan;
mod spreading;
#[cfg(feature = "proto")]
pub(crate) mod subquery_witness;
mod verdict_filter;

pub use figures::figures;
pub(crate) use key_check_exec::KeyCheckExec;
pub(crate) use masked_call_exec::MaskedCallExec;
pub(crate) use rules::{CompileFilters, CompileOperators};
pub use rules::{fuse_filters, shield};
