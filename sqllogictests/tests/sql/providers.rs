//! What a table of the user's own is sent.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion_short_circuit::verify_guards;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use crate::datafusion::catalog::{Session as CatalogSession, TableProvider};
use crate::datafusion::common::{Result, project_schema};
use crate::datafusion::logical_expr::TableProviderFilterPushDown::{
    self as Support, Exact, Inexact, Unsupported,
};
use crate::datafusion::logical_expr::{Expr, TableType};
use crate::datafusion::physical_plan::ExecutionPlan;
use crate::datafusion::physical_plan::empty::EmptyExec;
use crate::datafusion::sql::unparser::expr_to_sql;

#[cfg(feature = "datafusion-55")]
type Projection = Vec<usize>;
#[cfg(feature = "datafusion-56")]
type Projection = [usize];

/// Stands for a remote database, which gets its filters as SQL.
#[derive(Debug)]
struct Remote {
    support: fn(&str) -> Support,
    received: Mutex<Vec<String>>,
}

#[async_trait]
impl TableProvider for Remote {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("x", DataType::Int64, true),
            Field::new("s", DataType::Utf8, true),
        ]))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<Support>> {
        filters.iter().map(|filter| Ok((self.support)(&expr_to_sql(filter)?.to_string()))).collect()
    }

    async fn scan(
        &self,
        _: &dyn CatalogSession,
        projection: Option<&Projection>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut sql: Vec<String> =
            filters.iter().map(|filter| expr_to_sql(filter).unwrap().to_string()).collect();
        sql.sort();
        *self.received.lock().unwrap() = sql;
        Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection.as_ref())?)))
    }
}

async fn received(session: Session, support: fn(&str) -> Support, sql: &str) -> Vec<String> {
    let remote = Arc::new(Remote { support, received: Mutex::default() });
    session.ctx.register_table("r", remote.clone()).unwrap();
    session.run(sql).await;
    remote.received.lock().unwrap().clone()
}

#[tokio::test]
async fn a_table_receives_what_it_does_on_stock() {
    for support in [
        (|_| Exact) as fn(&str) -> Support,
        |_| Inexact,
        |sql| if sql.contains('/') { Unsupported } else { Exact },
    ] {
        for sql in [
            "SELECT * FROM r WHERE x <> 0 AND 10 / x > 1 AND s LIKE '%a%'",
            "SELECT * FROM r WHERE s <> '' AND (x = 0 OR 10 / x > 1)",
            "SELECT * FROM (SELECT CAST(s AS INT) AS n FROM r WHERE s LIKE '1%') WHERE n > 5",
            "SELECT * FROM r WHERE coalesce(upper(s), 'a') > 'b'",
            "SELECT * FROM r JOIN range(3) ON x = value WHERE s LIKE '1%' AND CAST(s AS INT) > 5",
        ] {
            let on_stock = received(Session::stock(), support, sql).await;
            assert!(!on_stock.is_empty(), "{sql}");
            assert_eq!(received(Session::new(), support, sql).await, on_stock, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_table_gets_nothing_risky_without_its_guard() {
    let no_like = |sql: &str| if sql.contains("LIKE") { Unsupported } else { Exact };
    let guard_is_refused = "SELECT * FROM r WHERE x > 1 AND s LIKE '1%' AND CAST(s AS INT) > 5";
    assert_eq!(received(Session::new(), no_like, guard_is_refused).await, ["(x > 1)"]);
    let guard_is_elsewhere =
        "SELECT * FROM r, range(3) WHERE x > 1 AND x > value AND CAST(s AS INT) > 5";
    assert_eq!(received(Session::new(), |_| Exact, guard_is_elsewhere).await, ["(x > 1)"]);
}

#[tokio::test]
async fn a_setting_hands_a_table_all_that_stock_would() {
    let no_like = |sql: &str| if sql.contains("LIKE") { Unsupported } else { Exact };
    for sql in [
        "SELECT * FROM r WHERE x > 1 AND s LIKE '1%' AND CAST(s AS INT) > 5",
        "SELECT * FROM r, range(3) WHERE x > 1 AND x > value AND CAST(s AS INT) > 5",
        "SELECT * FROM r, range(3) WHERE x > value AND f(x)",
    ] {
        let (ours, stock) = (Session::new(), Session::stock());
        for session in [&ours, &stock] {
            Spy::new("f", |_| true).register(&session.ctx);
        }
        ours.run("SET short_circuit.providers = 'all'").await;
        let on_stock = received(stock, no_like, sql).await;
        assert!(on_stock.iter().any(|filter| filter.contains("CAST") || filter.contains("f(")));
        assert_eq!(received(ours, no_like, sql).await, on_stock, "{sql}");
    }
}

#[tokio::test]
async fn a_scan_with_a_limit_gets_no_filter() {
    use crate::datafusion::datasource::provider_as_source;
    use crate::datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, col, lit};

    let remote = Arc::new(Remote { support: |_| Exact, received: Mutex::default() });
    let guarded = col("x").not_eq(lit(0_i64)).and((lit(9_i64) / col("x")).gt(lit(1_i64)));
    for (fetch, filters) in [(None, 2), (Some(5), 0)] {
        let table = provider_as_source(remote.clone());
        let mut scan = LogicalPlanBuilder::scan("r", table, None).unwrap().build().unwrap();
        if let LogicalPlan::TableScan(scan) = &mut scan {
            scan.fetch = fetch;
        }
        let plan = LogicalPlanBuilder::from(scan).filter(guarded.clone()).unwrap().build().unwrap();
        Session::new().ctx.state().create_physical_plan(&plan).await.unwrap();
        assert_eq!(remote.received.lock().unwrap().len(), filters);
    }
}

#[tokio::test]
async fn the_verifier_says_that_it_cannot_see_into_a_table() {
    let session = Session::new();
    let remote = Arc::new(Remote { support: |_| Exact, received: Mutex::default() });
    session.ctx.register_table("r", remote).unwrap();
    let verify = async |sql| verify_guards(session.ctx.sql(sql).await.unwrap()).await;
    assert_eq!(verify("SELECT 10 / x FROM r WHERE x > 0").await.unwrap(), [""; 0]);
    let error = verify("SELECT x FROM r WHERE x > 0 AND 10 / x > 1").await.unwrap_err();
    crate::assert_has(&error.to_string(), "the guards cannot be checked");
}
