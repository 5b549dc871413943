//! The one classifier behind every rule: what an expression costs, whether it can fail,
//! and what it must stay behind.
//!
//! [`logical`] and [`physical`] only describe their nodes. The judging is in [`operators`]
//! and [`functions`], as allow-lists: whatever is not listed can fail.

mod functions;
mod logical;
mod operand;
mod operators;
mod panics;
mod physical;
mod types;

use datafusion::config::ConfigOptions;

use crate::config::ShortCircuitOptions;

pub(crate) use functions::{
    is_built_in, is_json_getter, is_slow, outweighs_a_copy, picks_by_position, takes_a_piece,
    takes_a_substring,
};
pub(crate) use operators::is_total_cast;
#[cfg(feature = "datafusion-55")]
pub(crate) use types::type_of;

/// Classifies expressions under a session's hints.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Classifier<'a> {
    pub options: &'a ShortCircuitOptions,
    /// Whether a logical expression that can fail counts as pinned.
    pins_errors: bool,
}

impl<'a> Classifier<'a> {
    pub(crate) fn of(config: &'a ConfigOptions) -> Self {
        Self::new(ShortCircuitOptions::of(config))
    }

    pub(crate) fn new(options: &'a ShortCircuitOptions) -> Self {
        Self { options, pins_errors: false }
    }

    /// For a place where no error can wait with its row: a lambda, a DELETE, another system. There
    /// only the written order guards what can fail, so that has to be sealed too.
    pub(crate) fn pinning_errors(self) -> Self {
        Self { pins_errors: true, ..self }
    }

    pub(crate) fn pins_errors(self) -> bool {
        self.pins_errors
    }
}
