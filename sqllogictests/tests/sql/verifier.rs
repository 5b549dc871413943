//! The verifier, against rules that nobody supervises.

use std::sync::Arc;

use datafusion_short_circuit::{SessionStateBuilderExt, verify_guards};
use short_circuit_sqllogictests::Session;

use crate::datafusion::common::Result;
use crate::datafusion::common::tree_node::Transformed;
use crate::datafusion::execution::SessionStateBuilder;
use crate::datafusion::logical_expr::LogicalPlan;
use crate::datafusion::optimizer::push_down_filter::PushDownFilter;
use crate::datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use crate::{assert_has, warnings_of};

const ACROSS_A_JOIN: &str =
    "SELECT * FROM a JOIN (SELECT * FROM b WHERE y > 0) b ON a.k = b.k WHERE 10 / a.x > 1";

/// Filter pushdown, wrapped so that it walks the plan by itself.
#[derive(Debug)]
struct Wrapped(Option<ApplyOrder>);

impl OptimizerRule for Wrapped {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        plan.transform_down_with_subqueries(|node| PushDownFilter::new().rewrite(node, config))
    }
}

async fn escapes(builder: SessionStateBuilder, sql: &str) -> String {
    let session = Session::of(builder.with_default_features().build().into());
    // Nothing here would fail, whatever the plan.
    session.run("CREATE TABLE a(k INT, x INT) AS VALUES (1, 1);\nCREATE TABLE b(k INT, y INT) AS VALUES (1, 1)").await;
    verify_guards(session.ctx.sql(sql).await.unwrap()).await.unwrap().join("\n")
}

#[tokio::test]
async fn stock_rules_let_risks_escape_and_supervised_ones_do_not() {
    for (sql, plan) in
        [(ACROSS_A_JOIN, "logical"), ("SELECT * FROM a WHERE k > 0 AND 10 / x > 1", "physical")]
    {
        assert_has(
            &escapes(SessionStateBuilder::new(), sql).await,
            &format!("in the {plan} plan, "),
        );
        assert_eq!(escapes(SessionStateBuilder::new().with_short_circuit(), sql).await, "");
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_supervised_is_warned_of_and_caught() {
    let builder = || with_only(Wrapped(Some(ApplyOrder::BottomUp)));
    let warnings = warnings_of(async { drop(builder()) }).await;
    assert_has(&warnings, "`push_down_filter` has the apply order Some(BottomUp)");
    assert_has(&escapes(builder(), ACROSS_A_JOIN).await, "runs ahead of its guard on");
}

#[tokio::test]
async fn a_rule_that_walks_the_plan_by_itself_is_taken_through_it_in_steps() {
    assert_eq!(escapes(with_only(Wrapped(None)), ACROSS_A_JOIN).await, "");
}

fn with_only(rule: Wrapped) -> SessionStateBuilder {
    SessionStateBuilder::new().with_optimizer_rules(vec![Arc::new(rule)]).with_short_circuit()
}

#[tokio::test]
async fn a_plan_that_cannot_be_checked_does_not_pass_for_a_clean_one() {
    let session = Session::new();
    session.run("CREATE TABLE a(k INT, x INT) AS VALUES (1, 1)").await;
    let delete = session.ctx.sql("DELETE FROM a WHERE x <> 0 AND 10 / x > 1").await.unwrap();
    assert_has(
        &verify_guards(delete).await.unwrap_err().to_string(),
        "the guards cannot be checked",
    );
}
