//! Installing the extension beside what a session already has.

use std::sync::Arc;

use datafusion_short_circuit::{
    FunctionHint, SessionStateBuilderExt, check_registration, declare, register,
};
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::execution::SessionStateBuilder;
use crate::datafusion::optimizer::eliminate_limit::EliminateLimit;
use crate::datafusion::optimizer::push_down_filter::PushDownFilter;
use crate::datafusion::optimizer::{Analyzer, Optimizer};
use crate::datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use crate::datafusion::prelude::SessionConfig;
use crate::{assert_has, warnings_of, with_ids};

const GUARDED: &str =
    "SELECT count(*) FROM range(10) WHERE CAST(value AS VARCHAR) !~ '^0' AND 10 / value > 1";

fn rule_names(session: &Session) -> Vec<String> {
    let state = session.ctx.state();
    let logical = state.optimizers().iter().map(|rule| rule.name());
    logical
        .chain(state.physical_optimizers().iter().map(|rule| rule.name()))
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn registering_keeps_tables_functions_and_settings_and_may_be_repeated() {
    let session = Session::stock();
    session.run("CREATE TABLE kept AS VALUES (1);\nSET datafusion.execution.batch_size = 77").await;
    // One of our names, and an alias of a built-in.
    for name in ["if", "length"] {
        Spy::new(name, |_| true).register(&session.ctx);
    }
    let id = session.ctx.session_id();
    assert!(session.try_rows(GUARDED).await.is_err(), "stock DataFusion has learned to guard");

    register(&session.ctx).unwrap();
    session.run("SET short_circuit.reorder = static").await;
    let rules = rule_names(&session);
    register(&session.ctx).unwrap();
    let rebuilt = Session::of(
        SessionStateBuilder::from(session.ctx.state()).with_short_circuit().build().into(),
    );

    assert_eq!((rule_names(&session), rule_names(&rebuilt)), (rules.clone(), rules));
    assert_eq!(session.rows(GUARDED).await, ["5"]);
    assert_eq!(
        session.rows("SELECT if(column1), length(column1), multi_if(true, 1, 2) FROM kept").await,
        ["true true 1"]
    );
    let state = session.ctx.state();
    assert_eq!((state.session_id(), state.config().batch_size()), (id.as_str(), 77));
    assert!(
        state
            .config_options()
            .entries()
            .iter()
            .any(|entry| entry.value.as_deref() == Some("static"))
    );
}

#[tokio::test]
async fn a_custom_list_of_rules_stays() {
    let builder = SessionStateBuilder::new()
        .with_default_features()
        .with_optimizer_rules(vec![Arc::new(PushDownFilter::new())])
        .with_optimizer_rule(Arc::new(EliminateLimit::new()));
    let session = Session::of(builder.with_short_circuit().build().into());
    let expected = [
        "short_circuit_guard",
        "short_circuit_share_scans",
        "push_down_filter",
        "eliminate_limit",
        "short_circuit_cheap_first",
        "short_circuit_finish",
    ];
    assert_eq!(rule_names(&session)[..6], expected);
    assert_eq!(session.rows(GUARDED).await, ["5"]);
}

#[tokio::test]
async fn a_declaration_shows_among_the_settings() {
    let session = Session::new();
    declare(&session.ctx, "GeoHash", FunctionHint::new().cheap().harmless());
    assert_eq!(
        session.rows("SHOW short_circuit.function.geohash").await,
        ["short_circuit.function.geohash cheap, harmless"]
    );
}

#[tokio::test]
async fn disabled_it_plans_as_stock_does() {
    let (ours, stock) = (with_ids(10).await, Session::stock());
    stock.run("CREATE TABLE t AS SELECT value AS id FROM range(10)").await;
    let sql = "SELECT coalesce(9 / a.id, 0), sum(9 / b.id) FILTER (WHERE b.id > 0 AND md5(CAST(b.id AS VARCHAR)) > '4')
               FROM t a JOIN t b ON a.id = b.id WHERE CAST(a.id AS VARCHAR) ~ '[1-9]' AND 9 / b.id > 1 GROUP BY 1";
    assert_has(&ours.explain(sql).await, "ShortCircuitAnd");
    ours.run("SET short_circuit.mode = disable").await;
    assert_eq!(ours.explain(sql).await, stock.explain(sql).await);
}

#[tokio::test]
async fn names_types_and_nullability_are_stocks() {
    let sql =
        "SELECT a > 0 AND 9 / a > 1, id > 0 OR 9 / id > 1, coalesce(9 / a, id), nvl(9 / a, a),
                 CASE WHEN a IS NOT NULL AND 9 / a > 1 THEN a ELSE 0 END,
                 CASE WHEN a IS NOT NULL AND md5(CAST(a AS VARCHAR)) > '4' THEN a ELSE 0 END,
                 count(9 / a) FILTER (WHERE a > 0) OVER ()
               FROM t";
    let (ours, stock) = (Session::new(), Session::stock());
    for session in [&ours, &stock] {
        session
            .run("CREATE TABLE t(id BIGINT NOT NULL, a BIGINT) AS VALUES (1, 1), (2, NULL), (3, 3)")
            .await;
    }
    let declared = stock.ctx.sql(sql).await.unwrap().schema().clone();
    assert_eq!(*ours.ctx.sql(sql).await.unwrap().schema(), declared);
    let (ours, stock) =
        (ours.batches(sql).await.unwrap().remove(0), stock.batches(sql).await.unwrap().remove(0));
    assert_eq!(ours.columns(), stock.columns());
    // Stock's batches sometimes forget what its own plan declares.
    for (i, field) in ours.schema().fields().iter().enumerate() {
        assert!(field == declared.field(i) || **field == *stock.schema().field(i), "{field}");
    }
}

#[tokio::test]
async fn a_later_builder_call_that_replaces_a_part_is_named_in_the_log_and_by_the_check() {
    type Call = fn(SessionStateBuilder) -> SessionStateBuilder;
    let calls: [(&str, Call); 6] = [
        ("with_analyzer_rules", |b| b.with_analyzer_rules(Analyzer::new().rules)),
        ("with_optimizer_rules", |b| b.with_optimizer_rules(Optimizer::new().rules)),
        ("with_physical_optimizer_rules", |b| {
            b.with_physical_optimizer_rules(PhysicalOptimizer::new().rules)
        }),
        ("with_config", |b| b.with_config(SessionConfig::new())),
        ("with_scalar_functions", |b| b.with_scalar_functions(Vec::new())),
        ("with_higher_order_functions", |b| b.with_higher_order_functions(Vec::new())),
    ];
    for (name, call) in calls {
        let builder = SessionStateBuilder::new().with_default_features().with_short_circuit();
        let session = Session::of(call(builder).build().into());
        let complaint = check_registration(&session.ctx.state()).unwrap_err();
        assert_has(&complaint.message(), &format!("`{name}`"));
        let query = || session.run("SELECT 1");
        assert_eq!(warnings_of(query()).await.trim_end(), complaint.message());
        assert_eq!(warnings_of(query()).await, "", "once is enough");

        register(&session.ctx).unwrap();
        check_registration(&session.ctx.state()).unwrap();
        assert_eq!(warnings_of(session.run(GUARDED)).await, "");
        assert_eq!(rule_names(&session), rule_names(&Session::new()));
    }
}

#[tokio::test]
async fn the_check_tells_a_session_without_the_extension() {
    let complaint = check_registration(&Session::stock().ctx.state()).unwrap_err();
    assert_has(&complaint.message(), "is not in the session");
}

#[tokio::test]
async fn reset_does_not_know_our_settings_but_set_restores_them() {
    let session = Session::new();
    session.run("SET short_circuit.reorder = off").await;
    assert!(session.try_rows("RESET short_circuit.reorder").await.is_err());
    session.run("SET short_circuit.reorder = adaptive").await;
    assert_eq!(
        session.rows("SHOW short_circuit.reorder").await,
        ["short_circuit.reorder adaptive"]
    );
}
