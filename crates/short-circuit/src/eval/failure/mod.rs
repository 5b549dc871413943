//! Errors that belong to rows.
//!
//! Arrow's kernels fail for a whole array. An evaluation *by rows* finds out which rows are at fault
//! ([`search`]), keeps them beside the value as [`Failures`], and goes on with the others. Whoever
//! decides a failed row, such as another argument of an AND, clears it. What is left is raised, or a
//! [`Catch`] turns it into a value, such as an [error column](mod@column).

mod blame;
mod catch;
pub(crate) mod column;
mod failures;
mod routine;
mod search;

pub(crate) use blame::cut_to;
pub(super) use blame::{argument_label, blame, blame_rule, blamed, branch_label};
pub(crate) use catch::Catch;
pub(crate) use failures::{Failures, Outcome, of_a_row};
pub(crate) use routine::{Routine, RoutineExpr};
pub(super) use search::{Search, locate};
pub(crate) use search::{by_halving, by_rows, is_strict, try_cast_is_exact, with_their_errors};
