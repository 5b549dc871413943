//! The one classifier behind every rule: what an expression costs, whether it can fail,
//! and what it must stay behind.
//!
//! [`logical`] and [`physical`] only describe their nodes. The judging is in [`operators`]
//! and [`functions`], as allow-lists: whatever is not listed can fail.

mod functions;
mod logical;
mod operators;
mod panics;
mod physical;
mod types;

use datafusion::config::ConfigOptions;

use crate::config::ShortCircuitOptions;

pub(crate) use functions::{is_built_in, outweighs_a_copy, picks_by_position, takes_a_piece};
pub(crate) use operators::{is_total_cast, try_cast_is_exact};
pub(crate) use panics::harmless_times;

/// Classifies expressions under a session's hints.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Classifier<'a> {
    pub options: &'a ShortCircuitOptions,
}

impl<'a> Classifier<'a> {
    pub(crate) fn of(config: &'a ConfigOptions) -> Self {
        Self { options: ShortCircuitOptions::of(config) }
    }
}
