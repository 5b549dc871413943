//! Finds the pairs that have a row in doubt, and that the rest of the join's condition does not decide.
//!
//! A key that has failed may equal anything, so only the sound keys are compared, by hash, and then the
//! filter runs on what is left. It does so for one row of each [class](super::classes).

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{is_not_null, take, take_arrays};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};

use super::classes::Classes;
use super::parts_of;
use crate::eval::column::{self, Texts};
use crate::eval::{Answer, Failures, Gather, by_rows};
use crate::exec::columns::{batch_of, is_error_column};
use crate::exec::join_parts::{JoinParts, is_inner_side, is_outer_side};
use crate::exec::{ErrorSources, JudgeOptions};
use crate::rows::Rows;

/// The pairs that the filter is shown at once.
const PAIRS_AT_ONCE: usize = 8192;

pub(super) struct Judge {
    join: Plan,
    options: Arc<JudgeOptions>,
    /// The whole first input.
    pub left: Input,
    /// An index for each of that input's groups, and each choice of keys that are not compared.
    indexes: HashMap<(usize, Wildcards), Index>,
}

type Plan = Arc<dyn ExecutionPlan>;

/// For each key, whether it may equal anything.
type Wildcards = Vec<bool>;

/// Rows of one input, with the keys computed.
pub(super) struct Input {
    pub batch: RecordBatch,
    keys: Vec<ArrayRef>,
    errors: Vec<usize>,
    pub failures: Failures,
    groups: Vec<Group>,
}

/// Rows that have the same wildcards.
struct Group {
    rows: Rows,
    wildcards: Wildcards,
    is_in_doubt: bool,
}

/// One group of the first input, ready to be paired with batches of the second.
struct Index {
    /// The group's own classes, and those of the second input that have met it.
    classes: [Classes; 2],
    /// Its classes that have each value of the keys that are compared.
    by_keys: HashMap<Vec<u8>, Vec<usize>>,
}

/// What was found for one batch of the second input.
pub(super) struct Findings {
    /// For an inner join, enough pairs to stand for all that are in doubt.
    pub pairs: Vec<[u32; 2]>,
    /// For any other join, the rows of the second input that keep their own errors, if it is an
    /// outer side.
    pub failed: Rows,
    /// Also for those, a pair for each other row of an outer side that is newly in doubt.
    pub outer_rows: [Vec<[u32; 2]>; 2],
}

/// The errors that put rows of `batch` in doubt.
pub(super) fn failures_in(batch: &RecordBatch, errors: impl Iterator<Item = usize>) -> Failures {
    Failures::of_columns(errors.map(|errors| batch.column(errors)))
}

/// The rows of `batch`, from the input on `side`, that the stock join must not judge.
pub(super) fn rows_in_doubt(
    batch: &RecordBatch,
    side: usize,
    join: &JoinParts,
    failures: &Failures,
) -> Result<Rows> {
    let all = Rows::all(batch.num_rows());
    let mut rows = failures.among(&all);
    // In a NOT IN, DataFusion 55 lets a NULL drop every row, even those for which the filter rejects it.
    // Judged here, such a pair has no error, and drops its own row alone.
    if cfg!(feature = "datafusion-55") && side == 1 && join.filter.is_some() {
        for key in join.keys(side).take(join.null_aware_keys) {
            rows = rows
                .or(&all.without(&all.not_null(&key.evaluate(batch)?.into_array(all.count())?)));
        }
    }
    Ok(rows)
}

impl Input {
    pub(super) fn new(
        batch: RecordBatch,
        side: usize,
        join: &JoinParts,
        sources: &ErrorSources,
        failures: Failures,
        in_doubt: Rows,
    ) -> Result<Self> {
        let all = Rows::all(batch.num_rows());
        let keys = join.keys(side).map(|key| key.evaluate(&batch)?.into_array(all.count()));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let group = |rows, is_in_doubt| Group { rows, wildcards: Vec::new(), is_in_doubt };
        let mut groups = vec![group(all.without(&in_doubt), false), group(in_doubt, true)];
        for (number, (key, errors)) in keys.iter().zip(&sources.keys).enumerate() {
            let mut wild = match errors.iter().copied().eq(sources.errors()) {
                true => failures.among(&all),
                false => failures_in(&batch, errors.iter().copied()).among(&all),
            };
            if number < join.null_aware_keys {
                wild = wild.or(&all.without(&all.not_null(key)));
            }
            let halves = groups.iter().flat_map(|group| {
                [(group.rows.without(&wild), false), (group.rows.and(&wild), true)].map(
                    |(rows, is_wild)| Group {
                        rows,
                        wildcards: [&group.wildcards[..], &[is_wild]].concat(),
                        is_in_doubt: group.is_in_doubt,
                    },
                )
            });
            groups = halves.filter(|group| !group.rows.is_empty()).collect();
        }
        groups.retain(|group| !group.rows.is_empty());
        Ok(Self { batch, keys, errors: sources.errors().collect(), failures, groups })
    }

    /// The error that puts `row` in doubt, and the column that has it.
    pub(super) fn error_at(&self, row: u32) -> Option<(&ArrayRef, &str)> {
        let mut columns = self.errors.iter().map(|&errors| self.batch.column(errors));
        columns.find_map(|errors| Some((errors, column::text_at(errors, row as usize)?)))
    }

    pub(super) fn texts(&self) -> Vec<Texts<'_>> {
        self.errors.iter().map(|&errors| Texts::of(self.batch.column(errors))).collect()
    }

    fn compared_keys(&self, wildcards: &Wildcards) -> impl Iterator<Item = &ArrayRef> {
        self.keys.iter().zip(wildcards).filter(|(_, is_wild)| !**is_wild).map(|(key, _)| key)
    }

    /// What tells the classes of `rows` apart: the keys that are compared, and the columns `read`.
    fn traits(&self, rows: &Rows, wildcards: &Wildcards, read: &[usize]) -> Result<Vec<ArrayRef>> {
        let read = read.iter().map(|&i| match is_error_column(self.batch.schema_ref().field(i)) {
            true => Ok(Arc::new(is_not_null(self.batch.column(i))?) as ArrayRef),
            false => Ok(Arc::clone(self.batch.column(i))),
        });
        let keys = self.compared_keys(wildcards).cloned().map(Ok);
        let columns = keys.chain(read).collect::<Result<Vec<_>>>()?;
        let mut gather = Gather::new(rows, columns.len());
        columns.iter().map(|column| gather.of(column)).collect()
    }

    /// For each of `rows` its compared keys as bytes, unless a NULL among them equals nothing.
    fn key_bytes(
        &self,
        rows: &[u32],
        wildcards: &Wildcards,
        nulls: NullEquality,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys = Vec::from_iter(self.compared_keys(wildcards).cloned());
        if keys.is_empty() {
            return Ok(vec![Some(Vec::new()); rows.len()]);
        }
        let keys = take_arrays(&keys, &UInt32Array::from(rows.to_vec()), None)?;
        let converter = RowConverter::new(
            keys.iter().map(|key| SortField::new(key.data_type().clone())).collect(),
        )?;
        let can_match = keys.iter().fold(Rows::all(rows.len()), |rows, key| match nulls {
            NullEquality::NullEqualsNothing => rows.not_null(key),
            NullEquality::NullEqualsNull => rows,
        });
        let bytes = converter.convert_columns(&keys)?;
        Ok(bytes
            .iter()
            .zip(0..)
            .map(|(key, i)| can_match.contains(i).then(|| key.data().to_vec()))
            .collect())
    }
}

impl Judge {
    pub(super) fn new(
        join: &JoinParts,
        options: Arc<JudgeOptions>,
        left: RecordBatch,
    ) -> Result<Self> {
        let failures = failures_in(&left, options.sources[0].errors());
        let in_doubt = rows_in_doubt(&left, 0, join, &failures)?;
        let left = Input::new(left, 0, join, &options.sources[0], failures, in_doubt)?;
        Ok(Self { join: Arc::clone(join.plan), options, left, indexes: HashMap::new() })
    }

    pub(super) fn judge(&mut self, right: &Input) -> Result<Findings> {
        let (join, options) = (parts_of(&self.join)?, self.options.as_ref());
        let is_inner = join.join_type == JoinType::Inner;
        let tested = |side: usize| if is_inner { &options.sources[side].tested[..] } else { &[] };
        let read = [0, 1].map(|side| {
            Vec::from_iter(join.filter_columns(side).chain(tested(side).iter().copied()))
        });
        let each = match is_inner {
            true => [!tested(0).is_empty(), !tested(1).is_empty() || tested(0).is_empty()],
            false => [0, 1].map(|side| is_outer_side(join.join_type, side)),
        };
        let failed = Rows::all(right.batch.num_rows()).none();
        let mut findings = Findings { pairs: Vec::new(), failed, outer_rows: Default::default() };
        for (number, of_left) in self.left.groups.iter().enumerate() {
            for of_right in
                right.groups.iter().filter(|group| group.is_in_doubt || of_left.is_in_doubt)
            {
                let wildcards: Wildcards =
                    of_left.wildcards.iter().zip(&of_right.wildcards).map(|(l, r)| l | r).collect();
                let Index { classes, by_keys } = match self
                    .indexes
                    .entry((number, wildcards.clone()))
                {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let (mut classes, mut by_keys) = (Classes::default(), HashMap::new());
                        classes.meet(
                            &of_left.rows,
                            &self.left.traits(&of_left.rows, &wildcards, &read[0])?,
                        )?;
                        let keys =
                            self.left.key_bytes(&classes.firsts, &wildcards, join.null_equality)?;
                        for (key, class) in
                            keys.into_iter().zip(0..).filter_map(|(key, class)| Some((key?, class)))
                        {
                            by_keys.entry(key).or_insert_with(Vec::new).push(class);
                        }
                        new.insert(Index { classes: [classes, Classes::default()], by_keys })
                    }
                };
                // A class that an earlier batch had has been judged.
                let first_new = classes[1]
                    .meet(&of_right.rows, &right.traits(&of_right.rows, &wildcards, &read[1])?)?;
                let keys = right.key_bytes(
                    &classes[1].firsts[first_new..],
                    &wildcards,
                    join.null_equality,
                )?;
                let mut pairing = Pairing {
                    inputs: [&self.left, right],
                    classes,
                    filter: join.filter,
                    each,
                    each_pair: is_inner && each == [true; 2],
                    // A sound match may yet decide the outer row of a semi or anti join.
                    raises: options.raises
                        && !(0..2).any(|side| is_inner_side(join.join_type, side)),
                    waiting: Vec::new(),
                    found: Vec::new(),
                };
                for (key, class) in keys.iter().zip(first_new..) {
                    if let Some(candidates) = key.as_ref().and_then(|key| by_keys.get_mut(key)) {
                        pairing.add(candidates, class)?;
                    }
                }
                pairing.finish(is_inner, &mut findings)?;
            }
        }
        Ok(findings)
    }
}

/// Pairs of classes on their way through the filter.
struct Pairing<'a> {
    inputs: [&'a Input; 2],
    classes: &'a mut [Classes; 2],
    filter: Option<&'a JoinFilter>,
    /// For each side, whether every class that is in some pair in doubt has to be reported. One
    /// pair for a class is enough, unless `each_pair` asks for all.
    each: [bool; 2],
    each_pair: bool,
    raises: bool,
    waiting: Vec<[usize; 2]>,
    /// Each pair in doubt, and for which side it is the first.
    found: Vec<([usize; 2], [bool; 2])>,
}

impl Pairing<'_> {
    fn is_news(&self, pair: [usize; 2]) -> [bool; 2] {
        [0, 1].map(|side| {
            self.each_pair || (self.each[side] && self.classes[side].partners[pair[side]].is_none())
        })
    }

    /// Pairs the class `right` with its `candidates`, and forgets those that need no more pairs.
    fn add(&mut self, candidates: &mut Vec<usize>, right: usize) -> Result<()> {
        if !self.each[1] {
            candidates.retain(|&left| self.classes[0].partners[left].is_none());
        }
        for &left in candidates.iter() {
            match self.is_news([left, right]) {
                [false, false] if !self.each[0] => break,
                [false, false] => continue,
                _ => self.waiting.push([left, right]),
            }
            if self.waiting.len() >= PAIRS_AT_ONCE || self.filter.is_none() {
                self.decide()?;
            }
        }
        Ok(())
    }

    fn rows(&self, pair: [usize; 2]) -> [u32; 2] {
        [0, 1].map(|side| self.classes[side].firsts[pair[side]])
    }

    fn decide(&mut self) -> Result<()> {
        let pairs = std::mem::take(&mut self.waiting);
        let mut undecided = Rows::all(pairs.len());
        if let Some(filter) = self.filter.filter(|_| !pairs.is_empty()) {
            let rows = Vec::from_iter(pairs.iter().map(|&pair| self.rows(pair)));
            let columns = columns_of_pairs(self.inputs, &rows, filter.column_indices())?;
            let (value, failures) =
                by_rows(filter.expression(), &batch_of(filter.schema(), columns, rows.len())?)?;
            if self.raises {
                failures.raise()?;
            }
            undecided = Answer::read(value, &undecided)?.is_true.or(&failures.among(&undecided));
        }
        for pair in undecided.iter().map(|i| pairs[i]) {
            let (rows, is_news) = (self.rows(pair), self.is_news(pair));
            for side in [1, 0] {
                if self.raises
                    && let Some((errors, _)) = self.inputs[side].error_at(rows[side])
                {
                    return Err(column::error_at(errors, rows[side] as usize));
                }
                self.classes[side].partners[pair[side]].get_or_insert(rows[1 - side]);
            }
            self.found.extend(is_news.contains(&true).then_some((pair, is_news)));
        }
        Ok(())
    }

    fn finish(mut self, is_inner: bool, findings: &mut Findings) -> Result<()> {
        self.decide()?;
        if is_inner {
            findings.pairs.extend(self.found.iter().map(|&(pair, _)| self.rows(pair)));
            return Ok(());
        }
        let [left, right] = &*self.classes;
        if self.found.iter().any(|(_, is_news)| is_news[0]) {
            let mut partners = vec![None; left.firsts.len()];
            for (pair, _) in self.found.iter().filter(|(_, is_news)| is_news[0]) {
                partners[pair[0]] = Some(right.firsts[pair[1]]);
            }
            let pairs =
                left.members().filter_map(|(row, class)| Some([row as u32, partners[class]?]));
            findings.outer_rows[0].extend(pairs);
        }
        if self.each[1] {
            let in_doubt = right.rows_with_a_partner();
            let failed = self.inputs[1].failures.among(&in_doubt);
            if failed.count() < in_doubt.count() {
                let sound = right.members().filter(|&(row, _)| !failed.contains(row));
                let pairs =
                    sound.filter_map(|(row, class)| Some([right.partners[class]?, row as u32]));
                findings.outer_rows[1].extend(pairs);
            }
            findings.failed = findings.failed.or(&failed);
        }
        Ok(())
    }
}

/// The columns `wanted` of some `pairs` of rows.
pub(super) fn columns_of_pairs(
    inputs: [&Input; 2],
    pairs: &[[u32; 2]],
    wanted: &[ColumnIndex],
) -> Result<Vec<ArrayRef>> {
    let rows =
        [0, 1].map(|side| UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[side])));
    let column = |source: &ColumnIndex| {
        let side = usize::from(source.side == JoinSide::Right);
        Ok(take(inputs[side].batch.column(source.index), &rows[side], None)?)
    };
    wanted.iter().map(column).collect()
}
