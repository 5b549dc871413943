//! Delta Lake, which runs the conditions that it accepts inside its Parquet scan.

use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_short_circuit::register;
use deltalake_core::DeltaTable;
use short_circuit_sqllogictests::Session;

use crate::{GUARDED, assert_same_rows, reference, rows};

const ROWS: usize = 60;

/// `t` with a partition column `p`, in eight files: one for each `p` and each 15 ids.
async fn with_delta_table(session: Session) -> Session {
    let mut table = DeltaTable::new_in_memory();
    for first in (0..ROWS).step_by(15) {
        let part = format!(
            "SELECT id, x, arrow_cast(s, 'Utf8') AS s, id % 2 AS p FROM ({}) WHERE id - {first} BETWEEN 0 AND 14",
            rows(ROWS)
        );
        let batches = Session::stock().batches(&part).await.unwrap();
        table = table.write(batches).with_partition_columns(["p"]).await.unwrap();
    }
    table.update_datafusion_session(&session.ctx.state()).unwrap();
    session.ctx.register_table("t", table.table_provider().await.unwrap()).unwrap();
    session
}

async fn files_read(session: &Session, sql: &str) -> usize {
    fn count(plan: &dyn ExecutionPlan) -> usize {
        let own = plan.metrics().and_then(|metrics| metrics.sum_by_name("files_opened"));
        let below: usize = plan.children().into_iter().map(|input| count(input.as_ref())).sum();
        own.as_ref().map_or(0, MetricValue::as_usize) + below
    }
    let plan = session.ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    collect(plan.clone(), session.ctx.task_ctx()).await.unwrap();
    count(plan.as_ref())
}

#[tokio::test(flavor = "multi_thread")]
async fn guards_hold_inside_its_scan() {
    let reference = reference(ROWS).await;
    reference.run("CREATE OR REPLACE TABLE t AS SELECT *, id % 2 AS p FROM t").await;
    let table_first = with_delta_table(Session::stock()).await;
    assert!(table_first.try_rows(GUARDED[1]).await.is_err(), "stock has learned to guard");
    register(&table_first.ctx).unwrap();

    for session in [table_first, with_delta_table(Session::new()).await] {
        // A join is no guard of a condition that a table has accepted.
        let promised: Vec<_> =
            GUARDED.into_iter().filter(|sql| !sql.contains("b.id * 3")).collect();
        assert_same_rows(&session, &reference, &promised).await;
        // These guards do not reach the scan, since they read the partition column.
        let with_partition = [
            "SELECT id FROM t WHERE x + p > p AND 10 / x > 4",
            "SELECT id FROM t WHERE (p = 7 OR x > 0) AND 10 / x > 4",
        ];
        assert_same_rows(&session, &reference, &with_partition).await;
        let error =
            session.try_rows("SELECT id FROM t WHERE x = 1 OR 10 / x > 4").await.unwrap_err();
        assert!(format!("{error:?}").contains("DivideByZero"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_prunes_the_files_that_it_does_on_stock() {
    let (ours, stock) =
        (with_delta_table(Session::new()).await, with_delta_table(Session::stock()).await);
    for (condition, files) in [
        ("id < 15 AND (x = 7 OR 10 / (x + 1) > 1)", 2),
        ("p = 1 AND id >= 30 AND 10 / (x + 1) > 1", 2),
        ("(id < 15 AND 10 / (x + 1) > 1) OR id >= 45", 4),
    ] {
        let sql = format!("SELECT id FROM t WHERE {condition}");
        assert_eq!((files_read(&ours, &sql).await, files_read(&stock, &sql).await), (files, files));
    }
}
