//! Runs a file of SQL. The library's own runner prints a failure and reports success.

use std::error::Error;
use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_options::PrintOptions;
use datafusion_short_circuit::check_size;

use crate::Result;

/// Stops at the first statement that fails.
pub async fn run(ctx: &SessionContext, path: &Path, printing: &PrintOptions) -> Result<()> {
    run_with(ctx, path, printing, Err).await
}

/// Goes on after a statement that fails, unless `on_failure` passes its error on.
pub async fn run_with(
    ctx: &SessionContext,
    path: &Path,
    printing: &PrintOptions,
    on_failure: fn(Box<dyn Error>) -> Result<()>,
) -> Result<()> {
    let text = read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    // With carriage returns alone, a `--` comment would run to the end of the file.
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    let (mut pending, mut first_line) = (String::new(), 1);
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(number, line)| *number > 1 || !line.starts_with("#!"))
        .peekable();
    while let Some((number, line)) = lines.next() {
        if pending.trim().is_empty() {
            first_line = number;
        }
        pending.extend([line, "\n"]);
        let located = |error| format!("{}:{first_line}: {error}", path.display());
        if lines.peek().is_none() || is_complete(&pending, line, ctx).map_err(located)? {
            execute(ctx, std::mem::take(&mut pending), printing)
                .await
                .or_else(|error| on_failure(located(error).into()))?;
        }
    }
    Ok(())
}

/// Runs `sql`, unless it is too large to plan.
pub async fn execute(ctx: &SessionContext, sql: String, printing: &PrintOptions) -> Result<()> {
    check_size(&sql, ctx.copied_config().options())?;
    Ok(exec_from_commands(ctx, vec![sql], printing).await?)
}

/// The file as UTF-8, or as UTF-16 if it says so. Windows editors write both with a mark.
fn read(path: &Path) -> Result<String> {
    match encoding_rs::UTF_8.decode(&std::fs::read(path)?) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(format!("invalid {}", encoding.name().to_lowercase()).into()),
    }
}

/// A first look, so that a long statement is not read again for each semicolon in its strings.
fn may_end_a_statement(line: &str) -> bool {
    let mut after = line.split(';').skip(1).map(str::trim_start);
    after.any(|rest| rest.is_empty() || rest.starts_with("--") || rest.starts_with("/*"))
}

/// Whether `sql` ends with a semicolon that is in no string or comment.
pub fn is_complete(sql: &str, last_line: &str, ctx: &SessionContext) -> Result<bool> {
    if !may_end_a_statement(last_line) {
        return Ok(false);
    }
    let config = ctx.copied_config();
    check_size(sql, config.options())?;
    let dialect = dialect_from_str(config.options().sql_parser.dialect);
    let tokens = Tokenizer::new(dialect.as_deref().unwrap_or(&GenericDialect), sql)
        .tokenize()
        .unwrap_or_default();
    Ok(tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_)))
        == Some(&Token::SemiColon))
}
