//! The evaluator. It knows batches and expressions, and nothing of plans.
//!
//! All the expressions of an operator make one [`Program`]. Everything in it is computed on
//! demand, for the [`Rows`](crate::rows::Rows) that its reader asks about, so no work outruns a guard. What several
//! readers need is computed once, and kept for the batch in a [`Frame`]:
//!
//! - a [`CommonExpr`] holds an input or a subexpression, for the rows that have needed it so far;
//! - a [`PatternScan`] holds what is known of all the patterns on one column;
//! - a [`Parse`] holds where the fields of a document or a line lie;
//! - a [`RuleList`] tells which of many comparisons with constants each row meets.

mod call;
mod coalesce;
pub(crate) mod columns;
mod expr;
mod failure;
mod formula;
mod frame;
mod junction;
mod paid;
mod parsed;
#[cfg(feature = "proto")]
pub(crate) mod portable;
mod prefilter;
mod program;
mod repeats;
mod report;
mod room;
mod rule_list;
mod stand_ins;
mod value;

use self::frame::Frame;

pub(crate) use call::CallExpr;
pub(crate) use coalesce::first_not_null;
pub(crate) use columns::in_use::values_in_use;
pub(crate) use columns::operands::bind;
pub(crate) use columns::pieces::Gather;
pub(crate) use expr::ShortCircuitExpr;
pub(crate) use failure::{
    Catch, Failures, Outcome, Routine, RoutineExpr, by_halving, by_rows, column, cut_to, is_strict,
    of_a_row, try_cast_is_exact, with_their_errors,
};
pub(crate) use formula::Formula;
pub(crate) use junction::Junction;
pub(crate) use junction::answer::Answer;
pub(crate) use junction::argument::{Argument, EvalMethod};
pub(crate) use junction::dictionary::ValueCache;
pub(crate) use junction::rule::{Member, Rule, Test};
pub(crate) use junction::screen::Screen;
pub(crate) use paid::{Cache, Evaluation, Function, Lease, PaidCall};
pub(crate) use parsed::{Parse, ParsedField};
pub(crate) use prefilter::PrefilterExpr;
pub(crate) use program::{CommonExpr, Output, PatternScan, Program, Source};
pub(crate) use repeats::RepeatedValues;
pub(crate) use report::figures::Junctions;
pub use report::figures::{ArgumentFigures, JunctionFigures, KernelKind};
pub(crate) use report::rules::{RuleRow, Text, rules_of};
pub(crate) use report::watch::{Watch, WatchedExpr, branches_of, value_as_text};
pub(crate) use room::Appetite;
pub(crate) use rule_list::{Listed, RuleGroup, RuleList};
pub(crate) use stand_ins::{ParseTimes, Replace};
pub(crate) use value::{Choice, Value};

/// The names of the carriers that stand for a [`ShortCircuitExpr`] and a [`PrefilterExpr`].
pub(crate) const JUNCTION_CARRIER: &str = "short_circuit";
pub(crate) const PREFILTER_CARRIER: &str = "short_circuit_maybe";

/// The name of the function that raises what error columns hold.
pub(crate) const CHECKED_MARKER: &str = "short_circuit_checked";
pub(crate) const UNWRAP_MARKER: &str = "short_circuit_unwrap";

/// The name of the function that declares a value not nullable.
pub(crate) const NOT_NULL_MARKER: &str = "short_circuit_not_null";
