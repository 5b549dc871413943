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
mod audition;
mod branches;
mod call;
mod deposit;
mod dictionary;
mod explain;
mod expr;
mod failure;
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
mod recovery;
mod rows;
mod rule;
mod value;
mod values_in_use;

pub(crate) use answer::Answer;
pub(crate) use argument::{Argument, Kernel};
pub(crate) use branches::first_not_null;
pub(crate) use call::CallExpr;
pub(crate) use dictionary::ValueCache;
pub(crate) use expr::ShortCircuitExpr;
pub(crate) use failure::{
    Catch, Failures, Outcome, by_halving, by_rows, column, is_strict, try_cast_is_exact,
    with_their_errors,
};
pub(crate) use figures::Junctions;
pub use figures::{ArgumentFigures, JunctionFigures, KernelKind};
pub(crate) use formula::Formula;
use frame::Frame;
pub(crate) use junction::Junction;
pub(crate) use paid::{Cache, Evaluation, Function, Lease, PaidCall};
pub(crate) use pattern::{Budget, COMPARISONS_PER_PASS, Case, Pattern, PatternSet, Place};
pub(crate) use pieces::Gather;
pub(crate) use prefilter::PrefilterExpr;
pub(crate) use program::{Output, Pass, Program, Slot, Source};
pub(crate) use rows::Rows;
pub(crate) use rule::{Rule, Test};
pub(crate) use value::Value;
pub(crate) use values_in_use::values_in_use;

/// The names of the carriers that stand for a [`ShortCircuitExpr`] and a [`PrefilterExpr`].
pub(crate) const JUNCTION_CARRIER: &str = "short_circuit";
pub(crate) const PREFILTER_CARRIER: &str = "short_circuit_maybe";

/// The name of the function that raises what error columns hold.
pub(crate) const CHECKED_MARKER: &str = "short_circuit_checked";
pub(crate) const UNWRAP_MARKER: &str = "short_circuit_unwrap";
