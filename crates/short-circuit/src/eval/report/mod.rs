//! What a program has done: as the text of EXPLAIN, by argument, and by rule.

pub(crate) mod explain;
pub(crate) mod figures;
pub(crate) mod rules;
mod shares;
pub(crate) mod watch;
