//! Evaluates an argument once per dictionary value in use, as Velox and Trino do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, DictionaryArray, downcast_dictionary_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{ArrowDictionaryKeyType, ArrowNativeType};
use datafusion::common::{Result, internal_err};
use parking_lot::Mutex;

use crate::eval::Answer;
use crate::rows::Rows;

/// Keeping track of a value costs a tenth of a quick function's call. It pays only if the value
/// comes again: in this batch, or because its dictionary does.
const MIN_ROWS_PER_VALUE: usize = 2;

/// It takes a byte per value to set up, which a few rows cannot earn back from a dictionary many
/// times their number.
const MAX_VALUES_PER_ROW: usize = 64;

/// Each partition reads its own dictionary. This bounds the memory kept alive for them.
const MAX_REMEMBERED: usize = 16;

/// Answers on some rows of the batch.
type Evaluate<'a> = &'a mut dyn FnMut(&Rows) -> Result<Answer>;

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
    /// One for each value, and a last one for the NULL key. Empty until it pays to keep track.
    truths: Vec<Truth>,
    unknown_values: usize,
}

/// The answers of one argument, kept while its dictionaries stay the same.
#[derive(Debug, Default)]
pub(crate) struct ValueCache {
    remembered: Mutex<Vec<Judged>>,
}

impl ValueCache {
    /// Answers on `rows`. Where that pays, `evaluate` sees one row for each value not yet judged.
    pub(crate) fn answer(
        &self,
        column: &dyn Array,
        rows: &Rows,
        evaluate: Evaluate,
    ) -> Result<Answer> {
        downcast_dictionary_array!(
            column => {
                let (mut known, is_new) = self.recall(column.values());
                let (values, count) = (known.values.len(), rows.count());
                let pays = match is_new {
                    true => values * MIN_ROWS_PER_VALUE <= column.len(),
                    false => values <= count * MAX_VALUES_PER_ROW,
                };
                if known.truths.is_empty() && pays {
                    known.truths = vec![Truth::Unknown; values + 1];
                }
                let answer = match known.truths.is_empty() {
                    true => evaluate(rows)?,
                    false => known.answer(column, rows, evaluate)?,
                };
                self.remember(known);
                Ok(answer)
            }
            other => internal_err!("{other} is not a dictionary"),
        )
    }

    /// Also says whether these values are new.
    fn recall(&self, values: &ArrayRef) -> (Judged, bool) {
        let data = values.to_data();
        let mut remembered = self.remembered.lock();
        match remembered.iter().position(|known| known.values.to_data().ptr_eq(&data)) {
            Some(i) => (remembered.remove(i), false),
            None => {
                let (values, unknown_values) = (Arc::clone(values), values.len());
                (Judged { values, truths: Vec::new(), unknown_values }, true)
            }
        }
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
        evaluate: Evaluate,
    ) -> Result<Answer> {
        let (keys, null_slot) = (column.keys(), self.values.len());
        let common_expr =
            |row: usize| if keys.is_null(row) { null_slot } else { keys.value(row).as_usize() };

        let mut wanted = rows.none();
        let mut wants_null = keys.null_count() > 0 && self.truths[null_slot] == Truth::Unknown;
        for row in rows.iter() {
            if self.unknown_values == 0 && !wants_null {
                break;
            }
            if self.truths[common_expr(row)] == Truth::Unknown {
                self.truths[common_expr(row)] = Truth::Wanted;
                wanted.insert(row);
                wants_null &= keys.is_valid(row);
                self.unknown_values -= usize::from(keys.is_valid(row));
            }
        }
        if !wanted.is_empty() {
            let Answer { is_true, is_null } = evaluate(&wanted)?;
            wanted.for_each(|row| self.truths[common_expr(row)] = Truth::False);
            is_true.for_each(|row| self.truths[common_expr(row)] = Truth::True);
            is_null.for_each(|row| self.truths[common_expr(row)] = Truth::Null);
        }

        let rows_with = |truth| {
            // Looking every key up has no branches to mispredict.
            if keys.null_count() == 0 && rows.count() * 4 > rows.batch_len() {
                let (keys, truths) = (&keys.values()[..], &self.truths[..]);
                let has_truth = |row: usize| truths[keys[row].as_usize()] == truth;
                return rows.and_bits(&BooleanBuffer::collect_bool(keys.len(), has_truth));
            }
            rows.filter(|row| self.truths[common_expr(row)] == truth)
        };
        let may_be_null = self.truths.len() > rows.count() || self.truths.contains(&Truth::Null);
        Ok(Answer {
            is_true: rows_with(Truth::True),
            is_null: if may_be_null { rows_with(Truth::Null) } else { rows.none() },
        })
    }
}
