//! Some pairs of a rule and a row, in the form that is quickest to read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use arrow::compute::take;
use datafusion::common::{JoinSide, Result, ScalarValue};
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion_expr::ColumnarValue;

use super::side::Side;
use crate::eval::Gather;
use crate::exec::profile::joins::TableTally;
use crate::rows::Rows;

pub(super) struct Block {
    /// Of the rules, and of the rows.
    pub picks: [Pick; 2],
    pub len: usize,
}

/// The row of one input in each pair.
#[derive(Clone)]
pub(super) enum Pick {
    One(u32),
    Run(Range<u32>),
    /// In the output, a NULL stands for the padding of an outer join.
    Each(UInt32Array),
}

impl Block {
    pub(super) fn of(pairs: &[[u32; 2]]) -> Self {
        let picks = [0, 1].map(|side| {
            Pick::Each(UInt32Array::from_iter_values(pairs.iter().map(|pair| pair[side])))
        });
        Self { picks, len: pairs.len() }
    }

    /// The columns `wanted` of those of its pairs that are `kept`.
    pub(super) fn columns(
        &self,
        wanted: &[ColumnIndex],
        kept: &Rows,
        sides: [&Side; 2],
    ) -> Result<Vec<ArrayRef>> {
        let (mut gather, mut picks) = (Gather::new(kept, wanted.len()), [None, None]);
        let column = |source: &ColumnIndex| {
            let side = usize::from(source.side == JoinSide::Right);
            let column = sides[side].batch.column(source.index);
            let rows = match (&self.picks[side], &mut picks[side]) {
                (Pick::Run(rows), _) => {
                    return gather.of(&column.slice(rows.start as usize, rows.len()));
                }
                (Pick::One(row), _) if column.data_type().is_primitive() => {
                    return ScalarValue::try_from_array(column, *row as usize)?
                        .to_array_of_size(kept.count());
                }
                (_, Some(rows)) => rows,
                (Pick::One(row), none) => {
                    none.insert(Arc::new(UInt32Array::from_value(*row, kept.count())) as ArrayRef)
                }
                (Pick::Each(rows), none) => none.insert(gather.of(&(Arc::new(rows.clone()) as _))?),
            };
            Ok(take(column, rows, None)?)
        };
        wanted.iter().map(column).collect()
    }
}

impl Pick {
    pub(super) fn of(&self, column: &ArrayRef) -> Result<ColumnarValue> {
        Ok(match self {
            Self::One(row) => ScalarValue::try_from_array(column, *row as usize)?.into(),
            Self::Run(rows) => column.slice(rows.start as usize, rows.len()).into(),
            Self::Each(rows) => take(column, rows, None)?.into(),
        })
    }

    pub(super) fn numbers(&self, side: &Side) -> ColumnarValue {
        let numbers = match self {
            Self::One(row) => return ScalarValue::from(side.number_of(*row)).into(),
            Self::Run(rows) => {
                UInt64Array::from_iter_values(rows.clone().map(|row| side.number_of(row)))
            }
            Self::Each(rows) => rows.unary(|row| side.number_of(row)),
        };
        ColumnarValue::Array(Arc::new(numbers))
    }

    /// Counts these `pairs` as matches of its rows, which are rules.
    pub(super) fn count(&self, pairs: &Rows, tally: &TableTally) {
        match self {
            Self::One(rule) => tally.add_matches([(*rule, pairs.count())].into_iter()),
            Self::Run(rules) => {
                tally.add_matches(pairs.iter().map(|pair| (rules.start + pair as u32, 1)))
            }
            Self::Each(rules) if pairs.count() == rules.len() => {
                tally.add_matches(rules.values().iter().map(|&rule| (rule, 1)))
            }
            Self::Each(rules) => tally.add_matches(pairs.iter().map(|pair| (rules.value(pair), 1))),
        }
    }

    /// Notes that its rows in these `pairs` have a partner.
    pub(super) fn mark(&self, pairs: &Rows, matched: &Matched) {
        match self {
            Self::One(row) => matched.extend(pairs.iter().take(1).map(|_| *row)),
            Self::Run(rows) => matched.extend(pairs.iter().map(|pair| rows.start + pair as u32)),
            Self::Each(rows) => matched.extend(pairs.iter().map(|pair| rows.value(pair))),
        }
    }
}

/// Which rows of an input have a partner. All partitions may add to it.
#[derive(Debug)]
pub(super) struct Matched {
    rows: Vec<AtomicBool>,
    count: AtomicUsize,
}

impl Matched {
    pub(super) fn none(len: usize) -> Self {
        Self {
            rows: (0..len).map(|_| AtomicBool::new(false)).collect(),
            count: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(super) fn contains(&self, row: u32) -> bool {
        self.rows[row as usize].load(Relaxed)
    }

    pub(super) fn extend(&self, rows: impl Iterator<Item = u32>) {
        let new =
            rows.filter(|&row| !self.contains(row) && !self.rows[row as usize].swap(true, Relaxed));
        self.count.fetch_add(new.count(), Relaxed);
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed)
    }
}
