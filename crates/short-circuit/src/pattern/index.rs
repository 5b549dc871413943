//! The literals of all the patterns on a column, and the pass that finds them.

use std::borrow::Cow;

use aho_corasick::Anchored;
use datafusion::common::{HashMap, Result};

use super::case::{MAX_CHAR_BYTES, View};
use super::literals::{Need, needed_by};
use super::scanner::Scanner;
use super::sieve::Sieve;
use super::syntax::Syntax;
use super::{Case, Pattern, Place};

/// Enough for some 200,000 ordinary literals. The patterns that come later are searched alone.
const MAX_LITERAL_BYTES: usize = 4 << 20;

/// A generous guess, for a regex that has not been parsed yet.
const LITERAL_BYTES_PER_REGEX: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Literal {
    text: String,
    place: Place,
    view: View,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Constants,
    /// There may be any number, since their memory is reserved. Many may differ only in a short literal.
    Table,
}

/// What the index knows of one pattern.
#[derive(Debug)]
pub(super) struct Entry {
    pub need: Need<usize>,
    /// Whether a string that meets the need is sure to match. Most LIKEs are such.
    pub is_enough: bool,
}

/// The literals that are looked for in one part of a string.
#[derive(Debug)]
struct Section {
    scanner: Scanner,
    sieve: Option<Sieve>,
    /// The index's number for each of the scanner's literals.
    numbers: Vec<usize>,
    views: Vec<View>,
    longest: usize,
}

#[derive(Debug)]
pub(super) struct Index {
    pub entries: Vec<Entry>,
    literals: Vec<Literal>,
    anywhere: Option<Section>,
    /// Prefixes and whole strings.
    at_start: Option<Section>,
    /// Suffixes, backwards.
    at_end: Option<Section>,
}

impl Index {
    /// About what it takes to build one for constant `patterns`.
    pub(super) fn bytes_for<'p>(patterns: impl Iterator<Item = &'p Pattern>) -> usize {
        let text = patterns.map(|pattern| match &pattern.syntax {
            Syntax::Needle { text, .. } => text.len(),
            Syntax::Regex(_) | Syntax::Alternative(_) => LITERAL_BYTES_PER_REGEX,
        });
        Scanner::bytes_to_build(text.sum::<usize>().min(MAX_LITERAL_BYTES))
    }

    pub(super) fn new<'p>(
        patterns: impl Iterator<Item = &'p Pattern>,
        origin: Origin,
    ) -> Result<Self> {
        let (mut literals, mut numbers, mut bytes) = (Vec::new(), HashMap::new(), 0);
        let mut add = |literal: Literal| {
            if literal.cannot_occur() {
                return Need::Any(Vec::new());
            }
            if literal.text.is_empty()
                || (origin == Origin::Constants && bytes + literal.text.len() > MAX_LITERAL_BYTES)
            {
                return Need::NOTHING;
            }
            Need::Literal(*numbers.entry(literal).or_insert_with_key(|literal: &Literal| {
                bytes += literal.text.len();
                literals.push(literal.clone());
                literals.len() - 1
            }))
        };
        let entries = patterns.map(|pattern| {
            Ok(match &pattern.syntax {
                Syntax::Needle { text, place, .. } => {
                    let need =
                        add(Literal { text: text.clone(), place: *place, view: pattern.view() });
                    Entry { is_enough: need != Need::NOTHING, need }
                }
                // Every row that reaches it must raise its error.
                Syntax::Regex(_) if pattern.may_be_refused() => {
                    Entry { need: Need::NOTHING, is_enough: false }
                }
                Syntax::Regex(_) | Syntax::Alternative(_) => {
                    let (place, view) =
                        (Place::Anywhere, View { is_folded: true, ..pattern.view() });
                    let need = needed_by(&pattern.parse()?, origin == Origin::Table);
                    Entry {
                        need: need.map(&mut |text| add(Literal { text, place, view })),
                        is_enough: false,
                    }
                }
            })
        });
        Ok(Self {
            entries: entries.collect::<Result<_>>()?,
            anywhere: Section::of(&literals, &[Place::Anywhere])?,
            at_start: Section::of(&literals, &[Place::Start, Place::Whole])?,
            at_end: Section::of(&literals, &[Place::End])?,
            literals,
        })
    }

    pub(super) fn literal_count(&self) -> usize {
        self.literals.len()
    }

    pub(super) fn literal_len(&self, literal: usize) -> usize {
        self.literals[literal].text.len()
    }

    /// Reports the position of each of `strings` with the number of each literal that it has.
    pub(super) fn scan(&self, strings: &[&str], mut report: impl FnMut(usize, usize)) {
        if let Some(section) = &self.anywhere {
            self.scan_throughout(section, strings, &mut report);
        }
        for (section, place) in [(&self.at_start, Place::Start), (&self.at_end, Place::End)] {
            let Some(section) = section else { continue };
            for (position, string) in strings.iter().enumerate() {
                self.scan_one_end(section, place, string, &mut |literal| report(position, literal));
            }
        }
    }

    /// All views of an ASCII string differ only in case, which the scanner ignores. Any other
    /// string is scanned once in each view.
    fn scan_throughout(
        &self,
        section: &Section,
        strings: &[&str],
        report: &mut impl FnMut(usize, usize),
    ) {
        let picked = section.sieve.as_ref().and_then(|sieve| sieve.pick(strings));
        let picked = picked.unwrap_or_else(|| (0..strings.len()).collect());
        let mut readings: Vec<(usize, Option<View>, Cow<str>)> = Vec::with_capacity(picked.len());
        for position in picked {
            let string = strings[position];
            if string.is_ascii() {
                readings.push((position, None, string.into()));
            } else {
                let views = section.views.iter();
                readings.extend(views.map(|&view| (position, Some(view), view.of(string))));
            }
        }
        let texts: Vec<&[u8]> = readings.iter().map(|(.., text)| text.as_bytes()).collect();
        section.scanner.find_all(&texts, |hit| {
            let (number, (position, view, _)) = (section.numbers[hit.literal], &readings[hit.text]);
            let literal = &self.literals[number];
            let found = &texts[hit.text][hit.end - literal.text.len()..hit.end];
            if view.is_none_or(|view| view == literal.view) && literal.is(found) {
                report(*position, number);
            }
        });
    }

    fn scan_one_end(
        &self,
        section: &Section,
        place: Place,
        string: &str,
        report: &mut impl FnMut(usize),
    ) {
        let mut walk = |text: &[u8], view: Option<View>| {
            let on_hit = |literal: usize, len: usize| {
                let number = section.numbers[literal];
                let literal = &self.literals[number];
                let found = match literal.place {
                    Place::End => &text[text.len() - len..],
                    Place::Whole => text,
                    _ => &text[..len],
                };
                let is_seen = view.map_or_else(|| found.is_ascii(), |view| view == literal.view);
                if found.len() == len && is_seen && literal.is(found) {
                    report(number);
                }
            };
            match place {
                Place::End => section.scanner.find_leading(text.iter().rev().copied(), on_hit),
                _ => section.scanner.find_leading(text.iter().copied(), on_hit),
            }
        };
        if walk(string.as_bytes(), None) {
            return;
        }
        // This much has more characters than any literal. But `lower` needs a letter's whole word.
        let enough = MAX_CHAR_BYTES * (section.longest + 2);
        let part = match place {
            Place::End => {
                &string[string.floor_char_boundary(string.len().saturating_sub(enough))..]
            }
            _ => &string[..string.floor_char_boundary(enough)],
        };
        for &view in &section.views {
            let text = view.of(if view.conversion.is_some() { string } else { part });
            walk(text.as_bytes(), Some(view));
        }
    }
}

impl Literal {
    /// As `lower(s) LIKE '%A%'` cannot.
    fn cannot_occur(&self) -> bool {
        match self.view {
            View { is_folded: false, conversion: Some(case) } => {
                self.text.bytes().any(match case {
                    Case::Lower => |byte: u8| byte.is_ascii_uppercase(),
                    Case::Upper => |byte: u8| byte.is_ascii_lowercase(),
                })
            }
            _ => false,
        }
    }

    /// Whether `found`, which differs from it in ASCII case at most, is an occurrence.
    #[inline]
    fn is(&self, found: &[u8]) -> bool {
        self.view.ascii_case().is_some() || found == self.text.as_bytes()
    }
}

impl Section {
    /// `None` if no literal stands at any of `places`.
    fn of(literals: &[Literal], places: &[Place]) -> Result<Option<Self>> {
        let (mut numbers, mut texts, mut views) = (Vec::new(), Vec::new(), Vec::new());
        for (number, literal) in literals.iter().enumerate() {
            if places.contains(&literal.place) {
                let mut text = literal.text.clone().into_bytes();
                if literal.place == Place::End {
                    text.reverse();
                }
                numbers.push(number);
                texts.push(text);
                views.extend((!views.contains(&literal.view)).then_some(literal.view));
            }
        }
        let Some(longest) = texts.iter().map(Vec::len).max() else { return Ok(None) };
        let anchored = if places == [Place::Anywhere] { Anchored::No } else { Anchored::Yes };
        let sieve = if anchored.is_anchored() { None } else { Sieve::new(&texts) };
        Ok(Some(Self { scanner: Scanner::new(&texts, anchored)?, sieve, numbers, views, longest }))
    }
}
