//! The functions that the extension adds: `if`, `multi_if`, `try` and `try_error` for users, and the ones through
//! which its rules talk to each other inside a plan.

mod calendar;
mod carrier;
mod conditional;
mod in_order;
mod marker;
mod tries;
mod values_in_use;

pub(crate) use carrier::Carrier;
pub(crate) use conditional::Conditional;
pub(crate) use marker::Marker;
pub(crate) use tries::Try;
