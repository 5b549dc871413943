//! The evaluator. It knows batches and expressions, and nothing of plans.

mod argument;
mod deposit;
mod dictionary;
mod explain;
mod expr;
mod junction;
mod pattern;
mod prefetch;
mod probe;
mod projected;
mod rows;
mod tolerant;

pub(crate) use argument::{Argument, Formula, Kernel};
pub(crate) use dictionary::ValueCache;
pub(crate) use expr::{Program, ShortCircuitExpr};
pub(crate) use junction::Junction;
pub(crate) use pattern::{Case, Pattern, PatternList};
pub(crate) use projected::{Projected, gather};
pub(crate) use rows::{Answer, Progress, Rows};
pub(crate) use tolerant::{TolerantExpr, null_on_error, true_on_error};
