//! What a program has done: as the text of EXPLAIN, and as values.

pub(crate) mod explain;
pub(crate) mod figures;
