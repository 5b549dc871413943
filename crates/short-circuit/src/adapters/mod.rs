//! The stock rules that could separate a guard from what it guards, and how each is kept from it.

mod checkpoint;
mod common_subexpressions;
mod contradictions;
mod federation;
mod finish;
mod hidden;
mod keep_order;
mod leaf_calls;
mod one_step;
mod outer_joins;
mod push_down;
mod wrapped;

pub(crate) use checkpoint::Checkpointed;
pub(crate) use federation::ExportRemoteParts;
pub(crate) use finish::Finish;
pub(crate) use leaf_calls::LeafCalls;
pub(crate) use wrapped::Wrapped;
