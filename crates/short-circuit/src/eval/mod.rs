//! The evaluator. It knows batches and expressions, and nothing of plans.
//!
//! All the expressions of an operator make one [`Program`]. Everything in it is computed on
//! demand, for the [`Rows`] that its reader asks about, so no work outruns a guard. What several
//! readers need is computed once, and kept for the batch in a [`Frame`]:
//!
//! - a [`Slot`] holds an input or a subexpression, for the rows that have needed it so far;
//! - a [`Pass`] holds what is known of all the patterns on one column.

mod answer;
mod argument;
mod as_declared;
mod audition;
mod bisect;
mod blame;
mod branches;
mod deposit;
mod dictionary;
mod explain;
mod expr;
mod figures;
mod formula;
mod frame;
mod junction;
mod meter;
mod operands;
mod paid;
mod pattern;
mod pieces;
#[cfg(feature = "proto")]
pub(crate) mod portable;
mod prefetch;
mod prefilter;
mod probe;
mod program;
mod rows;
mod rule;
mod tolerance;
pub(crate) mod tolerant;
mod value;

pub(crate) use answer::Answer;
pub(crate) use argument::{Argument, Kernel};
pub(crate) use as_declared::AsDeclaredExpr;
pub(crate) use blame::blame;
pub(crate) use branches::first_not_null;
pub(crate) use dictionary::ValueCache;
pub(crate) use expr::ShortCircuitExpr;
pub(crate) use figures::Junctions;
pub use figures::{ArgumentFigures, JunctionFigures, KernelKind};
pub(crate) use formula::Formula;
use frame::Frame;
pub(crate) use junction::Junction;
pub(crate) use operands::without_unused_values;
pub(crate) use paid::{Cache, Evaluation, Function, Lease, PaidCall};
pub(crate) use pattern::{Budget, COMPARISONS_PER_PASS, Case, Pattern, PatternSet, Place};
pub(crate) use pieces::Gather;
pub(crate) use prefilter::{PrefilterExpr, prefilter, verdict};
pub(crate) use program::{Output, Pass, Program, Slot, Source};
pub(crate) use rows::Rows;
pub(crate) use rule::{Rule, Test};
pub(crate) use tolerance::{Tolerance, attempt_fields};
pub(crate) use value::Value;

/// The names of the carriers that stand for a [`ShortCircuitExpr`] and a [`PrefilterExpr`].
pub(crate) const JUNCTION_CARRIER: &str = "short_circuit";
pub(crate) const PREFILTER_CARRIER: &str = "short_circuit_maybe";
