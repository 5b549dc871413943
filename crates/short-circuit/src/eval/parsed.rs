//! A value that is cut from a string by a parser that it shares with others.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;

use super::frame::Frame;
use crate::parse::{Parser, Piece, Spans};
use crate::rows::Rows;
use crate::rows::meter::Meter;

/// A parser with the common expression that it reads.
#[derive(Debug)]
pub(crate) struct Parse {
    pub subject: usize,
    pub parser: Parser,
    pub meter: Meter,
}

/// What a parser has done with one batch.
#[derive(Debug, Default)]
pub(super) struct Progress {
    spans: Spans,
    /// The subject, and the same as views.
    strings: Option<[ArrayRef; 2]>,
}

#[derive(Debug)]
pub(crate) struct ParsedField {
    pub parse: usize,
    pub piece: Piece,
    /// What makes the value of the piece, which is its only column.
    pub finish: Option<PhysicalExprRef>,
    pub data_type: DataType,
    pub written: PhysicalExprRef,
}

impl ParsedField {
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        let (Parse { subject, parser, meter }, clock) =
            (&frame.program.parses[self.parse], frame.clock());
        let subject = frame.in_place(*subject, rows)?;
        let (Progress { spans, strings }, start) =
            (&mut frame.memo.parses[self.parse], clock.now());
        let [_, views] = match strings {
            Some(known) if Arc::ptr_eq(&known[0], &subject) => known,
            _ => strings.insert([Arc::clone(&subject), cast(&subject, &DataType::Utf8View)?]),
        };
        let pieces = parser.cut(self.piece, views.as_string_view(), rows, spans)?;
        let elapsed = clock.since(start);
        meter.add(rows.count(), elapsed);
        frame.memo.kept_bytes += rows.batch_len() * size_of::<[u32; 2]>();
        frame.memo.ledger.set_aside(elapsed);
        frame.memo.ledger.charge(meter, rows.count());
        match &self.finish {
            Some(finish) => finish.evaluate(&RecordBatch::try_from_iter([("piece", pieces)])?),
            None => Ok(cast(&pieces, &self.data_type)?.into()),
        }
    }
}
