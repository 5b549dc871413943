//! Benchmarks of the extension beside stock DataFusion. `docs/benchmarks.md` has the figures.

#[cfg(feature = "datafusion-56")]
extern crate datafusion_56 as datafusion;

mod calls;
mod cases;
mod engine;
mod floor;
mod forms;
mod growth;
mod guards;
mod json;
mod limits;
mod pitfalls;
mod process;
mod race;
mod report;
mod rule_set;
mod rule_tables;
mod serve;
mod service;
mod short_queries;
mod size;
mod suite;
mod tables;
mod tpch;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Times the extension beside stock DataFusion. With no command, runs the workload.
#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
struct Options {
    /// The numbers of partitions to run at
    #[arg(long, global = true, value_delimiter = ',', default_value = "1,2")]
    partitions: Vec<usize>,

    /// Only the queries whose name or kind contains one of these
    #[arg(long, global = true, value_delimiter = ',')]
    only: Vec<String>,

    /// How long to repeat each query for
    #[arg(long, global = true, default_value_t = 2.0)]
    seconds: f64,

    /// The rounds that each query gets, however long they take
    #[arg(long, global = true, default_value_t = 3)]
    rounds: usize,

    /// Leave stock out of `suite` and `cases`, where it may take minutes or fail
    #[arg(long, global = true)]
    no_stock: bool,
}

impl Options {
    fn patience(&self) -> race::Patience {
        race::Patience { rounds: self.rounds, seconds: self.seconds }
    }

    fn includes(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }
}

#[derive(Subcommand)]
enum Command {
    /// The workload from Parquet files, with `pushdown_filters` off and on
    Parquet,
    /// The workload at each level of `short_circuit.reorder`
    Levels,
    /// Our time over that of the arguments' own kernels on the rows that the best order needs
    Floor,
    /// TPC-H at scale factor 1, from Parquet
    Tpch,
    /// The same with a cast, a division or a function below a big join, or a cast as a key
    TpchVariants,
    /// Long chains, many rows, and memory
    Size,
    /// Ten times the rules or the rows, and patterns that are meant to exhaust memory
    Growth,
    /// One of the runs of `growth`
    #[command(hide = true)]
    RunOne(growth::Run),
    /// Chains of 100,000 terms
    Terms,
    /// Peak memory with and without a limit on the pool
    Memory {
        /// Queries and tables, as for `suite`
        folder: Option<PathBuf>,
    },
    /// One of the runs of those two
    #[command(hide = true)]
    RunScript(limits::Run),
    /// Joins to tables of rules: how they grow, and where they could lose to stock
    RuleTables,
    /// Queries on which one of our techniques could lose to stock
    Pitfalls,
    /// What guards cost in planning, in plans and on dirty data
    Guards,
    /// The calls of paid functions, beside stock's and the fewest that would do
    Calls,
    /// The top rows with a costly SELECT list, and a short query that is run again and again
    ShortQueries,
    /// Each NAME.sql in a folder, over its NAME.parquet tables, in memory and from the files
    Suite {
        /// Without it, a generated rule set
        folder: Option<PathBuf>,
    },
    /// A JSON list of queries, each with its `name`, `kind`, `setup` and `query`, and perhaps `stock` and `hand`
    Cases { file: PathBuf },
    /// Writes that generated rule set to a folder
    Generate { folder: PathBuf },
    /// Times the queries that it reads from standard input, for `peers.py`
    Serve {
        /// Where to write the events table for the other engines
        export: Option<PathBuf>,
        /// Serve this folder's tables in place of the workload's
        #[arg(long, conflicts_with = "export")]
        suite: Option<PathBuf>,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    env_logger::init();
    let outcome = run(Args::parse()).await.inspect_err(|error| eprintln!("Error: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(Args { command, options }: Args) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its timings mean nothing. Use `cargo benchmark`.");
    }
    match command {
        None => workload::in_memory(&options).await,
        Some(Command::Parquet) => workload::from_parquet(&options).await,
        Some(Command::Levels) => workload::by_level(&options).await,
        Some(Command::Floor) => floor::run(&options).await,
        Some(Command::Tpch) => tpch::run(&options).await,
        Some(Command::TpchVariants) => tpch::run_variants(&options).await,
        Some(Command::Size) => size::run(&options).await,
        Some(Command::Growth) => growth::run(&options).await,
        Some(Command::RunOne(run)) => run.here().await,
        Some(Command::Terms) => limits::terms(&options),
        Some(Command::Memory { folder }) => limits::memory(&options, folder),
        Some(Command::RunScript(run)) => run.here().await,
        Some(Command::RuleTables) => rule_tables::run(&options).await,
        Some(Command::Pitfalls) => pitfalls::run(&options).await,
        Some(Command::Guards) => guards::run(&options).await,
        Some(Command::Calls) => calls::run(&options).await,
        Some(Command::ShortQueries) => short_queries::run(&options).await,
        Some(Command::Suite { folder }) => suite::run(&options, folder).await,
        Some(Command::Cases { file }) => cases::run(&options, &file).await,
        Some(Command::Generate { folder }) => suite::generate(&folder),
        Some(Command::Serve { export, suite }) => {
            serve::run(&options, export.as_deref(), suite.as_deref()).await
        }
    }
}
