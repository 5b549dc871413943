//! Many conditions that compare the same few values with constants, answered by a [`RuleIndex`].
//!
//! Those that differ only in their constants make a table, and share one condition over its columns:
//!
//! ```text
//! (a = 1 AND b < 5) OR (a = 7 AND b < 2) OR ...      ->      a = $1 AND b < $2   over   (1, 5), (7, 2), ...
//! ```

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;

use super::bind;
use super::frame::Frame;
use super::junction::answer::{Answer, Progress};
use crate::index::{Candidates, NO_RULE, RuleIndex, Shape, Want};
use crate::rows::Rows;
use crate::rows::buckets::Buckets;
use crate::tree::{Context, Kind};

/// A candidate takes as long as comparing this many rows with a constant does.
const ROWS_PER_CANDIDATE: usize = 8;

#[derive(Debug)]
pub(crate) struct RuleList {
    /// The common expressions that are compared.
    pub subjects: Vec<usize>,
    pub groups: Vec<RuleGroup>,
    /// For each rule, its group and its place there.
    pub places: Vec<(usize, usize)>,
}

/// The rules that have one form.
#[derive(Debug)]
pub(crate) struct RuleGroup {
    /// Their numbers in the list, ascending.
    pub rules: Vec<u32>,
    /// A column for each comparison.
    pub constants: Vec<ArrayRef>,
    /// It reads a batch of the list's subjects, followed by those columns.
    pub condition: PhysicalExprRef,
    pub schema: SchemaRef,
    pub shape: Shape,
    pub index: OnceLock<RuleIndex>,
}

/// A condition that a list answers.
#[derive(Debug)]
pub(crate) struct Listed {
    pub list: usize,
    /// Without one, it is the OR of all.
    pub rule: Option<usize>,
    pub is_negated: bool,
    pub context: Context,
}

/// For each rule of a list its rows of the batch, unless there are too many to list.
pub(super) type Matches = Option<Buckets<u32>>;

impl Listed {
    pub(super) fn answer(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        let list = &frame.program.lists[self.list];
        let (subjects, all) = (list.read(frame, rows)?, Rows::all(rows.count()));
        let is_true = match self.rule {
            None => {
                let first = list.first_matches(&subjects, Want::Any)?;
                Some(all.filter(|row| first[row] != NO_RULE))
            }
            Some(rule) if rows.is_all() => {
                let matches = match &mut frame.memo.matches[self.list] {
                    Some(known) => known,
                    unknown => unknown.insert(list.all_matches(&subjects)?),
                };
                matches.as_ref().map(|matches| {
                    Rows::listed(all.count(), matches.of(rule).iter().map(|&row| row as usize))
                })
            }
            Some(_) => None,
        };
        let with_a_null = all
            .without(&subjects.iter().fold(all.clone(), |valid, subject| valid.not_null(subject)));
        let is_known = with_a_null.is_empty()
            || subjects.len() == 1
            || (self.context == Context::Truth && !self.is_negated);
        let answer = match is_true.filter(|_| is_known) {
            Some(is_true) => Answer { is_null: with_a_null.without(&is_true), is_true },
            None => list.one_by_one(
                self.rule.map_or(0..list.places.len(), |rule| rule..rule + 1),
                &subjects,
                |_, _| {},
            )?,
        };
        let mut answer = if self.is_negated { answer.negated(&all) } else { answer };
        if self.context == Context::Truth {
            answer.is_null = all.none();
        }
        Answer::read(ColumnarValue::Array(Arc::new(answer.into_array())), rows)
    }
}

impl RuleList {
    pub(super) fn read(&self, frame: &mut Frame, rows: &Rows) -> Result<Vec<ArrayRef>> {
        frame
            .read(&self.subjects, rows)?
            .into_iter()
            .map(|subject| subject.into_array(rows.count()))
            .collect()
    }

    /// For each row the first rule that it matches, or any if that is all that is wanted, or [`NO_RULE`].
    pub(super) fn first_matches(&self, subjects: &Vec<ArrayRef>, want: Want) -> Result<Vec<u32>> {
        let mut first = vec![NO_RULE; subjects[0].len()];
        for group in &self.groups {
            if let Some(own) = group.index(subjects)?.first_matches(subjects)? {
                let own = own
                    .into_iter()
                    .map(|place| group.rules.get(place as usize).copied().unwrap_or(NO_RULE));
                first.iter_mut().zip(own).for_each(|(first, own)| *first = own.min(*first));
            } else if !self.for_each_match(group, subjects, want, |rule, row| {
                first[row] = rule.min(first[row])
            })? {
                self.one_by_one(0..self.places.len(), subjects, |rule, rows| {
                    rows.for_each(|row| first[row] = rule as u32)
                })?;
                break;
            }
        }
        Ok(first)
    }

    fn all_matches(&self, subjects: &Vec<ArrayRef>) -> Result<Matches> {
        let mut matches = Vec::new();
        for group in &self.groups {
            if !self.for_each_match(group, subjects, Want::All, |rule, row| {
                matches.push((rule, row as u32))
            })? {
                return Ok(None);
            }
        }
        Ok(Some(Buckets::new(
            self.places.len(),
            matches.iter().map(|&(rule, row)| (rule as usize, row)),
        )))
    }

    /// Gives up, and says so, where the rows have too many candidates to gain anything.
    fn for_each_match(
        &self,
        group: &RuleGroup,
        subjects: &Vec<ArrayRef>,
        want: Want,
        mut report: impl FnMut(u32, usize),
    ) -> Result<bool> {
        let (index, mut waiting) = (group.index(subjects)?, 0..subjects[0].len());
        while !waiting.is_empty() {
            let Candidates { pairs, end, are_matches } =
                index.find(subjects, waiting.clone(), want)?;
            if pairs.len() * ROWS_PER_CANDIDATE > (end - waiting.start) * self.places.len() {
                return Ok(false);
            }
            let mut matches = Rows::all(pairs.len());
            if !are_matches && !pairs.is_empty() {
                let [rules, rows] = [0, 1]
                    .map(|side| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[side])));
                let operands = subjects
                    .iter()
                    .map(|s| take(s, &rows, None))
                    .chain(group.constants.iter().map(|c| take(c, &rules, None)));
                let operands = operands.map(|column| Ok(column?.into())).collect::<Result<_>>()?;
                matches = group.answer(operands, &matches)?.is_true;
            }
            matches.for_each(|pair| {
                report(group.rules[pairs[pair][0] as usize], pairs[pair][1] as usize)
            });
            waiting.start = end;
        }
        Ok(true)
    }

    /// The OR of some `rules`, without the index. Reports each with the rows that it is the first to match.
    fn one_by_one(
        &self,
        rules: Range<usize>,
        subjects: &[ArrayRef],
        mut report: impl FnMut(usize, &Rows),
    ) -> Result<Answer> {
        let all = Rows::all(subjects[0].len());
        let mut progress = Progress::new(Kind::Or, &all);
        for rule in rules {
            let (group, place) = self.places[rule];
            let constants = self.groups[group]
                .constants
                .iter()
                .map(|c| ScalarValue::try_from_array(c, place).map(Into::into));
            let operands =
                subjects.iter().map(|subject| Ok(Arc::clone(subject).into())).chain(constants);
            let answer = self.groups[group].answer(operands.collect::<Result<_>>()?, &all)?;
            report(rule, &answer.is_true.and(progress.undecided()));
            progress.fold(answer, all.count());
            if progress.undecided().is_empty() {
                break;
            }
        }
        Ok(progress.finish().0)
    }
}

impl RuleGroup {
    fn index(&self, subjects: &Vec<ArrayRef>) -> Result<&RuleIndex> {
        match self.index.get() {
            Some(index) => Ok(index),
            None => RuleIndex::new(&self.shape, &self.constants, subjects)
                .map(|index| self.index.get_or_init(|| index)),
        }
    }

    fn answer(&self, operands: Vec<ColumnarValue>, all: &Rows) -> Result<Answer> {
        let (condition, batch) =
            bind(&self.condition, Arc::clone(&self.schema), operands, all.count())?;
        Answer::read(condition.evaluate(&batch)?, all)
    }
}
