//! Times a JSON list of queries, each with the statements that make its tables.

use std::path::Path;

use serde::Deserialize;

use crate::engine::Engine;
use crate::forms::Forms;
use crate::{Options, Result};

/// `{tmp}` stands for a scratch folder.
#[derive(Deserialize)]
struct Case {
    name: String,
    kind: String,
    setup: Vec<String>,
    #[serde(flatten)]
    forms: Forms,
}

pub async fn run(options: &Options, file: &Path) -> Result<()> {
    let named = |cause: &dyn std::error::Error| format!("{}: {cause}", file.display());
    let text = std::fs::read_to_string(file).map_err(|cause| named(&cause))?;
    let mut cases: Vec<Case> = serde_json::from_str(&text).map_err(|cause| named(&cause))?;
    cases.retain(|case| options.includes(&case.name) || options.includes(&case.kind));
    for &partitions in &options.partitions {
        let title = format!("{partitions} partitions");
        let mut table = Forms::table(title, options, cases.iter().map(|case| &case.forms));
        for Case { name, kind, setup, forms } in &cases {
            let folder = tempfile::tempdir()?;
            let located = |sql: &str| sql.replace("{tmp}", &folder.path().to_string_lossy());
            let stock = Engine(Engine::stock(partitions)?.0.enable_url_table());
            for statement in setup {
                stock.run(&located(statement)).await?;
            }
            table.add(
                &format!("{name} ({kind})"),
                &forms.map(located).race(name, &stock, options).await?,
            );
        }
        table.print();
    }
    Ok(())
}
