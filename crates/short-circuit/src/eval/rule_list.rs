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
use parking_lot::Mutex;

use super::bind;
use super::frame::Frame;
use super::junction::answer::{Answer, Progress};
use crate::index::{Candidates, NO_RULE, RuleIndex, Shape, Want};
use crate::rows::Rows;
use crate::rows::account::{Account, Loan};
use crate::rows::buckets::Buckets;
use crate::rows::meter::Meter;
use crate::tree::{Context, Kind};

/// A candidate takes as long as comparing this many rows with a constant does.
const ROWS_PER_CANDIDATE: usize = 8;

/// For one batch. Listing them takes 12 bytes each.
const MAX_CANDIDATES: usize = 1 << 21;

#[derive(Debug)]
pub(crate) struct RuleList {
    /// The common expressions that are compared.
    pub subjects: Vec<usize>,
    pub groups: Vec<RuleGroup>,
    /// For each rule, its group and its place there.
    pub places: Vec<(usize, usize)>,
    pub account: Arc<Account>,
    /// The look-ups on behalf of conditions that stand alone.
    pub meter: Meter,
    /// For each rule of an OR or a CASE, the rows that it was the first to match.
    pub matched: Mutex<Vec<u64>>,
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
    /// `None` if the pool has refused it.
    pub index: OnceLock<Option<(RuleIndex, Loan)>>,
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
                if frame.memo.matches[self.list].is_none() {
                    let start = frame.clock().now();
                    let (matches, bytes) = list.all_matches(&subjects)?;
                    let elapsed = frame.clock().since(start);
                    list.meter.add(rows.count(), elapsed);
                    frame.memo.ledger.set_aside(elapsed);
                    frame.memo.kept_bytes += bytes;
                    frame.memo.matches[self.list] = Some(matches);
                }
                frame.memo.ledger.charge(&list.meter, rows.count());
                frame.memo.matches[self.list].iter().flatten().next().map(|matches| {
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
            let index = group.index(subjects, &self.account)?;
            if let Some(own) = index.map_or(Ok(None), |index| index.first_matches(subjects))? {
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
        let mut matched = self.matched.lock();
        first.iter().for_each(|&rule| _ = matched.get_mut(rule as usize).map(|rows| *rows += 1));
        Ok(first)
    }

    /// Also gives the bytes that they take.
    fn all_matches(&self, subjects: &Vec<ArrayRef>) -> Result<(Matches, usize)> {
        let mut matches = Vec::new();
        for group in &self.groups {
            if !self.for_each_match(group, subjects, Want::All, |rule, row| {
                matches.push((rule, row as u32))
            })? {
                return Ok((None, 0));
            }
        }
        let by_rule = matches.iter().map(|&(rule, row)| (rule as usize, row));
        Ok((Some(Buckets::new(self.places.len(), by_rule)), size_of_val(&matches[..])))
    }

    /// Gives up, and says so, where there is no index, or the rows have too many candidates to gain anything.
    fn for_each_match(
        &self,
        group: &RuleGroup,
        subjects: &Vec<ArrayRef>,
        want: Want,
        mut report: impl FnMut(u32, usize),
    ) -> Result<bool> {
        let Some(index) = group.index(subjects, &self.account)? else { return Ok(false) };
        let (mut waiting, mut listed) = (0..subjects[0].len(), 0);
        while !waiting.is_empty() {
            let Candidates { pairs, end, are_matches } =
                index.find(subjects, waiting.clone(), want)?;
            listed += pairs.len();
            if pairs.len() * ROWS_PER_CANDIDATE > (end - waiting.start) * self.places.len()
                || listed > MAX_CANDIDATES
            {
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
    fn index(&self, subjects: &Vec<ArrayRef>, account: &Account) -> Result<Option<&RuleIndex>> {
        if self.index.get().is_none() {
            let built = account.lend(RuleIndex::bytes(&self.shape, &self.constants)?).map(|loan| {
                RuleIndex::new(&self.shape, &self.constants, subjects).map(|index| (index, loan))
            });
            let _set_by_another_partition = self.index.set(built.transpose()?);
        }
        Ok(self.index.get().and_then(Option::as_ref).map(|(index, _)| index))
    }

    fn answer(&self, operands: Vec<ColumnarValue>, all: &Rows) -> Result<Answer> {
        let (condition, batch) =
            bind(&self.condition, Arc::clone(&self.schema), operands, all.count())?;
        Answer::read(condition.evaluate(&batch)?, all)
    }
}
