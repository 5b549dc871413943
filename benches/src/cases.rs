//! Times a JSON list of queries, each with the statements that make its tables.

use std::path::Path;

use serde::Deserialize;

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

/// `{tmp}` stands for a scratch folder.
#[derive(Deserialize)]
struct Case {
    name: String,
    kind: String,
    setup: Vec<String>,
    query: String,
    /// What stock runs in its place, where it cannot run `query`.
    stock: Option<String>,
}

pub async fn run(options: &Options, file: &Path) -> Result<()> {
    let named = |cause: &dyn std::error::Error| format!("{}: {cause}", file.display());
    let text = std::fs::read_to_string(file).map_err(|cause| named(&cause))?;
    let mut cases: Vec<Case> = serde_json::from_str(&text).map_err(|cause| named(&cause))?;
    cases.retain(|case| options.includes(&case.name) || options.includes(&case.kind));
    for &partitions in &options.partitions {
        let columns =
            [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("ours/stock", Ratio)];
        let mut table = Table::new(format!("{partitions} partitions"), &columns);
        for Case { name, kind, setup, query, stock: other } in &cases {
            let folder = tempfile::tempdir()?;
            let located = |sql: &str| sql.replace("{tmp}", &folder.path().to_string_lossy());
            let stock = Engine(Engine::stock(partitions)?.0.enable_url_table());
            for statement in setup {
                stock.run(&located(statement)).await?;
            }
            let (ours, sql) =
                (stock.extended()?, [other.as_ref().unwrap_or(query), query].map(|q| located(q)));
            let t = race::queries(name, &[(&stock, &sql[0]), (&ours, &sql[1])], options.patience())
                .await?;
            table.add(&format!("{name} ({kind})"), &[t.median(0), t.median(1), t.ratio(1, 0)]);
        }
        table.print();
    }
    Ok(())
}
