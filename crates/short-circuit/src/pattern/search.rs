//! Runs one search over many strings.

use std::ops::Range;

use memchr::memmem::Finder;

use super::Case;
use super::regex::Searcher;
use super::stretch::Stretch;
use super::strings::Strings;
use crate::rows::{Rows, Word};

/// A test of one string, which may also be able to skip over many.
pub(super) trait Search {
    fn is_match(&mut self, string: &[u8]) -> bool;

    fn can_skip(&self) -> bool {
        true
    }

    /// The first literal in `bytes` that may start a match.
    fn next_hit(&self, bytes: &[u8]) -> Option<Range<usize>>;

    /// Whether `string` matches, given the first hit that starts in it.
    #[inline]
    fn confirms(&mut self, string: &[u8], hit: Range<usize>) -> bool {
        hit.end <= string.len() || self.is_match(string)
    }
}

impl Search for &Finder<'_> {
    #[inline]
    fn is_match(&mut self, string: &[u8]) -> bool {
        self.find(string).is_some()
    }

    #[inline]
    fn next_hit(&self, bytes: &[u8]) -> Option<Range<usize>> {
        self.find(bytes).map(|start| start..start + self.needle().len())
    }
}

impl Search for Searcher<'_> {
    #[inline]
    fn is_match(&mut self, string: &[u8]) -> bool {
        self.is_match_from(string, 0)
    }

    fn can_skip(&self) -> bool {
        self.automaton.starts.is_some()
    }

    #[inline]
    fn next_hit(&self, bytes: &[u8]) -> Option<Range<usize>> {
        self.automaton.starts.as_ref()?.find(bytes, (0..bytes.len()).into()).map(Range::from)
    }

    #[inline]
    fn confirms(&mut self, string: &[u8], hit: Range<usize>) -> bool {
        self.is_match_from(string, hit.start)
    }
}

/// Those of `rows` that match, for a search that wants ASCII strings, in `case` if one is given.
/// The rows that it does not judge go to `others`: those beyond ASCII, or over `longest` bytes.
pub(super) fn among_ascii<'a>(
    mut search: impl Search,
    strings: impl Strings<'a>,
    rows: &Rows,
    (case, longest): (Option<Case>, usize),
    others: &mut Rows,
) -> Rows {
    let mut scratch = Vec::new();
    rows.filter_words(|word| {
        let long = match longest {
            usize::MAX => word.none(),
            _ => word.filter(|row| strings.at(row).len() > longest),
        };
        long.rows().for_each(|row| others.insert(row));
        let word = word.without(long);
        let stretch = Stretch::of(strings, word).filter(|stretch| stretch.bytes.is_ascii());
        let (found, rest) = stretch.map_or((word.none(), word), |stretch| {
            let bytes = in_case(case, stretch.bytes, &mut scratch);
            (in_stretch(&mut search, strings, &stretch, bytes), word.without(stretch.rows))
        });
        found.or(rest.filter(|row| {
            let string = strings.at(row).as_bytes();
            if !string.is_ascii() {
                others.insert(row);
                return false;
            }
            search.is_match(in_case(case, string, &mut scratch))
        }))
    })
}

#[inline]
fn in_case<'b>(case: Option<Case>, ascii: &'b [u8], scratch: &'b mut Vec<u8>) -> &'b [u8] {
    scratch.clear();
    match case {
        Some(Case::Lower) => scratch.extend(ascii.iter().map(u8::to_ascii_lowercase)),
        Some(Case::Upper) => scratch.extend(ascii.iter().map(u8::to_ascii_uppercase)),
        None => return ascii,
    }
    scratch
}

/// Those of `rows` that match, for a search that takes any string as it is.
pub(super) fn as_they_are<'a>(
    mut search: impl Search,
    strings: impl Strings<'a>,
    rows: &Rows,
) -> Rows {
    // Each hit ends a search, so among many matches a stretch only adds to the work.
    let mut are_matches_rare = true;
    rows.filter_words(|word| {
        let may_skip = are_matches_rare && search.can_skip();
        let stretch = may_skip.then(|| Stretch::of(strings, word)).flatten();
        let (found, rest) = stretch.map_or((word.none(), word), |stretch| {
            let found = in_stretch(&mut search, strings, &stretch, stretch.bytes);
            (found, word.without(stretch.rows))
        });
        let found = found.or(rest.filter(|row| search.is_match(strings.at(row).as_bytes())));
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
