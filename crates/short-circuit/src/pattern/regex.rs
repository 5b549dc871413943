//! The `regex` crate's engine, set up for many short strings and held to a budget.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use datafusion::common::Result;
use parking_lot::Mutex;
use regex_automata::meta::{Cache, Regex};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::{Input, MatchKind};
use regex_syntax::hir::Look;

use super::Pattern;
use super::simplify::{for_short_ascii, trimmed};
use super::size::automaton_bytes;
use crate::rows::account::{Account, Loan};

/// For all of one operator's regexes and their scratch space. It is room for a few of the largest
/// that Arrow accepts, or for many hundreds of ordinary ones.
pub(super) const BUDGET_BYTES: usize = 48 << 20;

/// The engine counts its vectors' lengths and not their capacities, nor the allocator's overhead.
const RESIDENT_PER_BYTE: usize = 2;

/// What the engine holds for a regex or a cache beyond what it reports.
const UNREPORTED_BYTES: usize = 4 << 10;

/// An ASCII copy of a regex is worth a test of each string if it saves this much of the automaton.
/// Unicode's `\w` has some 800 ranges, and takes a quarter of a millisecond to compile each time
/// that it is repeated.
const MIN_BYTES_SAVED: usize = 4 << 10;

/// The memory that regexes may still keep between batches. One that does not fit is compiled again
/// for each batch that needs it, as all are in Arrow.
#[derive(Debug)]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    pub account: Arc<Account>,
    loan: Loan,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(BUDGET_BYTES)
    }
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), account: Arc::default(), loan: Loan::default() }
    }

    fn try_take(&self, bytes: usize) -> bool {
        let used = self.used.fetch_add(bytes, Relaxed) + bytes;
        let fits = used <= self.limit && self.account.spare(&self.loan, RESIDENT_PER_BYTE * used);
        if !fits {
            self.give_back(bytes);
        }
        fits
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct Automaton {
    regex: Regex,
    /// Finds the literals that a match must start with.
    pub starts: Option<Prefilter>,
    /// If set, it is right only for ASCII strings of up to this length.
    pub longest_ascii: Option<usize>,
    /// Scratch space, with its size, is taken once per batch. `regex::Regex` takes it once per
    /// string, behind a lock for every thread but one. `None` unless the automaton is kept.
    spare_caches: Option<Mutex<Vec<(Cache, usize)>>>,
}

impl Automaton {
    pub(super) fn compile(pattern: &Pattern, may_be_for_ascii: bool) -> Result<Self> {
        // Whether the engine refuses a pattern must not depend on the data, or on our rewrites.
        let may_be_refused = pattern.may_be_refused();
        let whole = if may_be_refused { pattern.parse()? } else { trimmed(&pattern.parse()?) };
        let narrow = (may_be_for_ascii && !may_be_refused).then(|| for_short_ascii(&whole)).filter(
            |(narrow, _)| automaton_bytes(narrow) + MIN_BYTES_SAVED < automaton_bytes(&whole),
        );
        let (parsed, longest_ascii) =
            narrow.as_ref().map_or((&whole, None), |(narrow, longest)| (narrow, Some(*longest)));

        let regex =
            Regex::builder().build_from_hir(parsed).map_err(|cause| pattern.refusal(&cause))?;

        // An anchored search reads only a few bytes of a string that does not match.
        let is_anchored = parsed.properties().look_set_prefix().contains(Look::Start)
            || parsed.properties().look_set_suffix().contains(Look::End);
        let starts = (!is_anchored)
            .then(|| Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, parsed))
            .flatten()
            .filter(Prefilter::is_fast);
        Ok(Self { regex, starts, longest_ascii, spare_caches: None })
    }

    /// Puts the automaton in `place`, if the budget allows.
    pub(super) fn keep_in(mut self, place: &OnceLock<Arc<Self>>, budget: &Budget) -> Arc<Self> {
        let bytes = self.regex.memory_usage()
            + self.starts.as_ref().map_or(0, Prefilter::memory_usage)
            + UNREPORTED_BYTES;
        if !budget.try_take(bytes) {
            return Arc::new(self);
        }
        self.spare_caches = Some(Mutex::default());
        let ours = Arc::new(self);
        let kept = Arc::clone(place.get_or_init(|| Arc::clone(&ours)));
        if !Arc::ptr_eq(&kept, &ours) {
            budget.give_back(bytes);
        }
        kept
    }

    /// Lends `search` the automaton with scratch space.
    pub(super) fn with_searcher<T>(
        &self,
        budget: &Budget,
        search: impl FnOnce(Searcher) -> T,
    ) -> T {
        let spare = self.spare_caches.as_ref().and_then(|spares| spares.lock().pop());
        let (mut cache, bytes) = spare.unwrap_or_else(|| (self.regex.create_cache(), 0));
        budget.give_back(bytes);
        let result = search(Searcher { automaton: self, cache: &mut cache });

        let bytes = cache.memory_usage() + UNREPORTED_BYTES;
        if let Some(spares) = self.spare_caches.as_ref().filter(|_| budget.try_take(bytes)) {
            spares.lock().push((cache, bytes));
        }
        result
    }
}

pub(super) struct Searcher<'a> {
    pub automaton: &'a Automaton,
    cache: &'a mut Cache,
}

impl Searcher<'_> {
    /// Whether a match starts at `from` or later.
    #[inline]
    pub(super) fn is_match_from(&mut self, string: &[u8], from: usize) -> bool {
        let input = Input::new(string).range(from..).earliest(true);
        self.automaton.regex.search_half_with(self.cache, &input).is_some()
    }
}
