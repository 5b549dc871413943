//! The physical rules. They put [`ShortCircuitExpr`](crate::eval::ShortCircuitExpr) in place of
//! carriers and of DataFusion's own AND and OR.

mod async_calls;
mod checkpoint;
mod compile;
mod expr_tree;
mod filter_exec;
mod first_order;
mod fuse;
mod masked_call_exec;
mod merge;
#[cfg(feature = "datafusion-55")]
mod namesakes;
mod rules;
mod scan;
#[cfg(test)]
mod tests;

pub(crate) use checkpoint::Checkpointed;
#[cfg(feature = "datafusion-55")]
pub(crate) use namesakes::ByPosition;
pub(crate) use rules::{FuseFilters, FuseOperators};
pub use rules::{fuse_filters, shield};
#[cfg(feature = "proto")]
pub(crate) use {fuse::Fuser, masked_call_exec::MaskedCallExec};
