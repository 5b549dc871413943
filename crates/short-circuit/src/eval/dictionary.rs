//! Evaluates an argument once per dictionary value in use, as Velox and Trino do.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, PrimitiveArray, UInt64Array,
    downcast_dictionary_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use parking_lot::Mutex;

use super::{Answer, Rows};
use crate::learn::Traits;

/// A verdict takes a byte per value to set up, which a few rows cannot earn back from a
/// dictionary many times their number.
const MAX_VALUES_PER_ROW: usize = 64;

/// With this many rows for each value, judging them all costs less than finding those in use.
const ROWS_PER_VALUE_TO_TAKE_ALL: usize = 16;

/// Each partition reads its own dictionary. This bounds the memory kept alive for them.
const MAX_REMEMBERED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Unknown,
    Wanted,
    True,
    False,
    Null,
}

/// What is known about one dictionary.
#[derive(Debug)]
struct Verdicts {
    /// Holding the values keeps their address from being reused by other values.
    values: ArrayRef,
    /// One for each value, and a last one for the NULL key.
    verdicts: Vec<Verdict>,
}

/// The verdicts of one argument, kept while its dictionaries stay the same.
#[derive(Debug)]
pub(crate) struct ValueCache {
    remembered: Mutex<Vec<Verdicts>>,
    /// Whether nobody could tell that the argument saw a value that no row uses.
    may_see_unused: bool,
}

impl ValueCache {
    pub(crate) fn new(traits: Traits) -> Self {
        Self {
            remembered: Mutex::default(),
            may_see_unused: traits.is_safe() && !traits.user_defined,
        }
    }

    /// Answers on `rows`, calling `evaluate` on a small dictionary array of the values not yet
    /// judged. `None` if going row by row is cheaper.
    pub(crate) fn answer(
        &self,
        column: &dyn Array,
        rows: &Rows,
        evaluate: &dyn Fn(ArrayRef) -> Result<BooleanArray>,
    ) -> Result<Option<Answer>> {
        downcast_dictionary_array!(
            column => {
                let Some(mut known) = self.recall(column.values(), rows.count()) else {
                    return Ok(None);
                };
                let takes_all = self.may_see_unused
                    && column.values().len() * ROWS_PER_VALUE_TO_TAKE_ALL <= rows.count();
                let answer = known.answer(column, rows, takes_all, evaluate)?;
                self.remember(known);
                Ok(Some(answer))
            }
            other => internal_err!("{other} is not a dictionary"),
        )
    }

    fn recall(&self, values: &ArrayRef, row_count: usize) -> Option<Verdicts> {
        let data = values.to_data();
        let mut remembered = self.remembered.lock();
        if let Some(i) = remembered.iter().position(|known| known.values.to_data().ptr_eq(&data)) {
            return Some(remembered.remove(i));
        }
        drop(remembered);
        (values.len() <= row_count * MAX_VALUES_PER_ROW).then(|| Verdicts {
            values: Arc::clone(values),
            verdicts: vec![Verdict::Unknown; values.len() + 1],
        })
    }

    fn remember(&self, known: Verdicts) {
        let mut remembered = self.remembered.lock();
        // Values that nobody else holds will not come again.
        remembered.retain(|known| Arc::strong_count(&known.values) > 1);
        if remembered.len() == MAX_REMEMBERED {
            remembered.remove(0);
        }
        remembered.push(known);
    }
}

impl Verdicts {
    fn answer<K: ArrowDictionaryKeyType>(
        &mut self,
        column: &DictionaryArray<K>,
        rows: &Rows,
        takes_all: bool,
        evaluate: &dyn Fn(ArrayRef) -> Result<BooleanArray>,
    ) -> Result<Answer> {
        let (keys, null_slot) = (column.keys(), self.values.len());
        let slot =
            |row: usize| if keys.is_null(row) { null_slot } else { keys.value(row).as_usize() };

        let mut wanted = Vec::new();
        let mut want = |slot: usize| {
            if self.verdicts[slot] == Verdict::Unknown {
                self.verdicts[slot] = Verdict::Wanted;
                wanted.push(slot);
            }
        };
        if takes_all {
            (0..null_slot + usize::from(keys.null_count() > 0)).for_each(want);
        } else {
            rows.for_each(|row| want(slot(row)));
        }
        if !wanted.is_empty() {
            // The NULL key goes last, so that the other keys count up from zero.
            wanted.sort_unstable();
            let verdicts = evaluate(self.dictionary_of::<K>(&wanted)?)?;
            for (&slot, verdict) in wanted.iter().zip(&verdicts) {
                self.verdicts[slot] = match verdict {
                    Some(true) => Verdict::True,
                    Some(false) => Verdict::False,
                    None => Verdict::Null,
                };
            }
        }

        let rows_with = |verdict| {
            // Looking every key up has no branches to mispredict.
            if keys.null_count() == 0 && rows.count() * 4 > rows.batch_len() {
                let (keys, verdicts) = (&keys.values()[..], &self.verdicts[..]);
                let has_verdict = |row: usize| verdicts[keys[row].as_usize()] == verdict;
                return rows.and_bits(&BooleanBuffer::collect_bool(keys.len(), has_verdict));
            }
            rows.filter(|row| self.verdicts[slot(row)] == verdict)
        };
        let may_be_null =
            self.verdicts.len() > rows.count() || self.verdicts.contains(&Verdict::Null);
        Ok(Answer {
            is_true: rows_with(Verdict::True),
            is_null: if may_be_null { rows_with(Verdict::Null) } else { rows.none() },
        })
    }

    /// One row for each of `slots`, in a dictionary that holds no other value.
    fn dictionary_of<K: ArrowDictionaryKeyType>(&self, slots: &[usize]) -> Result<ArrayRef> {
        let in_values = slots.iter().filter(|&&slot| slot < self.values.len());
        let values = take(
            &self.values,
            &UInt64Array::from_iter_values(in_values.map(|&slot| slot as u64)),
            None,
        )?;
        let keys = (0..slots.len()).map(|i| match i < values.len() {
            true => K::Native::from_usize(i)
                .map(Some)
                .ok_or_else(|| internal_datafusion_err!("key overflow")),
            false => Ok(None),
        });
        let keys: PrimitiveArray<K> = keys.collect::<Result<_>>()?;
        Ok(Arc::new(DictionaryArray::try_new(keys, values)?))
    }
}
