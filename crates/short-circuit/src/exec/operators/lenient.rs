//! A join's filter that does not raise, and the rows of an outer, semi, anti or mark join's outer side that
//! are in some pair that is in doubt.
//!
//! That may turn out while the stock join holds the row, or inside its filter. So each row gets a number
//! on its way in, and is looked up on its way out.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, UInt64Type};
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use parking_lot::Mutex;

use crate::eval::{Answer, by_rows, column};
use crate::rows::Rows;

/// A row's number is that of its batch, followed by this many bits for its position there.
const POSITION_BITS: u32 = 32;

#[derive(Debug, Default)]
pub(super) struct Doubts {
    batches: AtomicU64,
    known: Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    texts: Vec<Box<str>>,
    /// For the rows of each batch, one more than the position of their text, or 0.
    rows: Vec<Vec<u32>>,
}

fn place(number: u64) -> (usize, usize) {
    ((number >> POSITION_BITS) as usize, (number & ((1 << POSITION_BITS) - 1)) as usize)
}

impl Doubts {
    /// The numbers of a new batch of `len` rows.
    pub(super) fn numbers(&self, len: usize) -> ArrayRef {
        let first = self.batches.fetch_add(1, Relaxed) << POSITION_BITS;
        Arc::new(UInt64Array::from_iter_values(first..first + len as u64))
    }

    /// Notes an error for each of some `rows`, which are positions in the column `numbers`.
    pub(super) fn add<'t>(&self, numbers: &ArrayRef, rows: impl Iterator<Item = (usize, &'t str)>) {
        let (numbers, mut known) = (numbers.as_primitive::<UInt64Type>(), self.known.lock());
        let (Known { texts, rows: batches }, mut last) = (&mut *known, None);
        for (row, text) in rows {
            if !last.replace(text).is_some_and(|last| std::ptr::eq(last, text)) {
                texts.push(text.into());
            }
            let (batch, position) = place(numbers.value(row));
            if batches.len() <= batch {
                batches.resize(batch + 1, Vec::new());
            }
            let rows = &mut batches[batch];
            if rows.len() <= position {
                rows.resize((position + 1).next_power_of_two(), 0);
            }
            rows[position] = texts.len() as u32;
        }
    }

    /// The error column for the rows that have these `numbers`.
    pub(super) fn of(&self, numbers: &UInt64Array) -> ArrayRef {
        let known = self.known.lock();
        if known.texts.is_empty() {
            return column::without_errors(numbers.len());
        }
        let text_of = |number: u64| {
            let (batch, position) = place(number);
            Some(
                known.texts[known.rows.get(batch)?.get(position)?.checked_sub(1)? as usize]
                    .as_ref(),
            )
        };
        let mut errors = column::Builder::new(numbers.len());
        errors
            .extend((0..).zip(numbers).filter_map(|(row, number)| Some((row, text_of(number?)?))));
        errors.finish()
    }
}

/// A join's filter that does not raise. It stands only in a join that is running.
#[derive(Debug, Clone)]
pub(super) struct LenientFilter {
    pub condition: PhysicalExprRef,
    /// Whether a pair on which it fails counts as a match.
    pub passes: bool,
    /// Its columns with the numbers of the rows that are then in doubt. Where one is NULL, a merge join has
    /// padded a row that has no partner, and a failure does not count.
    pub numbers: Vec<PhysicalExprRef>,
    pub doubts: Arc<Doubts>,
    pub has_failed: Arc<AtomicBool>,
}

impl PhysicalExpr for LenientFilter {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("condition", DataType::Boolean, true)))
    }

    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        let ((value, failures), all) =
            (by_rows(&self.condition, pairs)?, Rows::all(pairs.num_rows()));
        if failures.is_empty() {
            return Ok(value);
        }
        self.has_failed.store(true, Relaxed);
        let numbers =
            self.numbers.iter().map(|column| column.evaluate(pairs)?.into_array(all.count()));
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        let failed =
            numbers.iter().fold(failures.among(&all), |rows, column| rows.not_null(column));
        if !numbers.is_empty() {
            let errors = failures.to_column(all.count());
            let texts =
                || failed.iter().filter_map(|pair| Some((pair, column::text_at(&errors, pair)?)));
            numbers.iter().for_each(|column| self.doubts.add(column, texts()));
        }
        let is_true = Answer::read(value, &all)?.is_true;
        let matches = if self.passes { is_true.or(&failed) } else { is_true.without(&failed) };
        Ok(ColumnarValue::Array(Arc::new(matches.to_mask())))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        [&self.condition].into_iter().chain(&self.numbers).collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self {
            condition: children.remove(0),
            numbers: children,
            ..Self::clone(&self)
        }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.condition.fmt_sql(f)
    }
}

impl Display for LenientFilter {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.condition.fmt(f)
    }
}

impl PartialEq for LenientFilter {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for LenientFilter {}

impl Hash for LenientFilter {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.condition.hash(state);
    }
}
