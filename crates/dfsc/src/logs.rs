//! Opens log files by their path: `.log` and `.txt` as a column of lines, `.jsonl` and `.ndjson` as JSON.
//!
//! DataFusion's own formats stop at a byte-order mark or a stray byte, which logs often have.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, StringViewArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::infer_json_schema;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion_session::SessionStore;
use futures::stream::{BoxStream, iter, once};
use futures::{StreamExt, TryStreamExt};

/// The lines from which the columns of JSON are inferred, in each file.
const SAMPLED_LINES: usize = 1000;

#[derive(Debug, Default)]
pub struct LogFiles {
    pub session: SessionStore,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Lines,
    Json,
}

#[derive(Debug, Clone)]
struct File {
    store: Arc<dyn ObjectStore>,
    path: Path,
    compression: FileCompressionType,
    kind: Kind,
}

/// Some of a table's files, which are read one after another.
#[derive(Debug)]
struct Partition {
    files: Vec<File>,
    schema: SchemaRef,
}

#[async_trait]
impl UrlTableFactory for LogFiles {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(url) =
            name.contains(['.', '/', '*']).then(|| ListingTableUrl::parse(name).ok()).flatten()
        else {
            return Ok(None);
        };
        let session = self.session.get_session().upgrade();
        let state = session
            .and_then(|session| session.read().as_any().downcast_ref::<SessionState>().cloned());
        let state = state.ok_or_else(|| internal_datafusion_err!("the session has gone"))?;
        let Ok(store) = state.runtime_env().object_store(&url) else { return Ok(None) };
        let found = async {
            url.list_all_files(&state, store.as_ref(), "").await?.try_collect::<Vec<_>>().await
        };
        // DataFusion reports a listing that fails.
        let Ok(mut found) = found.await else { return Ok(None) };
        if found.is_empty() {
            return plan_err!("no file matches '{name}'");
        }
        found.sort_by(|a, b| a.location.cmp(&b.location));
        let files: Option<Vec<File>> =
            found.into_iter().map(|file| File::of(&store, file.location)).collect();
        let Some(files) = files else { return Ok(None) };
        if files.iter().any(|file| file.kind != files[0].kind) {
            return plan_err!(
                "'{name}' matches files of lines and files of JSON: read each kind by itself"
            );
        }
        let schema = Arc::new(match files[0].kind {
            Kind::Lines => Schema::new(vec![Field::new("line", DataType::Utf8View, false)]),
            Kind::Json => json_schema(&files).await.map_err(|error| {
                error.context(format!("'{name}' must have a JSON object on each line"))
            })?,
        });
        let partitions = files.chunks(files.len().div_ceil(state.config().target_partitions()));
        let partitions = partitions.map(|files| {
            Arc::new(Partition { files: files.to_vec(), schema: Arc::clone(&schema) }) as _
        });
        Ok(Some(Arc::new(StreamingTable::try_new(Arc::clone(&schema), partitions.collect())?)))
    }
}

async fn json_schema(files: &[File]) -> Result<Schema> {
    let mut sample = String::new();
    for file in files {
        let lines: Vec<String> = file.lines().take(SAMPLED_LINES).try_collect().await?;
        sample.extend(lines.iter().flat_map(|line| [line, "\n"]));
    }
    Ok(infer_json_schema(sample.as_bytes(), None)?.0)
}

impl File {
    /// `None` unless its name is that of a log, as `access.log.2.gz` is.
    fn of(store: &Arc<dyn ObjectStore>, path: Path) -> Option<Self> {
        let name = path.filename()?.to_lowercase();
        let mut endings = name.rsplit('.').peekable();
        let compression = endings.peek()?.parse().ok().filter(FileCompressionType::is_compressed);
        let is_a_number =
            |ending: &&str| ending.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let kind = match endings
            .skip(usize::from(compression.is_some()))
            .find(|ending| !is_a_number(ending))?
        {
            "log" | "txt" => Kind::Lines,
            "jsonl" | "ndjson" => Kind::Json,
            _ => return None,
        };
        Some(Self {
            store: Arc::clone(store),
            path,
            compression: compression.unwrap_or(FileCompressionType::UNCOMPRESSED),
            kind,
        })
    }

    /// Those that are not empty. A byte that is not UTF-8 becomes U+FFFD.
    fn lines(&self) -> BoxStream<'static, Result<String>> {
        let Self { store, path, compression, .. } = self.clone();
        let name = path.to_string();
        let bytes = once(async move {
            compression.convert_stream(store.get(&path).await?.into_stream().err_into().boxed())
        });
        let (mut decoder, mut pending) = (encoding_rs::UTF_8.new_decoder(), String::new());
        let lines = bytes.try_flatten().map_ok(Some).chain(iter([Ok(None)])).map_ok(move |bytes| {
            let (is_last, bytes, old) = (bytes.is_none(), bytes.unwrap_or_default(), pending.len());
            pending.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let _all_read = decoder.decode_to_string(&bytes, &mut pending, is_last);
            let end = if is_last {
                pending.len()
            } else {
                pending[old..].rfind(['\n', '\r']).map_or(0, |at| old + at)
            };
            let lines = Vec::from_iter(
                pending[..end]
                    .split(['\n', '\r'])
                    .filter(|line| !line.is_empty())
                    .map(|line| Ok(line.to_owned())),
            );
            pending.drain(..end);
            iter(lines)
        });
        lines
            .try_flatten()
            .map_err(move |error: DataFusionError| error.context(name.clone()))
            .boxed()
    }

    fn batch(&self, lines: &[String], schema: &SchemaRef) -> Result<RecordBatch> {
        if self.kind == Kind::Lines {
            return Ok(RecordBatch::try_new(
                Arc::clone(schema),
                vec![Arc::new(StringViewArray::from_iter_values(lines))],
            )?);
        }
        let builder = ReaderBuilder::new(Arc::clone(schema))
            .with_batch_size(lines.len() + 1)
            .with_coerce_primitive(true);
        let (text, named) =
            (lines.join("\n"), |error| DataFusionError::from(error).context(self.path.to_string()));
        let batches = builder
            .build(text.as_bytes())?
            .collect::<std::result::Result<Vec<_>, _>>()
            .map_err(named)?;
        Ok(concat_batches(schema, &batches)?)
    }
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, batch_size) =
            (Arc::clone(&self.schema), context.session_config().batch_size());
        let batches = iter(self.files.clone()).flat_map(move |file| {
            let schema = Arc::clone(&schema);
            file.lines()
                .try_chunks(batch_size)
                .map(move |lines| file.batch(&lines.map_err(|error| error.1)?, &schema))
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
