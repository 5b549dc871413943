//! A program at work on one batch: computes common expressions and passes for the rows that need them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int32Array, RecordBatch};
use arrow::compute::{cast, filter_record_batch, take};
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, ExpressionPlacement};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{Column, Literal};

use super::columns::pieces::Pieces;
use super::paid::ReplayLog;
use super::parsed::Progress;
use super::room::{BYTES_PER_PLACE, bytes_of};
use super::rule_list::Matches;
use super::{CommonExpr, Failures, Gather, PaidCall, Program, Source, by_rows};
use crate::config::Clock;
use crate::pattern::{Findings, readable};
use crate::rows::Rows;
use crate::rows::account::Loan;
use crate::rows::meter::{Ledger, Meter};

/// An input that takes work is computed for the whole batch if it is needed for one row in this
/// many. DataFusion's own AND gathers below a fifth.
const ROWS_PER_NEEDED_ROW: usize = 4;

pub(super) struct Frame<'a> {
    pub program: &'a Program,
    pub memo: &'a mut Memo,
    /// While it evaluates by rows, those that have failed. Otherwise an error ends the evaluation,
    /// which is quicker and all that clean data needs.
    failures: Option<Failures>,
}

/// What has been worked out about one batch.
#[derive(Debug)]
pub(super) struct Memo {
    batch: RecordBatch,
    common_exprs: Vec<Known>,
    passes: Vec<(Findings, Option<Subject>)>,
    /// For each list of rules, once it has been looked up.
    pub matches: Vec<Option<Matches>>,
    pub parses: Vec<Progress>,
    is_begun: Vec<bool>,
    outputs_left: usize,
    /// About what all this takes, and what covers that while it waits for the next output.
    pub kept_bytes: usize,
    pub loan: Loan,
    pub ledger: Ledger,
    pub has_failed_input: bool,
    /// Only an operator that can wait for a call keeps one.
    pub replay_log: Option<ReplayLog>,
}

#[derive(Debug, Default)]
struct Known {
    /// What an input is in this batch. A scan may have made it a cast, a field or a literal.
    input: Option<PhysicalExprRef>,
    pieces: Pieces,
    covered: Option<Rows>,
    failures: Failures,
    bytes: usize,
    readers_left: u32,
}

/// A pass's strings, each at its row of the batch.
#[derive(Debug)]
struct Subject {
    strings: ArrayRef,
    /// The other rows hold anything.
    covered: Rows,
}

impl Memo {
    pub(super) fn new(program: &Program, batch: &RecordBatch) -> Self {
        Self {
            batch: batch.clone(),
            common_exprs: program
                .readers
                .iter()
                .map(|&readers_left| Known { readers_left, ..Known::default() })
                .collect(),
            passes: program.passes.iter().map(|_| Default::default()).collect(),
            matches: program.lists.iter().map(|_| None).collect(),
            parses: program.parses.iter().map(|_| Progress::default()).collect(),
            is_begun: vec![false; program.outputs.len()],
            outputs_left: program.outputs.len(),
            kept_bytes: 0,
            loan: Loan::default(),
            ledger: Ledger::default(),
            has_failed_input: false,
            replay_log: None,
        }
    }

    /// Whether this is the same batch, read in the same way, and `output` has yet to see it. The
    /// memo holds its columns, so no others can be at their addresses.
    pub(super) fn serves<'e>(
        &self,
        batch: &RecordBatch,
        output: usize,
        mut inputs: impl Iterator<Item = (usize, &'e PhysicalExprRef)>,
    ) -> bool {
        let (ours, theirs) = (self.batch.columns(), batch.columns());
        !self.is_begun[output]
            && (self.batch.num_rows(), ours.len()) == (batch.num_rows(), theirs.len())
            && ours.iter().zip(theirs).all(|(ours, theirs)| Arc::ptr_eq(ours, theirs))
            && inputs.all(|(common_expr, input)| {
                self.common_exprs[common_expr].input.as_ref().is_none_or(|i| i.eq(input))
            })
    }

    pub(super) fn begin<'e>(
        &mut self,
        output: usize,
        inputs: impl Iterator<Item = (usize, &'e PhysicalExprRef)>,
    ) {
        (self.is_begun[output], self.has_failed_input) = (true, false);
        self.outputs_left -= 1;
        for (common_expr, input) in inputs {
            self.common_exprs[common_expr].input.get_or_insert_with(|| Arc::clone(input));
        }
    }

    /// Notes that one reader is done with these `values`, and drops those that have no other.
    pub(super) fn release(&mut self, values: &[usize]) {
        for &value in values {
            let known = &mut self.common_exprs[value];
            known.readers_left = known.readers_left.saturating_sub(1);
            if known.readers_left == 0 {
                self.kept_bytes -= std::mem::take(known).bytes;
            }
        }
    }

    pub(super) fn is_finished(&self) -> bool {
        self.outputs_left == 0
    }
}

impl<'a> Frame<'a> {
    pub(super) fn new(program: &'a Program, memo: &'a mut Memo) -> Self {
        Self { program, memo, failures: None }
    }

    pub(super) fn is_by_rows(&self) -> bool {
        self.failures.is_some()
    }

    /// Runs `evaluate`, by rows or not. Its failures are the caller's to clear or to pass on.
    #[inline]
    pub(super) fn scope<T>(
        &mut self,
        is_by_rows: bool,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Failures)> {
        let outer = std::mem::replace(&mut self.failures, is_by_rows.then(Failures::default));
        let result = evaluate(self);
        let failures = std::mem::replace(&mut self.failures, outer);
        Ok((result?, failures.unwrap_or_default()))
    }

    /// Passes `failures` on to the nearest scope that is by rows, or else raises the first.
    #[inline]
    pub(super) fn fail(&mut self, failures: Failures) -> Result<()> {
        match &mut self.failures {
            _ if failures.is_empty() => {}
            Some(so_far) => so_far.add(failures),
            None => failures.raise()?,
        }
        Ok(())
    }

    /// Passes on what is known to have failed of `common_expr` on `rows`.
    fn fail_like(&mut self, common_expr: usize, rows: &Rows) -> Result<()> {
        self.fail(self.memo.common_exprs[common_expr].failures.clone().within(rows))
    }

    pub(super) fn clock(&self) -> &'a Clock {
        self.program.options.clock()
    }

    /// Runs `evaluate`, and adds `rows` and its time to `meter`, without the work that it shares.
    pub(super) fn metered<T>(
        &mut self,
        meter: &Meter,
        rows: usize,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (start, before) = (self.clock().now(), self.memo.ledger);
        let result = evaluate(self)?;
        meter.add(rows, self.memo.ledger.own_time(before, self.clock().since(start)));
        Ok(result)
    }

    /// The values of `common_exprs` on `rows` alone.
    pub(super) fn read(
        &mut self,
        common_exprs: &[usize],
        rows: &Rows,
    ) -> Result<Vec<ColumnarValue>> {
        let mut gather = Gather::new(rows, common_exprs.len());
        let mut read = |&common_expr: &usize| {
            let CommonExpr { source, field, .. } = &self.program.common_exprs[common_expr];
            if let Source::Step(value) = source {
                return value.evaluate(self, rows);
            }
            // DataFusion puts a literal in place of a column that it finds to be constant.
            let input = self.memo.common_exprs[common_expr].input.as_ref();
            if let Some(literal) = input.and_then(|input| input.downcast_ref::<Literal>()) {
                return literal.value().cast_to(field.data_type()).map(Into::into);
            }
            let pieces = self.fill(common_expr, rows)?;
            let column = match pieces.whole() {
                Some(column) => gather.of(column),
                None => pieces.select(rows),
            };
            column.map(Into::into)
        };
        common_exprs.iter().map(&mut read).collect()
    }

    /// The whole column of an input, if that is what it takes to have `rows` of it.
    pub(super) fn whole(&mut self, common_expr: usize, rows: &Rows) -> Result<Option<ArrayRef>> {
        Ok(self.fill(common_expr, rows)?.whole().cloned())
    }

    /// A column as long as the batch, with the values of `common_expr` at `rows` and any at the others.
    pub(super) fn in_place(&mut self, common_expr: usize, rows: &Rows) -> Result<ArrayRef> {
        self.fill(common_expr, rows)?.in_place(rows.batch_len())
    }

    /// Computes what `common_expr` still lacks of `rows`.
    fn fill(&mut self, common_expr: usize, rows: &Rows) -> Result<&mut Pieces> {
        let source = &self.program.common_exprs[common_expr].source;
        let covered = self.memo.common_exprs[common_expr].covered.as_ref();
        if !covered.is_some_and(|covered| rows.is_within(covered)) {
            let missing = covered.map_or_else(|| rows.clone(), |covered| rows.without(covered));
            let ((computed, array), failures) =
                self.scope(self.is_by_rows(), |frame| frame.compute(common_expr, missing))?;
            let known = &mut self.memo.common_exprs[common_expr];
            known.failures.add(failures.in_rule(self.program.common_exprs[common_expr].rule.get()));
            if !matches!(source, Source::Input(_)) {
                let has_places = known.covered.is_none() && !computed.is_all();
                let bytes =
                    bytes_of(&array) + usize::from(has_places) * BYTES_PER_PLACE * rows.batch_len();
                known.bytes += bytes;
                self.memo.kept_bytes += bytes;
            }
            known.covered =
                Some(known.covered.as_ref().map_or(computed.clone(), |c| c.or(&computed)));
            known.pieces.add(computed, array);
        }
        if let Source::Shared { meter, .. } | Source::Paid(PaidCall { bill: meter, .. }) = source {
            self.memo.ledger.charge(meter, rows.count());
        }
        self.fail_like(common_expr, rows)?;
        Ok(&mut self.memo.common_exprs[common_expr].pieces)
    }

    /// The values of `common_expr` on `rows` or more.
    fn compute(&mut self, common_expr: usize, rows: Rows) -> Result<(Rows, ArrayRef)> {
        match &self.program.common_exprs[common_expr].source {
            Source::Shared { value, meter } => {
                let (start, before) = (self.clock().now(), self.memo.ledger);
                let array = value.evaluate(self, &rows)?.into_array(rows.count())?;
                let elapsed = self.memo.ledger.own_time(before, self.clock().since(start));
                meter.add(rows.count(), elapsed);
                self.memo.ledger.set_aside(elapsed);
                Ok((rows, array))
            }
            Source::Paid(call) => {
                call.evaluate(common_expr, self, &rows).map(|array| (rows, array))
            }
            _ => {
                let input = self.input(common_expr, rows);
                self.memo.has_failed_input |= !matches!(&input, Ok((.., f)) if f.is_empty());
                let (rows, array, failures) = input?;
                self.fail(failures.spread_over(&rows)).map(|()| (rows, array))
            }
        }
    }

    /// An input's values on `needed` or more rows, and the failures among those.
    fn input(&self, common_expr: usize, needed: Rows) -> Result<(Rows, ArrayRef, Failures)> {
        let (batch, known) = (&self.memo.batch, &self.memo.common_exprs[common_expr]);
        let Some(input) = &known.input else {
            return internal_err!("common expression {common_expr} is no input");
        };
        let evaluate = |batch: &RecordBatch, rows: Rows| {
            let (value, failures) = match self.is_by_rows() && !input.is::<Column>() {
                true => by_rows(input, batch)?,
                false => (input.evaluate(batch)?, Failures::default()),
            };
            let array = value.into_array(batch.num_rows())?;
            // A scan may put a literal of a related type in place of a column.
            let data_type = self.program.common_exprs[common_expr].field.data_type();
            let is_typed = array.data_type() == data_type;
            Ok((rows, if is_typed { array } else { cast(&array, data_type)? }, failures))
        };
        let is_free = input.placement() != ExpressionPlacement::KeepInPlace;
        let is_much = needed.count() * ROWS_PER_NEEDED_ROW >= needed.batch_len();
        if known.covered.is_none()
            && self.program.common_exprs[common_expr].is_trivial
            && (is_free || is_much)
        {
            match evaluate(batch, Rows::all(batch.num_rows())) {
                Err(_) if !needed.is_all() => {}
                whole => return whole,
            }
        }
        evaluate(&filter_record_batch(batch, &needed.to_mask())?, needed)
    }

    /// Those of `rows` whose string matches any of the `patterns` of `pass`. It reports as a [`PatternSet`](crate::pattern::PatternSet) does.
    pub(super) fn matching(
        &mut self,
        pass: usize,
        patterns: &[usize],
        rows: &Rows,
        report: impl FnMut(usize, usize),
    ) -> Result<Rows> {
        if self.rules_out(pass, patterns, rows) {
            self.memo.ledger.charge(&self.program.passes[pass].patterns.passes, rows.count());
            return self.fail_like(self.program.passes[pass].subject, rows).map(|()| rows.none());
        }
        let strings = self.strings(pass, rows)?;
        let Memo { passes, ledger, kept_bytes, .. } = &mut *self.memo;
        let (set, findings) = (&self.program.passes[pass].patterns, &mut passes[pass].0);
        let before = findings.bytes(rows.batch_len());
        let matching = set.matching(patterns, &strings, rows, findings, ledger, report);
        *kept_bytes += findings.bytes(rows.batch_len()).saturating_sub(before);
        matching
    }

    /// Whether it is already known that none of them does.
    pub(super) fn rules_out(&self, pass: usize, patterns: &[usize], rows: &Rows) -> bool {
        self.program.passes[pass].patterns.rules_out(patterns, rows, &self.memo.passes[pass].0)
    }

    /// The subject of `pass` as a column that is right on `rows`.
    pub(super) fn strings(&mut self, pass: usize, rows: &Rows) -> Result<ArrayRef> {
        let common_expr = self.program.passes[pass].subject;
        self.fill(common_expr, rows)?;
        let (Known { pieces, covered, .. }, subject) =
            (&mut self.memo.common_exprs[common_expr], &mut self.memo.passes[pass].1);
        if let Some(subject) = subject.as_ref().filter(|subject| rows.is_within(&subject.covered)) {
            return Ok(Arc::clone(&subject.strings));
        }
        let covered = covered.as_ref().unwrap_or(rows).clone();
        let strings = spread(pieces.select(&covered)?, &covered)?;
        *subject = Some(Subject { strings: Arc::clone(&strings), covered });
        Ok(strings)
    }
}

/// Puts `strings` at their `rows` without copying any, in a type that the patterns can read.
fn spread(strings: ArrayRef, rows: &Rows) -> Result<ArrayRef> {
    let strings = readable(strings)?;
    if rows.is_all() {
        return Ok(strings);
    }
    let mut positions = vec![0; rows.batch_len()];
    rows.iter().zip(0..).for_each(|(row, position)| positions[row] = position);
    let views = if strings.data_type().is_string() {
        cast(&strings, &DataType::Utf8View)?
    } else {
        strings
    };
    Ok(take(&views, &Int32Array::from(positions), None)?)
}
