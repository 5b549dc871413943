//! Keeps a pinned call in a join's condition behind its guards, without losing the join's keys.

pub(crate) mod async_calls;
pub(crate) mod gather;
mod inputs;
pub(crate) mod keys;
