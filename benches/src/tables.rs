//! The workload's tables, made once and then laid out for each run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::MemTable;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::ParquetReadOptions;

use crate::Result;
use crate::engine::Engine;

const SCRIPTS: [&str; 2] =
    [include_str!("../workload/events.sql"), include_str!("../workload/derived.sql")];

/// Small enough that two partitions get equal shares of a file.
const ROW_GROUP_ROWS: usize = 1 << 17;

pub struct Tables(pub BTreeMap<String, Vec<RecordBatch>>);

impl Tables {
    pub async fn generate() -> Result<Self> {
        eprintln!("making the tables");
        let Engine(ctx) = Engine::stock(1)?;
        let statements = SCRIPTS.iter().flat_map(|script| script.split(";\n"));
        for statement in statements.filter(|statement| !statement.trim().is_empty()) {
            ctx.sql(statement).await?;
        }
        let mut tables = BTreeMap::new();
        for name in ["events", "events_dict", "events_long", "events_small", "events_wide"] {
            tables.insert(name.to_owned(), ctx.table(name).await?.collect().await?);
        }
        Ok(Self(tables))
    }

    /// The Parquet files in `folder`.
    pub async fn read(folder: &Path) -> Result<Self> {
        let Engine(ctx) = from_parquet(folder, 1).await?;
        let mut tables = BTreeMap::new();
        for (name, _) in files_in(folder, "parquet")? {
            let table = ctx.table(name.as_str()).await?;
            let schema = Arc::clone(table.schema().inner());
            let mut batches = table.collect().await?;
            if batches.is_empty() {
                batches.push(RecordBatch::new_empty(schema));
            }
            tables.insert(name, batches);
        }
        Ok(Self(tables))
    }

    /// Stock DataFusion over the tables, with their batches dealt to the partitions in turn.
    pub fn in_memory(&self, partitions: usize) -> Result<Engine> {
        let engine = Engine::stock(partitions)?;
        let register = |name: &str, parts: Vec<Vec<RecordBatch>>| -> Result<()> {
            engine
                .0
                .register_table(name, Arc::new(MemTable::try_new(parts[0][0].schema(), parts)?))?;
            Ok(())
        };
        for (name, batches) in &self.0 {
            let dealt = (0..partitions)
                .map(|first| batches.iter().skip(first).step_by(partitions).cloned().collect());
            register(name, dealt.collect())?;
        }
        if let Some(events) = self.0.get("events").filter(|_| !self.0.contains_key("events_split"))
        {
            let halves = events.chunks(events.len().div_ceil(partitions));
            register("events_split", halves.map(<[_]>::to_vec).collect())?;
        }
        Ok(engine)
    }

    pub fn write_parquet(&self, folder: &Path) -> Result<()> {
        self.0.iter().try_for_each(|(name, batches)| {
            write_parquet(folder, name, batches.iter().cloned().map(Ok))
        })
    }
}

pub fn write_parquet(
    folder: &Path,
    name: &str,
    batches: impl Iterator<Item = Result<RecordBatch>>,
) -> Result<()> {
    eprintln!("writing {name}.parquet");
    let mut writer = None;
    for batch in batches {
        let batch = batch?;
        let writer = match &mut writer {
            Some(writer) => writer,
            None => {
                let file = std::fs::File::create(folder.join(name).with_extension("parquet"))?;
                let properties = WriterProperties::builder()
                    .set_compression(Compression::SNAPPY)
                    .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
                writer.insert(ArrowWriter::try_new(file, batch.schema(), Some(properties.build()))?)
            }
        };
        writer.write(&batch)?;
    }
    writer.map(ArrowWriter::close).transpose()?;
    Ok(())
}

/// Stock DataFusion with a table for each file in `folder`.
pub async fn from_parquet(folder: &Path, partitions: usize) -> Result<Engine> {
    let engine = Engine::stock(partitions)?;
    for (name, path) in files_in(folder, "parquet")? {
        // The stored Arrow schema is what keeps a dictionary column one.
        let options =
            ParquetReadOptions::default().skip_metadata(name != "events_dict").file_extension("");
        let registered = engine.0.register_parquet(name, path.to_string_lossy(), options).await;
        registered.map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    Ok(engine)
}

/// The files in `folder` that end in `extension`, in any letter case, each with the rest of its name.
pub fn files_in(folder: &Path, extension: &str) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in folder.read_dir().map_err(|cause| format!("{}: {cause}", folder.display()))? {
        let path = entry?.path();
        if path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension)) {
            files.insert(path.file_stem().unwrap_or_default().to_string_lossy().into_owned(), path);
        }
    }
    Ok(files)
}
