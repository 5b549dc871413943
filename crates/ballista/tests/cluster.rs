//! A real scheduler and two executors, on loopback.

#[path = "../examples/cluster/local.rs"]
mod local;

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::{ParquetReadOptions, SessionContext};

use datafusion_short_circuit::ShortCircuitOptions;
use short_circuit_sqllogictests::remote;

const ROWS: usize = 400_000;

fn counting(name: &str, test: fn(i64) -> bool) -> (ScalarUDF, Arc<AtomicUsize>) {
    let seen = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&seen);
    let body = Arc::new(move |args: &[ColumnarValue]| {
        let ids = args[0].to_array(1)?;
        counter.fetch_add(ids.len(), Relaxed);
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from_unary(
            ids.as_primitive::<Int64Type>(),
            test,
        ))))
    });
    (create_udf(name, vec![DataType::Int64], DataType::Boolean, Volatility::Immutable, body), seen)
}

async fn run(ctx: &SessionContext, sql: &str) -> Result<String> {
    let batches = async { ctx.sql(sql).await?.collect().await };
    let batches = tokio::time::timeout(Duration::from_secs(300), batches)
        .await
        .expect("the cluster hangs")
        .map_err(|error| error.context(sql))?;
    Ok(pretty_format_batches(&batches)?.to_string())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_guards_masks_and_reorders() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (lax, lax_rows) = counting("lax", |_| true);
    let (strict, _) = counting("strict", |id| id % 100 == 1);
    // By this clock every call takes as long as any other.
    thread_local!(static TICKS: Cell<u64> = const { Cell::new(0) });
    let mut options = ShortCircuitOptions::default();
    options.set_clock(|| Duration::from_micros(TICKS.replace(TICKS.get() + 1)));
    let cluster = local::start(folder.path(), vec![lax, strict.clone()], options).await?;
    let machine = SessionContext::new();
    machine.register_udf(strict);
    datafusion_short_circuit::register(&machine)?;

    let files = folder.path().join("t/").to_string_lossy().into_owned();
    for part in 0..4 {
        let rows = format!(
            "SELECT value AS id, value % 5 AS d, if(value % 3 = 0, CAST(value AS VARCHAR), 'n/a') AS s FROM range({part}, {ROWS}, 4)"
        );
        run(&machine, &format!("COPY ({rows}) TO '{files}{part}.parquet'")).await?;
    }
    for ctx in [&cluster, &machine] {
        ctx.register_parquet("t", &files, ParquetReadOptions::default()).await?;
    }

    let guarded = [
        "SELECT d, count(*) FROM t WHERE s ~ '^[0-9]+$' AND CAST(s AS INT) > 999 GROUP BY d ORDER BY d",
        "SELECT id % 3 AS k, sum(id / d) FILTER (WHERE d > 0), bool_or(d > 0 AND 4 / d = 1) FROM t GROUP BY k ORDER BY k",
        "SELECT d, (id + 7) / d FROM t WHERE d > 0 AND id < 9 AND s <> '' ORDER BY 1, 2",
        "SELECT count(*) FROM t a JOIN t b ON a.id = b.id + 1 WHERE a.d * b.d > 0 AND 9 / a.d > 2",
        "SELECT count(*) FROM (SELECT * FROM t WHERE id < 40) a JOIN (SELECT * FROM t WHERE id < 40) b ON CASE WHEN a.d > b.d THEN 9 / a.d END > 2",
        "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND b.id % 3 = 0 AND CAST(a.s AS INT) = b.id + 0 * b.d",
        "SELECT count(*) FROM t a JOIN t b ON a.id = b.id WHERE b.d > 0 AND strict(a.id)",
        // A filter on one of two columns called `d` has to stay above the join.
        "SELECT count(*) FROM (SELECT * FROM t WHERE id < 40) a JOIN (SELECT * FROM t WHERE id < 40) b ON a.id = b.id + 1 WHERE b.d > 0 AND 8 / b.d > 2 AND 9 / (a.d + 1) > 2",
        "SELECT count(*) FROM t WHERE id < 90 AND s <> 'n/a' AND CAST(s AS BIGINT) NOT IN (SELECT id FROM t WHERE id < 9)",
        "SELECT sum(try(CAST(s AS INT) / d)), count(try(9 / d)), max(try_error(9 / d)) FROM t",
        "SELECT count(*) FROM t a JOIN t b ON a.id = b.id * 3 WHERE CAST(a.s AS INT) > 999",
        // Errors cross an ordered shuffle, and one between the halves of an aggregate.
        "SELECT 12 / d FROM t WHERE id < 90 ORDER BY d DESC, id LIMIT 3",
        "SELECT d, CASE WHEN d > 0 THEN sum(id / d) END FROM t GROUP BY d ORDER BY d",
        "SELECT sum(q) FROM (SELECT id, max(d) AS m, sum(id / d) AS q FROM t WHERE id < 90 GROUP BY id) WHERE m > 0",
    ];
    for is_adaptive in [false, true] {
        run(&cluster, &format!("SET ballista.planner.adaptive.enabled = {is_adaptive}")).await?;
        for sql in guarded {
            assert_eq!(run(&cluster, sql).await?, run(&machine, sql).await?, "{sql}");
        }
        // One bad key, with a partner that its own task may not have.
        for id in [1, 2, 4, 7] {
            let sql = format!(
                "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND CAST(a.s AS INT) = b.id + 0 * b.d
                 WHERE a.id < 90 AND (a.id % 3 = 0 OR a.id = {id})"
            );
            let outcome = format!("{:?}", run(&cluster, &sql).await);
            assert!(outcome.contains("Cannot cast"), "{sql}\n{outcome}");
        }
        // Each of these has an operator more or fewer on the executor than on the scheduler.
        for sql in
            ["SELECT max(md5(s)) FROM t WHERE id < 90 AND md5(s) > 'c'", guarded[3], guarded[6]]
        {
            let report = run(&cluster, &format!("EXPLAIN ANALYZE {sql}")).await?;
            let mut scans =
                report.lines().filter(|line| line.contains("DataSourceExec")).peekable();
            assert!(scans.peek().is_some(), "{report}");
            assert!(scans.all(|scan| scan.contains("bytes_scanned")), "{report}");
        }
    }

    let assert_merge_join = async |sql: &str| -> Result<()> {
        assert_eq!(run(&cluster, sql).await?, run(&machine, sql).await?, "{sql}");
        let report = run(&cluster, &format!("EXPLAIN ANALYZE {sql}")).await?;
        assert!(report.contains("SortMergeJoinExec"), "{sql}\n{report}");
        Ok(())
    };
    // No hash table fits, so this becomes a merge join. Its filter reads columns that nothing else does.
    let merge_join = "SELECT a.id, b.id FROM (SELECT d, id FROM t WHERE id < 40) a
        LEFT JOIN (SELECT d, id FROM t WHERE id < 40) b
        ON a.id = b.id + 1 AND a.d > b.d AND 9 / a.d > b.d ORDER BY a.id";
    run(&cluster, "SET ballista.optimizer.broadcast_join_threshold_bytes = 0").await?;
    run(&cluster, "SET ballista.optimizer.hash_join_max_build_partition_bytes = 1").await?;
    for sql in [merge_join, &merge_join.replace(" + 1", "").replace("a.d > b.d", "a.d + b.d > 0")] {
        assert_merge_join(sql).await?;
    }
    // These start as hash joins. In the first, only rows without a partner have no number.
    let late_merge_joins = [
        "SELECT count(*), count(b.id) FROM (SELECT s, id FROM t WHERE id < 40) a
         LEFT JOIN (SELECT id * 3 AS id FROM t WHERE id < 40) b ON a.id = b.id AND CAST(a.s AS INT) > 9",
        "SELECT count(*) FROM (SELECT id, CAST(s AS INT) AS n FROM t WHERE id < 40) a
         JOIN (SELECT d, id * 3 AS id FROM t WHERE id < 40) b ON a.id = b.id AND a.n > b.d * 5",
    ];
    run(&cluster, "SET datafusion.optimizer.prefer_hash_join = true").await?;
    for sql in late_merge_joins {
        assert_merge_join(sql).await?;
    }
    run(&cluster, "SET datafusion.optimizer.prefer_hash_join = false").await?;
    run(&cluster, "SET ballista.optimizer.hash_join_max_build_partition_bytes = 0").await?;

    let rows_seen = async |condition: &str| {
        run(&cluster, &format!("SELECT d, count(*) FROM t WHERE {condition} GROUP BY d"))
            .await
            .unwrap();
        lax_rows.swap(0, Relaxed)
    };
    assert_eq!(rows_seen("lax(id) AND d < 2").await, ROWS * 2 / 5, "masked");
    assert_eq!(rows_seen("lax(id) AND strict(id)").await, ROWS, "undeclared, so as written");
    run(&cluster, "SET short_circuit.function.strict = 'cannot_fail, selectivity=0.01'").await?;
    run(&cluster, "SET short_circuit.reorder = static").await?;
    assert_eq!(rows_seen("lax(id) AND strict(id)").await, ROWS / 100, "ordered by the hint");

    run(&cluster, "SET short_circuit.function.strict = ''").await?;
    run(&cluster, "SET short_circuit.reorder = speculative").await?;
    let learned = rows_seen("lax(id) AND strict(id)").await;
    assert!(learned < ROWS * 3 / 4, "`lax` saw {learned} rows");
    let join = "SELECT count(b.id) FROM t a LEFT JOIN t b ON a.id = b.id + 5 AND lax(a.id + b.d) AND strict(b.id + a.d)";
    run(&cluster, join).await?;
    let learned = lax_rows.swap(0, Relaxed);
    assert!(learned < ROWS * 3 / 4, "in a join, `lax` saw {learned} rows");
    run(&cluster, "SET datafusion.execution.parquet.pushdown_filters = true").await?;
    let learned = rows_seen("lax(id) AND strict(id)").await;
    assert!(learned < ROWS * 3 / 4, "in a scan, `lax` saw {learned} rows");
    run(&cluster, "SET datafusion.execution.parquet.pushdown_filters = false").await?;

    run(&cluster, "SET short_circuit.mode = disable").await?;
    let unguarded = run(&cluster, guarded[0]).await;
    assert!(format!("{unguarded:?}").contains("Cannot cast"), "{unguarded:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_spares_paid_calls() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let (priced, priced_rows) = counting("priced", |id| id % 2 == 0);
    let (service, service_rows) = counting("service", |id| id % 2 == 0);
    let functions = vec![priced, remote(service)];
    let cluster = local::start(folder.path(), functions, ShortCircuitOptions::default()).await?;
    let file = folder.path().join("t.parquet").to_string_lossy().into_owned();
    let rows = "SELECT value AS id, value % 5 AS d FROM range(20000)";
    run(&SessionContext::new(), &format!("COPY ({rows}) TO '{file}'")).await?;
    cluster.register_parquet("t", &file, ParquetReadOptions::default()).await?;
    run(&cluster, "SET short_circuit.function.priced = 'cost=20ms'").await?;

    for is_adaptive in [false, true] {
        run(&cluster, &format!("SET ballista.planner.adaptive.enabled = {is_adaptive}")).await?;
        for (sql, answer, most_calls) in [
            ("SELECT count(*) FROM t WHERE id >= 100 OR f(id)", 19950, 100),
            ("SELECT count(*) FROM t WHERE f(d)", 12000, 5),
            ("SELECT count(f(id)) FILTER (WHERE id < 30) FROM t", 30, 30),
            ("SELECT count(*) FROM (SELECT id FROM t WHERE f(id) LIMIT 10)", 10, 64),
            ("SELECT count(*) FROM t a JOIN t b ON a.id = b.d WHERE f(a.id)", 12000, 40),
            (
                "SELECT CASE WHEN f(id) THEN 8 / d END FROM t ORDER BY id DESC LIMIT 1 OFFSET 1",
                2,
                1,
            ),
        ] {
            for (name, rows) in [("priced", &priced_rows), ("service", &service_rows)] {
                let sql = sql.replace("f(", &format!("{name}("));
                let (table, calls) = (run(&cluster, &sql).await?, rows.swap(0, Relaxed));
                assert!(table.contains(&format!("\n| {answer} ")), "{sql}\n{table}");
                assert!((1..=most_calls).contains(&calls), "{calls} calls for {sql}");
            }
        }
    }
    Ok(())
}

/// A cluster and one machine, with a table `t` of four files that are each sorted by `id`.
async fn with_sorted_files(
    folder: &Path,
) -> Result<[SessionContext; 2], Box<dyn std::error::Error>> {
    let cluster = local::start(folder, Vec::new(), ShortCircuitOptions::default()).await?;
    let machine = SessionContext::new();
    datafusion_short_circuit::register(&machine)?;
    let files = folder.join("t/").to_string_lossy().into_owned();
    for part in 0..4 {
        let rows =
            format!("SELECT value AS id, value % 5 AS d FROM range({part}, 400, 4) ORDER BY id");
        run(&machine, &format!("COPY ({rows}) TO '{files}{part}.parquet'")).await?;
    }
    for ctx in [&cluster, &machine] {
        ctx.register_parquet("t", &files, ParquetReadOptions::default()).await?;
    }
    Ok([cluster, machine])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_of_sorted_files_misses_no_row() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let [cluster, machine] = with_sorted_files(folder.path()).await?;
    run(&cluster, "SET ballista.optimizer.broadcast_join_threshold_bytes = 0").await?;
    // A merge join, and then a hash join.
    for bytes in [1, 0] {
        let limit = "ballista.optimizer.hash_join_max_build_partition_bytes";
        run(&cluster, &format!("SET {limit} = {bytes}")).await?;
        for sql in [
            "SELECT count(*) FROM t a JOIN t b ON a.id = b.id + 1",
            "SELECT count(b.id) FROM t a LEFT JOIN (SELECT * FROM t WHERE d > 1) b ON a.id = b.id",
            "SELECT count(*) FROM t a JOIN t b ON a.d = b.id JOIN t c ON b.id = c.id",
            "SELECT b.id FROM t a JOIN t b ON a.d = b.d WHERE a.id < 2 ORDER BY b.id",
            "SELECT count(*) FROM (SELECT DISTINCT b.id FROM t a JOIN t b ON a.d = b.d)",
            "SELECT count(*) FROM (SELECT id FROM (SELECT id FROM t UNION ALL SELECT id FROM t) GROUP BY id)",
            "SELECT max(n) FROM (SELECT count(*) OVER (PARTITION BY d ORDER BY id) - id / 5 AS n FROM t)",
        ] {
            assert_eq!(run(&cluster, sql).await?, run(&machine, sql).await?, "{bytes}: {sql}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_joins_to_a_table_of_rules() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let [cluster, machine] = with_sorted_files(folder.path()).await?;
    let rules =
        "(SELECT id AS lo, id + d AS hi, '%' || (id * 3) AS pattern FROM t WHERE id < 40) r";
    for on in
        ["CAST(t.id AS VARCHAR) LIKE pattern", "t.id BETWEEN lo AND hi", "t.id = lo OR t.id = hi"]
    {
        for sql in [
            format!("SELECT count(*), sum(lo) FROM t JOIN {rules} ON {on}"),
            format!("SELECT count(*), sum(lo) FROM t LEFT JOIN {rules} ON {on}"),
            format!("SELECT count(*) FROM t WHERE NOT EXISTS (SELECT 1 FROM {rules} WHERE {on})"),
        ] {
            assert_eq!(run(&cluster, &sql).await?, run(&machine, &sql).await?, "{sql}");
        }
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn no_dynamic_filter_undoes_a_guard() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let [cluster, machine] = with_sorted_files(folder.path()).await?;
    run(&cluster, "SET datafusion.execution.parquet.pushdown_filters = true").await?;
    for kind in ["", "topk_", "join_", "aggregate_"] {
        let setting = format!("datafusion.optimizer.enable_{kind}dynamic_filter_pushdown");
        run(&cluster, &format!("SET {setting} = true")).await?;
    }
    let guarded = "(SELECT a.id, a.d FROM t a JOIN t b ON a.id = b.id WHERE b.d > 0)";
    for sql in [
        format!("SELECT id FROM {guarded} ORDER BY 400 / d + id LIMIT 1"),
        format!(
            "SELECT count(*) FROM (SELECT * FROM t WHERE id < 9) c JOIN {guarded} g ON c.id = 8 / g.d"
        ),
    ] {
        assert_eq!(run(&cluster, &sql).await?, run(&machine, &sql).await?, "{sql}");
        let report = run(&cluster, &format!("EXPLAIN ANALYZE {sql}")).await?;
        assert!(!report.contains("DynamicFilter"), "{report}");
    }
    Ok(())
}
