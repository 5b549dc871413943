//! Runs sqllogictest files. `datafusion-sqllogictest` would tie the tests to one DataFusion.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use datafusion::common::DataFusionError;
use datafusion::prelude::SessionConfig;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::Session;
use crate::session::cells;

#[async_trait]
impl AsyncDB for Session {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        // The plan hardly depends on the size of a batch, so one size is enough.
        let is_checked = self.ctx.copied_config().batch_size() == SessionConfig::new().batch_size();
        let faults = if is_checked { self.plan_faults(sql).await } else { Vec::new() };
        if !faults.is_empty() {
            return Err(DataFusionError::Internal(faults.join("\n")));
        }
        let batches = self.batches(sql).await?;
        let types =
            vec![DefaultColumnType::Any; batches.first().map_or(0, |batch| batch.num_columns())];
        let mut rows = cells(&batches)?;
        if sql.starts_with("EXPLAIN") {
            let lines = rows.iter().flatten().flat_map(|cell| cell.lines());
            rows = lines.map(|line| vec![line.to_owned()]).collect();
        }
        Ok(DBOutput::Rows { types, rows })
    }

    async fn shutdown(&mut self) {}
}

/// The `.slt` files in one of this crate's folders, or those with `SLT_FILES` in their path.
pub fn files(folder: &str) -> Vec<PathBuf> {
    let entries =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().expect("a folder of tests");
    let mut files: Vec<PathBuf> =
        entries.map(|entry| entry.expect("a readable entry").path()).collect();
    files.sort();
    assert!(!files.is_empty(), "{folder} has no tests");
    if let Ok(part) = std::env::var("SLT_FILES") {
        files.retain(|file| file.to_string_lossy().contains(&part));
    }
    files
}

/// Runs a script in a fresh `session`, and describes each record that fails.
pub async fn failures(session: impl Fn() -> Session, name: &str, script: &str) -> Vec<String> {
    let mut runner = Runner::new(|| std::future::ready(Ok(session())));
    let mut failures = Vec::new();
    for record in sqllogictest::parse_with_name(script, name).expect("a valid script") {
        failures.extend(
            runner.run_async(record).await.err().map(|error| error.display(false).to_string()),
        );
    }
    failures
}
