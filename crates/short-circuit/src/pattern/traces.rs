//! What a text must have if a field that is cut from it matches a pattern. The idea is Sparser's.

use regex_syntax::escape;

use super::literals::needed_by;
use super::syntax::Syntax;
use super::{Case, Pattern, Place};

/// Shorter ones are in most texts.
const MIN_BYTES: usize = 2;

/// How a field is written in its text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Encoding {
    Verbatim,
    Json,
}

impl Pattern {
    /// A pattern that matches every text with a field that matches this one. The case of the field, or of
    /// the text before it was cut, may have had another `conversion`.
    pub(crate) fn trace(&self, encoding: Encoding, conversion: Option<Case>) -> Option<Self> {
        if self.conversion.is_some() && conversion.is_some() {
            return None;
        }
        let conversion = self.conversion.or(conversion);
        // How a letter beyond ASCII is converted may depend on its neighbours, and JSON has short escapes for these.
        let may_differ = |c: char| match encoding {
            Encoding::Verbatim => !c.is_ascii() && conversion.is_some(),
            Encoding::Json => {
                !c.is_ascii() || c.is_ascii_control() || matches!(c, '"' | '\\' | '/')
            }
        };
        let longest_run = |text: &str| {
            text.split(may_differ)
                .max_by_key(|run| run.len())
                .filter(|run| run.len() >= MIN_BYTES)
                .map(str::to_owned)
        };
        let (runs, ignores_case) = match &self.syntax {
            Syntax::Needle { text, ignores_case, .. } => (vec![longest_run(text)?], *ignores_case),
            Syntax::Regex(_) | Syntax::Alternative(_) => {
                let cost = |literal: &String| {
                    longest_run(literal).map_or(f64::INFINITY, |run| 1.0 / run.len() as f64)
                };
                let (_, literals) = needed_by(&self.parse().ok()?, false)
                    .cover(&cost)
                    .filter(|(_, all)| !all.is_empty())?;
                (literals.iter().map(|literal| longest_run(literal)).collect::<Option<_>>()?, true)
            }
        };
        if let ([run], Encoding::Verbatim, false) = (&runs[..], encoding, ignores_case) {
            return Some(Self::needle(run, Place::Anywhere).after(conversion));
        }
        // Any character may be written as `\u` and its number. Only `ſ` and the sign for kelvin fold to ASCII.
        let escapes = match (encoding, conversion) {
            (Encoding::Verbatim, _) => "",
            (Encoding::Json, Some(_)) => r"|\\[uU]",
            (Encoding::Json, None) if ignores_case => r"|\\u(?:00|01|21)",
            (Encoding::Json, None) => r"|\\u00",
        };
        let (flags, runs) = (
            if ignores_case { "i" } else { "" },
            Vec::from_iter(runs.iter().map(|run| escape(run))),
        );
        let regex = Self::regex(&format!("(?{flags}:{}){escapes}", runs.join("|")), None)?;
        (!regex.may_be_refused()).then(|| regex.after(conversion))
    }
}
