//! Picks the library that matches a list of patterns fastest.

use aho_corasick::{AhoCorasick, MatchKind};
use arrow::array::ArrayAccessor;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use regex_automata::Input;
use regex_automata::meta::{Cache, Regex};

use super::{Needle, Pattern};
use crate::eval::Rows;

#[derive(Debug)]
pub(crate) enum Matcher {
    Plain(Plain),
    /// ASCII needles without regard to case. An ASCII string is lowered and searched as plain
    /// text. Any other goes to the regex, since `k` also matches the Kelvin sign.
    Folded(Plain, Automata),
    Regex(Automata),
}

impl Matcher {
    pub(super) fn compile(patterns: &[Pattern]) -> Result<Self, String> {
        let needles: Option<Vec<&Needle>> = patterns.iter().map(|p| p.needle.as_ref()).collect();
        let needles = needles.unwrap_or_default();
        if needles.iter().all(|needle| !needle.ignores_case) {
            if let Some(plain) = Plain::new(&needles) {
                return Ok(Self::Plain(plain));
            }
        } else if needles.iter().all(|needle| needle.ignores_case && needle.text.is_ascii())
            && let Some(plain) = Plain::new(&needles)
        {
            return Ok(Self::Folded(plain, Automata::compile(patterns)?));
        }
        Automata::compile(patterns).map(Self::Regex)
    }

    /// Those of `rows` whose string matches.
    pub(super) fn find<'a>(
        &self,
        strings: impl ArrayAccessor<Item = &'a str>,
        rows: &Rows,
    ) -> Rows {
        match self {
            // The commonest pattern gets a loop with no branch on its kind.
            Self::Plain(Plain::Contains(finder)) => {
                rows.filter(|row| finder.find(strings.value(row).as_bytes()).is_some())
            }
            Self::Plain(plain) => rows.filter(|row| plain.is_match(strings.value(row).as_bytes())),
            Self::Folded(plain, automata) => automata.with_search(|is_match| {
                let mut lowered = Vec::new();
                rows.filter(|row| {
                    let string = strings.value(row);
                    if !string.is_ascii() {
                        return is_match(string);
                    }
                    lowered.clear();
                    lowered.extend_from_slice(string.as_bytes());
                    lowered.make_ascii_lowercase();
                    plain.is_match(&lowered)
                })
            }),
            Self::Regex(automata) => {
                automata.with_search(|is_match| rows.filter(|row| is_match(strings.value(row))))
            }
        }
    }
}

/// A search for plain strings.
#[derive(Debug)]
pub(crate) enum Plain {
    Equals(Vec<u8>),
    StartsWith(Vec<u8>),
    EndsWith(Vec<u8>),
    Contains(Box<Finder<'static>>),
    ContainsAny(AhoCorasick),
}

impl Plain {
    fn new(needles: &[&Needle]) -> Option<Self> {
        let bytes = |needle: &&Needle| match needle.ignores_case {
            true => needle.text.to_ascii_lowercase().into_bytes(),
            false => needle.text.clone().into_bytes(),
        };
        match needles {
            [] => None,
            [needle] => Some(match (needle.at_start, needle.at_end) {
                (true, true) => Self::Equals(bytes(needle)),
                (true, false) => Self::StartsWith(bytes(needle)),
                (false, true) => Self::EndsWith(bytes(needle)),
                (false, false) => {
                    Self::Contains(Box::new(Finder::new(&bytes(needle)).into_owned()))
                }
            }),
            _ if needles.iter().any(|needle| needle.at_start || needle.at_end) => None,
            // Only the leftmost kinds get the vectorised prefilter.
            _ => AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostFirst)
                .build(needles.iter().map(bytes))
                .ok()
                .map(Self::ContainsAny),
        }
    }

    #[inline]
    fn is_match(&self, string: &[u8]) -> bool {
        match self {
            Self::Equals(needle) => string == needle,
            Self::StartsWith(needle) => string.starts_with(needle),
            Self::EndsWith(needle) => string.ends_with(needle),
            Self::Contains(finder) => finder.find(string).is_some(),
            Self::ContainsAny(automaton) => automaton.is_match(string),
        }
    }
}

/// The `regex` crate's engine, with its scratch space taken once per batch. `regex::Regex`
/// takes it once per string, behind a lock for every thread but one.
#[derive(Debug)]
pub(crate) struct Automata {
    /// One for the whole list, unless together the patterns exceed the engine's size limit.
    regexes: Vec<Regex>,
    spare_caches: Mutex<Vec<Vec<Cache>>>,
}

impl Automata {
    fn compile(patterns: &[Pattern]) -> Result<Self, String> {
        let sources: Vec<&str> = patterns.iter().map(|pattern| pattern.regex.as_str()).collect();
        let regexes = match Regex::new_many(&sources) {
            Ok(regex) => vec![regex],
            Err(_) => {
                let each =
                    sources.iter().map(|source| Regex::new(source).map_err(|e| e.to_string()));
                each.collect::<Result<_, _>>()?
            }
        };
        Ok(Self { regexes, spare_caches: Mutex::default() })
    }

    fn with_search<T>(&self, run: impl FnOnce(&mut dyn FnMut(&str) -> bool) -> T) -> T {
        let spare = self.spare_caches.lock().pop();
        let mut caches =
            spare.unwrap_or_else(|| self.regexes.iter().map(Regex::create_cache).collect());
        let result = run(&mut |string| {
            let input = Input::new(string).earliest(true);
            let mut engines = self.regexes.iter().zip(&mut caches);
            engines.any(|(regex, cache)| regex.search_half_with(cache, &input).is_some())
        });
        self.spare_caches.lock().push(caches);
        result
    }
}
