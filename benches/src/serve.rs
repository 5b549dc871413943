//! Lets `peers.py` interleave DataFusion with other engines.
//!
//! Each line of input is a JSON list of a number of partitions, `"stock"` or `"ours"`, and SQL.
//! Each line of output is a JSON list of the seconds taken and the rows.

use std::collections::HashMap;
use std::path::Path;

use crate::tables::{Tables, write_parquet};
use crate::{Options, Result};

pub async fn run(options: &Options, export: Option<&Path>, suite: Option<&Path>) -> Result<()> {
    let tables = match suite {
        Some(folder) => Tables::read(folder).await?,
        None => Tables::generate().await?,
    };
    if let Some(folder) = export {
        write_parquet(folder, "events", tables.0["events"].iter().cloned().map(Ok))?;
    }
    let mut engines = HashMap::new();
    for &partitions in &options.partitions {
        let stock = tables.in_memory(partitions)?;
        engines.insert((partitions, "ours".to_owned()), stock.extended()?);
        engines.insert((partitions, "stock".to_owned()), stock);
    }
    println!("{}", datafusion::DATAFUSION_VERSION);

    for line in std::io::stdin().lines() {
        let (partitions, name, sql): (usize, String, String) = serde_json::from_str(&line?)?;
        let engine = engines.get(&(partitions, name)).ok_or("no such engine")?;
        println!("{}", serde_json::to_string(&engine.run(&sql).await?)?);
    }
    Ok(())
}
