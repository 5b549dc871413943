//! Sends a physical plan from one session to another.

use datafusion::arrow::util::pretty::print_batches;
use datafusion::error::Result;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_short_circuit::{ShortCircuitCodec, fuse_filters, register};

#[tokio::main]
async fn main() -> Result<()> {
    let (sender, receiver) = (SessionContext::new(), SessionContext::new());
    register(&sender)?;
    register(&receiver)?;
    // With a codec of your own: `ShortCircuitCodec::new(yours)`.
    let codec = ShortCircuitCodec::default();

    let query =
        sender.sql("SELECT value, value > 0 AND 10 / value > 4 AS is_small FROM range(4)").await?;
    let bytes =
        physical_plan_to_bytes_with_extension_codec(query.create_physical_plan().await?, &codec)?;

    let plan = physical_plan_from_bytes_with_extension_codec(&bytes, &receiver.task_ctx(), &codec)?;
    let plan = fuse_filters(plan, receiver.state().config_options())?;
    Ok(print_batches(&collect(plan, receiver.task_ctx()).await?)?)
}
