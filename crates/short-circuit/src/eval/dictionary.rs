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

/// A truth takes a byte per value to set up, which a few rows cannot earn back from a
/// dictionary many times their number.
const MAX_VALUES_PER_ROW: usize = 64;

/// With this many rows for each value, judging them all costs less than finding those in use.
const ROWS_PER_VALUE_TO_TAKE_ALL: usize = 16;

/// Each partition reads its own dictionary. This bounds the memory kept alive for them.
const MAX_REMEMBERED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Truth {
    Unknown,
    Wanted,
    True,
    False,
    Null,
}

/// What is known about one dictionary.
#[derive(Debug)]
struct Judged {
    /// Holding the values keeps their address from being reused by other values.
    values: ArrayRef,
    /// One for each value, and a last one for the NULL key.
    truths: Vec<Truth>,
}

/// The truths of one argument, kept while its dictionaries stay the same.
#[derive(Debug)]
pub(crate) struct ValueCache {
    remembered: Mutex<Vec<Judged>>,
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

    fn recall(&self, values: &ArrayRef, row_count: usize) -> Option<Judged> {
        let data = values.to_data();
        let mut remembered = self.remembered.lock();
        if let Some(i) = remembered.iter().position(|known| known.values.to_data().ptr_eq(&data)) {
            return Some(remembered.remove(i));
        }
        drop(remembered);
        (values.len() <= row_count * MAX_VALUES_PER_ROW).then(|| Judged {
            values: Arc::clone(values),
            truths: vec![Truth::Unknown; values.len() + 1],
        })
    }

    fn remember(&self, known: Judged) {
        let mut remembered = self.remembered.lock();
        // Values that nobody else holds will not come again.
        remembered.retain(|known| Arc::strong_count(&known.values) > 1);
        if remembered.len() == MAX_REMEMBERED {
            remembered.remove(0);
        }
        remembered.push(known);
    }
}

impl Judged {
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
            if self.truths[slot] == Truth::Unknown {
                self.truths[slot] = Truth::Wanted;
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
            let truths = evaluate(self.dictionary_of::<K>(&wanted)?)?;
            for (&slot, truth) in wanted.iter().zip(&truths) {
                self.truths[slot] = match truth {
                    Some(true) => Truth::True,
                    Some(false) => Truth::False,
                    None => Truth::Null,
                };
            }
        }

        let rows_with = |truth| {
            // Looking every key up has no branches to mispredict.
            if keys.null_count() == 0 && rows.count() * 4 > rows.batch_len() {
                let (keys, truths) = (&keys.values()[..], &self.truths[..]);
                let has_truth = |row: usize| truths[keys[row].as_usize()] == truth;
                return rows.and_bits(&BooleanBuffer::collect_bool(keys.len(), has_truth));
            }
            rows.filter(|row| self.truths[slot(row)] == truth)
        };
        let may_be_null = self.truths.len() > rows.count() || self.truths.contains(&Truth::Null);
        Ok(Answer {
            is_true: rows_with(Truth::True),
            is_null: if may_be_null { rows_with(Truth::Null) } else { rows.none() },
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
