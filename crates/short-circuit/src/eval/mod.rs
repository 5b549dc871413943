//! The evaluator. It knows batches and expressions, and nothing of plans.

mod argument;
mod deposit;
mod dictionary;
mod explain;
mod expr;
mod junction;
mod pattern;
mod prefetch;
mod prefilter;
mod probe;
mod projected;
mod rows;

pub(crate) use argument::{Argument, Formula, Kernel};
pub(crate) use dictionary::ValueCache;
pub(crate) use expr::{Program, ShortCircuitExpr};
pub(crate) use junction::Junction;
pub(crate) use pattern::{Case, Pattern, PatternList};
pub(crate) use prefilter::{PrefilterExpr, null_on_error, prefilter};
pub(crate) use projected::{Projected, gather};
pub(crate) use rows::{Answer, Progress, Rows};
