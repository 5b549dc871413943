//! `dfsc`: DataFusion's SQL shell, with short-circuit AND/OR and the JSON functions.

mod args;
mod logs;
mod pipe;
mod script;
mod session;

use std::error::Error;
use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use clap::Parser;
use datafusion_cli::exec::exec_from_repl;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::PrintOptions;
use tokio::runtime::Builder;

use crate::args::Args;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// DataFusion recurses through a statement, as deep as its longest chain. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
/// Workers only evaluate what has been planned.
const WORKER_STACK_BYTES: usize = 16 << 20;

fn main() -> ExitCode {
    env_logger::init();
    let shell = || {
        let runtime = Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(WORKER_STACK_BYTES)
            .build()?;
        runtime.block_on(run(Args::parse()))
    };
    let thread = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || shell().inspect_err(|error| report(error.as_ref())).is_ok());
    match thread.inspect_err(|error| report(error)).map(JoinHandle::join) {
        Ok(Ok(true)) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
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
        if !std::io::stdin().is_terminal() {
            return pipe::run(&ctx, &mut printing).await;
        }
        return Ok(exec_from_repl(&ctx, &mut printing).await?);
    }
    for file in &args.file {
        script::run(&ctx, file, &printing).await?;
    }
    for sql in args.command {
        script::execute(&ctx, sql, &printing).await?;
    }
    Ok(())
}

/// DataFusion spreads some causes over several lines.
fn report(error: &dyn Error) {
    let message = error.to_string();
    let lines: Vec<&str> = message.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    eprintln!("Error: {}", lines.join(" "));
}
