//! What `memchr`, `aho-corasick` and `regex` can each do for a list of patterns.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memmem::Finder;

use super::Needle;
use super::regex::Searcher;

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

/// A search for plain strings.
#[derive(Debug)]
pub(super) enum Plain {
    Anchored(Anchored),
    Contains(Box<Finder<'static>>),
    ContainsAny(AhoCorasick),
}

#[derive(Debug)]
pub(super) enum Anchored {
    Equals(Vec<u8>),
    StartsWith(Vec<u8>),
    EndsWith(Vec<u8>),
}

impl Plain {
    /// Needles that ignore case are lowered.
    pub(super) fn new(needles: &[&Needle]) -> Option<Self> {
        let bytes = |needle: &&Needle| match needle.ignores_case {
            true => needle.text.to_ascii_lowercase().into_bytes(),
            false => needle.text.clone().into_bytes(),
        };
        match needles {
            [] => None,
            [needle] => Some(match (needle.at_start, needle.at_end) {
                (true, true) => Self::Anchored(Anchored::Equals(bytes(needle))),
                (true, false) => Self::Anchored(Anchored::StartsWith(bytes(needle))),
                (false, true) => Self::Anchored(Anchored::EndsWith(bytes(needle))),
                (false, false) => {
                    Self::Contains(Box::new(Finder::new(&bytes(needle)).into_owned()))
                }
            }),
            // With an empty needle, the match that `aho-corasick` reports may not be the leftmost.
            _ if needles.iter().any(|n| n.at_start || n.at_end || n.text.is_empty()) => None,
            // Only the leftmost kinds get the vectorised prefilter.
            _ => AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostFirst)
                .build(needles.iter().map(bytes))
                .ok()
                .map(Self::ContainsAny),
        }
    }
}

impl Search for &Anchored {
    #[inline]
    fn is_match(&mut self, string: &[u8]) -> bool {
        match self {
            Anchored::Equals(needle) => string == needle,
            Anchored::StartsWith(needle) => string.starts_with(needle),
            Anchored::EndsWith(needle) => string.ends_with(needle),
        }
    }

    fn can_skip(&self) -> bool {
        false
    }

    fn next_hit(&self, _: &[u8]) -> Option<Range<usize>> {
        None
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

impl Search for &AhoCorasick {
    #[inline]
    fn is_match(&mut self, string: &[u8]) -> bool {
        AhoCorasick::is_match(self, string)
    }

    #[inline]
    fn next_hit(&self, bytes: &[u8]) -> Option<Range<usize>> {
        self.find(bytes).map(|hit| hit.range())
    }
}

impl Search for Searcher<'_> {
    #[inline]
    fn is_match(&mut self, string: &[u8]) -> bool {
        self.is_match_from(string, 0)
    }

    fn can_skip(&self) -> bool {
        self.automata.starts.is_some()
    }

    #[inline]
    fn next_hit(&self, bytes: &[u8]) -> Option<Range<usize>> {
        self.automata.starts.as_ref()?.find(bytes, (0..bytes.len()).into()).map(Range::from)
    }

    #[inline]
    fn confirms(&mut self, string: &[u8], hit: Range<usize>) -> bool {
        self.is_match_from(string, hit.start)
    }
}
