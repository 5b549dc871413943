//! Branches of a UNION ALL that share a scan.

use datafusion_short_circuit::export_plan;

use crate::datafusion::prelude::DataFrame;
use crate::{assert_same_rows, both};

const TABLES: &str = "CREATE TABLE t AS SELECT value AS id, value % 4 AS day, CASE WHEN value % 9 > 0 THEN md5(CAST(value AS VARCHAR)) END AS s FROM range(500);
  CREATE TABLE u AS SELECT * FROM t WHERE id < 100;
  COPY t TO '{tmp}/t.parquet';
  CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/t.parquet'";

/// Four branches, with their numbers for `#`.
fn union(branch: &str) -> String {
    Vec::from_iter((0..4).map(|n| branch.replace('#', &n.to_string()))).join(" UNION ALL ")
}

#[tokio::test]
async fn branches_share_a_scan_where_that_is_safe() {
    let sessions = both(TABLES).await;
    let rules = union("SELECT # AS rule, id FROM t WHERE s LIKE '%a#%'");
    let hits = "WITH hits AS (SELECT * FROM t WHERE s ILIKE '%A1%' OR s ~ 'b2')";
    for (scans, sql) in [
        (1, rules.clone()),
        (1, union("SELECT id * #, substr(t#.s, #) FROM t t# WHERE s ~ '#[ab]' AND day <> #")),
        (1, union("SELECT # AS rule, NULL AS nothing, s FROM p WHERE contains(s, 'a#')")),
        (2, format!("{rules} UNION ALL SELECT 9, id FROM u WHERE s LIKE '%a%'")),
        (1, format!("SELECT rule, count(*) FROM ({rules}) GROUP BY rule")),
        (1, format!("SELECT * FROM ({rules}) WHERE rule > 0 AND id > 9")),
        (
            1,
            format!(
                "{hits} {}",
                union("SELECT #, count(DISTINCT left(s, #)), max(id) + 1 FROM hits")
            ),
        ),
        (1, union("SELECT count(*) FILTER (WHERE day = 1), min(s) FROM t WHERE s LIKE '%abcd#%'")),
        // Each could prune, can fail, is volatile, or has little to gain.
        (4, union("SELECT id FROM p WHERE day = # AND s LIKE '%a%'")),
        (4, union("SELECT id FROM p WHERE s LIKE '#%'")),
        (4, union("SELECT id FROM t WHERE s LIKE '%a#%' AND 9 / (day + 1) > 2")),
        (4, union("SELECT id FROM t WHERE s LIKE '%a#%' AND random() < 2")),
        (4, union("SELECT id FROM t WHERE day = #")),
    ] {
        assert!(assert_same_rows(&sessions, &sql).await > 0, "{sql}");
        assert_eq!(
            sessions[0].analyze(&sql).await.matches("DataSourceExec").count(),
            scans,
            "{sql}"
        );
        assert_eq!(sessions[0].plan_faults(&sql).await, Vec::<String>::new(), "{sql}");
    }
}

#[tokio::test]
async fn tables_of_one_name_are_told_apart() {
    let [ours, _] = both(TABLES).await;
    let mut all = None;
    for table in ["t", "u", "t", "u", "t", "u"] {
        let frame = ours.ctx.read_table(ours.ctx.table_provider(table).await.unwrap()).unwrap();
        let condition = frame.parse_sql_expr("s LIKE '%%a%'").unwrap();
        let frame = frame.filter(condition).unwrap().select_columns(&["id"]).unwrap();
        all = Some(all.map_or(frame.clone(), |all: DataFrame| all.union(frame).unwrap()));
    }
    let expected = ours.rows("SELECT 3 * count(*) FROM (SELECT s FROM t UNION ALL SELECT s FROM u) WHERE s LIKE '%a%'").await;
    assert_eq!([all.unwrap().count().await.unwrap().to_string()], *expected);
}

#[tokio::test]
async fn a_list_that_loses_its_nulls_is_made_without_them_and_exported_with_them() {
    let sessions = both(TABLES).await;
    let list = "[CASE WHEN s LIKE '%a1%' THEN 1 END, nullif(day, 2), NULL, 7]";
    for condition in ["rule IS NOT NULL", "rule IS NOT NULL AND rule < id", "rule IS NULL"] {
        assert_same_rows(
            &sessions,
            &format!("SELECT * FROM (SELECT id, unnest({list}) AS rule FROM t) WHERE {condition}"),
        )
        .await;
    }
    let sql = union("SELECT # AS rule, id FROM t WHERE s LIKE '%a#%'");
    let [ours, stock] = &sessions;
    let plan =
        export_plan(ours.ctx.sql(&sql).await.unwrap().into_optimized_plan().unwrap()).unwrap();
    assert!(!plan.to_string().contains("short_circuit_present"), "{plan}");
    assert_eq!(
        DataFrame::new(stock.ctx.state(), plan).count().await.unwrap(),
        stock.rows(&sql).await.len()
    );
}
