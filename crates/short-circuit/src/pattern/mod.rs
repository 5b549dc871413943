//! String patterns: LIKE, ILIKE, regexes, and tests for a plain string.
//!
//! A [`PatternSet`] holds all of an operator's patterns on one column. It has two ways to answer,
//! and times them against each other:
//!
//! - *alone*: a [`matcher`] searches for one pattern, in the rows that are asked about;
//! - in one *pass*: an [`index`] finds the [`literals`] of all patterns at once, and a matcher
//!   confirms only the rows that have a pattern's literals. RE2's `FilteredRE2` works that way.
//!
//! A [`PatternTable`] holds those of a table of rules.
//!
//! Why not one automaton for all the regexes? Each gap, as in `%a%b%`, doubles its states, and it
//! loses the literal search that makes a single regex fast.

mod case;
mod hits;
mod index;
mod literals;
mod matcher;
mod regex;
mod repeats;
mod scanner;
mod search;
mod set;
mod sieve;
mod simplify;
mod size;
mod stretch;
mod strings;
mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod traces;

pub(crate) use case::Case;
pub(crate) use regex::Budget;
pub(crate) use set::{Findings, PatternSet};
pub(crate) use strings::readable;
pub(crate) use syntax::{Pattern, Place, Spelling};
pub(crate) use table::{PatternTable, Triggers};
pub(crate) use traces::Encoding;

/// Arrow compares a column with a string in about a nanosecond a row. It takes this many
/// comparisons to make a pass of their own worth while.
pub(crate) const COMPARISONS_PER_PASS: usize = 32;
