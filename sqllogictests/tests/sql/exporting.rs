//! Plans that leave as SQL, and run on stock DataFusion.

use datafusion_short_circuit::{export_expr, export_plan};
use short_circuit_sqllogictests::Session;

use crate::datafusion::common::Result;
use crate::datafusion::logical_expr::LogicalPlan;
use crate::datafusion::sql::unparser::{expr_to_sql, plan_to_sql};
use crate::{assert_has, assert_lacks, sorted_rows};

const TABLE: &str = "CREATE TABLE t AS SELECT value AS id, nullif(value % 5, 3) AS x,
    CASE WHEN value % 3 = 0 THEN CAST(value AS VARCHAR) ELSE 'n/a' END AS s FROM range(15)";

async fn sessions() -> [Session; 2] {
    let sessions = [Session::new(), Session::stock()];
    for session in &sessions {
        session.run(TABLE).await;
    }
    sessions
}

async fn optimized(session: &Session, sql: &str) -> LogicalPlan {
    session.ctx.sql(sql).await.unwrap().into_optimized_plan().unwrap()
}

async fn exported(session: &Session, sql: &str) -> Result<String> {
    Ok(plan_to_sql(&export_plan(optimized(session, sql).await)?)?.to_string())
}

#[tokio::test]
async fn exported_guards_hold_on_stock() {
    let [ours, stock] = sessions().await;
    for sql in [
        "SELECT id FROM t WHERE x <> 0 AND 10 / x > 4",
        "SELECT id FROM t WHERE x = 0 OR 10 / x > 4",
        "SELECT id FROM t WHERE CAST(s AS INT) > 5 AND s NOT LIKE 'n%'",
        "SELECT id FROM t WHERE x > 0 AND 4 / x > 1 AND id <> 6 AND 8 / (id - 6) <> 0",
        "SELECT id FROM t WHERE NOT (x <> 0 AND 10 / x > 4)",
        "SELECT id, x <> 0 AND 10 / x > 4 AS a, x = 0 OR id = 8 OR 10 / x > 4 AS b FROM t",
        "SELECT id, (x <> 0 AND 10 / x > 4) OR id = 5 OR 9 / (id - 5) > 1 AS a FROM t",
        "SELECT id, CASE WHEN x <> 0 AND 10 / x > 4 THEN 1 ELSE 2 END AS a FROM t",
        "SELECT id, if(x > 0, 9 / x, 0) AS b FROM t",
        "SELECT sum(id / x) FILTER (WHERE x > 0) AS a FROM t",
        "SELECT id, try(10 / x) AS a, try(CAST(s AS BIGINT) / x + 1) AS b FROM t",
    ] {
        let plain = exported(&ours, sql).await.unwrap();
        assert_lacks(&plain, "short_circuit(");
        assert_eq!(sorted_rows(&stock, &plain).await, sorted_rows(&ours, sql).await, "{plain}");
    }
}

#[tokio::test]
async fn a_plan_that_is_not_optimized_keeps_its_shape_and_gets_its_guards() {
    let [ours, stock] = sessions().await;
    for sql in [
        "SELECT id FROM t WHERE 10 / x > 4 AND x <> 0",
        "SELECT id, coalesce(nullif(x + 1, 2), 7 / x) AS a FROM t",
        "SELECT id, if(x > 0, 9 / x, 0) AS a, try(10 / x) AS b, x = 0 OR 8 / x > 2 AS c FROM t",
        "SELECT a.id FROM t a JOIN t b ON a.id = b.id + 1 WHERE a.x * b.x > 0 AND 9 / a.x > 2",
        "SELECT id FROM t a WHERE EXISTS (SELECT 1 FROM t b WHERE b.id = a.id AND (b.x = 0 OR 4 / b.x > 1))",
    ] {
        let plan = ours.ctx.sql(sql).await.unwrap().into_unoptimized_plan();
        let plain = plan_to_sql(&export_plan(plan).unwrap()).unwrap().to_string();
        assert_eq!(plain.matches("SELECT").count(), sql.matches("SELECT").count(), "{plain}");
        assert_eq!(sorted_rows(&stock, &plain).await, sorted_rows(&ours, sql).await, "{plain}");
    }
}

#[tokio::test]
async fn a_real_error_is_exported_too() {
    let [ours, stock] = sessions().await;
    let plain = exported(&ours, "SELECT id FROM t WHERE id < 9 AND 10 / x > 4").await.unwrap();
    assert_has(&stock.try_rows(&plain).await.unwrap_err().to_string(), "Divide by zero");
}

#[tokio::test]
async fn a_try_without_an_equivalent_is_refused() {
    let [ours, _] = sessions().await;
    for item in ["try_error(10 / x)", "try(coalesce(10 / x, 0))", "try(to_date(s))"] {
        let error = exported(&ours, &format!("SELECT {item} FROM t")).await.unwrap_err();
        assert_has(&error.to_string(), "cannot be exported");
    }
}

#[tokio::test]
async fn a_single_expression_is_exported_with_its_safe_part_in_sight() {
    let [ours, _] = sessions().await;
    let plan = optimized(&ours, "SELECT * FROM t WHERE x <> 0 AND 10 / x > 4").await;
    let plain = export_expr(plan.expressions().remove(0), plan.schema()).unwrap();
    assert_eq!(
        expr_to_sql(&plain).unwrap().to_string(),
        "((t.x <> 0) AND CASE false WHEN (t.x <> 0) THEN false ELSE ((t.x <> 0) AND ((10 / t.x) > 4)) END)"
    );
}

#[tokio::test]
async fn a_nest_of_values_does_not_double_at_each_level() {
    let [ours, _] = sessions().await;
    let nest = (1..12).fold("10 / x > 0".to_owned(), |inner, n| {
        format!("({inner}) {} 9 / (id - {n}) > 0", if n % 2 == 0 { "AND" } else { "OR" })
    });
    let plain = exported(&ours, &format!("SELECT {nest} AS a FROM t")).await.unwrap();
    assert!(plain.matches("10 / t.x").count() <= 2, "{plain}");
}
