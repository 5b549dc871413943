//! Benchmarks of the extension beside stock DataFusion. `docs/benchmarks.md` has the figures.

#[cfg(feature = "datafusion-56")]
extern crate datafusion_56 as datafusion;

mod engine;
mod floor;
mod json;
mod race;
mod report;
mod serve;
mod size;
mod tables;
mod tpch;
mod workload;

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

    /// How long to repeat each query for. It gets three rounds however long they take
    #[arg(long, global = true, default_value_t = 2.0)]
    seconds: f64,
}

impl Options {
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
    /// Long chains, many rows, and memory
    Size,
    /// Times the queries that it reads from standard input, for `peers.py`
    Serve {
        /// Where to write the events table for the other engines
        export: Option<std::path::PathBuf>,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    env_logger::init();
    let Args { command, options } = Args::parse();
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its timings mean nothing. Use `cargo benchmark`.");
    }
    match command {
        None => workload::in_memory(&options).await,
        Some(Command::Parquet) => workload::from_parquet(&options).await,
        Some(Command::Levels) => workload::by_level(&options).await,
        Some(Command::Floor) => floor::run(&options).await,
        Some(Command::Tpch) => tpch::run(&options).await,
        Some(Command::Size) => size::run(&options).await,
        Some(Command::Serve { export }) => serve::run(&options, export.as_deref()).await,
    }
}
