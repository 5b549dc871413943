//! The evaluator. It knows batches and expressions, and nothing of plans.

mod answer;
mod argument;
mod deposit;
mod dictionary;
mod explain;
mod expr;
mod formula;
mod junction;
mod pattern;
mod prefetch;
mod prefilter;
mod probe;
mod rows;

pub(crate) use answer::{Answer, Progress};
pub(crate) use argument::{Argument, Formula, Kernel};
pub(crate) use dictionary::ValueCache;
pub(crate) use expr::{Program, ShortCircuitExpr};
pub(crate) use formula::{Projected, gather};
pub(crate) use junction::Junction;
pub(crate) use pattern::{Case, Pattern, PatternList};
pub(crate) use prefilter::{PrefilterExpr, null_on_error, prefilter};
pub(crate) use rows::Rows;
