//! The one form of a pattern, whichever way it was spelled.

use std::hash::{Hash, Hasher};

use arrow::array::StringArray;
use arrow::compute::kernels::comparison::regexp_is_match_scalar;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use regex_syntax::hir::{Hir, HirKind};

use super::case::{Case, View, folded};
use super::simplify::trimmed;
use super::size::Size;

/// A regex this long, with this many alternatives, is a list of patterns in all but spelling.
const MIN_LIST_BYTES: usize = 200;
const MIN_LIST_LEN: usize = 16;

/// A pattern, with the meaning that Arrow's kernels give it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Pattern {
    pub(super) syntax: Syntax,
    pub(super) conversion: Option<Case>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Syntax {
    /// A plain string. It is folded if it `ignores_case`.
    Needle {
        text: String,
        place: Place,
        ignores_case: bool,
    },
    Regex(String),
    /// One alternative of a long regex.
    Alternative(Parsed),
}

/// A regex that is never turned back into text, since `regex-syntax` prints some with another meaning:
/// `(?:x+)?` comes out as the lazy `x+?`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Parsed(Hir);

impl Hash for Parsed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_string().hash(state);
    }
}

/// Where in a string a plain one must stand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Anywhere,
    Start,
    End,
    Whole,
}

/// How the text of a pattern is meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Spelling {
    Like { ignores_case: bool },
    Regex { flags: Option<String> },
    Needle(Place),
}

impl Spelling {
    /// An invalid regex gives a pattern that [may be refused](Pattern::may_be_refused), and will be.
    pub(crate) fn read(&self, text: &str) -> Pattern {
        match self {
            Self::Like { ignores_case } => Pattern::like(text, *ignores_case),
            Self::Regex { flags } => Pattern::of(Syntax::Regex(with_flags(text, flags.as_deref()))),
            Self::Needle(place) => Pattern::needle(text, *place),
        }
    }
}

fn with_flags(regex: &str, flags: Option<&str>) -> String {
    flags.map_or_else(|| regex.to_owned(), |flags| format!("(?{flags}){regex}"))
}

enum Token {
    Char(char),
    AnyChar,
    AnyRun,
}

impl Pattern {
    pub(crate) fn needle(text: &str, place: Place) -> Self {
        Self::of(Syntax::Needle { text: text.to_owned(), place, ignores_case: false })
    }

    /// `None` if it is invalid. That is left to DataFusion, for its own error.
    pub(crate) fn regex(regex: &str, flags: Option<&str>) -> Option<Self> {
        Some(Self::of(Syntax::Regex(with_flags(regex, flags)))).filter(Self::is_valid)
    }

    pub(crate) fn is_valid(&self) -> bool {
        !matches!(&self.syntax, Syntax::Regex(regex) if Size::of(regex) == Size::Invalid)
    }

    pub(crate) fn like(pattern: &str, ignores_case: bool) -> Self {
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

        let (place, body) = match &tokens[..] {
            [Token::AnyRun] => (Place::Start, &[][..]),
            [Token::AnyRun, body @ .., Token::AnyRun] => (Place::Anywhere, body),
            [Token::AnyRun, body @ ..] => (Place::End, body),
            [body @ .., Token::AnyRun] => (Place::Start, body),
            body => (Place::Whole, body),
        };
        let text: Option<String> = body
            .iter()
            .map(|token| if let Token::Char(c) = token { Some(*c) } else { None })
            .collect();
        Self::of(match text {
            Some(text) if ignores_case => {
                Syntax::Needle { text: folded(&text), place, ignores_case }
            }
            Some(text) => Syntax::Needle { text, place, ignores_case },
            None => Syntax::Regex(to_regex(body, place, ignores_case)),
        })
    }

    fn of(syntax: Syntax) -> Self {
        Self { syntax, conversion: None }
    }

    /// Patterns of which any matches where this one does. A long alternation is taken apart,
    /// unless all its parts are plain: one automaton for them has too many states.
    pub(crate) fn into_alternatives(self) -> Vec<Self> {
        let is_long = matches!(&self.syntax, Syntax::Regex(regex) if regex.len() >= MIN_LIST_BYTES);
        let parsed = (is_long && !self.may_be_refused()).then(|| self.parse().ok()).flatten();
        let Some(HirKind::Alternation(parts)) = parsed.map(|regex| trimmed(&regex).into_kind())
        else {
            return vec![self];
        };
        if parts.len() < MIN_LIST_LEN || parts.iter().all(|part| part.properties().is_literal()) {
            return vec![self];
        }
        let alternative = |part: Hir| match part.kind() {
            HirKind::Literal(literal) if let Ok(text) = str::from_utf8(&literal.0) => {
                Self::needle(text, Place::Anywhere)
            }
            _ => Self::of(Syntax::Alternative(Parsed(part))),
        };
        parts.into_iter().map(|part| alternative(part).after(self.conversion)).collect()
    }

    /// The same pattern, matched against `lower` or `upper` of the string.
    pub(crate) fn after(self, conversion: Option<Case>) -> Self {
        Self { conversion, ..self }
    }

    /// Whether it is a case-sensitive search for a plain string, which Arrow does as well as we.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.syntax, Syntax::Needle { ignores_case: false, .. })
            && self.conversion.is_none()
    }

    /// Whether the regex engine may refuse it for its size.
    pub(crate) fn may_be_refused(&self) -> bool {
        matches!(&self.syntax, Syntax::Regex(regex) if Size::of(regex) != Size::Fits)
    }

    /// Orders patterns by the work that they take: a look at one end, a search, a regex.
    pub(crate) fn effort(&self) -> u8 {
        match self.syntax {
            Syntax::Needle { place: Place::Anywhere, .. } => 1,
            Syntax::Needle { .. } => 0,
            Syntax::Regex(_) | Syntax::Alternative(_) => 2,
        }
    }

    pub(super) fn view(&self) -> View {
        let is_folded = matches!(self.syntax, Syntax::Needle { ignores_case: true, .. });
        View { conversion: self.conversion, is_folded }
    }

    pub(super) fn parse(&self) -> Result<Hir> {
        let regex = match &self.syntax {
            Syntax::Alternative(Parsed(regex)) => return Ok(regex.clone()),
            Syntax::Regex(regex) => regex,
            Syntax::Needle { text, place, ignores_case } => {
                &to_regex(&text.chars().map(Token::Char).collect::<Vec<_>>(), *place, *ignores_case)
            }
        };
        regex_syntax::parse(regex).map_err(|cause| self.refusal(&cause))
    }

    /// Arrow refuses the same regexes, and it is Arrow's error that users expect.
    pub(super) fn refusal(&self, cause: &dyn std::error::Error) -> DataFusionError {
        if let Syntax::Regex(regex) = &self.syntax
            && let Err(error) = regexp_is_match_scalar(&StringArray::new_null(0), regex, None)
        {
            return error.into();
        }
        exec_datafusion_err!("Regular expression did not compile: {cause}")
    }
}

fn to_regex(body: &[Token], place: Place, ignores_case: bool) -> String {
    let mut regex = String::from(if ignores_case { "(?si)" } else { "(?s)" });
    regex.push_str(if matches!(place, Place::Start | Place::Whole) { "^" } else { "" });
    for token in body {
        match token {
            Token::Char(c) => regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut regex),
            Token::AnyChar => regex.push('.'),
            Token::AnyRun => regex.push_str(".*"),
        }
    }
    regex.push_str(if matches!(place, Place::End | Place::Whole) { "$" } else { "" });
    regex
}
