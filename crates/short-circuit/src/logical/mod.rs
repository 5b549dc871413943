//! The logical rules. They record the written order before DataFusion can lose it, and keep
//! whatever can fail behind its guards while the stock rules run.

mod cheap_first;
mod conditions;
mod conjuncts;
mod correlated;
mod dictionaries;
mod dml;
mod expr_tree;
mod finish;
mod guard;
mod hoist;
mod join_keys;
mod keep_order;
mod leaf_calls;
mod not_null;
mod push_down;
mod rewrite;
mod seal;
mod simplify;
mod supervised;
mod unseal;

pub use cheap_first::CheapFirst;
pub(crate) use finish::Finish;
pub(crate) use guard::Guard;
pub(crate) use leaf_calls::LeafCalls;
pub(crate) use supervised::Supervised;
