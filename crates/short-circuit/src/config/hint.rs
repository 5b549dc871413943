//! What a user can declare about a function.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, config_err};

/// What is known about a function: its cost, how early it may run, and how often it is true.
///
/// An undeclared function is expensive and pinned. What a hint leaves out keeps its default.
/// In SQL the same hint is a list of words:
///
/// ```
/// use datafusion_short_circuit::FunctionHint;
///
/// // SET short_circuit.function.is_spam = 'expensive, cannot_fail, selectivity=0.02'
/// let hint = FunctionHint::new().expensive().cannot_fail().selectivity(0.02);
/// assert_eq!(hint, "expensive, cannot_fail, selectivity=0.02".parse().unwrap());
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[must_use]
pub struct FunctionHint {
    pub(crate) expensive: Option<bool>,
    pub(crate) safety: Option<Safety>,
    pub(crate) selectivity: Option<f64>,
    pub(crate) price: Option<Duration>,
}

/// Which rows a function may be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Safety {
    CannotFail,
    CannotFailOnConstants,
    Harmless,
    Pinned,
}

impl FunctionHint {
    /// A hint that says nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The function costs about as much as a comparison.
    pub fn cheap(mut self) -> Self {
        self.expensive = Some(false);
        self
    }

    /// The function is worth running on the undecided rows alone.
    pub fn expensive(mut self) -> Self {
        self.expensive = Some(true);
        self
    }

    /// The function returns a value for every input, so it may run on any row, anywhere.
    pub fn cannot_fail(mut self) -> Self {
        self.safety = Some(Safety::CannotFail);
        self
    }

    /// The function [cannot fail](Self::cannot_fail) if all its arguments after the first are
    /// constants, as a path or a pattern often is. Otherwise it is [harmless](Self::harmless).
    pub fn cannot_fail_on_constants(mut self) -> Self {
        self.safety = Some(Safety::CannotFailOnConstants);
        self
    }

    /// The function can return an error, but trying it leaves no trace: it does not panic,
    /// hang or have effects. It may run ahead of its guards, and is retried behind them.
    pub fn harmless(mut self) -> Self {
        self.safety = Some(Safety::Harmless);
        self
    }

    /// The function never sees a row that an earlier argument decided, even under
    /// [`Reorder::Speculative`](crate::Reorder::Speculative).
    pub fn pinned(mut self) -> Self {
        self.safety = Some(Safety::Pinned);
        self
    }

    /// The share of rows, from 0 to 1, on which the function (or a comparison of its result)
    /// is true. It sets the order of the first batch. Values out of range are clamped.
    pub fn selectivity(mut self, share: f64) -> Self {
        self.selectivity = (!share.is_nan()).then(|| share.clamp(0.0, 1.0));
        self
    }

    /// What a call costs for one row, in time or in whatever time stands for, such as money.
    ///
    /// Such a function is *paid*, as an async one always is: it is called once for each distinct
    /// list of arguments, after joins, and no further than a LIMIT needs. The price sets its place
    /// among other arguments, and the time that it takes does not.
    pub fn cost(mut self, per_row: Duration) -> Self {
        self.price = Some(per_row);
        self
    }

    /// The hint with `word` added, unless the word is unknown or repeats what is already said.
    fn with_word(self, word: &str) -> Option<Self> {
        match word {
            "cheap" if self.expensive.is_none() => Some(self.cheap()),
            "expensive" if self.expensive.is_none() => Some(self.expensive()),
            "cannot_fail" if self.safety.is_none() => Some(self.cannot_fail()),
            "cannot_fail_on_constants" if self.safety.is_none() => {
                Some(self.cannot_fail_on_constants())
            }
            "harmless" if self.safety.is_none() => Some(self.harmless()),
            "pinned" if self.safety.is_none() => Some(self.pinned()),
            _ => {
                let (key, value) = word.split_once('=')?;
                match key.trim() {
                    "selectivity" if self.selectivity.is_none() => {
                        let share = value.trim().parse().ok();
                        share.filter(|p| (0.0..=1.0).contains(p)).map(|p| self.selectivity(p))
                    }
                    "cost" if self.price.is_none() => {
                        humantime::parse_duration(value.trim()).ok().map(|price| self.cost(price))
                    }
                    _ => None,
                }
            }
        }
    }
}

impl FromStr for FunctionHint {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self> {
        let mut words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.try_fold(Self::new(), |hint, word| match hint.with_word(&word.to_ascii_lowercase()) {
            Some(hint) => Ok(hint),
            None => config_err!(
                "'{word}' does not fit in the function hint '{text}'; list at most one of \
                     cheap, expensive; one of cannot_fail, cannot_fail_on_constants, harmless, pinned; \
                     selectivity=<0 to 1>; and cost=<a duration, such as 20ms>"
            ),
        })
    }
}

impl fmt::Display for FunctionHint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cost = self.expensive.map(|yes| if yes { "expensive" } else { "cheap" });
        let safety = self.safety.map(|safety| match safety {
            Safety::CannotFail => "cannot_fail",
            Safety::CannotFailOnConstants => "cannot_fail_on_constants",
            Safety::Harmless => "harmless",
            Safety::Pinned => "pinned",
        });
        let selectivity = self.selectivity.map(|share| format!("selectivity={share}"));
        let price = self.price.map(|price| format!("cost={}", humantime::format_duration(price)));
        let words: Vec<&str> = [cost, safety, selectivity.as_deref(), price.as_deref()]
            .into_iter()
            .flatten()
            .collect();
        f.write_str(&words.join(", "))
    }
}
