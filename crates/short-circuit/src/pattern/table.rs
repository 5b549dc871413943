//! The patterns of a table of rules, one for each row.
//!
//! There may be far too many to keep a bitmap for each, as is done for constants. So here all work goes
//! with the literals that are found: each one *triggers* the rules that are filed under it.

use std::iter::successors;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{HashMap, Result};

use super::index::{Index, Origin};
use super::matcher::{Matcher, Setup};
use super::regex::BUDGET_BYTES;
use super::scanner::Scanner;
use super::strings::{Strings, with_strings};
use super::{Budget, Case, Spelling};
use crate::config::Clock;
use crate::rows::Rows;
use crate::rows::buckets::Buckets;

/// What a pattern takes beside its text.
const BYTES_PER_PATTERN: usize = size_of::<Matcher>() + 48;
/// An ordinary regex with its scratch space.
const BYTES_PER_REGEX: usize = 256 << 10;

#[derive(Debug)]
pub(crate) struct PatternTable {
    matchers: Vec<Matcher>,
    /// For each rule its matcher, unless its pattern is NULL. Equal patterns share one.
    of_rule: Vec<Option<u32>>,
    text_bytes: usize,
    budget: Budget,
    clock: Clock,
}

impl PatternTable {
    /// `None` if `try_reserve` refuses the memory for it.
    pub(crate) fn new(
        texts: &ArrayRef,
        spelling: &Spelling,
        conversion: Option<Case>,
        try_reserve: impl Fn(usize) -> bool,
    ) -> Result<Option<Self>> {
        let texts = cast(texts, &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        let text_bytes = texts.iter().flatten().map(str::len).sum();
        if !try_reserve(text_bytes + texts.len() * BYTES_PER_PATTERN) {
            return Ok(None);
        }
        let (mut matchers, mut numbers) = (Vec::new(), HashMap::with_capacity(texts.len()));
        let mut number_of = |text| {
            *numbers.entry(text).or_insert_with(|| {
                matchers.push(Matcher::new(spelling.read(text).after(conversion)));
                matchers.len() as u32 - 1
            })
        };
        let of_rule = texts.iter().map(|text| text.map(&mut number_of)).collect();
        // With less room, more regexes are compiled again for each batch.
        let regexes = matchers.iter().filter(|matcher| !matcher.pattern.is_plain()).count();
        let wanted = BUDGET_BYTES.min(regexes * BYTES_PER_REGEX);
        let granted = successors(Some(wanted), |bytes| Some(bytes / 2))
            .find(|&bytes| bytes == 0 || try_reserve(bytes));
        let budget = Budget::new(granted.unwrap_or_default());
        Ok(Some(Self { matchers, of_rule, text_bytes, budget, clock: Clock::default() }))
    }

    /// A number that the rules with the same pattern share. `None` for a NULL.
    #[inline]
    pub(crate) fn pattern_of(&self, rule: u32) -> Option<u32> {
        self.of_rule[rule as usize]
    }

    /// Those of `rows`, none of them NULL, whose string matches `pattern`.
    pub(crate) fn matching(&self, pattern: u32, strings: &ArrayRef, rows: &Rows) -> Result<Rows> {
        let mut setup = Setup { budget: &self.budget, clock: &self.clock, elapsed: Duration::ZERO };
        with_strings!(strings => self.matchers[pattern as usize].find(strings, rows, &mut setup))
    }

    /// The `pairs` of a pattern and a row of `strings` that need no search: adds the rows that match to `found`,
    /// and leaves the other pairs.
    pub(crate) fn match_plain_ones(
        &self,
        pairs: &mut Vec<(u32, u32)>,
        strings: &ArrayRef,
        found: &mut Vec<usize>,
    ) -> Result<()> {
        with_strings!(strings => {
            pairs.retain(|&(pattern, row)| {
                let is_match = self.matchers[pattern as usize].at_once(strings.at(row as usize));
                found.extend((is_match == Some(true)).then_some(row as usize));
                is_match.is_none()
            });
            Ok(())
        })
    }

    /// At most what building its [`Triggers`] takes.
    pub(crate) fn bytes_to_index(&self) -> usize {
        Scanner::bytes_to_build(self.text_bytes) + self.of_rule.len() * BYTES_PER_PATTERN
    }
}

/// Finds the rules that a string has the literals for.
#[derive(Debug)]
pub(crate) struct Triggers {
    /// It has an entry for each of `rules`.
    index: Index,
    rules: Vec<u32>,
    entries_by_literal: Buckets<u32>,
    /// Those that need no literal, and so may match any string.
    pub always: Vec<u32>,
    /// Whether a rule that is triggered is sure to match.
    pub is_exact: bool,
}

impl Triggers {
    pub(crate) fn new(table: &PatternTable, rules: &[u32]) -> Result<Self> {
        let rules =
            Vec::from_iter(rules.iter().copied().filter(|&rule| table.pattern_of(rule).is_some()));
        let patterns = rules.iter().filter_map(|&rule| table.pattern_of(rule));
        let index = Index::new(
            patterns.map(|pattern| &table.matchers[pattern as usize].pattern),
            Origin::Table,
        )?;

        let mut uses = vec![0; index.literal_count()];
        index
            .entries
            .iter()
            .for_each(|entry| entry.need.for_each(&mut |&literal| uses[literal] += 1));
        // A literal of many rules triggers them all, and a short one is in many strings.
        let cost = |&literal: &usize| {
            uses[literal] as f64 / index.literal_len(literal).min(16).pow(2) as f64
        };
        let (mut filed, mut always) = (Vec::new(), Vec::new());
        for (entry, number) in index.entries.iter().zip(0_u32..) {
            match entry.need.cover(&cost) {
                Some((_, literals)) => {
                    filed.extend(literals.into_iter().map(|literal| (literal, number)))
                }
                None => always.push(rules[number as usize]),
            }
        }
        Ok(Self {
            entries_by_literal: Buckets::new(index.literal_count(), filed.into_iter()),
            is_exact: index.entries.iter().all(|entry| entry.is_enough),
            index,
            rules,
            always,
        })
    }

    /// The literals of each of `strings`, ascending.
    pub(crate) fn scan(&self, strings: &ArrayRef) -> Result<Buckets<u32>> {
        let valid = Vec::from_iter(Rows::all(strings.len()).not_null(strings).iter());
        let texts: Result<Vec<&str>> =
            with_strings!(strings => Ok(valid.iter().map(|&row| strings.at(row)).collect()));
        let mut hits = Vec::new();
        self.index.scan(&texts?, |position, literal| {
            hits.push((valid[position] as u64) << 32 | literal as u64)
        });
        hits.sort_unstable();
        hits.dedup();
        Ok(Buckets::new(strings.len(), hits.iter().map(|&hit| ((hit >> 32) as usize, hit as u32))))
    }

    /// Adds the rules of a string that has these `literals` to `rules`, which is empty.
    #[inline]
    pub(crate) fn add_triggered(&self, literals: &[u32], rules: &mut Vec<u32>) {
        let has = |&literal: &usize| literals.binary_search(&(literal as u32)).is_ok();
        let entries =
            literals.iter().flat_map(|&literal| self.entries_by_literal.of(literal as usize));
        let met = entries.filter(|&&entry| self.index.entries[entry as usize].need.is_met(&has));
        rules.extend(met.map(|&entry| self.rules[entry as usize]));
        rules.sort_unstable();
        rules.dedup();
    }
}
