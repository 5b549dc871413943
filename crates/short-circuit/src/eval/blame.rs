//! Says which argument raised an error. DataFusion's own error stays below, as the root.

use std::fmt::Display;

use datafusion::common::DataFusionError;

use super::Argument;
use super::explain::Written;

const PREFIX: &str = "Error in the argument ";

/// An argument can be a whole rule set, and an error should fit on a screen.
const MAX_CHARS: usize = 200;

impl Argument {
    #[cold]
    pub(super) fn blame(&self, error: DataFusionError) -> DataFusionError {
        let mut text = Written::abridged(&self.written).to_string();
        if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
            text.replace_range(end.., "...");
        }
        blame(format_args!("`{text}`"), error)
    }
}

/// Of nested arguments the innermost is named, since it says most.
pub(crate) fn blame(argument: impl Display, error: DataFusionError) -> DataFusionError {
    match std::ptr::eq(unblamed(&error), &error) {
        true => error.context(format!("{PREFIX}{argument}")),
        false => error,
    }
}

pub(super) fn unblamed(error: &DataFusionError) -> &DataFusionError {
    match error {
        DataFusionError::Context(text, cause) if text.starts_with(PREFIX) => cause,
        DataFusionError::Shared(shared) if !std::ptr::eq(unblamed(shared), shared.as_ref()) => {
            unblamed(shared)
        }
        other => other,
    }
}
