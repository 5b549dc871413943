//! Runs what is piped into the shell. The library's prompt would parse a statement of any size.

use std::io::{BufRead, BufReader, stdin};

use datafusion::prelude::SessionContext;
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::print_options::PrintOptions;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Result, report, script};

/// Goes on after a statement that fails, as the prompt does, but not after one that is past a limit.
pub async fn run(ctx: &SessionContext, printing: &mut PrintOptions) -> Result<()> {
    let mut pending = String::new();
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(stdin());
    for line in BufReader::new(text).lines() {
        let line = line?;
        let outcome = match line.strip_prefix('\\').filter(|_| pending.trim().is_empty()) {
            Some(command) if command.trim() == "q" => break,
            Some(command) => run_command(ctx, command, printing).await,
            None => {
                pending.extend([&line, "\n"]);
                if !script::is_complete(&pending, &line, ctx)? {
                    continue;
                }
                script::execute(ctx, std::mem::take(&mut pending), printing).await
            }
        };
        outcome.unwrap_or_else(|error| report(error.as_ref()));
    }
    script::execute(ctx, pending, printing).await
}

/// `text` is what follows the backslash.
async fn run_command(ctx: &SessionContext, text: &str, printing: &mut PrintOptions) -> Result<()> {
    let unknown = |()| format!("'\\{text}' is not a command: '\\?' lists them");
    match Vec::from_iter(text.split_whitespace()).join(" ").parse().map_err(unknown)? {
        Command::OutputFormat(None) => println!("Output format is {:?}.", printing.format),
        Command::OutputFormat(Some(format)) => {
            format.parse::<OutputFormat>().map_err(unknown)?.execute(printing)?;
        }
        Command::Include(Some(file)) => {
            script::run_with(ctx, file.as_ref(), printing, |error| {
                report(error.as_ref());
                Ok(())
            })
            .await?;
        }
        command => command.execute(ctx, printing).await?,
    }
    Ok(())
}
