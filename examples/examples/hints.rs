//! Declares a function of your own, so that it can be reordered.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_short_circuit::{FunctionHint, declare, register};

fn is_square(args: &[ColumnarValue]) -> Result<ColumnarValue> {
    let numbers = args[0].to_array(1)?;
    let test = |n: i64| n.checked_isqrt().is_some_and(|root| root * root == n);
    Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(
        numbers.as_primitive::<Int64Type>(),
        test,
    ))))
}

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    register(&ctx)?;
    ctx.register_udf(create_udf(
        "is_square",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(is_square),
    ));
    let sql = "EXPLAIN ANALYZE SELECT value FROM range(100000) WHERE md5(CAST(value AS VARCHAR)) > '1' AND is_square(value)";

    println!("Undeclared, it stays behind what was written before it:");
    ctx.sql(sql).await?.show().await?;

    println!("Declared, it goes first:");
    declare(&ctx, "is_square", FunctionHint::new().cannot_fail().selectivity(0.01));
    ctx.sql(sql).await?.show().await
}
