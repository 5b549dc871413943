//! A session that answers in text.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_short_circuit::SessionStateBuilderExt;
use tempfile::TempDir;

use crate::Excuses;

pub struct Session {
    pub ctx: SessionContext,
    /// Those that the checks on its plans have used.
    pub excuses: Excuses,
    /// What `{tmp}` stands for in SQL.
    folder: TempDir,
}

impl Session {
    /// One partition, and the extension.
    pub fn new() -> Self {
        Self::with_config(SessionConfig::new().with_target_partitions(1))
    }

    pub fn with_config(config: SessionConfig) -> Self {
        let builder = SessionStateBuilder::new().with_default_features();
        Self::of(
            builder
                .with_config(config.with_information_schema(true))
                .with_short_circuit()
                .build()
                .into(),
        )
    }

    /// One partition, without the extension.
    pub fn stock() -> Self {
        Self::of(SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1)))
    }

    pub fn of(ctx: SessionContext) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        Self { ctx, excuses: Excuses::default(), folder }
    }

    pub fn counting_in(self, excuses: &Excuses) -> Self {
        Self { excuses: excuses.clone(), ..self }
    }

    pub async fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.ctx.sql(&self.located(sql)).await?.collect().await
    }

    pub async fn plan_faults(&self, sql: &str) -> Vec<String> {
        crate::plans::faults(&self.ctx, &self.located(sql), &self.excuses).await
    }

    fn located(&self, sql: &str) -> String {
        sql.replace("{tmp}", &self.folder.path().to_string_lossy())
    }

    /// Each row as its cells, joined by spaces.
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>> {
        Ok(cells(&self.batches(sql).await?)?.iter().map(|row| row.join(" ")).collect())
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"))
    }

    /// Runs statements that are separated by `;` and a line break.
    pub async fn run(&self, script: &str) {
        for statement in script.split(";\n").filter(|statement| !statement.trim().is_empty()) {
            self.rows(statement).await;
        }
    }

    /// The optimized logical plan and the physical plan.
    pub async fn explain(&self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN {sql}")).await.join("\n")
    }

    pub async fn analyze(&self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN ANALYZE {sql}")).await.join("\n")
    }
}

impl Default for Session {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) fn cells(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|c| c.value(row).to_string()).collect()),
        );
    }
    Ok(rows)
}
