//! Long chains and deep nests.

use crate::datafusion::logical_expr::LogicalPlan;
use crate::datafusion::prelude::{Expr, col, lit};
use crate::{Session, assert_has, with_ids};

/// Every other argument can fail, and is guarded by the one before it.
fn chain(len: usize) -> String {
    let pairs = (0..len / 2).map(|i| format!("id <> {i} AND 5000 / (id - {i}) <> 0"));
    format!("SELECT count(*) FROM t WHERE {}", pairs.collect::<Vec<_>>().join(" AND "))
}

/// Runs `test` on a thread with as much stack as a program's main thread has.
fn on_main_sized_stack(test: impl Future<Output = ()> + Send + 'static) {
    on_a_stack_of(8 << 20, test);
}

fn on_a_stack_of(bytes: usize, test: impl Future<Output = ()> + Send + 'static) {
    let run = || tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(test);
    std::thread::Builder::new().stack_size(bytes).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_long_chain_runs_and_its_plan_grows_linearly() {
    on_main_sized_stack(async {
        let session = with_ids(600).await;
        assert_eq!(session.rows(&chain(1000)).await, ["100"]);
        let (short, long) =
            (session.explain(&chain(100)).await.len(), session.explain(&chain(400)).await.len());
        assert!(long < 5 * short, "{short} bytes, then {long}");
    });
}

#[test]
fn a_deep_nest_of_and_and_or_runs() {
    on_main_sized_stack(async {
        let session = with_ids(300).await;
        let nest = (0..100_i64).rev().fold(lit(true), |inner: Expr, i| {
            col("id").eq(lit(i)).or((lit(900) / (col("id") - lit(i))).not_eq(lit(0)).and(inner))
        });
        assert_eq!(
            session.ctx.table("t").await.unwrap().filter(nest).unwrap().count().await.unwrap(),
            300
        );
    });
}

#[test]
fn a_wide_balanced_or_is_not_made_deep() {
    fn balanced(from: i64, to: i64) -> Expr {
        match to - from {
            1 => (col("id") % lit(from + 7)).gt(lit(from + 5)),
            len => balanced(from, from + len / 2).or(balanced(from + len / 2, to)),
        }
    }
    on_main_sized_stack(async {
        let session = with_ids(10).await;
        let wide = balanced(0, 4000).or((lit(9) / (col("id") - lit(6))).eq(lit(-9)));
        assert_eq!(
            session.ctx.table("t").await.unwrap().filter(wide).unwrap().count().await.unwrap(),
            5
        );
    });
}

/// DataFusion's rules take time quadratic in the depth.
#[test]
fn a_long_or_of_regexes_is_made_shallow() {
    fn depth(expr: &Expr) -> usize {
        let Expr::BinaryExpr(e) = expr else { return 0 };
        1 + depth(&e.left).max(depth(&e.right))
    }
    on_main_sized_stack(async {
        let session = with_ids(10).await;
        session.run("CREATE TABLE k AS SELECT 'k' || (id * 300) || 'x' AS s FROM t").await;
        let regexes: Vec<String> = (0..1500).map(|n| format!("s ~ 'k{n}[x-z]'")).collect();
        let sql = format!("SELECT count(*) FROM k WHERE {}", regexes.join(" OR "));
        assert_eq!(session.rows(&sql).await, ["5"]);

        let mut plan = &session.ctx.sql(&sql).await.unwrap().into_optimized_plan().unwrap();
        while !matches!(plan, LogicalPlan::Filter(_)) {
            plan = plan.inputs()[0];
        }
        assert!(depth(&plan.expressions()[0]) < 50);
    });
}

#[tokio::test]
async fn nested_coalesce_nests_no_carriers() {
    let session = crate::Session::new();
    session.run("CREATE TABLE t(x INT, y INT) AS VALUES (2, 0), (NULL, 5)").await;
    let nested =
        (0..12).fold("10 / y".to_owned(), |inner, _| format!("coalesce(10 / x, abs({inner}))"));
    let sql = format!("SELECT {nested} AS v FROM t");
    assert_eq!(session.rows(&sql).await, ["5", "2"]);
    let logical = &session.rows(&format!("EXPLAIN {sql}")).await[0];
    assert_eq!(logical.matches("short_circuit_coalesce").count(), 1, "{logical}");
}

/// Time that doubled with each view would never end.
#[test]
fn a_filter_over_a_deep_stack_of_casts_is_planned() {
    on_main_sized_stack(async {
        let session = with_ids(10).await;
        let views: Vec<_> = (0..40)
            .map(|n| format!("c{} AS (SELECT x, CAST(v + 1 AS INT) AS v FROM c{n})", n + 1))
            .collect();
        let sql = format!(
            "WITH c0 AS (SELECT id AS x, id AS v FROM t), {} SELECT count(*) FROM c40 WHERE x <> 0 AND v / x > 10",
            views.join(", ")
        );
        assert_eq!(session.rows(&sql).await, ["4"]);
    });
}

#[test]
fn a_chain_that_overflows_stock_runs_and_a_disabled_session_has_stocks_plan() {
    // DataFusion 56's SQL planner recurses through a whole WHERE to find its span.
    on_a_stack_of(if cfg!(feature = "datafusion-56") { 256 << 20 } else { 8 << 20 }, async {
        let query = |len, glue: &str| {
            let terms = Vec::from_iter((0..len).map(|n| format!("id + {n} > {}", 2 * n)));
            format!("SELECT count(*) FROM t WHERE {}", terms.join(glue))
        };
        let [ours, stock] =
            crate::both("CREATE TABLE t AS SELECT value AS id FROM range(8995, 9005)").await;
        assert_eq!(ours.rows(&query(9000, " OR ")).await, ["10"]);
        assert_eq!(ours.rows(&query(9000, " AND ")).await, ["5"]);
        // A NULL decides a row, wherever in the chain it stands.
        let guarded = query(3000, " AND ") + " AND nullif(id, 9000) > 0 AND 1 / (id - 9000) < 9";
        assert_eq!(ours.rows(&guarded).await, ["9"]);
        ours.run("SET short_circuit.mode = 'disable'").await;
        for sql in [query(252, " OR "), query(253, " OR "), query(600, " OR ")] {
            let plan = async |session: &crate::Session| {
                session.ctx.sql(&sql).await.unwrap().into_optimized_plan().unwrap().to_string()
            };
            assert_eq!(plan(&ours).await, plan(&stock).await);
        }
    });
}

#[tokio::test]
async fn bad_keys_are_judged_alike_whether_their_rows_repeat_or_not() {
    for day in ["value % 10", "value"] {
        let session = Session::new();
        session
            .run(&format!(
                "CREATE TABLE k AS SELECT value AS id FROM range(1, 4, 2);
                 CREATE TABLE t AS SELECT CASE WHEN value = 199998 THEN -2 ELSE {day} END AS day,
                   CASE WHEN value % 2 = 0 THEN 'n/a' ELSE '3' END AS s FROM range(200000)"
            ))
            .await;
        for rows in ["t JOIN k ON @", "t WHERE day = -1 OR EXISTS (SELECT 1 FROM k WHERE @)"] {
            let count = |guard: &str| {
                let on = format!("CAST(s AS BIGINT) = k.id AND {guard}");
                format!("SELECT count(*) FROM {}", rows.replace('@', &on))
            };
            assert_eq!(session.rows(&count("(day + k.id) % 2 = 0")).await, ["100000"]);
            let error = session.try_rows(&count("((day + k.id) % 2 = 0 OR day < 0)")).await;
            assert_has(&error.unwrap_err().to_string(), "Cannot cast string 'n/a'");
        }
    }
}

#[tokio::test]
async fn a_part_that_would_wait_again_does_not_go_ahead_of_a_sort() {
    let session = Session::new();
    session.run("CREATE TABLE t AS SELECT value AS id, arrow_cast(nullif(CAST(value AS VARCHAR), '1'), 'Dictionary(Int32, Utf8)') AS s FROM range(3)").await;
    let sql = "SELECT '12' ~ '[1-3]$' AND CAST(s AS INT) > 1 FROM t ORDER BY id LIMIT 500";
    assert_eq!(session.rows(sql).await, ["false", "NULL", "true"]);
}
