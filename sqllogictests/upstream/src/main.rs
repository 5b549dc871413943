//! Runs DataFusion's own sqllogictest files with and without the extension, and compares.
//!
//! The files come from the `datafusion-sqllogictest` crate in Cargo's cache, and run in a
//! temporary copy, since many of them write files.

use std::collections::HashSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use datafusion_sqllogictest::{
    DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use indicatif::ProgressBar;
use short_circuit_sqllogictests::{Excuse, Excuses, plans};
use sqllogictest::{QueryExpect, Record, Runner, StatementExpect, strict_column_validator};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The records that expect a division by zero behind a guard.
const GUARDED_DIVISIONS: [&str; 2] = [
    "select y > 0 and 1 / y < 1, x > 0 and y > 0 and 1 / y < 1 / x from t",
    "select y = 0 or 1 / y < 1, x = 0 or y = 0 or 1 / y < 1 / x from t",
];

/// The record that expects a row an hour off, since DataFusion 55 takes its local time for UTC.
const ZONE_DROPPED: &str = "select column1 from t_europe \
     where column1 = '2024-01-31t16:00:01' at time zone 'america/los_angeles'";

/// Every record that stock DataFusion passes must pass with the extension, unless the contract says
/// that it differs. No plan may lose a guard, or be worse than stock's.
#[derive(Parser)]
struct Args {
    /// Only the files whose path contains one of these
    only: Vec<String>,
}

#[derive(Default)]
struct Totals {
    files: usize,
    records: usize,
    stock_passes: usize,
    excuses: Excuses,
    regressions: Vec<String>,
    plan_faults: Vec<String>,
}

/// One record's run.
struct Outcome {
    sql: String,
    expects_error: bool,
    failure: Option<String>,
    plan_faults: Vec<String>,
}

fn main() -> Result<ExitCode> {
    // Some of the files nest deeply, and this may be a debug build.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(64 << 20)
        .build()?;
    let totals = runtime.block_on(runtime.spawn(compare(Args::parse())))??;

    println!("\nRegressions:\n{}", totals.regressions.join("\n"));
    println!(
        "\nPlans that lose a guard, or are worse than stock's:\n{}",
        totals.plan_faults.join("\n")
    );
    println!(
        "\n{} files, {} records, of which stock passes {}",
        totals.files, totals.records, totals.stock_passes
    );
    println!(
        "With the extension {} of those regress and {} have a faulty plan. Excused: {}",
        totals.regressions.len(),
        totals.plan_faults.len(),
        totals.excuses
    );
    Ok(if totals.regressions.is_empty() && totals.plan_faults.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn compare(args: Args) -> Result<Totals> {
    let copy = tempfile::tempdir()?;
    // The files reach for `../core/tests/data`, which must not be anybody's folder.
    let root = copy.path().join("datafusion/sqllogictest");
    let mut files = copy_tree(&crate_folder()?, &root)?;
    std::env::set_current_dir(&root)?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();

    let mut totals = Totals::default();
    for file in files {
        let name = file.strip_prefix(root.join("test_files"))?;
        if !args.only.is_empty()
            && !args.only.iter().any(|part| name.to_string_lossy().contains(part))
        {
            continue;
        }
        eprintln!("{}", name.display());
        totals.files += 1;
        let stock = run(name, None).await?;
        let ours = run(name, Some(&totals.excuses)).await?;
        for (stock, ours) in stock.into_iter().zip(ours) {
            totals.add(&stock, ours);
        }
    }
    Ok(totals)
}

impl Totals {
    fn add(&mut self, stock: &Outcome, ours: Outcome) {
        self.records += 1;
        self.stock_passes += usize::from(stock.failure.is_none());
        self.plan_faults
            .extend(ours.plan_faults.first().map(|fault| format!("{}\n{fault}", ours.sql)));
        let Some(failure) = ours.failure.filter(|_| stock.failure.is_none()) else { return };
        match excuse(&ours.sql, ours.expects_error, &failure) {
            Some(excuse) => self.excuses.note(excuse),
            None => self.regressions.push(failure),
        }
    }
}

fn excuse(sql: &str, expects_error: bool, failure: &str) -> Option<Excuse> {
    let sql = sql.trim().trim_end_matches(';').to_lowercase();
    let is_mismatch = failure.starts_with("query result mismatch");
    let is_listing = sql.starts_with("show all") || sql.contains("information_schema.routines");
    if is_mismatch && sql.starts_with("explain") {
        Some(Excuse::PlanText)
    } else if is_mismatch && is_listing && only_adds_ours(failure) {
        Some(Excuse::Listing)
    } else if is_mismatch && sql == ZONE_DROPPED && changed(failure, "+ ").is_empty() {
        Some(Excuse::ZoneKept)
    } else if failure.contains("but actually succeed") && GUARDED_DIVISIONS.contains(&sql.as_str())
    {
        Some(Excuse::ErrorPrevented)
    } else {
        (expects_error && is_delayed(failure)).then_some(Excuse::ErrorDelayed)
    }
}

/// Whether the rows that differ are all new ones, about the extension.
fn only_adds_ours(mismatch: &str) -> bool {
    let (lost, new) = (changed(mismatch, "- "), changed(mismatch, "+ "));
    lost.is_subset(&new) && new.difference(&lost).all(|row| row.contains("short_circuit"))
}

fn changed<'m>(mismatch: &'m str, sign: &str) -> HashSet<&'m str> {
    mismatch.lines().filter_map(|line| line.strip_prefix(sign)).collect()
}

/// Whether the simplifier was expected to raise an error, and a row has raised the same.
fn is_delayed(failure: &str) -> bool {
    let Some((expected, actual)) = failure.split_once("but got error:") else { return false };
    let root = actual.rsplit("caused by\n").next().unwrap_or(actual).trim_start();
    let message = root.lines().next().map(|line| line.trim_start_matches("DataFusion error: "));
    expected.contains("simplify_expressions") && message.is_some_and(|m| expected.contains(m))
}

/// With the extension, if there is a place to count the excuses for its plans.
async fn run(name: &Path, excuses: Option<&Excuses>) -> Result<Vec<Outcome>> {
    let Some(context) = TestContext::try_new_for_test_file(name).await else {
        return Ok(Vec::new());
    };
    let ctx = context.session_ctx().clone();
    if excuses.is_some() {
        datafusion_short_circuit::register(&ctx)?;
    }
    setup_scratch_dir(name)?;
    let mut runner = Runner::new(|| async {
        Ok(DataFusion::new(ctx.clone(), name.to_owned(), ProgressBar::hidden()))
    });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut outcomes = Vec::new();
    for record in sqllogictest::parse_file(Path::new("test_files").join(name))? {
        let described = match &record {
            Record::Halt { .. } => break,
            Record::Statement { sql, expected, .. } => {
                Some((sql.clone(), matches!(expected, StatementExpect::Error(_))))
            }
            Record::Query { sql, expected, .. } => {
                Some((sql.clone(), matches!(expected, QueryExpect::Error(_))))
            }
            _ => None,
        };
        let plan_faults = match (&described, excuses) {
            (Some((sql, false)), Some(excuses)) => plans::faults(&ctx, sql, excuses).await,
            _ => Vec::new(),
        };
        let failure =
            runner.run_async(record).await.err().map(|error| error.display(false).to_string());
        outcomes.extend(described.map(|(sql, expects_error)| Outcome {
            sql,
            expects_error,
            failure,
            plan_faults,
        }));
    }
    Ok(outcomes)
}

fn crate_folder() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--locked"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()?;
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).map_err(|_| {
        format!("cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr))
    })?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages
        .find(|package| package["name"] == "datafusion-sqllogictest")
        .and_then(|p| p["manifest_path"].as_str());
    Ok(manifest
        .and_then(|path| Path::new(path).parent())
        .ok_or("datafusion-sqllogictest is not in Cargo's cache")?
        .to_owned())
}

/// Returns the files that it made.
fn copy_tree(from: &Path, to: &Path) -> Result<Vec<PathBuf>> {
    std::fs::create_dir_all(to)?;
    let mut files = Vec::new();
    for entry in from.read_dir()? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(copy_tree(&entry.path(), &target)?);
        } else {
            std::fs::copy(entry.path(), &target)?;
            files.push(target);
        }
    }
    Ok(files)
}
