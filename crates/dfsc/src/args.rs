//! The command line, which is `datafusion-cli`'s.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Parser;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreMode;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;

/// dfsc: a SQL shell for Apache DataFusion, with datafusion-short-circuit's lazy AND and OR
#[derive(Debug, Parser)]
#[command(name = "dfsc", version)]
pub struct Args {
    /// Run these statements, then exit
    #[arg(short, long, num_args = 0.., value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub command: Vec<String>,

    /// Run the statements in these files, then exit
    #[arg(short, long, num_args = 0..)]
    pub file: Vec<PathBuf>,

    /// Run these files before the prompt appears, in place of ~/.datafusionrc
    #[arg(short, long, num_args = 0.., conflicts_with = "file")]
    rc: Option<Vec<PathBuf>>,

    /// The folder that relative paths start from
    #[arg(short = 'p', long)]
    pub data_path: Option<PathBuf>,

    /// Rows per batch
    #[arg(short, long)]
    pub batch_size: Option<NonZeroUsize>,

    /// How to print results
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    pub format: PrintFormat,

    /// The most rows to print as a table, or `inf`
    #[arg(long, default_value = "40")]
    pub maxrows: MaxRows,

    /// Print results only
    #[arg(short, long)]
    pub quiet: bool,

    /// Highlight SQL at the prompt
    #[arg(long)]
    pub color: bool,

    /// The most memory that queries may use, such as 10g
    #[arg(short, long, value_parser = bytes)]
    pub memory_limit: Option<usize>,

    /// How that memory is shared: greedy or fair
    #[arg(long, default_value_t = PoolType::Greedy)]
    pub mem_pool_type: PoolType,

    /// How many of the largest users of memory to name when it runs out
    #[arg(long, default_value_t = 3)]
    pub top_memory_consumers: usize,

    /// The most disk space that queries may spill to, such as 10g
    #[arg(short, long, value_parser = bytes)]
    pub disk_limit: Option<usize>,

    /// Report requests to object stores: disabled, summary or trace
    #[arg(long, default_value_t = InstrumentedObjectStoreMode::Disabled)]
    pub object_store_profiling: InstrumentedObjectStoreMode,
}

impl Args {
    pub fn is_interactive(&self) -> bool {
        self.command.is_empty() && self.file.is_empty()
    }

    pub fn startup_files(&self) -> Vec<PathBuf> {
        let default = || {
            std::env::home_dir().map(|home| home.join(".datafusionrc")).filter(|file| file.exists())
        };
        self.rc.clone().unwrap_or_else(|| default().into_iter().collect())
    }
}

fn bytes(text: &str) -> Result<usize, String> {
    let lowered = text.to_ascii_lowercase();
    let (number, unit) =
        lowered.split_at(lowered.find(char::is_alphabetic).unwrap_or(lowered.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|&known| known == unit.strip_suffix('b').unwrap_or(unit));
    power
        .and_then(|power| {
            number.parse::<usize>().ok()?.checked_mul(1024_usize.checked_pow(power as u32)?)
        })
        .ok_or_else(|| "expected a whole number with an optional unit: b, k, m, g or t".to_owned())
}
