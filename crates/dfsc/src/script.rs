//! Runs a file of SQL. The library's own runner prints a failure and reports success.

use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::print_options::PrintOptions;

use crate::Result;

/// Stops at the first statement that fails.
pub async fn run(ctx: &SessionContext, path: &Path, printing: &PrintOptions) -> Result<()> {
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
        if lines.peek().is_none() || (line.contains(';') && is_complete(&pending, ctx)) {
            exec_from_commands(ctx, vec![std::mem::take(&mut pending)], printing)
                .await
                .map_err(|error| format!("{}:{first_line}: {error}", path.display()))?;
        }
    }
    Ok(())
}

/// The file as UTF-8, or as UTF-16 if it says so. Windows editors write both with a mark.
fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)?;
    let utf16 = |units: &[u8], decode: fn([u8; 2]) -> u16| {
        String::from_utf16(&units.as_chunks().0.iter().copied().map(decode).collect::<Vec<_>>())
    };
    Ok(match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)?.to_owned(),
    })
}

/// Whether `sql` ends with a semicolon that is in no string or comment.
fn is_complete(sql: &str, ctx: &SessionContext) -> bool {
    let dialect = dialect_from_str(ctx.copied_config().options().sql_parser.dialect);
    let tokens = Tokenizer::new(dialect.as_deref().unwrap_or(&GenericDialect), sql)
        .tokenize()
        .unwrap_or_default();
    tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
}
