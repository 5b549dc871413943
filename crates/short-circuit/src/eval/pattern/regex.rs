//! The `regex` crate's engine, set up for many short strings.

use parking_lot::Mutex;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Input, MatchKind};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Look};

/// Compiled regexes. A string matches if any of them does.
#[derive(Debug)]
pub(super) struct Automata {
    /// One for the whole list, unless together the patterns exceed the engine's size limit.
    regexes: Vec<Regex>,
    /// Finds the literals that a match must start with.
    pub starts: Option<Prefilter>,
    /// Taken once per batch. `regex::Regex` takes its scratch space once per string, behind a lock
    /// for every thread but one.
    spare_caches: Mutex<Vec<Vec<Cache>>>,
}

impl Automata {
    pub(super) fn compile(patterns: &[Hir]) -> Result<Self, String> {
        let builder = Regex::builder();
        let regexes = match builder.build_many_from_hir(patterns) {
            Ok(regex) => vec![regex],
            Err(_) => {
                let each = |pattern| builder.build_from_hir(pattern).map_err(|e| e.to_string());
                patterns.iter().map(each).collect::<Result<_, _>>()?
            }
        };
        // An anchored search reads only a few bytes of a string that does not match.
        let is_anchored = |pattern: &Hir| {
            pattern.properties().look_set_prefix().contains(Look::Start)
                || pattern.properties().look_set_suffix().contains(Look::End)
        };
        let starts = match patterns.iter().all(is_anchored) {
            true => None,
            false => Prefilter::from_hirs_prefix(MatchKind::LeftmostFirst, patterns),
        };
        let starts = starts.filter(Prefilter::is_fast);
        Ok(Self { regexes, starts, spare_caches: Mutex::default() })
    }

    pub(super) fn searcher(&self) -> Searcher<'_> {
        let spare = self.spare_caches.lock().pop();
        let caches =
            spare.unwrap_or_else(|| self.regexes.iter().map(Regex::create_cache).collect());
        Searcher { automata: self, caches }
    }
}

/// [`Automata`] with scratch space, which it gives back when dropped.
pub(super) struct Searcher<'a> {
    pub automata: &'a Automata,
    caches: Vec<Cache>,
}

impl Searcher<'_> {
    /// Whether a match starts at `from` or later.
    #[inline]
    pub(super) fn is_match_from(&mut self, string: &[u8], from: usize) -> bool {
        let input = Input::new(string).range(from..).earliest(true);
        let mut engines = self.automata.regexes.iter().zip(&mut self.caches);
        engines.any(|(regex, cache)| regex.search_half_with(cache, &input).is_some())
    }
}

impl Drop for Searcher<'_> {
    fn drop(&mut self) {
        self.automata.spare_caches.lock().push(std::mem::take(&mut self.caches));
    }
}

/// Patterns that match the same ASCII strings, if they are much quicker to compile. Unicode's `\w`
/// has some 800 ranges, and takes a quarter of a millisecond each time that it is repeated.
pub(super) fn for_ascii(patterns: &[Hir]) -> Option<Vec<Hir>> {
    // Far above this the engine refuses a pattern, and that should not depend on the data.
    const MAX_RANGES: usize = 40_000;
    const MIN_RANGES: usize = 50;

    let mut ranges = 0;
    let patterns = patterns.iter().map(|pattern| narrowed(pattern, 1, &mut ranges)).collect();
    (MIN_RANGES..=MAX_RANGES).contains(&ranges).then_some(patterns)
}

/// Cuts each class down to ASCII, and counts the ranges that this saves in `copies` of `pattern`.
/// The parser limits the depth.
fn narrowed(pattern: &Hir, copies: usize, saved: &mut usize) -> Hir {
    let mut all = |parts: &[Hir]| parts.iter().map(|part| narrowed(part, copies, saved)).collect();
    match pattern.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut ascii = ClassUnicode::new([ClassUnicodeRange::new('\0', '\x7f')]);
            ascii.intersect(class);
            let ranges = class.ranges().len() - ascii.ranges().len();
            *saved = saved.saturating_add(ranges.saturating_mul(copies));
            Hir::class(Class::Unicode(ascii))
        }
        HirKind::Repetition(repeat) => {
            let times = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            Hir::repetition(repeat.with(narrowed(&repeat.sub, copies.saturating_mul(times), saved)))
        }
        HirKind::Capture(group) => narrowed(&group.sub, copies, saved),
        HirKind::Concat(parts) => Hir::concat(all(parts)),
        HirKind::Alternation(parts) => Hir::alternation(all(parts)),
        _ => pattern.clone(),
    }
}
