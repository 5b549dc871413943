//! Says which argument raised an error. DataFusion's own error stays below, as the root.

use datafusion::common::DataFusionError;

use crate::eval::Argument;
use crate::eval::report::explain::Written;

const PREFIX: &str = "Error in the argument ";

/// An argument can be a whole rule set, and an error should fit on a screen.
const MAX_CHARS: usize = 200;

impl Argument {
    /// How an error refers to it.
    #[cold]
    pub(in crate::eval) fn label(&self) -> String {
        let mut text = Written::abridged(&self.written).to_string();
        if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
            text.replace_range(end.., "...");
        }
        format!("`{text}`")
    }

    pub(in crate::eval) fn blame(&self, error: DataFusionError) -> DataFusionError {
        blame(&self.label(), error)
    }
}

/// Of nested arguments the innermost is named, since it says most.
pub(super) fn blame(argument: &str, error: DataFusionError) -> DataFusionError {
    match argument.is_empty() || !std::ptr::eq(unblamed(&error), &error) {
        true => error,
        false => error.context(format!("{PREFIX}{argument}")),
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
