//! Refuses SQL that is too large to plan, before it can exhaust the stack or the memory.

use datafusion::common::{Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The tokens alone take up to a hundred times as much.
const MAX_BYTES: usize = 16 << 20;
const MAX_CONDITIONS: usize = 200_000;
/// `a + b + c ...` is as deep as it is long, and cannot be regrouped. This many tokens make 5,000 operands.
const MAX_TOKENS_IN_A_ROW: usize = 10_000;

/// Checks that the text `sql` is small enough to be planned, as the shell and the Python package do.
///
/// It may have 16 MB, 200,000 ANDs, ORs and WHENs, and 10,000 tokens in a row with none of those or a comma between them.
/// Plan what passes on a thread with a stack of 256 MB.
///
/// # Errors
///
/// If it is past one of those limits. A mistake in the SQL is left for the parser to report.
pub fn check_size(sql: &str, config: &ConfigOptions) -> Result<()> {
    if sql.len() > MAX_BYTES {
        return plan_err!(
            "the statement is longer than the limit of {} MB: put its rules or values into a table",
            MAX_BYTES >> 20
        );
    }
    if sql.len() <= MAX_TOKENS_IN_A_ROW {
        return Ok(());
    }
    let dialect = dialect_from_str(config.sql_parser.dialect);
    let tokens = Tokenizer::new(dialect.as_deref().unwrap_or(&GenericDialect), sql).tokenize();
    // The row goes on after parentheses, and lies on top of the longest within them.
    let (mut conditions, mut in_a_row, mut longest, mut outer) = (0, 0, 0, Vec::new());
    for token in tokens.unwrap_or_default() {
        match token {
            Token::Whitespace(_) | Token::Period => {}
            Token::Comma | Token::SemiColon => in_a_row = 0,
            Token::Word(word)
                if matches!(word.keyword, Keyword::AND | Keyword::OR | Keyword::WHEN) =>
            {
                (conditions, in_a_row) = (conditions + 1, 0);
            }
            Token::Word(word) if word.keyword == Keyword::SELECT => in_a_row = 0,
            Token::LParen | Token::LBracket => {
                outer.push((std::mem::take(&mut in_a_row), std::mem::take(&mut longest)))
            }
            Token::RParen | Token::RBracket => {
                let (before, longest_outside) = outer.pop().unwrap_or_default();
                (in_a_row, longest) = (longest.max(before) + 1, longest_outside);
            }
            _ => in_a_row += 1,
        }
        longest = in_a_row.max(longest);
        if conditions > MAX_CONDITIONS {
            return plan_err!(
                "the statement has more than the limit of {MAX_CONDITIONS} ANDs, ORs and WHENs: put its rules into a table"
            );
        }
        if in_a_row > MAX_TOKENS_IN_A_ROW {
            return plan_err!(
                "the statement has more than the limit of {MAX_TOKENS_IN_A_ROW} tokens in one chain of operators: put parts of it into parentheses"
            );
        }
    }
    Ok(())
}
