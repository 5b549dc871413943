//! Times any folder of Parquet tables and SQL files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::forms::Forms;
use crate::rule_set::RuleSet;
use crate::tables::{self, Tables, files_in, write_parquet};
use crate::{Options, Result};

const GENERATED_ROWS: usize = 200_000;

/// `NAME.duckdb.sql` is `NAME.sql` for a peer, and `NAME.hand.sql` is its best rewrite.
const FORMS: [&str; 3] = [".duckdb", ".clickhouse", ".hand"];

/// Writes the generated rule set to `folder`.
pub fn generate(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (name, batches) in RuleSet::new().tables(GENERATED_ROWS)? {
        write_parquet(folder, name, batches.into_iter().map(Ok))?;
    }
    for (name, sql) in RuleSet::new().queries() {
        fs::write(folder.join(name).with_extension("sql"), sql + "\n")?;
    }
    Ok(())
}

pub async fn run(options: &Options, folder: Option<PathBuf>) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let folder = match folder {
        Some(folder) => folder,
        None => generate(scratch.path()).map(|()| scratch.path().to_owned())?,
    };
    let (queries, tables) = (queries(&folder, options)?, Tables::read(&folder).await?);
    for &partitions in &options.partitions {
        let layouts = [
            ("in memory", tables.in_memory(partitions)?),
            ("from the files", tables::from_parquet(&folder, partitions).await?),
        ];
        for (layout, stock) in layouts {
            let title = format!("{layout}, {partitions} partitions");
            let mut table = Forms::table(title, options, queries.iter().map(|query| &query.1));
            for (name, forms) in &queries {
                table.add(name, &forms.race(name, &stock, options).await?);
            }
            table.with_geometric_mean().print();
        }
    }
    Ok(())
}

pub fn queries(folder: &Path, options: &Options) -> Result<Vec<(String, Forms)>> {
    let mut texts = Vec::new();
    for (name, path) in files_in(folder, "sql")? {
        let sql =
            fs::read_to_string(&path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        texts.push((name, sql.trim_start_matches('\u{feff}').to_owned()));
    }
    let mut queries = Vec::new();
    for (name, sql) in &texts {
        if options.includes(name) && !FORMS.iter().any(|form| name.to_lowercase().ends_with(form)) {
            let hand =
                texts.iter().find(|(other, _)| other.eq_ignore_ascii_case(&format!("{name}.hand")));
            let forms =
                Forms { query: sql.clone(), stock: None, hand: hand.map(|(_, sql)| sql.clone()) };
            queries.push((name.clone(), forms));
        }
    }
    if queries.is_empty() {
        return Err(format!("{} has no .sql file to run", folder.display()).into());
    }
    Ok(queries)
}
