//! One way to read every kind of string column.

use std::ops::Range;

use arrow::array::{
    ArrayRef, ByteView, GenericStringArray, MAX_INLINE_VIEW_LEN, OffsetSizeTrait, StringViewArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;

/// A column of strings that can say where they are.
pub(super) trait Strings<'a>: Copy {
    /// The string of a row that is not NULL.
    fn at(self, row: usize) -> &'a str;

    /// The index of the buffer that holds the row's string, if one does, and its place there.
    fn place(self, row: usize) -> Option<(usize, Range<usize>)>;

    fn buffer(self, index: usize) -> &'a [u8];
}

/// Evaluates `$body` with `$strings` as the [`Strings`] that it is.
macro_rules! with_strings {
    ($strings:ident => $body:expr) => {{
        use arrow::array::AsArray;
        match $strings.as_dictionary_opt::<arrow::datatypes::Int32Type>() {
            Some(keyed) => with_strings!(keyed.values(), |values| {
                $crate::pattern::strings::Keyed { keys: keyed.keys().values(), values }
            }, $strings => $body),
            None => with_strings!($strings, |values| values, $strings => $body),
        }
    }};
    ($array:expr, |$values:ident| $wrapped:expr, $strings:ident => $body:expr) => {
        if let Some($values) = $array.as_string_view_opt() {
            let $strings = $wrapped;
            $body
        } else if let Some($values) = $array.as_string_opt::<i32>() {
            let $strings = $wrapped;
            $body
        } else if let Some($values) = $array.as_string_opt::<i64>() {
            let $strings = $wrapped;
            $body
        } else {
            datafusion::common::internal_err!("a pattern cannot match {}", $array.data_type())
        }
    };
}
pub(super) use with_strings;

impl<'a, O: OffsetSizeTrait> Strings<'a> for &'a GenericStringArray<O> {
    #[inline]
    fn at(self, row: usize) -> &'a str {
        self.value(row)
    }

    #[inline]
    fn place(self, row: usize) -> Option<(usize, Range<usize>)> {
        let offsets = self.value_offsets();
        Some((0, offsets[row].as_usize()..offsets[row + 1].as_usize()))
    }

    fn buffer(self, _: usize) -> &'a [u8] {
        self.value_data()
    }
}

impl<'a> Strings<'a> for &'a StringViewArray {
    #[inline]
    fn at(self, row: usize) -> &'a str {
        self.value(row)
    }

    #[inline]
    fn place(self, row: usize) -> Option<(usize, Range<usize>)> {
        let ByteView { length, buffer_index, offset, .. } = self.views()[row].into();
        let start = offset as usize;
        (length > MAX_INLINE_VIEW_LEN)
            .then_some((buffer_index as usize, start..start + length as usize))
    }

    fn buffer(self, index: usize) -> &'a [u8] {
        &self.data_buffers()[index]
    }
}

/// A dictionary of strings.
#[derive(Clone, Copy)]
pub(super) struct Keyed<'a, S> {
    pub keys: &'a [i32],
    pub values: S,
}

impl<'a, S: Strings<'a>> Strings<'a> for Keyed<'a, S> {
    #[inline]
    fn at(self, row: usize) -> &'a str {
        self.values.at(self.keys[row] as usize)
    }

    #[inline]
    fn place(self, row: usize) -> Option<(usize, Range<usize>)> {
        self.values.place(self.keys[row] as usize)
    }

    fn buffer(self, index: usize) -> &'a [u8] {
        self.values.buffer(index)
    }
}

/// `strings` in a type that the patterns can read.
pub(crate) fn readable(strings: ArrayRef) -> Result<ArrayRef> {
    Ok(match strings.data_type() {
        DataType::Dictionary(_, values) => {
            cast(&strings, &DataType::Dictionary(Box::new(DataType::Int32), values.clone()))?
        }
        _ => strings,
    })
}
