//! Sessions with and without the extension.

use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_short_circuit::{declare_json_functions, register};

use crate::{Result, json};

#[derive(Clone)]
pub struct Engine(pub SessionContext);

impl Engine {
    pub fn stock(partitions: usize) -> Result<Self> {
        let mut ctx = SessionContext::new_with_config(
            SessionConfig::new().with_target_partitions(partitions),
        );
        json::register(&mut ctx)?;
        Ok(Self(ctx))
    }

    /// A session with the same tables and settings.
    pub fn with_copied_state(&self) -> Self {
        Self(SessionContext::new_with_state(self.0.state()))
    }

    /// The same with the extension. It remembers nothing, so that every round is a first run.
    pub fn extended(&self) -> Result<Self> {
        let copy = self.with_copied_state();
        register(&copy.0)?;
        declare_json_functions(&copy.0);
        copy.with("short_circuit.remember", "false")
    }

    /// A session with the same tables, and one setting changed.
    pub fn with(&self, key: &str, value: &str) -> Result<Self> {
        let mut state = self.0.state();
        state.config_mut().options_mut().set(key, value)?;
        Ok(Self(SessionContext::new_with_state(state)))
    }

    /// Plans and runs `sql`. Gives the seconds that it took, and its rows as sorted text.
    pub async fn run(&self, sql: &str) -> Result<(f64, Vec<String>)> {
        let start = Instant::now();
        let batches = self.0.sql(sql).await?.collect().await?;
        Ok((start.elapsed().as_secs_f64(), sorted_rows(&batches)?))
    }

    /// The seconds that it takes to turn `sql` into a physical plan.
    pub async fn plan(&self, sql: &str) -> Result<f64> {
        let start = Instant::now();
        let plan = self.0.sql(sql).await?.create_physical_plan().await?;
        let seconds = start.elapsed().as_secs_f64();
        drop(plan);
        Ok(seconds)
    }
}

pub fn sorted_rows(batches: &[RecordBatch]) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<std::result::Result<Vec<_>, _>>()?.join("|"));
        }
    }
    rows.sort();
    Ok(rows)
}
