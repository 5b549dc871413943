//! Parsers of raw text, which do once what DataFusion's functions would do for each call or batch.
//!
//! A [`Parser`] cuts a string into *pieces*: the values of a [JSON document](json), or the [groups] of a regex. It
//! reads a row when a piece of it is first needed, and keeps the [`Spans`] for the other pieces. [`replace`] and
//! [`times`] stand in for whole functions.

mod fields;
mod groups;
mod json;
pub(crate) mod replace;
pub(crate) mod times;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, StringViewBuilder};
use datafusion::common::Result;

use self::groups::Groups;
use self::json::Paths;
use crate::rows::Rows;

/// Which piece of a string is meant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Cut {
    /// The JSON text of the value under these keys, or NULL.
    Json(Vec<String>),
    /// A group of the first match of `regex`. Without a match it is NULL, or else the whole string.
    Group { regex: String, number: usize, or_whole: bool },
}

impl Cut {
    /// Equal for the cuts that one parser makes.
    pub(crate) fn family(&self) -> Option<&str> {
        if let Self::Group { regex, .. } = self { Some(regex) } else { None }
    }
}

#[derive(Debug)]
pub(crate) enum Parser {
    Json(Paths),
    Regex(Box<Groups>),
}

/// One of a parser's pieces.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    number: usize,
    or_whole: bool,
}

/// Where the pieces lie in the rows of one batch, as far as those have been read.
#[derive(Debug, Default)]
pub(crate) struct Spans {
    /// For each piece and row, its start and one more than its end. Empty while no row has the piece.
    of_piece: Vec<Vec<[u32; 2]>>,
    /// For each piece that has pieces in it and each row, how far it has been read. 0 stands for not at all.
    cursors: Vec<Vec<u32>>,
    batch_len: usize,
}

/// The cursor of a piece that has nothing more to find.
const DONE: u32 = u32::MAX;

impl Parser {
    pub(crate) fn for_family_of(cut: &Cut) -> Result<Self> {
        Ok(match cut {
            Cut::Json(_) => Self::Json(Paths::default()),
            Cut::Group { regex, .. } => Self::Regex(Box::new(Groups::new(regex)?)),
        })
    }

    /// Makes it look for `cut` too, which is of its family.
    pub(crate) fn add(&mut self, cut: &Cut) -> Piece {
        match (self, cut) {
            (Self::Json(paths), Cut::Json(keys)) => {
                Piece { number: paths.add(keys), or_whole: false }
            }
            (Self::Regex(groups), &Cut::Group { number, or_whole, .. }) => {
                groups.wanted.push(number);
                Piece { number, or_whole }
            }
            _ => unreachable!("a parser is given only the cuts of its family"),
        }
    }

    /// `piece` of these `rows` of `strings`.
    pub(crate) fn cut(
        &self,
        piece: Piece,
        strings: &StringViewArray,
        rows: &Rows,
        spans: &mut Spans,
    ) -> Result<ArrayRef> {
        let valid = rows.not_null(strings);
        let pieces = match self {
            Self::Json(paths) => paths.len(),
            Self::Regex(groups) => groups.len(),
        };
        spans.batch_len = rows.batch_len();
        spans.of_piece.resize(pieces, Vec::new());
        spans.cursors.resize(pieces, Vec::new());
        match self {
            Self::Json(paths) => {
                valid.for_each(|row| _ = paths.find(piece.number, strings.value(row), row, spans))
            }
            Self::Regex(groups) => groups.find(strings, &valid, spans)?,
        }
        let mut cut = StringViewBuilder::with_capacity(rows.count());
        rows.for_each(|row| match spans.get(piece.number, row) {
            Some(span) => cut.append_value(&strings.value(row)[span]),
            None => cut.append_option(
                (piece.or_whole && strings.is_valid(row)).then(|| strings.value(row)),
            ),
        });
        Ok(Arc::new(cut.finish()))
    }
}

impl Spans {
    #[inline]
    fn get(&self, piece: usize, row: usize) -> Option<Range<usize>> {
        let &[start, end] = self.of_piece[piece].get(row)?;
        Some(start as usize..end.checked_sub(1)? as usize)
    }

    #[inline]
    fn set(&mut self, piece: usize, row: usize, span: Range<usize>) {
        if self.of_piece[piece].is_empty() {
            self.of_piece[piece] = vec![[0; 2]; self.batch_len];
        }
        self.of_piece[piece][row] = [span.start as u32, span.end as u32 + 1];
    }

    #[inline]
    fn cursor(&mut self, piece: usize, row: usize) -> &mut u32 {
        if self.cursors[piece].is_empty() {
            self.cursors[piece] = vec![0; self.batch_len];
        }
        &mut self.cursors[piece][row]
    }
}
