//! What all the rules have in common: ways to read and rebuild DataFusion's expressions and plans.

pub(crate) mod added;
pub(crate) mod descent;
pub(crate) mod logical;
pub(crate) mod physical;
pub(crate) mod plan;
pub(crate) mod reach;
pub(crate) mod repeatable;
pub(crate) mod tables;
pub(crate) mod unseal;
pub(crate) mod wrappers;
