//! Cuts Arrow arrays down to some rows, and puts them together again.

pub(super) mod branches;
pub(crate) mod in_use;
pub(crate) mod operands;
pub(crate) mod pieces;
