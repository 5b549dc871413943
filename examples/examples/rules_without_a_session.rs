//! Runs a rule set over `RecordBatch`es, with no session and no plan.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::functions::expr_fn::lower;
use datafusion::prelude::{col, lit};
use datafusion_short_circuit::ExprCompiler;

fn main() -> Result<()> {
    let paths =
        StringArray::from(vec!["/item/1", "/a/../../etc/passwd", "/WP-login.php", "/export"]);
    let batch = RecordBatch::try_from_iter([
        ("path", Arc::new(paths) as _),
        ("bytes", Arc::new(Int64Array::from(vec![900, 0, 0, 8_000_000])) as _),
        ("millis", Arc::new(Int64Array::from(vec![3, 0, 1, 20])) as _),
    ])?;
    let rules = [
        ("traversal", col("path").like(lit("%../%")).or(col("path").like(lit("%/etc/%")))),
        ("probing", lower(col("path")).like(lit("/wp-%"))),
        ("bulk", col("millis").gt(lit(0)).and((col("bytes") / col("millis")).gt(lit(100_000)))),
    ];

    let compiler = ExprCompiler::for_conditions(batch.schema());
    let compiled = rules.iter().map(|(_, rule)| compiler.compile_logical(rule.clone()));
    // Together, all the patterns on `path` share one pass.
    let compiled = compiler.compile_all(compiled.collect::<Result<Vec<_>>>()?)?;

    for ((name, _), rule) in rules.iter().zip(&compiled) {
        let hits = rule.evaluate(&batch)?.into_array(batch.num_rows())?;
        println!("{name}: {} of {} rows", hits.as_boolean().true_count(), batch.num_rows());
    }
    for argument in ExprCompiler::figures(&compiled).iter().flat_map(|junction| &junction.arguments)
    {
        println!("`{}` ran on {} rows, as {}", argument.text, argument.evaluated, argument.kernel);
    }
    Ok(())
}
