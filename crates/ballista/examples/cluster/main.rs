//! Runs a guarded query on a Ballista cluster: `cargo run --example cluster`.

mod local;

use datafusion::prelude::{ParquetReadOptions, SessionContext};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("orders.parquet").to_string_lossy().into_owned();
    let orders = "SELECT value % 3 AS region, value AS cost, value % 5 AS boxes FROM range(100000)";
    SessionContext::new().sql(&format!("COPY ({orders}) TO '{file}'")).await?.collect().await?;

    let ctx = local::start(folder.path(), Vec::new(), Default::default()).await?;
    ctx.register_parquet("orders", &file, ParquetReadOptions::default()).await?;
    let sql = "SELECT region, count(*) FROM orders WHERE boxes <> 0 AND cost / boxes > 20000 GROUP BY region";
    Ok(ctx.sql(sql).await?.show().await?)
}
