//! Checks random SQL against the contract's row-at-a-time reference.

mod expr;
mod generate;
mod keys;
mod query;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric::div;
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use fastrand::Rng;
use futures::FutureExt;

use self::expr::{Reading, Row, Value};
use self::query::{Query, Rows};
use crate::Session;

pub const QUERIES_PER_SEED: u64 = 50;

const SETTINGS: [(&str, &[&str]); 9] = [
    ("datafusion.execution.batch_size", &["1", "3", "16", "8192"]),
    ("datafusion.execution.target_partitions", &["1", "1", "4"]),
    ("datafusion.execution.parquet.pushdown_filters", &["true", "false"]),
    ("datafusion.execution.parquet.reorder_filters", &["true", "false"]),
    ("datafusion.optimizer.prefer_hash_join", &["true", "true", "false"]),
    ("datafusion.optimizer.max_passes", &["3", "3", "3", "5"]),
    ("short_circuit.mode", &["enable", "force_enable"]),
    ("short_circuit.reorder", &["off", "static", "adaptive", "speculative"]),
    ("short_circuit.function.quotient", &["", "harmless", "cheap, harmless", "pinned"]),
];

/// How the queries of a run came out.
#[derive(Debug, Default)]
pub struct Tally {
    pub had_to_succeed: u64,
    pub had_to_fail: u64,
    pub could_do_either: u64,
    /// Departures from the reference that the contract lists under its limits.
    pub key_errors_raised: u64,
    pub key_errors_dropped: u64,
    /// Queries that fail for some other reason than their data, and do so on stock DataFusion too.
    pub stock_faults: u64,
    pub violations: Vec<String>,
}

/// Makes two tables from `seed` and runs [`QUERIES_PER_SEED`] queries on them.
pub async fn run(seed: u64, tally: &mut Tally) {
    let mut rng = Rng::with_seed(seed);
    let session = Session::new();
    let divide = Arc::new(|args: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(args)?;
        Ok(ColumnarValue::Array(div(&arrays[0], &arrays[1])?))
    });
    session.ctx.register_udf(create_udf(
        "quotient",
        vec![Int64, Int64],
        Int64,
        Volatility::Immutable,
        divide,
    ));
    let t = create_table(&session, "t", &mut rng).await;
    let u = create_table(&session, "u", &mut rng).await;

    for _ in 0..QUERIES_PER_SEED {
        let settings = SETTINGS.map(|(key, values)| (key, values[rng.usize(..values.len())]));
        for (key, value) in settings {
            session
                .ctx
                .state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set(key, value)
                .expect("a valid setting");
        }
        let query = Query::random(&mut rng, &t, &u);
        let [t_name, u_name] = ["t", "u"].map(|name| {
            format!("{name}_{}", ["memory", "memory", "parquet", "hive"][rng.usize(..4)])
        });
        let sql = query.sql(&t_name, &u_name);

        let (strict, lenient) =
            (query.read(&t, &u, Reading::Strict), query.read(&t, &u, Reading::Lenient));
        *match (&strict, &lenient) {
            (Ok(_), _) => &mut tally.had_to_succeed,
            (_, Err(_)) => &mut tally.had_to_fail,
            _ => &mut tally.could_do_either,
        } += 1;
        let actual = run_catching_panics(&session, &sql).await;
        let mut violation = judge(&actual, strict.is_ok(), lenient);
        if violation.is_some() {
            let limits = query.key_limits(&t, &u);
            let without_key_errors = query.read(&t, &u, Reading::WithoutKeyErrors);
            if limits.may_raise && actual.as_ref().is_err_and(|error| is_data_error(error)) {
                (tally.key_errors_raised, violation) = (tally.key_errors_raised + 1, None);
            } else if limits.may_drop && judge(&actual, true, without_key_errors).is_none() {
                (tally.key_errors_dropped, violation) = (tally.key_errors_dropped + 1, None);
            } else if let Err(error) = &actual
                && is_stocks_fault(&session, &sql, error).await
            {
                (tally.stock_faults, violation) = (tally.stock_faults + 1, None);
            }
        }
        let values = settings.map(|(_, value)| value);
        tally.violations.extend(
            violation.map(|what| format!("seed {seed}, settings {values:?}\n{sql}\n{what}")),
        );
    }
}

/// What is wrong with `actual`, if anything.
fn judge(
    actual: &Result<Vec<String>, String>,
    must_succeed: bool,
    expected: Rows,
) -> Option<String> {
    match (actual, expected) {
        (Ok(actual), Ok(expected)) => {
            let actual =
                sorted(actual.iter().map(|row| row.replace("true", "1").replace("false", "0")));
            let expected = sorted(
                expected.iter().map(|row| row.iter().map(text).collect::<Vec<_>>().join(" ")),
            );
            (actual != expected).then(|| format!("wrong rows: {actual:?}, not {expected:?}"))
        }
        (Ok(_), Err(_)) => Some("swallowed error".to_owned()),
        (Err(error), _) => {
            (must_succeed || !is_data_error(error)).then(|| format!("invented error: {error}"))
        }
    }
}

fn is_data_error(error: &str) -> bool {
    ["Divide by zero", "Cannot cast string", "DivideByZero"]
        .iter()
        .any(|cause| error.contains(cause))
}

async fn is_stocks_fault(session: &Session, sql: &str, error: &str) -> bool {
    session.run("SET short_circuit.mode = 'disable'").await;
    let on_stock = run_catching_panics(session, sql).await;
    !is_data_error(error) && on_stock.is_err_and(|e| e.lines().next() == error.lines().next())
}

async fn run_catching_panics(session: &Session, sql: &str) -> Result<Vec<String>, String> {
    match AssertUnwindSafe(session.try_rows(sql)).catch_unwind().await {
        Ok(rows) => rows.map_err(|error| error.to_string()),
        Err(_) => Err("a panic".to_owned()),
    }
}

fn sorted(rows: impl Iterator<Item = String>) -> Vec<String> {
    let mut rows: Vec<String> = rows.collect();
    rows.sort();
    rows
}

fn text(value: &Value) -> String {
    value.map_or("NULL".to_owned(), |number| number.to_string())
}

/// Creates the same rows in memory, in a Parquet file, and in files partitioned by `b`.
async fn create_table(session: &Session, name: &str, rng: &mut Rng) -> Vec<Row> {
    // Enough rows in `t`, now and then, for an order to be learned.
    let len = if name == "t" && rng.u8(..4) == 0 { 400 } else { rng.i64(3..20) };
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
