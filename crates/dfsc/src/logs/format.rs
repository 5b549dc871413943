//! Logs as a DataFusion file format, so that its listing table and file scan read them.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::json::reader::infer_json_schema;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonDecoder;
use datafusion::datasource::file_format::{DEFAULT_SCHEMA_INFER_MAX_RECORD, FileFormat};
use datafusion::datasource::physical_plan::{
    FileOpenFuture, FileOpener, FileScanConfig, FileSource,
};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::source::DataSourceExec;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExprs;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr, apply_expression_roots};
use datafusion_datasource::decoder::{Decoder, DecoderDeserializer, deserialize_stream};
use datafusion_datasource::{PartitionedFile, TableSchema};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::text::{self, Lines};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LogFormat {
    Lines,
    Json,
}

impl LogFormat {
    /// `None` unless the file's name is that of a log, as `access.log.2.gz` is.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.filename()?.to_lowercase();
        let mut endings = name.rsplit('.').skip(usize::from(text::compression(path).is_some()));
        let is_a_number =
            |ending: &str| ending.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        match endings.find(|ending| !is_a_number(ending))? {
            "log" | "txt" => Some(Self::Lines),
            "jsonl" | "ndjson" => Some(Self::Json),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        if self == Self::Lines { "log" } else { "jsonl" }
    }
}

/// What `decoder` makes of a file. An error names the file.
async fn batches(
    store: &dyn ObjectStore,
    path: Path,
    decoder: impl Decoder + 'static,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let batches =
        deserialize_stream(text::read(store, &path).await?, DecoderDeserializer::new(decoder));
    Ok(batches.map_err(move |error| DataFusionError::from(error).context(path.to_string())).boxed())
}

#[async_trait]
impl FileFormat for LogFormat {
    fn get_ext(&self) -> String {
        self.name().to_owned()
    }

    fn get_ext_with_compression(&self, _: &FileCompressionType) -> Result<String> {
        Ok(self.get_ext())
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        None
    }

    async fn infer_schema(
        &self,
        _: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        files: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        if *self == Self::Lines {
            return Ok(Lines::schema());
        }
        let (mut paths, mut sample) =
            (Vec::from_iter(files.iter().map(|file| &file.location)), String::new());
        paths.sort();
        for path in paths {
            let first = Lines::new(DEFAULT_SCHEMA_INFER_MAX_RECORD);
            if let Some(lines) =
                batches(store.as_ref(), path.clone(), first).await?.try_next().await?
            {
                sample.extend(
                    lines.column(0).as_string_view().iter().flatten().flat_map(|line| [line, "\n"]),
                );
            }
        }
        let (schema, _) = infer_json_schema(sample.as_bytes(), None).map_err(|error| {
            DataFusionError::from(error)
                .context("a .jsonl or .ndjson file must have a JSON object on each line")
        })?;
        Ok(Arc::new(schema))
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        Ok(Statistics::new_unknown(&schema))
    }

    async fn create_physical_plan(
        &self,
        _: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(DataSourceExec::from_data_source(scan))
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        let (projection, metrics) =
            (SplitProjection::unprojected(&schema), ExecutionPlanMetricsSet::new());
        Arc::new(LogSource { format: *self, schema, projection, metrics, batch_size: 1 })
    }
}

#[derive(Clone)]
struct LogSource {
    format: LogFormat,
    schema: TableSchema,
    projection: SplitProjection,
    metrics: ExecutionPlanMetricsSet,
    batch_size: usize,
}

impl FileSource for LogSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let opener = Arc::new(LogOpener { source: self.clone(), store });
        ProjectionOpener::try_new(self.projection.clone(), opener, self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(
        &self,
        above: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        let projection = SplitProjection::new(
            self.schema.file_schema(),
            &self.projection.source.try_merge(above)?,
        );
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.format.name()
    }

    /// Only the start of a file tells its encoding.
    fn supports_repartitioning(&self) -> bool {
        false
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), visit)
    }
}

struct LogOpener {
    source: LogSource,
    store: Arc<dyn ObjectStore>,
}

impl FileOpener for LogOpener {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let LogSource { format, schema, projection, batch_size, .. } = self.source.clone();
        let (store, path, columns) =
            (Arc::clone(&self.store), file.object_meta.location, projection.file_indices);
        Ok(Box::pin(async move {
            if format == LogFormat::Lines {
                let lines = batches(store.as_ref(), path, Lines::new(batch_size)).await?;
                return Ok(lines.map(move |lines| Ok(lines?.project(&columns)?)).boxed());
            }
            let reader = ReaderBuilder::new(Arc::new(schema.file_schema().project(&columns)?));
            let decoder =
                reader.with_batch_size(batch_size).with_coerce_primitive(true).build_decoder()?;
            batches(store.as_ref(), path, JsonDecoder::new(decoder)).await
        }))
    }
}
