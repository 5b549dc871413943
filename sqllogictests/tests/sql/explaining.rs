//! What a plan says of itself: in EXPLAIN, in its figures and metrics, and in its errors.

use std::sync::Arc;

use datafusion_short_circuit::{KernelKind, figures};
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::arrow::error::ArrowError;
use crate::datafusion::common::DataFusionError;
use crate::datafusion::physical_plan::{ExecutionPlan, collect};
use crate::{assert_has, assert_lacks, with_ids};

async fn executed(session: &Session, sql: &str) -> Arc<dyn ExecutionPlan> {
    let plan = session.ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    collect(Arc::clone(&plan), session.ctx.task_ctx()).await.unwrap();
    plan
}

fn total(plan: &dyn ExecutionPlan, metric: &str) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(metric));
    let below = plan.children().into_iter().map(|input| total(input.as_ref(), metric));
    own.map_or(0, |value| value.as_usize()) + below.sum::<usize>()
}

#[tokio::test]
async fn each_kind_of_operator_has_figures_and_metrics() {
    let session = with_ids(100).await;
    Spy::new("f", |id| id < 4).register(&session.ctx);
    session.run("COPY t TO '{tmp}/t.parquet';\nCREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/t.parquet'").await;
    let join = "SELECT * FROM t a JOIN t b ON a.id = b.id AND f(greatest(a.id, b.id)) AND a.id + b.id < 20";
    for (operator, pushdown, sql) in [
        ("FilterExec", false, "SELECT * FROM t WHERE f(id) AND id < 10"),
        ("FilterExec", false, "SELECT * FROM p WHERE f(id) AND id < 10"),
        ("ProjectionExec", false, "SELECT id < 10 AND f(id) FROM t"),
        ("DataSourceExec", false, "SELECT id < 10 AND f(id) FROM p"),
        ("HashJoinExec", false, join),
        ("DataSourceExec", true, "SELECT * FROM p WHERE 1000 / (id + 1) > 99 AND f(id)"),
    ] {
        session
            .run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        let plan = executed(&session, sql).await;
        let [junction] = &figures(plan.as_ref())[..] else {
            panic!("{sql}: {:?}", figures(plan.as_ref()))
        };
        assert_eq!((junction.operator.as_str(), junction.is_or), (operator, false), "{sql}");
        let counts: Vec<_> =
            junction.arguments.iter().map(|a| (a.place, a.evaluated, a.decided)).collect();
        assert_eq!(counts, [(1, 100, 90), (2, 10, 6)], "{sql}");
        let call = &junction.arguments[1];
        assert!(call.text.starts_with("f(") && !call.time.is_zero(), "{call:?}");
        assert_eq!(call.kernel, KernelKind::Expression);

        assert_eq!(total(plan.as_ref(), "short_circuit_rows_evaluated"), 110, "{sql}");
        assert_eq!(total(plan.as_ref(), "short_circuit_rows_decided"), 96, "{sql}");
        assert!(total(plan.as_ref(), "short_circuit_time") >= call.time.as_nanos() as usize);
    }
}

/// The wrapper that adds the metrics has to let a join start afresh in each round.
#[tokio::test]
async fn a_metered_join_runs_in_a_recursive_query() {
    let sql = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL
               SELECT id + 1 FROM r JOIN t ON n = id AND n + id < 9 AND 100 / (n + id) > 0)
               SELECT n FROM r ORDER BY n";
    assert_eq!(with_ids(100).await.rows(sql).await, ["1", "2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_thousand_rules_are_cut_short_in_explain_and_whole_in_the_figures() {
    let session = with_ids(10).await;
    session.run("CREATE TABLE k AS SELECT id, 'k' || id AS s FROM t").await;
    session.run("SET datafusion.explain.physical_plan_only = true").await;
    let listed = |rule: &dyn Fn(usize) -> String| (0..1000).map(rule).collect::<Vec<_>>();
    let in_groups = |rules: Vec<String>| {
        let groups: Vec<_> =
            rules.chunks(25).map(|group| format!("({})", group.join(" OR "))).collect();
        format!("SELECT id FROM k WHERE {}", groups.join(" OR "))
    };
    let calls = in_groups(listed(&|n| format!("levenshtein(s, 'r{n}') = 0")));
    let branches = listed(&|n| format!("WHEN s ~ 'r{n}[a-z]' THEN {n}")).join(" ");
    for (sql, rest) in [
        (in_groups(listed(&|n| format!("s LIKE '%r{n}%'"))), "OR ... 992 more"),
        (calls.clone(), "; ... 980 more]"),
        (format!("SELECT CASE {branches} END AS rule FROM k"), " ... 980 more END"),
    ] {
        let plan = session.explain(&sql).await;
        assert_has(&plan, rest);
        assert!(plan.len() < 2000, "{plan}");
    }
    let tree = session.explain(&format!("FORMAT tree {calls}")).await;
    assert_has(&tree, "and 994 more");
    assert_lacks(&tree, "...");
    assert_eq!(figures(executed(&session, &calls).await.as_ref())[0].arguments.len(), 1000);
}

#[tokio::test]
async fn an_error_names_its_argument_and_keeps_its_root() {
    let session = with_ids(10).await;
    for (sql, argument) in [
        ("SELECT * FROM t WHERE id < 9 AND 7 / (id + 1) > 0 AND 10 / id > 1", "`10 / id > 1`"),
        ("SELECT id = 3 OR (id < 9 AND 10 / id > 1) FROM t", "`10 / id > 1`"),
        ("DELETE FROM t WHERE id < 9 AND 10 / id > 1", "at place 2 of `where(_, _)`"),
    ] {
        let error = session.try_rows(sql).await.unwrap_err();
        let text = error.strip_backtrace();
        assert_has(
            &text,
            &format!("the argument {argument}\ncaused by\nArrow error: Divide by zero"),
        );
        assert_eq!(text.matches("the argument").count(), 1, "{text}");
        let DataFusionError::ArrowError(root, _) = error.find_root() else { panic!("{error:?}") };
        assert!(matches!(**root, ArrowError::DivideByZero));
    }
}
