//! A log's bytes as UTF-8, and that as lines.
//!
//! DataFusion's own readers stop at a byte-order mark or a stray byte, which logs often have.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayBuilder, RecordBatch, StringViewBuilder};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion_datasource::decoder::Decoder;
use futures::stream::{BoxStream, iter};
use futures::{StreamExt, TryStreamExt};

/// What the last ending of a file's name says. A glob may match files of several kinds.
pub fn compression(path: &Path) -> Option<FileCompressionType> {
    path.extension()?.parse().ok().filter(FileCompressionType::is_compressed)
}

/// The file's text, which ends with a line break. A byte that is not UTF-8 becomes U+FFFD.
pub async fn read(
    store: &dyn ObjectStore,
    path: &Path,
) -> Result<BoxStream<'static, Result<Bytes>>> {
    let bytes = store.get(path).await?.into_stream().err_into().boxed();
    let bytes =
        compression(path).unwrap_or(FileCompressionType::UNCOMPRESSED).convert_stream(bytes)?;
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let text = bytes.map_ok(Some).chain(iter([Ok(None)])).map_ok(move |bytes| {
        let (is_last, bytes) = (bytes.is_none(), bytes.unwrap_or_default());
        let mut text =
            String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _all_read = decoder.decode_to_string(&bytes, &mut text, is_last);
        text.extend(is_last.then_some('\n'));
        Bytes::from(text)
    });
    Ok(text.fuse().boxed())
}

/// Makes a row of each line that is not empty.
#[derive(Debug)]
pub struct Lines {
    batch_size: usize,
    lines: StringViewBuilder,
    unfinished: Vec<u8>,
}

impl Lines {
    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, lines: StringViewBuilder::new(), unfinished: Vec::new() }
    }

    pub fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("line", DataType::Utf8View, false)]))
    }
}

impl Decoder for Lines {
    fn decode(&mut self, text: &[u8]) -> Result<usize, ArrowError> {
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text) {
            if self.lines.len() == self.batch_size {
                return Ok(start);
            }
            self.unfinished.extend(&text[start..end]);
            if !self.unfinished.is_empty() {
                self.lines.try_append_value(str::from_utf8(&self.unfinished)?)?;
            }
            self.unfinished.clear();
            start = end + 1;
        }
        self.unfinished.extend(&text[start..]);
        Ok(text.len())
    }

    fn flush(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let has_lines = !self.lines.is_empty();
        has_lines
            .then(|| RecordBatch::try_new(Self::schema(), vec![Arc::new(self.lines.finish())]))
            .transpose()
    }

    fn can_flush_early(&self) -> bool {
        false
    }
}
