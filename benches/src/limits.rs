//! Very many terms, and queries under a memory limit. Each run is a process of its own, with its own peak.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use crate::engine::Engine;
use crate::process::{in_a_new_process, peak_megabytes, reset_peak};
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::tables::Tables;
use crate::{Options, Result, suite};

const POOL_MB: usize = 200;

/// A kind of term, with `#` for its number, and what joins them.
const CHAINS: [(&str, &str, &str); 8] = [
    ("or_of_equalities", "x = #", " OR "),
    ("or_of_ranges", "x BETWEEN #00 AND #03", " OR "),
    ("or_of_likes", "s LIKE '%k#z%'", " OR "),
    ("or_of_regexes", "s ~ 'k#[x-z]'", " OR "),
    ("or_of_sums", "x + # = 70", " OR "),
    ("and_of_inequalities", "x <> #", " AND "),
    ("and_of_not_likes", "s NOT LIKE '%k#z%'", " AND "),
    ("case_of_likes", "WHEN s LIKE '%k#z%' THEN #", " "),
];

#[derive(clap::Args)]
pub struct Run {
    /// A file of SQL, whose last statement is measured
    script: PathBuf,
    /// Of Parquet tables
    #[arg(long)]
    folder: Option<PathBuf>,
    #[arg(long)]
    pool_mb: Option<usize>,
    #[arg(long)]
    stock: bool,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Outcome {
    /// In DataFusion's SQL planner, and then in all the rest.
    seconds: [f64; 2],
    peak_mb: Option<f64>,
    /// The peak over what the process held with its tables.
    added_mb: Option<f64>,
    /// `None` if the pool has ended the query.
    rows: Option<Vec<String>>,
}

impl Run {
    pub async fn here(self) -> Result<()> {
        let mut engine = match &self.folder {
            Some(folder) => Tables::read(folder).await?.in_memory(1)?,
            None => Engine::stock(1)?,
        };
        let script = std::fs::read_to_string(&self.script)?;
        let (setup, sql) = script.rsplit_once(";\n\n").unwrap_or(("SELECT 1", &script));
        for statement in setup.split(";\n\n") {
            engine.run(statement).await?;
        }
        if let Some(megabytes) = self.pool_mb {
            let runtime =
                RuntimeEnvBuilder::new().with_memory_limit(megabytes << 20, 1.0).build()?;
            engine.0 = SessionStateBuilder::from(engine.0.state())
                .with_runtime_env(Arc::new(runtime))
                .build()
                .into();
        }
        let engine = if self.stock { engine } else { engine.extended()? };
        let (before, start) = (reset_peak(), Instant::now());
        let frame = engine.0.sql(sql).await?;
        let planned = start.elapsed().as_secs_f64();
        let batches = match frame.collect().await {
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                None
            }
            batches => Some(batches?),
        };
        let seconds = [planned, start.elapsed().as_secs_f64() - planned];
        let peak_mb = Some(peak_megabytes());
        let added_mb = peak_mb.map(|peak| peak - before);
        let rows = batches.as_deref().map(crate::engine::sorted_rows).transpose()?;
        println!("{}", serde_json::to_string(&Outcome { seconds, peak_mb, added_mb, rows })?);
        Ok(())
    }
}

fn measure(script: &str, flags: &[&str]) -> Result<Outcome> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, script)?;
    in_a_new_process([&["run-script", &file.path().to_string_lossy()], flags].concat())
}

pub fn terms(options: &Options) -> Result<()> {
    let columns = [
        ("SQL planner ms", Milliseconds),
        ("the rest ms", Milliseconds),
        ("over a tenth of the terms", Ratio),
        ("MB", Ratio),
    ];
    let mut table = Table::new("100,000 terms on 1,000 rows", &columns);
    for (name, term, glue) in CHAINS.into_iter().filter(|chain| options.includes(chain.0)) {
        let run = |count: usize| {
            let terms =
                Vec::from_iter((1..=count).map(|n| term.replace('#', &n.to_string()))).join(glue);
            let condition =
                if term.starts_with("WHEN") { format!("CASE {terms} END > 0") } else { terms };
            let table = "CREATE TABLE t AS SELECT value * 7 AS x, concat('k', value * 7, 'z') AS s FROM range(1000)";
            measure(&format!("{table};\n\nSELECT count(*) FROM t WHERE {condition}"), &[])
        };
        let (few, Outcome { seconds, added_mb, .. }) = (run(10_000)?, run(100_000)?);
        table.add(
            name,
            &[seconds[0], seconds[1], seconds[1] / few.seconds[1], added_mb.unwrap_or(f64::NAN)],
        );
    }
    table.print();
    Ok(())
}

/// Checks that each query has the same answer under the pool as without it, or else the pool's error.
pub fn memory(options: &Options, folder: Option<PathBuf>) -> Result<()> {
    let terms =
        Vec::from_iter((1..=1000).map(|n| format!("length(s) + {n} BETWEEN 5000 AND 6000")))
            .join(" OR ");
    let large_batch = format!(
        "SET datafusion.execution.batch_size = 65536;\n\nCREATE TABLE t AS SELECT CAST(value AS VARCHAR) AS s FROM range(65536);\n\n\
         SELECT count(*) FROM t WHERE {terms}"
    );
    let megabytes = |outcome: &Outcome| outcome.added_mb.unwrap_or(f64::NAN);
    let mut table =
        Table::new("1,000 terms on a large batch", &[("peak MB", Ratio), ("MB added", Ratio)]);
    for (engine, flags) in [("stock", ["--stock"].as_slice()), ("ours", &[])] {
        let outcome = measure(&large_batch, flags)?;
        table.add(engine, &[outcome.peak_mb.unwrap_or(f64::NAN), megabytes(&outcome)]);
    }
    table.print();

    let columns = [
        ("MB with no limit", Ratio),
        ("MB under the pool", Ratio),
        ("time under it over that without", Ratio),
    ];
    let (mut table, pool) =
        (Table::new(format!("a pool of {POOL_MB} MB"), &columns), POOL_MB.to_string());
    let mut compare = |name: &str, script: &str, flags: &[&str]| {
        let (free, bound) =
            (measure(script, flags)?, measure(script, &[flags, &["--pool-mb", &pool]].concat())?);
        if bound.rows.is_some() && bound.rows != free.rows {
            return Err(format!("{name}: the answers differ").into());
        }
        let name = if bound.rows.is_some() { name.to_owned() } else { format!("{name} (refused)") };
        table
            .add(&name, &[megabytes(&free), megabytes(&bound), bound.seconds[1] / free.seconds[1]]);
        Result::Ok(())
    };
    compare("many_terms_on_a_large_batch", &large_batch, &[])?;
    if let Some(folder) = &folder {
        for (name, forms) in suite::queries(folder, options)? {
            compare(&name, &forms.query, &["--folder", &folder.to_string_lossy()])?;
        }
    }
    table.print();
    Ok(())
}
