//! Letter case: `lower`, `upper`, and the folding of ILIKE and `(?i)`.

use std::borrow::Cow;
use std::sync::LazyLock;

use datafusion::common::HashMap;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// A character takes up to this many bytes.
pub(super) const MAX_CHAR_BYTES: usize = 4;

/// A `lower` or `upper` around the column that is matched.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Case {
    Lower,
    Upper,
}

impl Case {
    /// What DataFusion's function gives.
    pub(super) fn convert(case: Option<Self>, string: &str) -> Cow<'_, str> {
        match case {
            Some(Case::Lower) => string.to_lowercase().into(),
            Some(Case::Upper) => string.to_uppercase().into(),
            None => string.into(),
        }
    }
}

/// How a string is read before a literal is looked for in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct View {
    pub conversion: Option<Case>,
    pub is_folded: bool,
}

impl View {
    /// `string` in this view, except that folding may leave ASCII letters as they are.
    pub(super) fn of(self, string: &str) -> Cow<'_, str> {
        let converted = Case::convert(self.conversion, string);
        match self.is_folded && converted.chars().any(|c| !c.is_ascii() && fold(c) != c) {
            true => folded(&converted).into(),
            false => converted,
        }
    }

    /// The case that the letters of an ASCII string have in this view, if it changes them.
    pub(super) fn ascii_case(self) -> Option<Case> {
        if self.is_folded { Some(Case::Lower) } else { self.conversion }
    }
}

pub(super) fn folded(string: &str) -> String {
    string.chars().map(fold).collect()
}

/// One character for all that `(?i)` takes as equal to `c`: `k` for `K` and for the Kelvin sign.
#[inline]
pub(super) fn fold(c: char) -> char {
    static FOLDS: LazyLock<HashMap<char, char>> = LazyLock::new(|| {
        let cased = regex_syntax::parse(r"\p{Cased}").map(|class| class.into_kind());
        let Ok(HirKind::Class(Class::Unicode(cased))) = cased else { return HashMap::new() };
        let letters = cased.iter().flat_map(|range| range.start()..=range.end());
        letters.map(|c| (c, first_equal(c))).filter(|(c, first)| c != first).collect()
    });
    if c.is_ascii() { c.to_ascii_lowercase() } else { FOLDS.get(&c).copied().unwrap_or(c) }
}

fn first_equal(c: char) -> char {
    let mut equals = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
    equals.case_fold_simple();
    equals.ranges().first().map_or(c, ClassUnicodeRange::start).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_folds_as_the_regex_engine_has_it() {
        // No letter lies beyond the first two planes.
        for c in '\0'..='\u{1ffff}' {
            assert_eq!(fold(c), first_equal(c), "{c:?}");
        }
    }
}
