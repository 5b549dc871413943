//! A function that is paid for by the row is called only for the rows that need it.

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use short_circuit_examples::RemoteModel;

#[tokio::main]
async fn main() -> Result<()> {
    for has_extension in [false, true] {
        let ctx = SessionContext::new();
        if has_extension {
            datafusion_short_circuit::register(&ctx)?;
        }
        let model = RemoteModel::register(&ctx);
        ctx.sql("SELECT count(*) FROM range(10000) WHERE value >= 100 OR is_spam(value)")
            .await?
            .collect()
            .await?;
        println!("extension: {has_extension}, rows paid for: {}", model.rows_paid_for());
    }
    Ok(())
}
