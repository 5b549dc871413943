//! The verifier, against plans that are wrong in each of the two ways.

use std::sync::Arc;

use datafusion_short_circuit::{SessionStateBuilderExt, verify_guards};
use short_circuit_sqllogictests::Session;

use crate::datafusion::common::Result;
use crate::datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use crate::datafusion::config::ConfigOptions;
use crate::datafusion::execution::SessionStateBuilder;
use crate::datafusion::logical_expr::LogicalPlan;
use crate::datafusion::optimizer::push_down_filter::PushDownFilter;
use crate::datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use crate::datafusion::physical_expr::expressions::lit;
use crate::datafusion::physical_optimizer::PhysicalOptimizerRule;
use crate::datafusion::physical_plan::filter::FilterExecBuilder;
use crate::datafusion::physical_plan::{ExecutionPlan, displayable};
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

/// Lets every row through the filters that read an error column.
#[derive(Debug)]
struct Careless;

impl PhysicalOptimizerRule for Careless {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|node| {
            let line = displayable(node.as_ref()).one_line().to_string();
            if !line.starts_with("FilterExec") || !line.contains("short_circuit_checked") {
                return Ok(Transformed::no(node));
            }
            let (input, kept) = (Arc::clone(node.children()[0]), node.schema());
            let kept = kept.fields().iter().map(|field| input.schema().index_of(field.name()));
            let kept = kept.collect::<Result<_, _>>()?;
            let filter = FilterExecBuilder::new(lit(true), input).apply_projection(Some(kept))?;
            Ok(Transformed::yes(Arc::new(filter.build()?)))
        });
        rewritten.data()
    }

    fn name(&self) -> &str {
        "careless"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

async fn faults(builder: SessionStateBuilder, sql: &str) -> String {
    let session = Session::of(builder.with_default_features().build().into());
    // Nothing here would fail, whatever the plan.
    session.run("CREATE TABLE a(k INT, x INT) AS VALUES (1, 1);\nCREATE TABLE b(k INT, y INT) AS VALUES (1, 1)").await;
    verify_guards(session.ctx.sql(sql).await.unwrap()).await.unwrap().join("\n")
}

#[tokio::test]
async fn stock_plans_raise_errors_early_and_ours_do_not() {
    for (sql, fault) in [
        (ACROSS_A_JOIN, "raises ahead of the HashJoinExec"),
        ("SELECT * FROM a WHERE k > 0 AND 10 / x > 1", "may evaluate any argument on any row"),
    ] {
        assert_has(&faults(SessionStateBuilder::new(), sql).await, fault);
        assert_eq!(faults(SessionStateBuilder::new().with_short_circuit(), sql).await, "");
    }
}

#[tokio::test]
async fn an_error_column_that_is_dropped_unread_is_found() {
    for sql in [
        ACROSS_A_JOIN,
        "SELECT q FROM (SELECT k, 10 / x AS q FROM a) v JOIN b USING (k)",
        "SELECT q FROM (SELECT k, sum(10 / x) AS q FROM a GROUP BY k) v JOIN b USING (k)",
    ] {
        let builder = || SessionStateBuilder::new().with_short_circuit();
        assert_eq!(faults(builder(), sql).await, "");
        let careless = builder().with_physical_optimizer_rule(Arc::new(Careless));
        assert_has(&faults(careless, sql).await, "is never read");
    }
}

#[tokio::test]
async fn guards_hold_under_a_pushdown_that_cannot_be_wrapped() {
    let with_only = |rule: Wrapped| {
        SessionStateBuilder::new().with_optimizer_rules(vec![Arc::new(rule)]).with_short_circuit()
    };
    let warnings =
        warnings_of(async { drop(with_only(Wrapped(Some(ApplyOrder::BottomUp)))) }).await;
    assert_has(&warnings, "`push_down_filter` has the apply order Some(BottomUp)");
    for order in [Some(ApplyOrder::BottomUp), None] {
        assert_eq!(faults(with_only(Wrapped(order)), ACROSS_A_JOIN).await, "");
    }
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
