//! Constant LIKE, ILIKE and regex patterns, compiled once and run on rows where they lie.
//!
//! Arrow's kernels compile their pattern for every batch. Behind a selective guard that is
//! nearly all of their cost.

mod matcher;
mod regex;
mod search;
mod stretch;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::compute::kernels::comparison::regexp_is_match_scalar;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, internal_err};

use self::matcher::Matcher;
use super::prefetch::prefetch;
use super::{Answer, Rows};

/// One pattern, with the meaning that Arrow's kernels give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Pattern {
    regex: String,
    /// The same pattern, if it is a plain string.
    needle: Option<Needle>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Needle {
    text: String,
    at_start: bool,
    at_end: bool,
    ignores_case: bool,
}

impl Pattern {
    pub(crate) fn regex(regex: &str, ignores_case: bool) -> Self {
        Self { regex: format!("{}{regex}", if ignores_case { "(?i)" } else { "" }), needle: None }
    }

    pub(crate) fn like(pattern: &str, ignores_case: bool) -> Self {
        enum Token {
            Char(char),
            AnyChar,
            AnyRun,
        }
        let mut chars = pattern.chars();
        let tokens: Vec<Token> = std::iter::from_fn(|| {
            Some(match chars.next()? {
                '%' => Token::AnyRun,
                '_' => Token::AnyChar,
                // A backslash at the very end stands for itself.
                '\\' => Token::Char(chars.next().unwrap_or('\\')),
                other => Token::Char(other),
            })
        })
        .collect();

        let (at_start, body) = match &tokens[..] {
            [Token::AnyRun, rest @ ..] => (false, rest),
            all => (true, all),
        };
        let (at_end, body) = match body {
            [rest @ .., Token::AnyRun] => (false, rest),
            all => (true, all),
        };

        let mut regex = String::from(if ignores_case { "(?si)" } else { "(?s)" });
        regex.push_str(if at_start { "^" } else { "" });
        for token in body {
            match token {
                Token::Char(c) => regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut regex),
                Token::AnyChar => regex.push('.'),
                Token::AnyRun => regex.push_str(".*"),
            }
        }
        regex.push_str(if at_end { "$" } else { "" });

        let text: Option<String> = body
            .iter()
            .map(|token| if let Token::Char(c) = token { Some(*c) } else { None })
            .collect();
        let needle = text.map(|text| Needle { text, at_start, at_end, ignores_case });
        Self { regex, needle }
    }

    /// Whether it is a case-sensitive search for a plain string, which needs no compiling.
    pub(crate) fn is_plain(&self) -> bool {
        self.needle.as_ref().is_some_and(|needle| !needle.ignores_case)
    }
}

/// A `lower` or `upper` around the column that is matched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Case {
    Lower,
    Upper,
}

/// Patterns that are matched in one pass. A string matches if any of them does.
#[derive(Debug)]
pub(crate) struct PatternList {
    patterns: Vec<Pattern>,
    conversion: Option<Case>,
    /// Compiled on first use, since a plan may be explained or shipped and never run.
    matcher: OnceLock<Result<Matcher, String>>,
}

impl PatternList {
    pub(crate) fn new(patterns: Vec<Pattern>, conversion: Option<Case>) -> Self {
        Self { patterns, conversion, matcher: OnceLock::new() }
    }

    pub(crate) fn supports(data_type: &DataType) -> bool {
        match data_type {
            DataType::Dictionary(_, values) => values.is_string(),
            other => other.is_string(),
        }
    }

    pub(crate) fn compile(&self) {
        self.matcher();
    }

    fn matcher(&self) -> &Result<Matcher, String> {
        self.matcher.get_or_init(|| Matcher::compile(&self.patterns, self.conversion))
    }

    /// Arrow refuses the same patterns, and it is Arrow's error that users expect.
    fn refusal(&self, cause: &str) -> DataFusionError {
        let in_arrow = self.patterns.iter().find_map(|pattern| {
            regexp_is_match_scalar(&StringArray::new_null(0), &pattern.regex, None).err()
        });
        in_arrow.map_or_else(
            || exec_datafusion_err!("Regular expression did not compile: {cause}"),
            Into::into,
        )
    }

    pub(crate) fn answer(&self, strings: &ArrayRef, rows: &Rows) -> Result<Answer> {
        if let DataType::Dictionary(_, values) = strings.data_type() {
            return self.answer(&cast(strings, values)?, rows);
        }
        let matcher = self.matcher().as_ref().map_err(|cause| self.refusal(cause))?;
        let valid = strings.nulls().map(|nulls| rows.and_bits(nulls.inner()));
        let valid = valid.as_ref().unwrap_or(rows);
        prefetch(strings, valid);
        let found = match strings.data_type() {
            DataType::Utf8 => matcher.find(strings.as_string::<i32>(), valid),
            DataType::LargeUtf8 => matcher.find(strings.as_string::<i64>(), valid),
            DataType::Utf8View => matcher.find(strings.as_string_view(), valid),
            other => return internal_err!("a pattern cannot match {other}"),
        };
        let is_true = found.map_err(|cause| self.refusal(&cause))?;
        Ok(Answer { is_true, is_null: rows.without(valid) })
    }
}
