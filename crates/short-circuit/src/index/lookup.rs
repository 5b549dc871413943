//! One test of a condition, with the rules that are filed under it.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion_expr::Operator;

use super::bounds::Bounds;
use super::keys::Keys;
use super::{Comparison, Operands, Shape, hashes};
use crate::pattern::{Triggers, readable};
use crate::rows::Rows;

/// A search ends with the row that takes it past this many candidates, so that their memory is bounded.
const ENOUGH_PAIRS: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Want {
    All,
    /// One match for each row will do.
    Any,
}

pub(crate) struct Candidates {
    /// A rule and a row, by ascending row.
    pub pairs: Vec<[u32; 2]>,
    /// The first row that has not been looked up.
    pub end: usize,
    /// Whether the condition is known to hold for all of them.
    pub are_matches: bool,
}

#[derive(Debug)]
pub(super) struct Lookup {
    method: Method,
    /// The operands that it reads of a row.
    reads: Vec<usize>,
    members: Vec<u32>,
    /// The members that are candidates for every row.
    always: Vec<u32>,
}

#[derive(Debug)]
enum Method {
    Keys(Keys, Vec<Comparison>),
    Bounds(Bounds),
    Patterns(Box<Triggers>),
    /// All members are candidates for a row whose operand is true.
    OfRow,
    /// It has nothing but [`Lookup::always`].
    OfRule,
}

impl Lookup {
    pub(super) fn new(shape: &Shape, rules: &dyn Operands, members: &[u32]) -> Result<Self> {
        let (own, reads): (Vec<usize>, Vec<usize>) = match shape {
            Shape::Keys(tests) | Shape::Bounds(tests) => {
                tests.iter().map(|test| (test.rule, test.row)).unzip()
            }
            Shape::Pattern { rule, row, .. } => (vec![*rule], vec![*row]),
            Shape::OfRule(rule) => (vec![*rule], Vec::new()),
            Shape::OfRow(row) => (Vec::new(), vec![*row]),
            _ => return internal_err!("{shape} is more than one lookup"),
        };
        let is_compared = matches!(shape, Shape::Keys(_) | Shape::Bounds(_));
        let (values, failed) = read(rules, &own, 0..rules.len(), is_compared)?;
        let among = |rows: &Rows| {
            Vec::from_iter(members.iter().copied().filter(|&rule| rows.contains(rule as usize)))
        };
        let (sound, mut always) = (Rows::all(rules.len()).without(&failed), among(&failed));
        let method = match shape {
            Shape::Keys(tests) => Method::Keys(
                Keys::new(&values, &among(&can_match(sound, tests, &values)))?,
                tests.clone(),
            ),
            Shape::Bounds(tests) => Method::Bounds(Bounds::new(
                tests,
                &values,
                &among(&can_match(sound, tests, &values)),
            )?),
            Shape::Pattern { table, .. } => {
                let triggers = Triggers::new(rules.patterns(*table)?, &among(&sound))?;
                always.extend(&triggers.always);
                Method::Patterns(Box::new(triggers))
            }
            Shape::OfRule(_) => {
                always.extend(among(&where_true(&sound, &values[0])?));
                Method::OfRule
            }
            _ => Method::OfRow,
        };
        Ok(Self { method, reads, members: members.to_vec(), always })
    }

    fn read(&self, rows: &dyn Operands, range: Range<usize>) -> Result<(Vec<ArrayRef>, Rows)> {
        read(rows, &self.reads, range, matches!(self.method, Method::Keys(..) | Method::Bounds(_)))
    }

    /// Adds the candidates of the rows from `start` to the end of `found`, and may move that end forward.
    pub(super) fn add_to(
        &self,
        found: &mut Candidates,
        rows: &dyn Operands,
        start: usize,
        want: Want,
    ) -> Result<()> {
        let (values, mut open) = self.read(rows, start..found.end)?;
        let all = Rows::all(found.end - start);
        let is_exact = match &self.method {
            Method::Bounds(_) => true,
            Method::Patterns(triggers) => triggers.is_exact,
            _ => false,
        };
        let is_exact = is_exact && open.is_empty() && self.always.is_empty();
        let most = if is_exact && want == Want::Any { 1 } else { usize::MAX };
        found.are_matches &= is_exact;
        match &self.method {
            Method::Keys(keys, tests) => {
                let hashes = hashes(&values)?;
                let likely = can_match(all, tests, &values).and_bits(&keys.sift(&hashes));
                self.collect(found, start, [&likely, &open], |row, rules| {
                    rules.extend(keys.rules(hashes[row]))
                });
            }
            Method::Bounds(bounds) => {
                let [first, second] = bounds.reaches(&values)?;
                self.collect(found, start, [&all, &open], |row, rules| {
                    rules.extend(bounds.rules([first[row], second[row]]).take(most))
                });
            }
            Method::Patterns(triggers) => {
                let literals = triggers.scan(&readable(Arc::clone(&values[0]))?)?;
                self.collect(found, start, [&all, &open], |row, rules| {
                    triggers.add_triggered(literals.of(row), rules);
                    rules.truncate(most);
                });
            }
            Method::OfRow | Method::OfRule => {
                if let [is_true] = &values[..] {
                    open = open.or(&where_true(&all, is_true)?);
                }
                self.collect(found, start, [&all.none(), &open], |_, _| {});
            }
        }
        Ok(())
    }

    /// `look_up` adds the rules of a `likely` row. The `open` ones get all members. Both count from `start`.
    #[inline]
    fn collect(
        &self,
        found: &mut Candidates,
        start: usize,
        [likely, open]: [&Rows; 2],
        mut look_up: impl FnMut(usize, &mut Vec<u32>),
    ) {
        let (enough, mut rules) = (found.pairs.len() + ENOUGH_PAIRS, Vec::new());
        let is_usual = open.is_empty() && self.always.is_empty();
        let visited =
            if self.always.is_empty() { likely.or(open) } else { Rows::all(open.batch_len()) };
        for row in visited.iter().map(|row| start + row) {
            if is_usual || likely.contains(row - start) {
                look_up(row - start, &mut rules);
            }
            if !is_usual {
                match open.contains(row - start) {
                    true => rules.clone_from(&self.members),
                    false => rules.extend(&self.always),
                }
            }
            if !rules.is_empty() {
                found.pairs.extend(rules.iter().map(|&rule| [rule, row as u32]));
                rules.clear();
                if found.pairs.len() >= enough {
                    found.end = row + 1;
                    return;
                }
            }
        }
    }

    pub(super) fn first_matches(&self, rows: &dyn Operands) -> Result<Option<Vec<u32>>> {
        let Method::Bounds(bounds) = &self.method else { return Ok(None) };
        let (values, failed) = self.read(rows, 0..rows.len())?;
        if failed.is_empty() && self.always.is_empty() {
            bounds.least_rules(&values)
        } else {
            Ok(None)
        }
    }
}

/// The operands with these `numbers`, and the rows on which any has failed.
fn read(
    table: &dyn Operands,
    numbers: &[usize],
    range: Range<usize>,
    is_compared: bool,
) -> Result<(Vec<ArrayRef>, Rows)> {
    let (mut values, mut failed) = (Vec::new(), Rows::listed(range.len(), []));
    for &number in numbers {
        let operand = table.operand(number, range.clone())?;
        let operand = if is_compared { operand.comparable()? } else { operand };
        failed = failed.or(&operand.failed);
        values.push(operand.values);
    }
    Ok((values, failed))
}

/// `rows` without those that have a NULL which matches nothing.
fn can_match(rows: Rows, tests: &[Comparison], values: &[ArrayRef]) -> Rows {
    let strict =
        tests.iter().zip(values).filter(|(test, _)| test.op != Operator::IsNotDistinctFrom);
    strict.fold(rows, |rows, (_, values)| rows.not_null(values))
}

fn where_true(rows: &Rows, condition: &ArrayRef) -> Result<Rows> {
    let condition = cast(condition, &DataType::Boolean)?;
    Ok(rows.not_null(&condition).and_bits(condition.as_boolean().values()))
}
