//! The rows of one input that are being joined, with the *parts* of the condition that read only them.
//!
//! A part is computed for a row when it is first needed, and kept. An expression sees nothing but a batch of
//! pairs, so it finds a part by the pair's *numbers*, each of which names a [`Side`] and a row of it.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::UInt64Type;
use datafusion::common::{HashMap, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use crate::eval::{Failures, by_rows, column};
use crate::exec::profile::joins::TableTally;
use crate::index::{Operand, Operands};
use crate::pattern::{Case, PatternTable, Spelling};
use crate::rows::Rows;

/// The first input holds the rules, and the second the rows.
pub(super) const RULES: usize = 0;
pub(super) const ROWS: usize = 1;

/// A part's values are copied into one array while that has fewer than this many. Arrow picks from one
/// array much faster than from several.
const SMALL_PIECE: usize = 1 << 16;

#[derive(Debug)]
pub(super) struct Parts {
    pub each: [Vec<Part>; 2],
    pub patterns: Vec<PatternColumn>,
    pub sides: Arc<Sides>,
}

#[derive(Debug)]
pub(super) struct Part {
    pub written: PhysicalExprRef,
    /// It reads a batch of these `columns` of its input. `None` if it is just the one.
    pub compiled: Option<PhysicalExprRef>,
    pub columns: Vec<usize>,
    pub is_costly: bool,
}

/// A part of the rules whose values are patterns.
#[derive(Debug, PartialEq)]
pub(super) struct PatternColumn {
    pub part: usize,
    pub spelling: Spelling,
    pub conversion: Option<Case>,
}

/// All that are in use, in any partition and any run of the plan.
#[derive(Debug, Default)]
pub(super) struct Sides {
    by_number: Mutex<HashMap<u32, Weak<Side>>>,
    next_number: AtomicU32,
}

#[derive(Debug)]
pub(super) struct Side {
    pub batch: RecordBatch,
    input: usize,
    number: u32,
    parts: Arc<Parts>,
    known: Vec<Mutex<Known>>,
    patterns: OnceLock<Option<Vec<PatternTable>>>,
    kept: Option<Kept>,
}

/// What the rules have and a batch of rows has not, since that is soon gone.
#[derive(Debug)]
pub(super) struct Kept {
    pub reservation: MemoryReservation,
    pub tally: Arc<TableTally>,
}

/// What has been computed of one part.
#[derive(Debug, Default)]
struct Known {
    /// For each row, one more than its position among all the values of `pieces`, or 0.
    places: Vec<u32>,
    pieces: Vec<ArrayRef>,
    len: u32,
    /// By row.
    errors: HashMap<u32, Arc<str>>,
}

impl Sides {
    /// The side that `numbers` are of, and their rows there. A scalar gives one.
    pub(super) fn find(&self, numbers: &ColumnarValue) -> Result<(Arc<Side>, Vec<u32>)> {
        let numbers = numbers.clone().into_array(1)?;
        let numbers = numbers.as_primitive::<UInt64Type>().values();
        let side = numbers.first().and_then(|number| {
            self.by_number.lock().get(&((number >> u32::BITS) as u32))?.upgrade()
        });
        let side = side.ok_or_else(|| internal_datafusion_err!("a pair has outlived its rows"))?;
        Ok((side, numbers.iter().map(|&number| number as u32).collect()))
    }
}

impl Side {
    pub(super) fn new(
        batch: RecordBatch,
        input: usize,
        parts: &Arc<Parts>,
        kept: Option<Kept>,
    ) -> Arc<Self> {
        let (number, known) = (
            parts.sides.next_number.fetch_add(1, Relaxed),
            parts.each[input].iter().map(|_| Mutex::default()).collect(),
        );
        let side = Arc::new(Self {
            batch,
            input,
            number,
            parts: Arc::clone(parts),
            known,
            patterns: OnceLock::new(),
            kept,
        });
        parts.sides.by_number.lock().insert(number, Arc::downgrade(&side));
        side
    }

    pub(super) fn number_of(&self, row: u32) -> u64 {
        u64::from(self.number) << u32::BITS | u64::from(row)
    }

    pub(super) fn try_reserve(&self, bytes: usize) -> bool {
        self.kept.as_ref().is_none_or(|kept| kept.reservation.try_grow(bytes).is_ok())
    }

    pub(super) fn tally(&self) -> Option<&TableTally> {
        self.kept.as_ref().map(|kept| kept.tally.as_ref())
    }

    /// The values of `part` on `rows`, which may repeat.
    pub(super) fn values(&self, part: usize, rows: &[u32]) -> Result<(ArrayRef, Failures)> {
        let Part { compiled, columns, .. } = &self.parts.each[self.input][part];
        let Some(compiled) = compiled else {
            return Ok((
                picked(self.batch.column(columns[0]), rows.to_vec())?,
                Failures::default(),
            ));
        };
        // It stays locked, so that no other partition computes the same rows.
        let mut known = self.known[part].lock();
        let missing = known.claim(rows, self.batch.num_rows());
        if !missing.is_empty() {
            let (values, failures) = self
                .compute(compiled, columns, &missing)
                .inspect_err(|_| known.give_back(&missing))?;
            known.add(&missing, values, &failures)?;
        }
        known.select(rows)
    }

    fn compute(
        &self,
        part: &PhysicalExprRef,
        columns: &[usize],
        rows: &[u32],
    ) -> Result<(ArrayRef, Failures)> {
        let read = self.batch.project(columns)?;
        let columns = read
            .columns()
            .iter()
            .map(|column| picked(column, rows.to_vec()))
            .collect::<Result<_>>()?;
        let (values, failures) = by_rows(part, &RecordBatch::try_new(read.schema(), columns)?)?;
        let values = values.into_array(rows.len())?;
        if let Some(Kept { reservation, .. }) = &self.kept {
            reservation.try_grow(values.to_data().get_slice_memory_size()? + size_of_val(rows))?;
        }
        Ok((values, failures))
    }

    /// Reads the patterns of all rules, and says whether the pool has room for them.
    pub(super) fn prepare_patterns(&self) -> Result<bool> {
        if self.patterns.get().is_none() {
            let tables =
                self.parts.patterns.iter().map(|PatternColumn { part, spelling, conversion }| {
                    let texts = self.operand(*part, 0..self.len())?.values;
                    PatternTable::new(&texts, spelling, *conversion, |bytes| {
                        self.try_reserve(bytes)
                    })
                });
            let _set_by_another_partition = self.patterns.set(tables.collect::<Result<_>>()?);
        }
        Ok(self.patterns.get().is_some_and(Option::is_some))
    }

    /// The failures of the part that holds the patterns of `table`, on these `rules`.
    pub(super) fn failures_of_patterns(&self, table: usize, rules: &[u32]) -> Failures {
        self.known[self.parts.patterns[table].part].lock().failures(rules)
    }
}

impl Operands for Side {
    fn len(&self) -> usize {
        self.batch.num_rows()
    }

    fn operand(&self, part: usize, rows: Range<usize>) -> Result<Operand> {
        let (values, failures) = match &self.parts.each[self.input][part] {
            Part { compiled: None, columns, .. } => {
                (self.batch.column(columns[0]).slice(rows.start, rows.len()), Failures::default())
            }
            _ => self.values(part, &Vec::from_iter(rows.start as u32..rows.end as u32))?,
        };
        Ok(Operand { failed: failures.among(&Rows::all(rows.len())), values })
    }

    fn patterns(&self, table: usize) -> Result<&PatternTable> {
        let tables = self.patterns.get().and_then(Option::as_ref);
        tables
            .map(|tables| &tables[table])
            .ok_or_else(|| internal_datafusion_err!("the rules' patterns have not been read"))
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.parts.sides.by_number.lock().remove(&self.number);
    }
}

impl Known {
    /// Gives a place to each of `rows` that has none, and returns those.
    fn claim(&mut self, rows: &[u32], batch_len: usize) -> Vec<u32> {
        self.places.resize(batch_len, 0);
        if self.len as usize == batch_len {
            return Vec::new();
        }
        let is_new = |&row: &u32| {
            let is_new = self.places[row as usize] == 0;
            if is_new {
                self.len += 1;
                self.places[row as usize] = self.len;
            }
            is_new
        };
        rows.iter().copied().filter(is_new).collect()
    }

    fn give_back(&mut self, rows: &[u32]) {
        rows.iter().for_each(|&row| self.places[row as usize] = 0);
        self.len -= rows.len() as u32;
    }

    fn add(&mut self, rows: &[u32], mut values: ArrayRef, failures: &Failures) -> Result<()> {
        let errors = failures.to_column(rows.len());
        for position in failures.among(&Rows::all(rows.len())).iter() {
            self.errors.insert(
                rows[position],
                column::text_at(&errors, position).unwrap_or_default().into(),
            );
        }
        while let Some(last) =
            self.pieces.pop_if(|last| last.len() < SMALL_PIECE.max(2 * values.len()))
        {
            values = concat(&[&last, &values])?;
        }
        self.pieces.push(values);
        Ok(())
    }

    fn select(&self, rows: &[u32]) -> Result<(ArrayRef, Failures)> {
        let positions = rows.iter().map(|&row| self.places[row as usize] - 1);
        let values = match &self.pieces[..] {
            [only] => picked(only, positions.collect())?,
            pieces => {
                // They halve in size, so there are few.
                let place = |mut position: usize| {
                    let piece = pieces.iter().position(|piece| {
                        position.checked_sub(piece.len()).map(|rest| position = rest).is_none()
                    });
                    (piece.unwrap_or_default(), position)
                };
                let places = Vec::from_iter(positions.map(|position| place(position as usize)));
                interleave(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)), &places)?
            }
        };
        Ok((values, self.failures(rows)))
    }

    fn failures(&self, rows: &[u32]) -> Failures {
        if self.errors.is_empty() {
            return Failures::default();
        }
        let mut errors = column::Builder::new(rows.len());
        errors.extend(
            rows.iter()
                .enumerate()
                .filter_map(|(position, row)| Some((position, self.errors.get(row)?.as_ref()))),
        );
        Failures::of_column(&errors.finish())
    }
}

/// The `rows` of `column`, without a copy if they follow each other.
fn picked(column: &ArrayRef, rows: Vec<u32>) -> Result<ArrayRef> {
    let first = rows.first().copied().unwrap_or_default();
    match rows.iter().zip(first..).fold(true, |is_a_run, (&row, next)| is_a_run & (row == next)) {
        true => Ok(column.slice(first as usize, rows.len())),
        false => Ok(take(column, &UInt32Array::from(rows), None)?),
    }
}
