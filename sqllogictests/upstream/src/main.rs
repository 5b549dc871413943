//! Runs DataFusion's own sqllogictest files with and without the extension, and compares.
//!
//! The files come from the `datafusion-sqllogictest` crate in Cargo's cache, and run in a
//! temporary copy, since many of them write files.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use datafusion_sqllogictest::{
    DataFusion, TestContext, df_value_validator, setup_scratch_dir, value_normalizer,
};
use indicatif::ProgressBar;
use short_circuit_sqllogictests::plans;
use sqllogictest::{QueryExpect, Record, Runner, StatementExpect, strict_column_validator};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Every record that stock DataFusion passes must pass with the extension, unless it is a plan's
/// text, a list of settings or functions, or an error that a guard now prevents or delays. No plan may lose
/// a guard, or be worse than stock's.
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
    plan_texts: usize,
    listings: usize,
    delayed_errors: usize,
    blamed_errors: usize,
    prevented_errors: Vec<String>,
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

    println!("\nErrors that no longer happen:\n{}", totals.prevented_errors.join("\n"));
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
        "Of those, with the extension: {} differ in plan text, {} list its settings or functions, \
         {} no longer fail, {} fail at a row and not in planning, {} name the failing argument, \
         {} regress, {} have a faulty plan",
        totals.plan_texts,
        totals.listings,
        totals.prevented_errors.len(),
        totals.delayed_errors,
        totals.blamed_errors,
        totals.regressions.len(),
        totals.plan_faults.len()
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
        let stock = run(name, false).await?;
        for (stock, ours) in stock.into_iter().zip(run(name, true).await?) {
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
        let sql = ours.sql.trim_start().to_lowercase();
        let is_mismatch = failure.starts_with("query result mismatch");
        if is_mismatch && sql.starts_with("explain") {
            self.plan_texts += 1;
        } else if is_mismatch
            && (sql.starts_with("show all") || sql.contains("information_schema.routines"))
        {
            self.listings += 1;
        } else if ours.expects_error && failure.contains("but actually succeed") {
            self.prevented_errors.push(failure);
        } else if ours.expects_error && is_delayed(&failure) {
            self.delayed_errors += 1;
        } else if ours.expects_error && is_blamed(&failure) {
            self.blamed_errors += 1;
        } else {
            self.regressions.push(failure);
        }
    }
}

/// Whether the expected error was raised, with the name of an argument before it.
fn is_blamed(failure: &str) -> bool {
    let Some((expected, actual)) = failure.split_once("but got error:") else { return false };
    let cause =
        actual.split_once("Error in the argument ").and_then(|(_, rest)| rest.lines().nth(2));
    // The expectation may be a regex, with backslashes before its punctuation.
    cause.is_some_and(|cause| expected.replace('\\', "").contains(cause.trim()))
}

/// Whether the simplifier was expected to raise an error, and a row has raised the same.
fn is_delayed(failure: &str) -> bool {
    let Some((expected, actual)) = failure.split_once("but got error:") else { return false };
    let message =
        actual.trim_start().lines().next().and_then(|l| l.strip_prefix("DataFusion error: "));
    expected.contains("simplify_expressions") && message.is_some_and(|m| expected.contains(m))
}

async fn run(name: &Path, with_extension: bool) -> Result<Vec<Outcome>> {
    let Some(context) = TestContext::try_new_for_test_file(name).await else {
        return Ok(Vec::new());
    };
    let ctx = context.session_ctx().clone();
    if with_extension {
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
        let plan_faults = match &described {
            Some((sql, false)) if with_extension => plans::faults(&ctx, sql).await,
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
