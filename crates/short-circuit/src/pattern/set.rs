//! All of an operator's patterns on one column, and the choice between searching for each alone
//! and one pass.
//!
//! Neither always wins. A pass reads every byte, slowly, while five patterns alone may be done
//! after the first has decided most rows, or has matched early in a long string. So a batch begins
//! alone, and changes to a pass once it has spent what a pass would cost. That loses at most half,
//! and only on the few batches that try: after two changes in a row, the next ones start with the
//! pass. One change proves nothing, since the thread may have been descheduled.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::{Array, ArrayRef};
use datafusion::common::{DataFusionError, HashMap, Result};

use super::hits::Hits;
use super::index::{Index, Origin};
use super::matcher::{Matcher, Setup};
use super::repeats::{Habit, Repeats};
use super::strings::{Strings, with_strings};
use super::{Budget, Pattern};
use crate::config::Clock;
use crate::rows::Rows;
use crate::rows::account::Loan;
use crate::rows::meter::{Ledger, Meter};
use crate::rows::prefetch::prefetch;

/// A pass never beats fewer searches than this.
const MIN_PATTERNS: usize = 3;

/// A trial costs one more pass, so these make it 3%.
const BATCHES_BETWEEN_TRIALS: usize = 32;

/// What a pass is thought to cost may be too high: it is a guess at first, and a timing may have met
/// cold memory. So it is marked down once searching alone has taken this many times as long in all.
const SEARCHING_PER_SECOND_CHANCE: f64 = 16.0;

/// Twice the best that a pass was seen to do, assumed until this one has been timed.
const ASSUMED_NANOS_PER_ROW: f64 = 20.0;
const ASSUMED_NANOS_PER_BYTE: f64 = 0.6;
const ASSUMED_NANOS_TO_INDEX_A_PATTERN: f64 = 5_000.0;

/// Strings whose length stands for that of all.
const SAMPLED_STRINGS: usize = 16;

#[derive(Debug)]
pub(crate) struct PatternSet {
    matchers: Vec<Matcher>,
    /// For each of those.
    pub efforts: Vec<Effort>,
    /// Whether a pass would read whole strings, and not just their ends.
    reads_throughout: bool,
    index: OnceLock<Result<Index, Arc<DataFusionError>>>,
    /// `None` if the pool has refused it. Each pattern is then searched for alone.
    room_for_index: OnceLock<Option<Loan>>,
    batches_until_trial: AtomicUsize,
    /// Whether the last batch that began alone changed to the pass.
    has_changed: AtomicBool,
    habit: Habit,
    budget: Arc<Budget>,
    clock: Clock,
    pub passes: Meter,
    /// Searches for one pattern, alone or to confirm it.
    pub searches: Meter,
    pub setup: Meter,
    /// The part of `searches` that a pass might have saved.
    alone: Meter,
}

/// The time that has gone into one pattern.
#[derive(Debug, Default)]
pub(crate) struct Effort {
    pub searching: Meter,
    pub compiling: Meter,
}

/// What is known of one batch.
#[derive(Debug)]
pub(crate) struct Findings {
    way: Way,
    repeats: Repeats,
    /// For each pattern that has been searched for: in which rows, and which of those match.
    searched: HashMap<usize, (Rows, Rows)>,
}

#[derive(Debug)]
enum Way {
    Undecided,
    /// Nanoseconds spent so far, and those of a pass over the most rows that were asked about.
    Alone {
        searching: f64,
        compiling: f64,
        most_rows: usize,
        pass: f64,
        follows_a_change: bool,
    },
    Pass {
        scanned: Rows,
        hits: Hits,
    },
}

impl Default for Findings {
    fn default() -> Self {
        Self { way: Way::Undecided, repeats: Repeats::default(), searched: HashMap::new() }
    }
}

impl PatternSet {
    pub(crate) fn new(patterns: Vec<Pattern>, budget: Arc<Budget>, clock: Clock) -> Self {
        Self {
            reads_throughout: patterns.iter().any(|pattern| pattern.effort() > 0),
            efforts: patterns.iter().map(|_| Effort::default()).collect(),
            matchers: patterns.into_iter().map(Matcher::new).collect(),
            index: OnceLock::new(),
            room_for_index: OnceLock::new(),
            batches_until_trial: AtomicUsize::new(0),
            has_changed: AtomicBool::new(false),
            habit: Habit::default(),
            budget,
            clock,
            passes: Meter::default(),
            searches: Meter::default(),
            setup: Meter::default(),
            alone: Meter::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.matchers.len()
    }

    /// Makes all batches start with the pass.
    #[cfg(test)]
    pub(super) fn always_passing(self) -> Self {
        Self { batches_until_trial: AtomicUsize::new(usize::MAX), ..self }
    }

    /// Whether a pass has already shown that none of `rows` matches any of `patterns`.
    pub(crate) fn rules_out(&self, patterns: &[usize], rows: &Rows, findings: &Findings) -> bool {
        let (Way::Pass { scanned, hits }, Some(Ok(index))) = (&findings.way, self.index.get())
        else {
            return false;
        };
        !patterns.iter().any(|&pattern| hits.may_meet(&index.entries[pattern].need))
            && rows.is_within(scanned)
    }

    /// Those of `rows` whose string matches any of `patterns`. Reports the positions of those that have had
    /// matches, each with the number of rows that it was the first to match.
    pub(crate) fn matching(
        &self,
        patterns: &[usize],
        strings: &ArrayRef,
        rows: &Rows,
        findings: &mut Findings,
        ledger: &mut Ledger,
        mut report: impl FnMut(usize, usize),
    ) -> Result<Rows> {
        let mut rest = rows.clone();
        let mut report = |position, count| {
            if count > 0 {
                report(position, count)
            }
        };
        for (first, &pattern) in patterns.iter().enumerate() {
            if rest.is_empty() {
                break;
            }
            self.choose_way(strings, &rest, &mut findings.way, ledger)?;
            if matches!(findings.way, Way::Pass { .. }) {
                let report = |position, count| report(first + position, count);
                self.by_pass(&patterns[first..], strings, &mut rest, findings, ledger, report)?;
                break;
            }
            let found = self.search(pattern, strings, &rest, findings, ledger)?;
            report(first, found.count());
            rest = rest.without(&found);
        }
        Ok(if rest.count() == rows.count() { rows.none() } else { rows.without(&rest) })
    }

    fn choose_way(
        &self,
        strings: &ArrayRef,
        rows: &Rows,
        way: &mut Way,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let takes_the_pass = match way {
            Way::Undecided => {
                let countdown =
                    self.batches_until_trial.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
                *way = Way::Alone {
                    searching: 0.0,
                    compiling: 0.0,
                    most_rows: 0,
                    pass: 0.0,
                    follows_a_change: countdown.is_err() && self.has_changed.swap(false, Relaxed),
                };
                countdown.is_ok()
            }
            _ => false,
        };
        if (takes_the_pass || self.has_lost_alone(strings, rows, way)?) && self.has_room_for_index()
        {
            let hits = Hits::new(self.index(ledger)?.literal_count(), rows.batch_len());
            *way = Way::Pass { scanned: rows.none(), hits };
        }
        Ok(())
    }

    fn has_lost_alone(&self, strings: &ArrayRef, rows: &Rows, way: &mut Way) -> Result<bool> {
        let (
            Way::Alone { searching, compiling, most_rows, pass, follows_a_change },
            MIN_PATTERNS..,
        ) = (way, self.len())
        else {
            return Ok(false);
        };
        let timed = self.passes.nanos_per_row();
        if rows.count() > *most_rows {
            let per_row = timed.map_or_else(|| self.assumed_nanos_per_row(strings, rows), Ok)?;
            (*most_rows, *pass) = (rows.count(), per_row * rows.count() as f64);
        }
        // Earlier batches count towards the index, or small ones would never earn it.
        let owed_for_index = match self.index.get() {
            Some(_) => 0.0,
            None => {
                let spent = (self.searches.time() + self.setup.time()).as_nanos() as f64;
                (ASSUMED_NANOS_TO_INDEX_A_PATTERN * self.len() as f64 - spent).max(0.0)
            }
        };
        let [alone, passes] =
            [&self.alone, &self.passes].map(|meter| meter.time().as_nanos() as f64);
        let markdown = (alone / (SEARCHING_PER_SECOND_CHANCE * passes.max(*pass))).max(1.0);
        let has_lost = *searching + *compiling > *pass / markdown + owed_for_index;
        if has_lost {
            self.has_changed.store(true, Relaxed);
            // Compiling does not come again, and an assumed cost may be far off.
            if *follows_a_change && *searching > *pass && timed.is_some() {
                self.batches_until_trial.store(BATCHES_BETWEEN_TRIALS, Relaxed);
            }
        }
        Ok(has_lost)
    }

    fn assumed_nanos_per_row(&self, strings: &ArrayRef, rows: &Rows) -> Result<f64> {
        let valid = rows.not_null(strings);
        let sample = valid.iter().take(if self.reads_throughout { SAMPLED_STRINGS } else { 0 });
        let bytes: Result<usize> =
            with_strings!(strings => Ok(sample.map(|row| strings.at(row).len()).sum()));
        let mean = bytes? as f64 / SAMPLED_STRINGS.min(rows.count()) as f64;
        Ok(ASSUMED_NANOS_PER_ROW + ASSUMED_NANOS_PER_BYTE * mean)
    }

    fn has_room_for_index(&self) -> bool {
        let borrow =
            || self.budget.account.lend(Index::bytes_for(self.matchers.iter().map(|m| &m.pattern)));
        self.room_for_index.get_or_init(borrow).is_some()
    }

    fn index(&self, ledger: &mut Ledger) -> Result<&Index> {
        let index = self.index.get().unwrap_or_else(|| {
            let start = self.clock.now();
            let patterns = self.matchers.iter().map(|matcher| &matcher.pattern);
            let index = self
                .index
                .get_or_init(|| Index::new(patterns, Origin::Constants).map_err(Arc::new));
            self.note_setup(self.clock.since(start), ledger);
            index
        });
        index.as_ref().map_err(|error| DataFusionError::Shared(Arc::clone(error)))
    }

    fn note_setup(&self, elapsed: Duration, ledger: &mut Ledger) {
        self.setup.add(0, elapsed);
        ledger.set_aside(elapsed);
    }

    /// Takes the matches out of `rest`.
    fn by_pass(
        &self,
        patterns: &[usize],
        strings: &ArrayRef,
        rest: &mut Rows,
        findings: &mut Findings,
        ledger: &mut Ledger,
        mut report: impl FnMut(usize, usize),
    ) -> Result<()> {
        let index = self.index(ledger)?;
        self.scan(index, strings, rest, findings, ledger)?;
        ledger.charge(&self.passes, rest.count());

        let entries = || patterns.iter().map(|&pattern| &index.entries[pattern]).enumerate();
        for (position, entry) in entries().filter(|(_, entry)| entry.is_enough) {
            report(
                position,
                findings.hits().map_or(0, |hits| hits.remove_meeting(&entry.need, rest)),
            );
        }
        for (position, entry) in entries().filter(|(_, entry)| !entry.is_enough) {
            if let Some(hits) = findings.hits().filter(|hits| hits.may_meet(&entry.need)) {
                let candidates = hits.meeting(&entry.need, rest);
                let found =
                    self.search(patterns[position], strings, &candidates, findings, ledger)?;
                if !found.is_empty() {
                    report(position, found.count());
                    *rest = rest.without(&found);
                }
            }
        }
        Ok(())
    }

    /// Extends the pass to `rows`.
    fn scan(
        &self,
        index: &Index,
        strings: &ArrayRef,
        rows: &Rows,
        findings: &mut Findings,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let Findings { way: Way::Pass { scanned, hits }, repeats, .. } = findings else {
            return Ok(());
        };
        if rows.is_within(scanned) {
            return Ok(());
        }
        let start = self.clock.now();
        let new = rows.without(scanned);
        let valid = new.not_null(strings);
        prefetch(strings, &valid);
        let mut distinct: Vec<(usize, &str)> = Vec::with_capacity(valid.count());
        with_strings!(strings => {
            valid.for_each(|row| distinct.push((row, strings.at(row))));
            Ok(())
        })?;
        if self.reads_throughout {
            repeats.remove_from(&mut distinct, rows.batch_len(), &self.habit);
        }

        let texts: Vec<&str> = distinct.iter().map(|&(_, text)| text).collect();
        index.scan(&texts, |position, literal| {
            let (first, _) = distinct[position];
            if hits.insert(literal, first) {
                repeats.of(first).for_each(|row| _ = hits.insert(literal, row));
            }
        });
        *scanned = scanned.or(&new);
        let elapsed = self.clock.since(start);
        self.passes.add(new.count(), elapsed);
        ledger.set_aside(elapsed);
        Ok(())
    }

    /// Those of `rows` that match `pattern`. No row is searched twice for it.
    fn search(
        &self,
        pattern: usize,
        strings: &ArrayRef,
        rows: &Rows,
        findings: &mut Findings,
        ledger: &mut Ledger,
    ) -> Result<Rows> {
        let Findings { way, repeats, searched } = findings;
        let (done, matched) = searched.entry(pattern).or_insert_with(|| (rows.none(), rows.none()));
        repeats.filter(&rows.not_null(strings), |rows| {
            let new = rows.without(done);
            if !new.is_empty() {
                let start = self.clock.now();
                let mut setup =
                    Setup { budget: &self.budget, clock: &self.clock, elapsed: Duration::ZERO };
                prefetch(strings, &new);
                let matcher = &self.matchers[pattern];
                let found = with_strings!(strings => matcher.find(strings, &new, &mut setup))?;
                (*done, *matched) = (done.or(&new), matched.or(&found));

                let elapsed = self.clock.since(start).saturating_sub(setup.elapsed);
                self.searches.add(new.count(), elapsed);
                self.efforts[pattern].searching.add(new.count(), elapsed);
                if !setup.elapsed.is_zero() {
                    self.efforts[pattern].compiling.add(0, setup.elapsed);
                    self.note_setup(setup.elapsed, ledger);
                }
                if let Way::Alone { searching, compiling, .. } = way {
                    self.alone.add(new.count(), elapsed);
                    *searching += elapsed.as_nanos() as f64;
                    *compiling += setup.elapsed.as_nanos() as f64;
                }
            }
            Ok(rows.and(matched))
        })
    }
}

impl Findings {
    /// About what its bitmaps take, for a batch of `len` rows.
    pub(crate) fn bytes(&self, len: usize) -> usize {
        self.hits().map_or(0, Hits::bytes) + self.searched.len() * len / 4
    }

    fn hits(&self) -> Option<&Hits> {
        if let Way::Pass { hits, .. } = &self.way { Some(hits) } else { None }
    }
}
