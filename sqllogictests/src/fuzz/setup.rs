//! The session, settings and tables that random queries run on.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric::div;
use datafusion::arrow::datatypes::DataType::{self, Int64};
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility, create_udf,
};
use datafusion::optimizer::Optimizer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use fastrand::Rng;

use super::expr::{Row, Value};
use crate::{Session, remote};

const SETTINGS: [(&str, &[&str]); 10] = [
    ("datafusion.execution.batch_size", &["1", "3", "16", "8192"]),
    ("datafusion.execution.target_partitions", &["1", "1", "4"]),
    ("datafusion.execution.parquet.pushdown_filters", &["true", "false"]),
    ("datafusion.execution.parquet.reorder_filters", &["true", "false"]),
    ("datafusion.optimizer.prefer_hash_join", &["true", "true", "false"]),
    ("datafusion.optimizer.max_passes", &["3", "3", "3", "5"]),
    ("short_circuit.mode", &["enable", "force_enable"]),
    ("short_circuit.reorder", &["off", "static", "adaptive", "speculative"]),
    (
        "short_circuit.function.quotient",
        &["", "harmless", "cheap, harmless", "pinned", "cost=1ms", "harmless, cost=1ns"],
    ),
    ("short_circuit.cache_size", &["64M", "64M", "1K", "0"]),
];

/// Whether the user's functions are async under this `seed`.
pub fn is_async(seed: u64) -> bool {
    seed % 3 == 1
}

/// A session with `quotient`, a user's function that can fail.
pub fn session(seed: u64) -> Session {
    let session = Session::new();
    let divide = Arc::new(|args: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        Ok(ColumnarValue::Array(div(&arrays[0], &arrays[1])?))
    });
    let quotient = create_udf("quotient", vec![Int64, Int64], Int64, Volatility::Immutable, divide);
    session.ctx.register_udf(if is_async(seed) { remote(quotient) } else { quotient });
    session
}

/// The same tables on stock DataFusion, less two rules that give wrong rows in version 55: one
/// mistakes a column for its namesake, and one loses a key whose operand reads two tables.
pub fn plain(session: &Session) -> Session {
    let (mut logical, mut physical) = (Optimizer::new().rules, PhysicalOptimizer::new().rules);
    physical.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    logical.retain(|rule| rule.name() != "eliminate_cross_join");
    let builder = SessionStateBuilder::new_from_existing(session.ctx.state())
        .with_optimizer_rules(logical)
        .with_physical_optimizer_rules(physical);
    Session::of(builder.build().into())
}

/// The same tables and settings with nothing of the extension. Its `try` catches nothing.
pub fn stock(session: &Session) -> Session {
    let state = session.ctx.state();
    let builder = SessionStateBuilder::new()
        .with_default_features()
        .with_config(state.config().clone().with_create_default_catalog_and_schema(false))
        .with_catalog_list(Arc::clone(state.catalog_list()));
    let stock = Session::of(builder.build().into());
    stock.ctx.register_udf(Untried(Signature::any(1, Volatility::Immutable)).into());
    stock
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Untried(Signature);

impl ScalarUDFImpl for Untried {
    fn name(&self) -> &str {
        "try"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.remove(0))
    }
}

/// Gives each setting a random value, and returns the values.
pub fn shuffle_settings(session: &Session, rng: &mut Rng) -> [&'static str; SETTINGS.len()] {
    let state = session.ctx.state_ref();
    let mut state = state.write();
    SETTINGS.map(|(key, values)| {
        let value = values[rng.usize(..values.len())];
        state.config_mut().options_mut().set(key, value).expect("a valid setting");
        value
    })
}

/// One of the copies that [`create_table`] makes of `name`.
pub fn any_copy(name: &str, rng: &mut Rng) -> String {
    format!("{name}_{}", ["memory", "memory", "parquet", "hive"][rng.usize(..4)])
}

pub fn text(value: &Value) -> String {
    value.map_or("NULL".to_owned(), |number| number.to_string())
}

/// Creates the same rows in memory, in a Parquet file, and in files partitioned by `b`.
pub async fn create_table(session: &Session, name: &str, len: i64, rng: &mut Rng) -> Vec<Row> {
    let null_rate = [0, 1, 3][rng.usize(..3)];
    let mut value =
        |range: std::ops::Range<i64>| (rng.u8(..10) >= null_rate).then(|| rng.i64(range));
    let rows: Vec<Row> = (0..len)
        .map(|id| Row {
            id: Some(id),
            a: value(0..5),
            b: value(0..3),
            s: value(-2..9),
            g: value(0..2),
        })
        .collect();

    let tuples = rows.iter().map(|row| {
        let string = row.s.map_or("NULL".to_owned(), |n| {
            if n < 0 { format!("'x{n}'") } else { format!("'{n}'") }
        });
        format!(
            "({}, {}, {}, {string}, {})",
            text(&row.id),
            text(&row.a),
            text(&row.b),
            text(&row.g)
        )
    });
    session
        .run(&format!(
            "CREATE TABLE {name}_rows(id BIGINT, a BIGINT, b BIGINT, s VARCHAR, g BIGINT) AS VALUES {};
             CREATE TABLE {name}_memory AS SELECT id, a, b, s, g = 1 AS g,
               arrow_cast(arrow_cast(s, 'Utf8'), 'Dictionary(Int32, Utf8)') AS d FROM {name}_rows;
             COPY {name}_memory TO '{{tmp}}/{name}.parquet' OPTIONS ('format.max_row_group_size' 64);
             CREATE EXTERNAL TABLE {name}_parquet STORED AS PARQUET LOCATION '{{tmp}}/{name}.parquet';
             COPY (SELECT id, a, s, g, d, coalesce(b, -1) AS p FROM {name}_memory)
               TO '{{tmp}}/{name}/' STORED AS PARQUET PARTITIONED BY (p);
             CREATE EXTERNAL TABLE {name}_files STORED AS PARQUET LOCATION '{{tmp}}/{name}/';
             CREATE VIEW {name}_hive AS SELECT id, a, nullif(CAST(p AS BIGINT), -1) AS b, s, g, d FROM {name}_files",
            tuples.collect::<Vec<_>>().join(", ")
        ))
        .await;
    rows
}
