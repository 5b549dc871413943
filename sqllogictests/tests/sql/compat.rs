//! Each fault that the library's `compat` folder works around, shown on stock.
//!
//! When a test here fails on a new DataFusion, that version no longer needs the file that it names.

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use short_circuit_sqllogictests::Session;

use crate::both;
use crate::datafusion::arrow::array::RecordBatch;
use crate::datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use crate::datafusion::common::Result;
use crate::datafusion::logical_expr::{ColumnarValue, Filter, LogicalPlan, Operator};
use crate::datafusion::physical_expr::PhysicalExpr;
use crate::datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use crate::datafusion::prelude::{DataFrame, col, lit};

const TABLES: &str = r"
    CREATE TABLE t(i INT, d DECIMAL(9, 3) NOT NULL, f DOUBLE, s VARCHAR, ts TIMESTAMP, meta STRUCT<memo VARCHAR>) AS VALUES
      (2, 41.26, -0.0, 'a\b', TIMESTAMP '2025-02-03 09:00:00', {memo: 'x'}), (NULL, 1, 1.0, NULL, NULL, {memo: 'y'});
    CREATE TABLE big AS SELECT value AS n, value * 4294967296 AS far FROM range(600);
    CREATE TABLE e AS SELECT i, meta FROM t;
    COPY (SELECT n FROM big WHERE n < 9) TO '{tmp}/p.parquet';
    CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/p.parquet';
    COPY (SELECT far FROM big) TO '{tmp}/far.parquet';
    CREATE EXTERNAL TABLE far STORED AS PARQUET LOCATION '{tmp}/far.parquet';
    CREATE TABLE words AS SELECT arrow_cast(column1, 'Dictionary(Int32, Utf8)') AS w FROM (VALUES ('a'), ('b'));
    CREATE TABLE listed AS SELECT value AS id, [value + 1] AS list, value + 7 AS x, value AS other FROM range(1);
    SET datafusion.execution.parquet.pushdown_filters = true";

const ONLY_55: &[&str] = &["55"];
const BOTH: &[&str] = &["55", "56"];

/// The file, the versions that need it, a query and its right answer.
const FAULTS: [(&str, &[&str], &str, &str); 28] = [
    ("arithmetic", ONLY_55, "SELECT n & -n FROM big WHERE n = 6", "2"),
    ("arithmetic", ONLY_55, "SELECT count(*) FROM t WHERE d % 1 > 0", "1"),
    ("bounds", ONLY_55, "SELECT count(*) FROM far WHERE far < 9 AND CAST(far AS INT) + 1 > 0", "1"),
    ("bounds", ONLY_55, "SELECT count(*) FROM t WHERE -2147483647 > -TRY_CAST(i AS INT) AND i >= -1", "0"),
    ("constant_not_in", ONLY_55, "SELECT count(*) FROM big WHERE 44 NOT IN (SELECT i FROM t)", "0"),
    ("decimal_zero", BOTH, "SELECT count(*) FROM t WHERE d * 0 = 0", "2"),
    ("exists_totals", BOTH, "SELECT count(*) FROM big WHERE EXISTS (SELECT sum(d) FROM t WHERE i = n)", "600"),
    ("lists", ONLY_55, "SELECT count(*) FROM t WHERE i IN (2, 5, 8, 11) AND i NOT IN (5, 6, 7, NULL)", "0"),
    (
        "lists",
        ONLY_55,
        "SELECT count(*) FROM t WHERE concat_ws('', s, NULL) IN ('', 'b', 'c', 'd') AND concat(s, '') NOT IN (s, 'b', 'c', 'd')",
        "0",
    ),
    ("literal_first", ONLY_55, r"SELECT count(*) FROM t WHERE 'a\b' = s AND s = 'a\b'", "1"),
    ("lossy_casts", ONLY_55, "SELECT count(*) FROM t WHERE CAST(d AS INT) = 41", "1"),
    (
        "namesakes",
        ONLY_55,
        "SELECT count(*) FROM (SELECT 2 AS i UNION ALL SELECT 5) t
         JOIN (SELECT a.n, b.n AS m FROM p a JOIN p b ON a.n = b.n + 1 GROUP BY a.n, b.n) g ON g.m = t.i", "2",
    ),
    ("padded_fields", ONLY_55, "SELECT a.i AS x, b.i AS y, b.meta['memo'] FROM e a LEFT JOIN e b ON false WHERE a.i = 2", "2 NULL NULL"),
    ("regexes", BOTH, r"SELECT count(*) FROM t WHERE s ~ 'a\\b'", "1"),
    ("regexes", ONLY_55, "SELECT count(s ~ '.*') FROM t", "1"),
    ("shadowed_columns", ONLY_55, "SELECT i, meta['memo'] AS memo FROM (SELECT -i AS i, meta FROM e) q WHERE i < 0", "-2 x"),
    ("shadowed_columns", ONLY_55, "SELECT max(meta['memo']), max(a), min(b) FROM (SELECT i AS a, i AS b, meta FROM e)", "y 2 2"),
    ("signed_zeros", ONLY_55, "SELECT count(*) FROM t WHERE f = 0 OR f = 1 OR f = 2 OR f = 3", "2"),
    ("try_casts", BOTH, "SELECT count(*) FROM t WHERE TRY_CAST(d AS DECIMAL(4, 3)) > CAST(0 AS DECIMAL(4, 3))", "1"),
    ("try_casts", ONLY_55, "SELECT count(*) FROM big WHERE TRY_CAST(far AS INT) >= 0", "1"),
    ("unlike_constants", ONLY_55, "SELECT count(*) FROM t WHERE f > CAST('-0.0' AS DOUBLE) AND f >= 0", "1"),
    ("unlike_constants", ONLY_55, "SELECT count(*) FROM t WHERE f = CAST('-0.0' AS DOUBLE) AND f = 0", "1"),
    ("unlike_constants", BOTH, "SELECT count(*) FROM words WHERE w ~ '^a$' AND w LIKE 'a' AND w = 'a'", "1"),
    ("volatile_keys", ONLY_55, "SELECT count(*) FROM (SELECT floor(random() * 2) + 1 AS arm FROM big GROUP BY 1) WHERE arm = 1", "1"),
    ("volatile_operands", BOTH, "SELECT count(*) FROM big WHERE random() BETWEEN 0.6 AND 0.4", "0"),
    ("volatile_operands", ONLY_55, "SELECT count(*) < 90 FROM big WHERE floor(random() * 20) = 10", "true"),
    ("years", ONLY_55, "SELECT count(*) FROM t WHERE date_part('year', ts) < 3000", "1"),
    (
        "zone_casts",
        ONLY_55,
        "SELECT count(*) FROM t WHERE ts AT TIME ZONE 'Asia/Tokyo' < TIMESTAMP '2025-02-03 12:00:00' AT TIME ZONE 'Asia/Tokyo'",
        "1",
    ),
];

fn version() -> &'static str {
    crate::datafusion::DATAFUSION_VERSION.split('.').next().unwrap()
}

async fn answer(session: &Session, sql: &str) -> String {
    session.try_rows(sql).await.map_or_else(|error| error.to_string(), |rows| rows.join("\n"))
}

#[tokio::test]
async fn each_workaround_is_needed_on_just_its_versions() {
    let [ours, stock] = both(TABLES).await;
    let mut surprises = Vec::new();
    for (file, versions, sql, expected) in FAULTS {
        assert_eq!(answer(&ours, sql).await, expected, "{file}");
        let on_stock = answer(&stock, sql).await;
        if (on_stock != expected) != versions.contains(&version()) {
            surprises.push(format!("{file}: stock answers {on_stock} to {sql}"));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[tokio::test]
async fn what_is_sound_is_still_rewritten_and_a_disabled_session_is_stocks() {
    let [ours, stock] = both(TABLES).await;
    let plan = async |session: &Session, sql: &str| {
        let plan = session.ctx.sql(sql).await.unwrap().into_optimized_plan();
        plan.map(|plan| plan.to_string()).map_err(|error| error.to_string())
    };
    for condition in [
        "date_part('year', ts) < 2000 + 26",
        "CAST(i AS BIGINT) = 2",
        "CAST(d AS DECIMAL(12, 5)) = 41",
        "i IN (1, 2, 3, 4, 5) AND i NOT IN (5, 6, 7, 8)",
        "s ~ '^ab'",
    ] {
        let sql = format!("SELECT i FROM t WHERE {condition}");
        assert_eq!(plan(&ours, &sql).await, plan(&stock, &sql).await);
    }
    ours.run("SET short_circuit.mode = 'disable'").await;
    for (_, _, sql, _) in FAULTS {
        assert_eq!(plan(&ours, sql).await, plan(&stock, sql).await);
    }
}

/// What a stock session makes of `sql`.
async fn on_stock(sql: &str) -> (Session, DataFrame) {
    let [_, stock] = both(TABLES).await;
    stock.run("SET datafusion.sql_parser.dialect = 'duckdb'").await;
    let frame = stock.ctx.sql(sql).await.unwrap();
    (stock, frame)
}

#[tokio::test]
async fn lost_sorts_is_needed() {
    let [ours, stock] = both("CREATE TABLE few(n BIGINT, s VARCHAR) AS VALUES (1, 'a'), (2, 'b'), (3, NULL), (NULL, 'c'), (5, 'd');
         SET datafusion.optimizer.prefer_hash_join = false;
         SET datafusion.execution.batch_size = 3;
         SET datafusion.execution.target_partitions = 4")
    .await;
    let sql = "SELECT a.n FROM few a JOIN (SELECT n + 1 AS m FROM few WHERE s <> '' AND n + 1 = 3) ON a.n + 1 = m";
    assert_eq!(answer(&ours, sql).await, "2");
    let is_refused = answer(&stock, sql).await.contains("does not satisfy order requirements");
    assert_eq!(is_refused, version() == "55");
}

#[tokio::test]
async fn not_null_is_needed() {
    let sql = "SELECT (i > 1) IS TRUE, CASE WHEN i > f AND s LIKE '%a' THEN i ELSE 0 END, CASE WHEN CAST(i AS BIGINT) + d > 0 THEN i ELSE 0 END,
        CASE WHEN s ILIKE 'a%' THEN s ELSE '' END, CASE WHEN -i > f THEN i ELSE 0 END FROM t";
    let (_stock, frame) = on_stock(sql).await;
    let (logical, physical) =
        (Arc::clone(frame.schema().inner()), frame.create_physical_plan().await.unwrap().schema());
    assert!(
        logical
            .fields()
            .iter()
            .zip(physical.fields())
            .any(|(logical, physical)| !logical.is_nullable() && physical.is_nullable())
    );
}

#[tokio::test]
async fn qualifiers_is_needed() {
    let (stock, frame) = on_stock("SELECT i FROM t").await;
    let view = frame
        .select([(-col("i")).alias_qualified(Some("q"), "i")])
        .unwrap()
        .into_unoptimized_plan();
    let filter = LogicalPlan::Filter(Filter::try_new(col("i").lt(lit(0)), Arc::new(view)).unwrap());
    assert_ne!(DataFrame::new(stock.ctx.state(), filter).count().await.ok(), Some(1));
}

#[tokio::test]
async fn lambdas_is_needed() {
    let sql = "SELECT array_transform(list, x -> 100 / x)[1] FROM (SELECT id, list FROM (SELECT *, row_number() OVER () FROM listed))";
    let (stock, _) = on_stock(sql).await;
    // The two projections then meet only in the physical plan.
    stock.run("SET datafusion.optimizer.max_passes = 0").await;
    assert_ne!(answer(&stock, sql).await, "100");
}

#[tokio::test]
async fn a_lambda_in_a_scan_keeps_its_variable_apart_from_the_columns() {
    let [ours, stock] = both(
        "COPY (SELECT true AS ok, true AS yes, '1' AS s, [1, 2, 3] AS list) TO '{tmp}/l.parquet';
         CREATE EXTERNAL TABLE l STORED AS PARQUET LOCATION '{tmp}/l.parquet';
         SET datafusion.sql_parser.dialect = 'duckdb'",
    )
    .await;
    let sql = "SELECT max(array_length(array_filter(list, x -> x > 1 AND array_has(list, 2)))),
               count(CASE WHEN yes AND s LIKE '%1%' THEN ok ELSE true END) FROM l GROUP BY ok";
    assert_eq!([answer(&ours, sql).await, answer(&stock, sql).await], ["2 1"; 2]);
}

/// Counts how often it is asked whether it can be NULL.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Asked;

static QUESTIONS: AtomicUsize = AtomicUsize::new(0);

impl PhysicalExpr for Asked {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        QUESTIONS.fetch_add(1, Relaxed);
        Ok(Arc::new(Field::new("asked", DataType::Int64, false)))
    }

    fn evaluate(&self, _: &RecordBatch) -> Result<ColumnarValue> {
        unreachable!()
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Asked {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("asked")
    }
}

#[test]
fn deep_casts_is_needed() {
    let step = |inner, _| {
        Arc::new(CastExpr::new(
            Arc::new(BinaryExpr::new(inner, Operator::Plus, Arc::new(Literal::new(1_i64.into())))),
            DataType::Int64,
            None,
        )) as _
    };
    let casts = (0..10).fold(Arc::new(Asked) as Arc<dyn PhysicalExpr>, step);
    casts.return_field(&Schema::empty()).unwrap();
    assert!(QUESTIONS.load(Relaxed) > 500, "{QUESTIONS:?}");
}
