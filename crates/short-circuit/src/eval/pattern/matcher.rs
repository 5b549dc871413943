//! Picks the fastest search for a list of patterns, and runs it over a column.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex_syntax::hir::Hir;

use super::regex::{Automata, for_ascii};
use super::search::{Plain, Search};
use super::stretch::{Stretch, Strings};
use super::{Case, Needle, Pattern};
use crate::eval::Rows;
use crate::eval::rows::Word;

#[derive(Debug)]
pub(super) struct Matcher {
    engine: Engine,
    /// What `lower` or `upper` would do to a string before it is matched.
    conversion: Option<Case>,
    /// The case that `engine` wants an ASCII string in.
    ascii_case: Option<Case>,
    /// Set if `engine` is right only for ASCII strings. It is compiled when another one comes.
    beyond_ascii: Option<OnceLock<Result<Automata, String>>>,
    patterns: Vec<Pattern>,
}

#[derive(Debug)]
enum Engine {
    Plain(Plain),
    Regex(Automata),
}

impl Matcher {
    pub(super) fn compile(patterns: &[Pattern], conversion: Option<Case>) -> Result<Self, String> {
        let needles: Option<Vec<&Needle>> = patterns.iter().map(|p| p.needle.as_ref()).collect();
        let needles = needles.unwrap_or_default();
        let heeds_case = needles.iter().all(|needle| !needle.ignores_case);
        // Lowering is right for ASCII alone: `k` also matches the Kelvin sign.
        let can_be_lowered = needles.iter().all(|n| n.ignores_case && n.text.is_ascii());

        let plain = (heeds_case || can_be_lowered).then(|| Plain::new(&needles)).flatten();
        let (engine, ascii_case, is_for_ascii) = match plain {
            Some(plain) if heeds_case => (Engine::Plain(plain), conversion, false),
            Some(plain) => (Engine::Plain(plain), Some(Case::Lower), true),
            None => {
                let parsed = parse(patterns)?;
                let narrowed = for_ascii(&parsed);
                let automata = Automata::compile(narrowed.as_ref().unwrap_or(&parsed))?;
                (Engine::Regex(automata), conversion, narrowed.is_some())
            }
        };
        let beyond_ascii = is_for_ascii.then(OnceLock::new);
        Ok(Self { engine, conversion, ascii_case, beyond_ascii, patterns: patterns.to_vec() })
    }

    /// Those of `rows` whose string matches.
    pub(super) fn find<'a>(&self, strings: impl Strings<'a>, rows: &Rows) -> Result<Rows, String> {
        match &self.engine {
            Engine::Plain(Plain::Anchored(search)) => self.find_with(search, strings, rows),
            Engine::Plain(Plain::Contains(search)) => self.find_with(&**search, strings, rows),
            Engine::Plain(Plain::ContainsAny(search)) => self.find_with(search, strings, rows),
            Engine::Regex(automata) => self.find_with(automata.searcher(), strings, rows),
        }
    }

    fn find_with<'a>(
        &self,
        mut search: impl Search,
        strings: impl Strings<'a>,
        rows: &Rows,
    ) -> Result<Rows, String> {
        if self.ascii_case.is_none() && self.beyond_ascii.is_none() {
            return Ok(as_they_are(search, strings, rows));
        }

        let (mut scratch, mut others) = (Vec::new(), Vec::new());
        let found = rows.filter_words(|word| {
            let stretch = Stretch::of(strings, word).filter(|stretch| stretch.bytes.is_ascii());
            let (found, rest) = stretch.map_or((word.none(), word), |stretch| {
                let bytes = self.in_ascii_case(stretch.bytes, &mut scratch);
                (in_stretch(&mut search, strings, &stretch, bytes), word.without(stretch.rows))
            });
            found.or(rest.filter(|row| {
                let string = strings.value(row).as_bytes();
                if !string.is_ascii() {
                    others.push(row);
                    return false;
                }
                search.is_match(self.in_ascii_case(string, &mut scratch))
            }))
        });
        if others.is_empty() {
            return Ok(found);
        }

        let mut exact = self.exact()?.map(Automata::searcher);
        let mut others = others.into_iter().peekable();
        Ok(found.or(&rows.filter(|row| {
            others.next_if_eq(&row).is_some() && {
                let string = self.converted(strings.value(row));
                match &mut exact {
                    Some(exact) => exact.is_match(string.as_bytes()),
                    None => search.is_match(string.as_bytes()),
                }
            }
        })))
    }

    /// What matches the strings that are not ASCII, if `engine` cannot.
    fn exact(&self) -> Result<Option<&Automata>, String> {
        let compile = || Automata::compile(&parse(&self.patterns)?);
        let compiled = self.beyond_ascii.as_ref().map(|cell| cell.get_or_init(compile).as_ref());
        compiled.transpose().map_err(String::clone)
    }

    #[inline]
    fn in_ascii_case<'b>(&self, ascii: &'b [u8], scratch: &'b mut Vec<u8>) -> &'b [u8] {
        scratch.clear();
        match self.ascii_case {
            Some(Case::Lower) => scratch.extend(ascii.iter().map(u8::to_ascii_lowercase)),
            Some(Case::Upper) => scratch.extend(ascii.iter().map(u8::to_ascii_uppercase)),
            None => return ascii,
        }
        scratch
    }

    fn converted<'b>(&self, string: &'b str) -> Cow<'b, str> {
        match self.conversion {
            Some(Case::Lower) => string.to_lowercase().into(),
            Some(Case::Upper) => string.to_uppercase().into(),
            None => string.into(),
        }
    }
}

fn parse(patterns: &[Pattern]) -> Result<Vec<Hir>, String> {
    let parse = |pattern: &Pattern| regex_syntax::parse(&pattern.regex).map_err(|e| e.to_string());
    patterns.iter().map(parse).collect()
}

/// Those of `rows` that match, for a search that takes any string as it is.
fn as_they_are<'a>(mut search: impl Search, strings: impl Strings<'a>, rows: &Rows) -> Rows {
    // Each hit ends a search, so among many matches a stretch only adds to the work.
    let mut are_matches_rare = true;
    rows.filter_words(|word| {
        let may_skip = are_matches_rare && search.can_skip();
        let stretch = may_skip.then(|| Stretch::of(strings, word)).flatten();
        let (found, rest) = stretch.map_or((word.none(), word), |stretch| {
            let found = in_stretch(&mut search, strings, &stretch, stretch.bytes);
            (found, word.without(stretch.rows))
        });
        let found = found.or(rest.filter(|row| search.is_match(strings.value(row).as_bytes())));
        are_matches_rare = found.count() * 2 < word.count();
        found
    })
}

/// The rows of `stretch` that match. `bytes` is its own, or a copy in another case.
#[inline]
fn in_stretch<'a>(
    search: &mut impl Search,
    strings: impl Strings<'a>,
    stretch: &Stretch<'a>,
    bytes: &[u8],
) -> Word {
    if !search.can_skip() {
        return stretch.rows.filter(|row| search.is_match(&bytes[stretch.place(strings, row)]));
    }
    let mut hit = search.next_hit(bytes);
    stretch.rows.filter(|row| {
        let place = stretch.place(strings, row);
        if hit.as_ref().is_some_and(|hit| hit.start < place.start) {
            let next = search.next_hit(&bytes[place.start..]);
            hit = next.map(|hit| place.start + hit.start..place.start + hit.end);
        }
        hit.as_ref().is_some_and(|hit| {
            let within = hit.start - place.start..hit.end - place.start;
            hit.start <= place.end && search.confirms(&bytes[place], within)
        })
    })
}
