//! Times any folder of Parquet tables and SQL files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::rule_set::RuleSet;
use crate::tables::{self, Tables, files_in, write_parquet};
use crate::{Options, Result, race};

const GENERATED_ROWS: usize = 200_000;

/// `NAME.duckdb.sql` is `NAME.sql` for a peer.
const DIALECTS: [&str; 2] = [".duckdb", ".clickhouse"];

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
            let ours = stock.extended()?;
            let columns =
                [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("stock/ours", Ratio)];
            let mut table = Table::new(format!("{layout}, {partitions} partitions"), &columns);
            for (name, sql) in &queries {
                let t =
                    race::queries(name, &[(&stock, sql), (&ours, sql)], options.patience()).await?;
                table.add(name, &[t.median(0), t.median(1), t.ratio(0, 1)]);
            }
            table.with_geometric_mean().print();
        }
    }
    Ok(())
}

fn queries(folder: &Path, options: &Options) -> Result<Vec<(String, String)>> {
    let mut queries = Vec::new();
    for (name, path) in files_in(folder, "sql")? {
        if options.includes(&name) && !DIALECTS.iter().any(|d| name.to_lowercase().ends_with(d)) {
            let sql = fs::read_to_string(&path)
                .map_err(|cause| format!("{}: {cause}", path.display()))?;
            queries.push((name, sql.trim_start_matches('\u{feff}').to_owned()));
        }
    }
    if queries.is_empty() {
        return Err(format!("{} has no .sql file to run", folder.display()).into());
    }
    Ok(queries)
}
