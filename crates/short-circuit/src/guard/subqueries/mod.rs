//! Guards for what a subquery computes, which DataFusion would run for all rows, or ahead of the query.

pub(crate) mod correlated;
pub(crate) mod restrict;
pub(crate) mod uncorrelated;
