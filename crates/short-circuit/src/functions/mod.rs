//! The functions that the extension adds: `if` and `multi_if` for users, and the ones through
//! which its rules talk to each other inside a plan.

mod carrier;
mod conditional;
mod in_order;
mod marker;

pub(crate) use carrier::Carrier;
pub(crate) use conditional::Conditional;
pub(crate) use marker::Marker;
