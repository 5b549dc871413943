//! An *error column*: for each row, the text of its error, or NULL.
//!
//! It is a dictionary of strings, so DataFusion can filter, join, shuffle and spill it like any other
//! column, and it means the same in another process. On clean data every key is 0, and value 0 is NULL.
//! That needs no validity bitmap, which would take longer to copy than the keys do.
//!
//! A text is the error's message. For a string that does not convert it is `\0type\0argument\0string`
//! instead, and the cast is repeated if the error is ever raised: junk can be half of a column, and
//! Arrow takes a hundred times as long to word an error as to find one.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, Int32Array, StringArray, StringBuilder,
    new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, exec_datafusion_err};
use datafusion_expr::ColumnarValue;

use super::blame::blame;
use crate::eval::values_in_use;
use crate::rows::Rows;

const SEPARATOR: char = '\0';

/// How DataFusion prints an error below its context.
const CAUSED_BY: &str = "\ncaused by\n";

pub(crate) fn data_type() -> DataType {
    DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8))
}

pub(crate) fn without_errors(len: usize) -> ArrayRef {
    // Arrow joins dictionaries without a look at their values if those are the very same array.
    static NO_TEXTS: LazyLock<ArrayRef> = LazyLock::new(|| new_null_array(&DataType::Utf8, 1));
    static CLEAN: LazyLock<ArrayRef> = LazyLock::new(|| of_zeros(16_384));
    fn of_zeros(len: usize) -> ArrayRef {
        Arc::new(DictionaryArray::new(Int32Array::from(vec![0; len]), Arc::clone(&NO_TEXTS)))
    }
    if len <= CLEAN.len() { CLEAN.slice(0, len) } else { of_zeros(len) }
}

/// `None` if no row has an error.
pub(crate) fn failed_rows(errors: &dyn Array) -> Option<Rows> {
    let texts = errors.as_any_dictionary_opt().map_or(errors, |errors| errors.values());
    if texts.logical_null_count() == texts.len() {
        return None;
    }
    let all = Rows::all(errors.len());
    let rows = match errors.as_dictionary_opt::<Int32Type>().map(DictionaryArray::keys) {
        // The usual form needs no look at each row's text.
        Some(keys) if keys.null_count() == 0 && texts.null_count() == 1 && texts.is_null(0) => {
            all.and_words(&Vec::from_iter(keys.values().chunks(64).map(not_zero)))
        }
        _ => all.not_null(errors),
    };
    Some(rows).filter(|rows| !rows.is_empty())
}

/// A bit for each of up to 64 `keys`. Going by bytes lets the compiler compare many at once.
fn not_zero(keys: &[i32]) -> u64 {
    /// Multiplying by this brings the lowest bits of eight bytes together in the highest byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let mut flags = [0_u8; 64];
    flags.iter_mut().zip(keys).for_each(|(flag, key)| *flag = u8::from(*key != 0));
    let bits = |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(GATHER) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |word, eight| word << 8 | bits(eight))
}

/// Reads an error column, which is a dictionary or plain strings.
#[derive(Clone, Copy)]
pub(crate) struct Texts<'a> {
    keys: Option<&'a Int32Array>,
    texts: Option<&'a StringArray>,
}

impl<'a> Texts<'a> {
    pub(crate) fn of(errors: &'a dyn Array) -> Self {
        let dictionary = errors.as_dictionary_opt::<Int32Type>();
        let texts = dictionary.map_or(errors, |errors| errors.values());
        Self { keys: dictionary.map(DictionaryArray::keys), texts: texts.as_string_opt() }
    }

    #[inline]
    pub(crate) fn at(self, row: usize) -> Option<&'a str> {
        let position = match self.keys {
            Some(keys) => keys.is_valid(row).then(|| keys.value(row) as usize)?,
            None => row,
        };
        self.texts.filter(|texts| texts.is_valid(position)).map(|texts| texts.value(position))
    }
}

pub(crate) fn text_at(errors: &dyn Array, row: usize) -> Option<&str> {
    Texts::of(errors).at(row)
}

pub(crate) fn error_at(errors: &dyn Array, row: usize) -> DataFusionError {
    let text = text_at(errors, row).unwrap_or_default();
    if let ["", to, argument, operand] = text.splitn(4, SEPARATOR).collect::<Vec<_>>()[..]
        && let Ok(to) = to.parse()
    {
        return blame(
            argument,
            cast_error(&(Arc::new(StringArray::from(vec![operand])) as _), &to),
        );
    }
    let mut lines = text.rsplit(CAUSED_BY);
    let root = with_message(lines.next().unwrap_or_default());
    lines.fold(root, DataFusionError::context)
}

/// The error that prints as `message`.
fn with_message(message: &str) -> DataFusionError {
    let kinds: [fn(String) -> DataFusionError; 12] = [
        |_| ArrowError::DivideByZero.into(),
        |text| ArrowError::CastError(text).into(),
        |text| ArrowError::ParseError(text).into(),
        |text| ArrowError::ComputeError(text).into(),
        |text| ArrowError::ArithmeticOverflow(text).into(),
        |text| ArrowError::InvalidArgumentError(text).into(),
        |text| ArrowError::ExternalError(text.into()).into(),
        |text| DataFusionError::External(text.into()),
        DataFusionError::Execution,
        DataFusionError::Internal,
        DataFusionError::NotImplemented,
        DataFusionError::Plan,
    ];
    let found = kinds.into_iter().find_map(|kind| {
        let template = kind(SEPARATOR.into()).to_string();
        let (before, after) = template.split_once(SEPARATOR).unwrap_or((&template, ""));
        Some(kind(message.strip_prefix(before)?.strip_suffix(after)?.to_owned()))
    });
    found.unwrap_or_else(|| DataFusionError::Execution(message.to_owned()))
}

/// DataFusion's own error for one `operand` that does not convert.
pub(super) fn cast_error(operand: &ArrayRef, to: &DataType) -> DataFusionError {
    let converted = values_in_use(operand).and_then(|v| ColumnarValue::from(v).cast_to(to, None));
    converted.err().unwrap_or_else(|| exec_datafusion_err!("Cannot cast a value to {to}"))
}

/// The `operands` of a cast, if they are strings and the cast can be repeated from its text.
pub(super) fn as_texts(operands: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let values = operands.as_any_dictionary_opt().map_or(operands, |d| d.values());
    let can_be_read_back = to.to_string().parse::<DataType>().is_ok_and(|read| read == *to);
    (values.data_type().is_string() && can_be_read_back)
        .then(|| cast(operands, &DataType::Utf8View).ok())?
}

/// Makes an error column. A later error of a row replaces an earlier one.
pub(crate) struct Builder {
    keys: Vec<i32>,
    texts: StringBuilder,
    /// The key of the text that was added last.
    last: i32,
}

impl Builder {
    pub(crate) fn new(len: usize) -> Self {
        let mut texts = StringBuilder::new();
        texts.append_null();
        Self { keys: vec![0; len], texts, last: 0 }
    }

    fn add_text(&mut self, text: &str) {
        self.texts.append_value(text);
        self.last = self.last.checked_add(1).expect("a batch has fewer than 2^31 rows");
    }

    /// Gives `row` the text that was added last.
    fn repeat(&mut self, row: usize) {
        self.keys[row] = self.last;
    }

    pub(crate) fn set(&mut self, row: usize, text: &str) {
        self.add_text(text);
        self.repeat(row);
    }

    pub(super) fn write(&mut self, error: &DataFusionError, rows: impl IntoIterator<Item = usize>) {
        self.add_text(&error.strip_backtrace());
        rows.into_iter().for_each(|row| self.repeat(row));
    }

    /// Each of `places` is a row here, and the row of `errors` that it takes its text from.
    pub(super) fn copy(
        &mut self,
        errors: &dyn Array,
        places: impl Iterator<Item = (usize, usize)>,
    ) {
        let texts = Texts::of(errors);
        self.extend(places.filter_map(|(row, from)| Some((row, texts.at(from)?))));
    }

    /// Gives each row its text. Neighbours that have the very same one share it.
    pub(crate) fn extend<'t>(&mut self, rows: impl Iterator<Item = (usize, &'t str)>) {
        let mut last = None;
        for (row, text) in rows {
            match last.replace(text).is_some_and(|last| std::ptr::eq(last, text)) {
                true => self.repeat(row),
                false => self.set(row, text),
            }
        }
    }

    /// The same for the [`as_texts`] of a cast that has failed in `argument`.
    pub(super) fn write_casts(
        &mut self,
        operands: &ArrayRef,
        to: &DataType,
        argument: &str,
        places: impl Iterator<Item = (usize, usize)>,
    ) {
        let (operands, mut last) = (operands.as_string_view(), None);
        let start = format!("{SEPARATOR}{to}{SEPARATOR}{argument}{SEPARATOR}");
        for (row, from) in places {
            let view = operands.views()[from];
            if last.replace(view) != Some(view) {
                let _infallible = self.texts.write_str(&start);
                self.add_text(operands.value(from));
            }
            self.repeat(row);
        }
    }

    #[expect(unsafe_code, reason = "checking the keys takes as long as making them")]
    pub(crate) fn finish(mut self) -> ArrayRef {
        if self.last == 0 {
            return without_errors(self.keys.len());
        }
        let (keys, texts) = (Int32Array::from(self.keys), Arc::new(self.texts.finish()));
        // SAFETY: a key is 0 or a value that `last` has had, and `texts` has `last + 1` entries.
        Arc::new(unsafe { DictionaryArray::new_unchecked(keys, texts) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_failed_rows_are_those_that_were_given_a_text() {
        let mut rng = fastrand::Rng::with_seed(0);
        for len in 1..300 {
            let rows = Vec::from_iter((0..len).filter(|_| rng.bool()));
            let mut builder = Builder::new(len);
            builder.extend(rows.iter().map(|&row| (row, ["a", "b"][row / 5 % 2])));
            let errors = builder.finish();
            errors.to_data().validate_full().unwrap();
            assert_eq!(Vec::from_iter(failed_rows(&errors).iter().flat_map(Rows::iter)), rows);
        }
    }
}
