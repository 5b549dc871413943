//! Searches for one pattern, compiled once and run on rows where they lie.
//!
//! Arrow's kernels compile their pattern for every batch. Behind a selective guard that is
//! nearly all of their cost.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::common::Result;
use memchr::memmem::Finder;

use super::case::MAX_CHAR_BYTES;
use super::regex::Automaton;
use super::search::{Search, among_ascii, as_they_are};
use super::strings::Strings;
use super::syntax::Syntax;
use super::{Budget, Case, Pattern, Place};
use crate::config::Clock;
use crate::rows::Rows;

/// A longer string goes straight to the regex, which may decide it after a few bytes. Making sure
/// that it is ASCII would read it all.
const MAX_BYTES_TO_READ_AHEAD: usize = 1 << 10;

#[derive(Debug)]
pub(super) struct Matcher {
    pub pattern: Pattern,
    /// Compiled on first use, since no row ever gets as far as most patterns of a rule set.
    quick: OnceLock<Arc<Automaton>>,
    /// For the strings that the quick way cannot judge.
    exact: OnceLock<Arc<Automaton>>,
}

/// What a matcher needs in order to compile, and how long that has taken.
pub(super) struct Setup<'a> {
    pub budget: &'a Budget,
    pub clock: &'a Clock,
    pub elapsed: Duration,
}

impl Matcher {
    pub(super) fn new(pattern: Pattern) -> Self {
        Self { pattern, quick: OnceLock::new(), exact: OnceLock::new() }
    }

    /// Those of `rows`, none of them NULL, whose string matches.
    pub(super) fn find<'a>(
        &self,
        strings: impl Strings<'a>,
        rows: &Rows,
        setup: &mut Setup,
    ) -> Result<Rows> {
        let conversion = self.pattern.conversion;
        let case = self.pattern.view().ascii_case();
        let longest = if conversion.is_some() { usize::MAX } else { MAX_BYTES_TO_READ_AHEAD };
        let mut others = rows.none();

        let found = match &self.pattern.syntax {
            Syntax::Needle { text, place: Place::Anywhere, .. } if case.is_none() => {
                as_they_are(&Finder::new(text), strings, rows)
            }
            Syntax::Needle { text, place: Place::Anywhere, .. } => {
                among_ascii(&Finder::new(text), strings, rows, (case, longest), &mut others)
            }
            Syntax::Needle { text, place, .. } if case.is_none() => {
                rows.filter(|row| stands_at(strings.at(row), text, *place))
            }
            Syntax::Needle { text, place, .. } => {
                let (needle, string) = (text.as_bytes(), |row| strings.at(row).as_bytes());
                rows.filter(|row| may_stand_at_an_end(string(row), needle, *place)).filter(|row| {
                    stands_at_an_end(string(row), needle, *place, case).unwrap_or_else(|| {
                        others.insert(row);
                        false
                    })
                })
            }
            Syntax::Regex(_) | Syntax::Alternative(_) => {
                let quick = self.automaton(true, setup)?;
                quick.with_searcher(setup.budget, |searcher| {
                    let longest = quick.longest_ascii.map_or(longest, |valid| valid.min(longest));
                    match quick.longest_ascii.is_some() || case.is_some() {
                        true => among_ascii(searcher, strings, rows, (case, longest), &mut others),
                        false => as_they_are(searcher, strings, rows),
                    }
                })
            }
        };
        if others.is_empty() {
            return Ok(found);
        }

        let converted = |row| Case::convert(conversion, strings.at(row));
        Ok(found.or(&match &self.pattern.syntax {
            Syntax::Needle { text, place, ignores_case: false } => {
                others.filter(|row| stands_at(&converted(row), text, *place))
            }
            _ => self.automaton(false, setup)?.with_searcher(setup.budget, |mut exact| {
                others.filter(|row| exact.is_match(converted(row).as_bytes()))
            }),
        }))
    }

    /// Whether `string` matches, if that takes nothing to prepare.
    #[inline]
    pub(super) fn at_once(&self, string: &str) -> Option<bool> {
        let Syntax::Needle { text, place, .. } = &self.pattern.syntax else { return None };
        self.pattern.is_plain().then(|| stands_at(string, text, *place))
    }

    fn automaton(&self, may_be_for_ascii: bool, setup: &mut Setup) -> Result<Arc<Automaton>> {
        let place = if may_be_for_ascii { &self.quick } else { &self.exact };
        let quick_is_exact = || self.quick.get().filter(|quick| quick.longest_ascii.is_none());
        if let Some(kept) = place.get().or_else(quick_is_exact) {
            return Ok(Arc::clone(kept));
        }
        let start = setup.clock.now();
        let compiled = Automaton::compile(&self.pattern, may_be_for_ascii)?;
        setup.elapsed += setup.clock.since(start);
        Ok(compiled.keep_in(place, setup.budget))
    }
}

#[inline]
fn stands_at(string: &str, needle: &str, place: Place) -> bool {
    // Most strings differ at once, and a call of `memcmp` costs more than finding that out.
    let is_needle = |part: Option<&[u8]>| {
        part.is_some_and(|part| {
            part.first() == needle.as_bytes().first() && part == needle.as_bytes()
        })
    };
    let bytes = string.as_bytes();
    match place {
        Place::Anywhere => string.contains(needle),
        Place::Start => is_needle(bytes.get(..needle.len())),
        Place::End => is_needle(bytes.len().checked_sub(needle.len()).map(|at| &bytes[at..])),
        Place::Whole => string == needle,
    }
}

/// Rules out most strings by their length or their outermost byte, in any letter case.
#[inline]
fn may_stand_at_an_end(string: &[u8], needle: &[u8], place: Place) -> bool {
    let outermost = match place {
        // No change of case makes fewer characters.
        Place::Whole if string.len() > MAX_CHAR_BYTES * needle.len() => return false,
        Place::End => string.last().zip(needle.last()),
        _ => string.first().zip(needle.first()),
    };
    outermost.is_none_or(|(byte, wanted)| !byte.is_ascii() | byte.eq_ignore_ascii_case(wanted))
}

/// Compares one end of `string`, put in `case`, and reads no more of it. `None` if the comparison
/// meets a character beyond ASCII.
#[inline]
fn stands_at_an_end(
    string: &[u8],
    needle: &[u8],
    place: Place,
    case: Option<Case>,
) -> Option<bool> {
    let differs = |&(byte, wanted): &(&u8, &u8)| {
        !byte.is_ascii()
            || *wanted
                != match case {
                    Some(Case::Upper) => byte.to_ascii_uppercase(),
                    _ => byte.to_ascii_lowercase(),
                }
    };
    let difference = match place {
        Place::End => string.iter().rev().zip(needle.iter().rev()).find(differs),
        _ => string.iter().zip(needle).find(differs),
    };
    match difference {
        Some((byte, _)) => byte.is_ascii().then_some(false),
        None if place == Place::Whole => Some(string.len() == needle.len()),
        None => Some(string.len() >= needle.len()),
    }
}
