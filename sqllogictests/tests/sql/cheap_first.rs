//! The static rule on its own.

use datafusion_short_circuit::CheapFirst;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::logical_expr::LogicalPlan;
use crate::datafusion::optimizer::{OptimizerContext, OptimizerRule};

/// The first column that each argument reads, after the rule. `None` if it reports no change.
async fn order(condition: &str) -> Option<String> {
    let session = Session::stock();
    session.run("CREATE TABLE t(a BIGINT, b BIGINT, i INT, f DOUBLE, s VARCHAR, u VARCHAR)").await;
    Spy::new("isnan", |_| true).register(&session.ctx);
    let plan = session
        .ctx
        .state()
        .create_logical_plan(&format!("SELECT a FROM t WHERE {condition}"))
        .await
        .unwrap();

    let rewrite =
        |plan: LogicalPlan| CheapFirst::new().rewrite(plan, &OptimizerContext::new()).unwrap();
    let once = rewrite(plan.clone());
    assert_eq!(once.transformed, once.data != plan, "{condition}");
    assert!(!rewrite(once.data.clone()).transformed, "not idempotent on {condition}");

    let filter = once.data.inputs()[0].display().to_string();
    once.transformed.then(|| filter.split("t.").skip(1).map(|rest| &rest[..1]).collect())
}

#[tokio::test]
async fn cheap_arguments_go_first_and_keep_their_order() {
    assert_eq!(order("u LIKE '%x%' AND b > 1 AND s ~ 'x' AND a < 2").await.unwrap(), "baus");
    assert_eq!(order("u LIKE '%x%' OR b > 1 OR (s ~ 'x' AND a < 2)").await.unwrap(), "buas");
    assert_eq!(order("b > 1 AND a < 2 AND u LIKE '%x%'").await, None);
}

#[tokio::test]
async fn only_what_cannot_fail_overtakes() {
    for safe in ["a % 6 = 1", "f / 0.0 > 1", "CAST(i AS BIGINT) > 1", "a + 1 > 2"] {
        assert!(order(&format!("s ~ 'x' AND {safe}")).await.is_some(), "{safe}");
    }
    for risky in [
        "a / b > 1",
        "a % 0 = 1",
        "a / -1 = 1",
        "CAST(a AS INT) > 1",
        "CAST(u AS INT) > 1",
        "abs(a) > 1",
    ] {
        assert_eq!(order(&format!("s ~ 'x' AND {risky}")).await, None, "{risky}");
    }
}

#[tokio::test]
async fn a_function_with_a_built_ins_name_is_unknown() {
    assert!(order("s ~ 'x' AND iszero(f)").await.is_some());
    assert_eq!(order("s ~ 'x' AND isnan(a)").await, None);
}

#[tokio::test]
async fn a_volatile_filter_is_left_alone() {
    assert_eq!(order("s ~ 'x' AND a > 1 AND random() < 0.5").await, None);
}
