//! DataFusion's own optimizations still happen beside a guarded conjunct.

use std::sync::Arc;

use datafusion_short_circuit::shield;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::physical_plan::collect;
use crate::datafusion::prelude::SessionConfig;
use crate::{assert_has, assert_lacks, assert_same_rows, both, ids, with_ids};

const GUARDED: &str = "d <> 0 AND 10 / d > 1";

/// Ten row groups of ten pages. `scattered` is even, and spans the same range in each.
async fn with_parquet(pushdown: bool) -> Session {
    let session = Session::new();
    session
        .run(&format!(
            "SET datafusion.execution.parquet.pushdown_filters = {pushdown};
             SET datafusion.execution.batch_size = 100;
             COPY (SELECT value AS id, CAST(value AS DOUBLE) AS f, value % 3 AS d, value * 74 % 20000 AS scattered FROM range(10000))
             TO '{{tmp}}/p.parquet' OPTIONS ('format.max_row_group_size' 1000, 'format.data_page_row_count_limit' 100,
               'format.write_batch_size' 100, 'format.bloom_filter_on_write' true, 'format.bloom_filter_fpp' 0.0001);
             CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{{tmp}}/p.parquet' WITH ORDER (id)"
        ))
        .await;
    session
}

#[tokio::test]
async fn row_groups_pages_and_bloom_filters_prune() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        for condition in [
            format!("id < 50 AND {GUARDED}"),
            format!("{GUARDED} AND id < 50"),
            "d <> 0 AND CAST(f AS INT) < 50".to_owned(),
            "CASE WHEN 'a' = 'b' THEN 10 / d > 1 WHEN 1 = 1 THEN id < 50 END".to_owned(),
            "id < coalesce(50, 10 / d, 0)".to_owned(),
        ] {
            let plan = session.analyze(&format!("SELECT * FROM p WHERE {condition}")).await;
            assert_has(&plan, "row_groups_pruned_statistics=10 total → 1 matched");
            assert_has(&plan, "page_index_rows_pruned=1.00 K total → 100 matched");
        }
        let either = format!("SELECT * FROM p WHERE (id < 50 AND {GUARDED}) OR id > 9990");
        assert_has(
            &session.analyze(&either).await,
            "row_groups_pruned_statistics=10 total → 2 matched",
        );
        let absent = format!("SELECT * FROM p WHERE scattered = 10001 AND {GUARDED}");
        assert_has(
            &session.analyze(&absent).await,
            "row_groups_pruned_bloom_filter=10 total → 0 matched",
        );
    }
}

#[tokio::test]
async fn only_the_fields_in_use_of_a_struct_are_read() {
    let bytes_scanned = async |session: Session, pushdown: bool, sql: &str| {
        session
            .run(&format!(
                "SET datafusion.execution.parquet.pushdown_filters = {pushdown};
                 COPY (SELECT value AS id, named_struct('n', value % 7 + 1, 'body', md5(CAST(value AS VARCHAR))) AS s
                   FROM range(5000)) TO '{{tmp}}/s.parquet';
                 CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{{tmp}}/s.parquet'"
            ))
            .await;
        let plan = session.analyze(sql).await;
        let (_, rest) = plan.split_once("bytes_scanned=").expect("a Parquet scan");
        rest.split(',').next().unwrap().to_owned()
    };
    for pushdown in [false, true] {
        let whole = bytes_scanned(Session::stock(), pushdown, "SELECT id, s FROM p").await;
        for sql in [
            "SELECT id > 9 AND 10 / s['n'] > 2 FROM p",
            "SELECT CASE WHEN id > 9 AND to_hex(s['n']) ILIKE '%3' THEN s['n'] END FROM p",
            "SELECT id FROM p WHERE id = 9 OR 10 / s['n'] > 2",
        ] {
            let on_stock = bytes_scanned(Session::stock(), pushdown, sql).await;
            assert_ne!(on_stock, whole, "{sql}");
            assert_eq!(bytes_scanned(Session::new(), pushdown, sql).await, on_stock, "{sql}");
        }
    }
}

const WITH_A_LIST: &str = "SET datafusion.execution.parquet.pushdown_filters = true;
    COPY (SELECT value AS id, value % 3 AS d, [value % 10, 20] AS tags, CAST(NULL AS INT) AS nothing,
      map(['n'], [value % 7]) AS labels FROM range(300)) TO '{tmp}/tags.parquet';
    CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/tags.parquet';
    CREATE TABLE few(k BIGINT) AS VALUES (4), (8)";

#[tokio::test]
async fn a_condition_on_a_list_keeps_no_other_out_of_the_scan() {
    let sessions = both(WITH_A_LIST).await;
    let scanned = async |session: &Session, sql: &str| {
        let plan = session.analyze(sql).await;
        let (_, rest) = plan.split_once("pushdown_rows_matched=").expect("a Parquet scan");
        rest.split(',').next().unwrap().to_owned()
    };
    for condition in [
        "array_has(tags, 4)",
        "array_has(tags, 4) AND to_hex(id) ~ '[a-c]$'",
        "tags IS NOT NULL AND 10 / (d + 1) > 4",
        "tags[1] > 3 AND to_hex(id) ~ '[a-c]$'",
        "10 / (labels['n'] + 1) > 2 AND to_hex(id) ~ '[a-c]$'",
    ] {
        let sql = format!("SELECT id FROM p WHERE {condition}");
        assert_ne!(assert_same_rows(&sessions, &sql).await, 0, "{sql}");
        assert_eq!(scanned(&sessions[0], &sql).await, scanned(&sessions[1], &sql).await, "{sql}");
    }
    let ours = &sessions[0];
    assert_eq!(ours.rows("SELECT count(*) FROM p WHERE tags[1] + d = 1 AND id < 30").await, ["2"]);
    assert_eq!(
        ours.rows("SELECT count(*) FROM p WHERE tags[1] = 1 AND 10 / (id % 10) > 1").await,
        ["30"]
    );
    // Stock's scan takes this for its IS NULL, folds that away, and then skips the rest.
    assert_eq!(
        ours.rows("SELECT count(*) FROM p WHERE tags[1] > coalesce(nothing, 8)").await,
        ["30"]
    );
}

#[tokio::test]
async fn a_list_that_a_filter_does_not_read_leaves_that_to_the_scan() {
    let [ours, _] = both(WITH_A_LIST).await;
    let plan = ours.explain("SELECT id, tags FROM few JOIN p ON k = id WHERE d > 0").await;
    assert_has(&plan, "predicate=d@1 > 0 AND DynamicFilter");
}

#[tokio::test]
async fn a_condition_on_a_list_that_a_provider_has_put_into_its_scan_still_runs() {
    let [ours, stock] = both(WITH_A_LIST).await;
    let sql = "SELECT id FROM p WHERE array_has(tags, 4) AND (d = 0 OR 10 / d > 5)";
    let pushed = stock.ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let guarded = shield(pushed, ours.ctx.state().config_options()).unwrap();
    let batches = collect(guarded, ours.ctx.task_ctx()).await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 20);
}

#[tokio::test]
async fn a_dynamic_filter_on_one_of_two_namesakes_prunes_by_the_right_one() {
    let session = with_parquet(true).await;
    session.run("CREATE TABLE few(k BIGINT) AS VALUES (4), (8)").await;
    session.run("CREATE TABLE many AS SELECT value AS id FROM range(100)").await;
    session.run("SET datafusion.execution.target_partitions = 4").await;
    for (key, expected) in [("many.id", ["4 4", "8 8"]), ("many.id - 1", ["5 4", "9 8"])] {
        for tables in ["many JOIN p", "p JOIN many"] {
            let sql = format!(
                "SELECT many.id, p.id FROM few JOIN ({tables} ON p.id = {key}) ON k = p.id ORDER BY 1"
            );
            assert_eq!(session.rows(&sql).await, expected, "{sql}");
            assert_has(&session.analyze(&sql).await, "total → 1 matched");
        }
    }
}

#[tokio::test]
async fn dynamic_filters_prune() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        session.run("CREATE TABLE few(k BIGINT) AS VALUES (4), (8)").await;
        for key in ["id", "CAST(f AS BIGINT)"] {
            let plan = session
                .analyze(&format!("SELECT id FROM few JOIN p ON k = {key} WHERE {GUARDED}"))
                .await;
            assert_has(&plan, "row_groups_pruned_statistics=10 total → 1 matched");
        }
        let top =
            session.analyze(&format!("SELECT f FROM p WHERE {GUARDED} ORDER BY f LIMIT 3")).await;
        assert_has(top.split("DataSourceExec").last().unwrap(), "DynamicFilter [ f@1 < 4 ]");
    }
}

#[tokio::test]
async fn partitions_are_pruned() {
    let session = Session::new();
    session
        .run(
            "COPY (SELECT value AS id, value % 3 AS d, CASE WHEN value % 3 = 0 THEN 'none' ELSE CAST(value % 4 AS VARCHAR) END AS part
               FROM range(100)) TO '{tmp}/h/' STORED AS PARQUET PARTITIONED BY (part);
             CREATE EXTERNAL TABLE h STORED AS PARQUET LOCATION '{tmp}/h/'",
        )
        .await;
    for condition in
        [format!("{GUARDED} AND part = '2'"), "d <> 0 AND CAST(part AS INT) + 1 = 3".to_owned()]
    {
        let plan = session.explain(&format!("SELECT id FROM h WHERE {condition}")).await;
        assert_has(&plan, "part=2");
        assert_lacks(&plan, "part=1");
    }
}

#[tokio::test]
async fn sorts_are_eliminated_and_limits_pushed() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        let sql = format!(
            "SELECT scattered, id FROM p WHERE scattered = 74 AND {GUARDED} ORDER BY scattered, id"
        );
        assert_lacks(&session.explain(&sql).await, "SortExec");
        assert_eq!(session.rows(&sql).await, ["74 1"]);
        let limited = session.explain(&format!("SELECT id FROM p WHERE {GUARDED} LIMIT 7")).await;
        assert_has(
            limited.split("physical_plan").last().unwrap(),
            if pushdown { "limit=7" } else { "fetch=7" },
        );
    }
}

#[tokio::test]
async fn joins_stay_hash_joins_and_outer_joins_become_inner() {
    let session = with_ids(10).await;
    for (rest, join) in [
        ("LEFT JOIN t b ON a.id = b.id WHERE a.id > 0 AND b.id / a.id > 0", "Inner"),
        (", t b WHERE a.id > 0 AND 9 / a.id = b.id", "Inner"),
        ("LEFT JOIN t b ON a.id > 0 AND 9 / a.id = b.id", "Left"),
        ("JOIN t b ON a.id > b.id AND 9 / a.id = b.id", "Inner"),
        (
            ", t b WHERE (a.id = b.id AND a.id > 0 AND 9 / a.id > 2) OR (a.id = b.id AND b.id = 0)",
            "Inner",
        ),
    ] {
        let sql = format!("SELECT * FROM t a {rest}");
        let plan = session.explain(&sql).await;
        assert_has(&plan, "HashJoinExec");
        assert_has(&plan, &format!("{join} Join"));
        session.run(&sql).await;
    }
}

#[tokio::test]
async fn a_selective_function_cuts_its_table_before_a_join() {
    let session = with_ids(100).await;
    let f = Spy::failing("f", |id| (id != 50).then_some(id < 3)).register(&session.ctx);
    let sql = "SELECT a.id FROM t a JOIN t b ON a.id = b.id WHERE b.id + a.id <> 100 AND f(a.id)";
    assert_eq!(session.rows(sql).await, ["0", "1", "2"]);
    let plan = session.analyze(sql).await;
    assert_has(&plan, "build_input_rows=4,");

    // With no guard to wait for, it runs below the join alone.
    f.take_seen();
    session.run("SELECT a.id FROM t a JOIN t b ON a.id % 2 = b.id WHERE a.id < 50 AND f(a.id) AND b.id < 9").await;
    assert_eq!(f.take_seen(), ids(50, |_| true));
}

#[tokio::test]
async fn a_function_is_not_called_again_for_each_partner() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |id| id < 10).register(&session.ctx);
    let sql =
        "SELECT count(*) FROM t a JOIN t b ON a.id % 2 = b.id % 2 WHERE b.id >= 20 AND f(a.id)";
    assert_eq!(session.rows(sql).await, ["400"]);
    assert_eq!(f.take_seen(), ids(100, |_| true));
}

#[tokio::test]
async fn a_held_function_is_called_once_a_row() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        session.run("CREATE TABLE t AS SELECT value AS id FROM range(100)").await;
        let f = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
        let g = Spy::new("g", |id| id < 10).register(&session.ctx);
        for rows in [
            "p JOIN t ON p.d = t.id % 3 WHERE t.id > 5 AND",
            "p LEFT JOIN t ON p.d = t.id % 3 WHERE (t.id IS DISTINCT FROM 5) AND",
            "t LEFT JOIN p ON p.d = t.id % 3 AND t.id > 5 AND",
            "p WHERE d IN (SELECT id FROM t) AND",
            "(SELECT p.* FROM p JOIN t ON p.d = t.id % 3) p JOIN t ON p.d = t.id WHERE t.id < 5 AND",
            "(SELECT id, count(*) AS n FROM p GROUP BY id) p WHERE n > 0 AND",
        ] {
            session.run(&format!("SELECT count(p.id) FROM {rows} f(p.id) AND g(p.id)")).await;
            assert!(f.take_seen() == ids(10_000, |_| true), "{rows}");
            assert!(g.take_seen() == ids(10_000, |id| id % 2 == 0), "{rows}");
        }
    }
}

#[tokio::test]
async fn a_held_function_shares_a_filter_with_its_tables_conditions() {
    let session = with_ids(100).await;
    session.run("CREATE TABLE u AS SELECT id, nullif(id % 3, 0) AS g FROM t").await;
    let f = Spy::failing("f", |id| (id < 50).then_some(id % 2 == 0)).register(&session.ctx);
    let sql =
        "SELECT count(*) FROM u JOIN t ON u.id = t.id + 1 WHERE t.id < 9 AND g = 1 AND f(u.id)";
    assert_eq!(session.rows(sql).await, ["1"]);
    assert!(f.take_seen().iter().all(|id| id % 3 == 1));
    // One for each table, and one above the join.
    assert_eq!(session.explain(sql).await.matches("FilterExec").count(), 3);
    assert!(session.try_rows(&sql.replace("< 9", "< 90")).await.is_err());
}

#[tokio::test]
async fn a_key_that_can_fail_stays_a_key_beside_another() {
    let session = with_ids(100).await;
    session.run("CREATE TABLE k AS SELECT id % 2 AS g, CAST(id AS VARCHAR) AS s FROM t").await;
    let sql =
        "SELECT count(*) FROM k JOIN t ON g = id % 2 AND id + g > 4 AND CAST(s AS BIGINT) = id";
    assert_eq!(session.rows(sql).await, ["95"]);
    let plan = session.analyze(sql).await;
    let joins: Vec<&str> = plan.lines().filter(|line| line.contains("HashJoinExec")).collect();
    assert_has(joins[0], "), (");
    assert_eq!(joins.len(), 1);
}

#[tokio::test]
async fn a_function_stays_a_key_beside_a_held_condition() {
    let session = with_ids(20).await;
    Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    for (kind, wanted) in [("LEFT", "Left"), ("RIGHT", "Inner")] {
        let sql = format!(
            "SELECT * FROM (SELECT a.id FROM t a {kind} JOIN t b ON (f(a.id + b.id) AND a.id = b.id OR a.id = b.id AND b.id > 9)
               AND f(a.id * b.id) AND f(a.id) = (b.id < 5) UNION ALL SELECT id FROM t) WHERE id <> 0"
        );
        let plan = session.explain(&sql).await;
        let join = plan.lines().find(|line| line.contains(&format!("{wanted} Join"))).expect(&plan);
        assert_has(join.split("Filter:").next().unwrap(), "f(a.id)");
    }
}

#[tokio::test]
async fn a_function_becomes_a_key_when_its_condition_reaches_the_join_late() {
    let session = with_ids(20).await;
    let f = Spy::failing("f", |id| (id != 0).then_some(id < 3)).register(&session.ctx);
    for rows in [
        "(SELECT a.id AS x, b.id AS y, b.id < 5 AS low FROM t a, t b)",
        "(SELECT id AS x FROM t) LEFT JOIN (SELECT id AS y, id < 5 AS low FROM t) ON true",
    ] {
        let sql = format!("SELECT count(*) FROM {rows} WHERE y >= 0 AND x <> 0 AND f(x) = low");
        assert_has(&session.explain(&sql).await, "HashJoinExec");
        f.take_seen();
        assert_eq!(session.rows(&sql).await, ["265"]);
        assert_eq!(f.take_seen(), ids(20, |id| id != 0));
    }
}

#[tokio::test]
async fn a_condition_above_its_prefilter_does_not_count_twice_in_an_estimate() {
    let session = with_ids(1000).await;
    session.run("CREATE TABLE u AS SELECT id FROM t WHERE id < 100").await;
    let sql = "SELECT * FROM (SELECT DISTINCT id FROM t) a, u WHERE 10 / a.id > 0";
    assert_eq!(session.plan_faults(sql).await, [""; 0]);
}

#[tokio::test]
async fn a_key_that_is_made_of_a_views_number_leaves_the_join_its_sides() {
    let session = Session::new();
    session.run("CREATE TABLE t AS SELECT md5(CAST(value AS VARCHAR)) AS s FROM range(50)").await;
    let sql = "SELECT DISTINCT s FROM t JOIN (SELECT CAST(s ~ '^[1-4]' AS INT) + 1 AS n FROM t) ON s = CAST(n AS VARCHAR)";
    assert_eq!(session.plan_faults(sql).await, [""; 0]);
}

#[tokio::test]
async fn a_cast_that_can_panic_still_prunes_below_a_join() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        session
            .run(
                "COPY (SELECT id, d, arrow_cast(id * 86400000, 'Timestamp(Microsecond, Some(\"+00:00\"))') AS at FROM p)
                 TO '{tmp}/z.parquet' OPTIONS ('format.max_row_group_size' 1000);
                 CREATE EXTERNAL TABLE z STORED AS PARQUET LOCATION '{tmp}/z.parquet'",
            )
            .await;
        let sql = "SELECT id FROM z JOIN range(3) ON d = value WHERE value > 0 AND CAST(at AS DATE) = '1970-01-02'";
        assert_has(
            &session.analyze(sql).await,
            "row_groups_pruned_statistics=10 total → 1 matched",
        );
    }
}

#[tokio::test]
async fn a_date_that_follows_from_a_timestamp_needs_no_sort() {
    let session = Session::new();
    session
        .run(
            "COPY (SELECT DATE '2020-01-01' AS day, TIMESTAMP '2020-01-01 09:00:00' AS at, 1 AS d) TO '{tmp}/t.csv';
             CREATE EXTERNAL TABLE t(day DATE, at TIMESTAMP, d INT) STORED AS CSV LOCATION '{tmp}/t.csv' WITH ORDER (day, at)",
        )
        .await;
    let sql = format!("SELECT * FROM t WHERE {GUARDED} AND CAST(at AS DATE) = day ORDER BY at");
    assert_lacks(&session.explain(&sql).await, "SortExec");
}

#[tokio::test]
async fn a_prefilter_below_a_join_prunes() {
    for pushdown in [false, true] {
        let session = with_parquet(pushdown).await;
        session.run("CREATE TABLE k AS SELECT value AS k, value AS y FROM range(3)").await;
        for condition in ["CAST(f AS INT) < 50", "(CAST(f AS INT) = 7 OR id = 9)"] {
            let sql =
                format!("SELECT count(*) FROM p JOIN k ON d = k WHERE y >= 0 AND {condition}");
            let plan = session.analyze(&sql).await;
            assert_has(&plan, "row_groups_pruned_statistics=10 total → 1 matched");
        }
    }
}

#[tokio::test]
async fn a_prefilter_prunes_beside_a_condition_that_stays_above_the_scan() {
    let session = with_parquet(true).await;
    let sql = "SELECT f, count(*) FROM p WHERE 10 / (d + 1) > 1 GROUP BY f HAVING CAST(f AS INT) < 50 AND 10 / count(*) > 1";
    assert_has(&session.analyze(sql).await, "row_groups_pruned_statistics=10 total → 1 matched");
}

#[tokio::test]
async fn a_key_is_found_wherever_stock_finds_it() {
    let (ours, stock) = (Session::new(), Session::stock());
    for session in [&ours, &stock] {
        session.run("CREATE TABLE k AS SELECT value AS id, value % 10 AS g, CAST(value AS VARCHAR) AS n FROM range(1, 40)").await;
    }
    for condition in [
        "(a.n = b.id AND a.g = 1) OR (a.n = b.id AND b.g = 2)",
        "(a.g = 1 AND a.n = b.id) OR (b.g = 2 AND a.n = b.id AND 9 / a.id < 1)",
        "a.n = b.id OR (a.g = 1 AND a.n = b.id)",
        "1 = 0 OR a.n = b.id",
        "1 = 1 AND ('x' IS NULL OR NULL OR (2 > 1 AND a.n = b.id))",
        "NOT (a.id <> b.id OR 10 / a.id = 1)",
        "NOT (a.g = 3 OR a.n <> b.id)",
        "a.g > 0 AND CAST(a.n AS INT) IS NOT DISTINCT FROM b.id",
    ] {
        for join in ["CROSS JOIN k b WHERE", "JOIN k b ON", "LEFT JOIN k b ON"] {
            let sql = format!("SELECT a.id, b.id FROM k a {join} {condition} ORDER BY 1, 2");
            assert_eq!(ours.rows(&sql).await, stock.rows(&sql).await, "{sql}");
            if stock.explain(&sql).await.contains("HashJoinExec") {
                assert_has(&ours.explain(&sql).await, "HashJoinExec");
            }
        }
    }
}

#[tokio::test]
async fn a_key_that_drops_its_errors_finds_them_in_one_pass() {
    let session = Session::new();
    session
        .run("CREATE TABLE t(x BIGINT, s VARCHAR) AS VALUES (0, 'n/a'), (1, '1'), (1, '7')")
        .await;
    for key in ["CAST(s AS BIGINT) + 1", "2 * CAST(s AS INT)", "-CAST(s AS BIGINT) + 3"] {
        let sql =
            format!("SELECT count(*) FROM t WHERE x = 0 OR {key} IN (SELECT * FROM range(3))");
        assert_eq!(session.rows(&sql).await, ["2"], "{sql}");
        assert_lacks(&session.explain(&sql).await, "short_circuit_or_null");
    }
}

#[tokio::test]
async fn a_cheap_condition_overtakes_only_if_its_column_is_narrow() {
    let session = with_parquet(true).await;
    session
        .run(
            "COPY (SELECT value + 1 AS x, md5(to_hex(value)) AS tag, repeat(md5(to_hex(value)), 40) AS body
               FROM range(500)) TO '{tmp}/b.parquet';
             CREATE EXTERNAL TABLE b STORED AS PARQUET LOCATION '{tmp}/b.parquet'",
        )
        .await;
    let sql = "SELECT x FROM b WHERE 1000 / x > 100 AND body > '1' AND tag > '2'";
    let plan = session.explain(sql).await;
    let (_, stages) = plan.split_once(", predicate=").unwrap();
    assert!(
        ["tag@", "1000 / x", "body"].map(|part| stages.find(part).unwrap()).is_sorted(),
        "{plan}"
    );
}

#[tokio::test]
async fn a_try_cast_that_is_kept_still_prunes() {
    let session = with_parquet(false).await;
    let plan = session.analyze("SELECT id FROM p WHERE TRY_CAST(id AS INT) < 50").await;
    assert_has(&plan, "row_groups_pruned_statistics=10 total → 1 matched");
}

/// A nested loop that runs out of memory does that to its first input.
#[tokio::test]
async fn a_plan_that_is_executed_again_has_the_same_outcome() {
    let session = Session::with_config(SessionConfig::new().with_target_partitions(1));
    session
        .run(
            "CREATE TABLE t AS SELECT value AS id, CASE value WHEN 7 THEN 'n/a' ELSE CAST(value AS VARCHAR) END AS s FROM range(100);
             CREATE TABLE k AS SELECT value AS id FROM range(10)",
        )
        .await;
    let join = "SELECT t.id FROM k JOIN t ON k.id = CAST(s AS BIGINT)";
    for (sql, expected) in [
        (format!("{join} AND k.id + t.id < 7"), Some(4)),
        (format!("{join} JOIN k b ON b.id = t.id"), None),
    ] {
        let plan = session.ctx.sql(&sql).await.unwrap().create_physical_plan().await.unwrap();
        for _ in 0..2 {
            let batches = collect(Arc::clone(&plan), session.ctx.task_ctx()).await.ok();
            let rows = batches.map(|all| all.iter().map(|batch| batch.num_rows()).sum::<usize>());
            assert_eq!(rows, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_condition_that_holds_for_every_folder_leaves_the_plan() {
    let sessions = both(
        "COPY (SELECT value AS id, value % 10 AS day FROM range(100)) TO '{tmp}/days/' STORED AS PARQUET PARTITIONED BY (day);
         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{tmp}/days/'",
    )
    .await;
    for sql in [
        "SELECT id FROM t WHERE CAST(day AS INT) > 6",
        "SELECT count(*) FROM t WHERE day <> '0' AND 10 / (CAST(day AS INT) + 1) > 2",
        "SELECT id FROM t WHERE CAST(day AS INT) * CAST(day AS INT) > 40",
        "SELECT id FROM t d WHERE CAST(day AS INT) > 6 LIMIT 5",
    ] {
        let [ours, stock] = [sessions[0].explain(sql).await, sessions[1].explain(sql).await];
        assert_lacks(&ours, "FilterExec");
        assert_eq!(ours.matches(".parquet").count(), stock.matches(".parquet").count(), "{ours}");
    }
}

#[tokio::test]
async fn a_table_is_handed_an_or_once_and_as_tight_as_on_stock() {
    let session = with_parquet(false).await;
    let sql =
        "SELECT id FROM p WHERE (md5(to_hex(id)) > 'a' AND d > 1 AND d > 0) OR scattered = 74";
    assert_eq!(session.plan_faults(sql).await, [""; 0]);
    let plan = session.ctx.sql(sql).await.unwrap().into_optimized_plan().unwrap().to_string();
    let (_, handed) = plan.split_once("partial_filters=").unwrap();
    assert_eq!(handed.matches("scattered").count(), 1, "{plan}");
}

#[tokio::test]
async fn no_table_is_read_for_conditions_that_contradict_each_other() {
    let sessions =
        both("CREATE TABLE t(a VARCHAR, b VARCHAR, x INT) AS VALUES ('x', '', 0), ('y', '', 2)")
            .await;
    let query = |condition: &str| format!("SELECT count(*) FROM t WHERE {condition}");
    let [ours, stock] = &sessions;
    let plain = "a || b = 'x' AND a || b = 'y'";
    assert_lacks(&stock.explain(&query(plain)).await, "DataSourceExec");
    for condition in [
        plain,
        "'x' = a || b AND a || b = 'y' AND x > 0",
        "md5(a) = 'x' AND 10 / x > 1 AND md5(a) = 'y'",
    ] {
        assert_lacks(&ours.explain(&query(condition)).await, "DataSourceExec");
        assert_eq!(ours.plan_faults(&query(condition)).await, [""; 0]);
    }
    for condition in ["'x' = a || b AND a || b = 'x'", "a || b > 'a' AND a || b = 'y'"] {
        assert_eq!(ours.rows(&query(condition)).await, ["1"], "{condition}");
    }
    // A regex becomes an equality with a plain string, which is another constant than the dictionary's.
    ours.rows("CREATE TABLE d AS SELECT arrow_cast(a, 'Dictionary(Int32, Utf8)') AS w FROM t")
        .await;
    let on_a_dictionary = |condition: &str| {
        format!("SELECT count(*) FROM d WHERE {}", condition.replace('V', "coalesce(w, w)"))
    };
    assert_lacks(&ours.explain(&on_a_dictionary("V = 'x' AND V = 'y'")).await, "DataSourceExec");
    for condition in ["V ~ '^x$' AND V LIKE 'x' AND V = 'x'", "V = 'x' AND (V ~ '^x$' OR V = 'y')"]
    {
        assert_eq!(ours.rows(&on_a_dictionary(condition)).await, ["1"], "{condition}");
    }
    let error = ours.try_rows(&query("10 / x = 1 AND 10 / x = 2")).await.unwrap_err();
    assert_has(&error.to_string(), "Divide by zero");
}
