//! Says which rule and which argument raised an error. DataFusion's own error stays below, as the root.

use datafusion::common::DataFusionError;
use datafusion_physical_expr::{HigherOrderFunctionExpr, PhysicalExprRef};

use crate::eval::report::explain::Written;
use crate::eval::{Argument, PREFILTER_CARRIER};
use crate::tree::Tree;

const PREFIX: &str = "Error in the ";

/// An argument can be a whole rule set, and an error should fit on a screen.
const MAX_CHARS: usize = 200;

impl Argument {
    /// How an error refers to it.
    #[cold]
    pub(in crate::eval) fn label(&self) -> String {
        argument_label(&self.written)
    }

    pub(in crate::eval) fn blame(&self, error: DataFusionError) -> DataFusionError {
        blame(&self.label(), error)
    }
}

/// `text`, with dots in place of all but its first `chars`.
pub(crate) fn cut_to(chars: usize, mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(chars) {
        text.replace_range(end.., "...");
    }
    text
}

fn quoted(text: impl ToString) -> String {
    format!("`{}`", cut_to(MAX_CHARS, text.to_string()))
}

pub(in crate::eval) fn argument_label(argument: &Tree<PhysicalExprRef>) -> String {
    format!("argument {}", quoted(Written::abridged(argument)))
}

/// For the THEN that follows `when`. A CASE on a prefilter is ours, and means nothing to the user.
pub(in crate::eval) fn branch_label(when: &Tree<PhysicalExprRef>) -> String {
    let is_prefilter = |leaf: &PhysicalExprRef| {
        leaf.downcast_ref::<HigherOrderFunctionExpr>()
            .is_some_and(|e| e.name() == PREFILTER_CARRIER)
    };
    match when.leaves().any(is_prefilter) {
        true => String::new(),
        false => format!("branch for {}", quoted(Written::abridged(when))),
    }
}

/// For the rule of this `name`, and the part of it that has the label `inner`, if any.
pub(super) fn rule_label(name: &str, inner: &str) -> String {
    format!("rule {}{}{inner}", quoted(name), if inner.is_empty() { "" } else { ", in the " })
}

/// Of nested arguments the innermost is named, since it says most.
pub(in crate::eval) fn blame(label: &str, error: DataFusionError) -> DataFusionError {
    match label.is_empty() || blamed(&error).is_some() {
        true => error,
        false => error.context(format!("{PREFIX}{label}")),
    }
}

/// Adds the `name` of a rule, unless the error has come from one further down.
pub(in crate::eval) fn blame_rule(name: &str, error: DataFusionError) -> DataFusionError {
    match (blamed(&error).map(|(label, _)| label.to_owned()), error) {
        (Some(label), error) if label.starts_with("rule ") => error,
        (Some(label), DataFusionError::Context(_, cause)) => {
            blame(&rule_label(name, &label), *cause)
        }
        (_, error) => error.context(format!("{PREFIX}{}", rule_label(name, ""))),
    }
}

/// The label that `error` has been given, and the error without it.
pub(in crate::eval) fn blamed(error: &DataFusionError) -> Option<(&str, &DataFusionError)> {
    match error {
        DataFusionError::Context(text, cause) => Some((text.strip_prefix(PREFIX)?, cause)),
        DataFusionError::Shared(shared) => blamed(shared),
        _ => None,
    }
}

pub(super) fn unblamed(error: &DataFusionError) -> &DataFusionError {
    blamed(error).map_or(error, |(_, cause)| cause)
}
