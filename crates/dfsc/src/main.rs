//! `dfsc`: DataFusion's SQL shell, with short-circuit AND/OR and the JSON functions.

mod args;
mod logs;
mod script;
mod session;

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use datafusion_cli::exec::{exec_from_commands, exec_from_repl};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::PrintOptions;

use crate::args::Args;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> ExitCode {
    env_logger::init();
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(error.as_ref());
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    if !args.quiet {
        println!(
            "dfsc v{} (DataFusion {})",
            env!("CARGO_PKG_VERSION"),
            datafusion::DATAFUSION_VERSION
        );
    }
    if let Some(folder) = &args.data_path {
        std::env::set_current_dir(folder)
            .map_err(|error| format!("cannot enter {}: {error}", folder.display()))?;
    }
    let stores = Arc::new(
        InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling),
    );
    let ctx = session::create(&args, Arc::clone(&stores)).await?;
    let mut printing = PrintOptions {
        format: args.format,
        quiet: args.quiet,
        maxrows: args.maxrows,
        color: args.color,
        instrumented_registry: stores,
    };

    if args.is_interactive() {
        for file in args.startup_files() {
            // A mistake in a start-up file should not lock the user out of the shell.
            if let Err(error) = script::run(&ctx, &file, &printing).await {
                report(error.as_ref());
            }
        }
        return Ok(exec_from_repl(&ctx, &mut printing).await?);
    }
    for file in &args.file {
        script::run(&ctx, file, &printing).await?;
    }
    Ok(exec_from_commands(&ctx, args.command, &printing).await?)
}

/// DataFusion spreads some causes over several lines.
fn report(error: &dyn Error) {
    let message = error.to_string();
    let lines: Vec<&str> = message.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    eprintln!("Error: {}", lines.join(" "));
}
