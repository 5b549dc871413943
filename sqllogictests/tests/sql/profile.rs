//! What each rule has done, and what its errors say.

use std::time::Duration;

use datafusion_short_circuit::{last_profile, profile};
use short_circuit_sqllogictests::{Session, SimulatedClock, Spy};

use crate::datafusion::arrow::error::ArrowError;
use crate::datafusion::common::DataFusionError;
use crate::datafusion::execution::SessionStateBuilder;
use crate::datafusion::physical_plan::collect;
use crate::{assert_has, assert_lacks, sorted_rows, with_ids};

/// The same 100 lines as `m`, in memory, and as `p`, in a file.
async fn with_lines() -> Session {
    let session = with_ids(100).await;
    session
        .run(
            "CREATE TABLE m AS SELECT id, 'GET /p' || id || ' ' || CASE WHEN id = 77 THEN 'n/a' ELSE '200' END AS line FROM t;
             COPY m TO '{tmp}/m.parquet';
             CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/m.parquet'",
        )
        .await;
    session
}

const COUNTS: &str = "SELECT rule, rows_seen, rows_matched FROM short_circuit_profile()";

#[tokio::test]
async fn each_kind_of_rule_has_its_name_and_its_counts() {
    let session = with_lines().await;
    let named = ["low 100 5", "never 100 0", "nines 100 11"];
    let branches =
        ["kind: WHEN 1 THEN 1 100 5", "kind: WHEN 2 THEN 2 95 11", "kind: WHEN 3 THEN 3 84 0"];
    let [low, nines, never] = ["id < 5", "line LIKE '%/p9%'", "line ~ 'PUT /[a-z]+'"];
    for (items, expected) in [
        (format!("{low} AS low, {nines} AS nines, {never} AS never"), named),
        (
            format!(
                "count(*) FILTER (WHERE {low}) AS low, sum(id) FILTER (WHERE {nines}) AS nines, count(*) FILTER (WHERE {never}) AS never"
            ),
            named,
        ),
        (
            format!(
                "sum(CASE WHEN {low} THEN 1 ELSE 0 END) AS low, count(CASE WHEN {nines} THEN 1 END) AS nines, bool_or({never}) AS never"
            ),
            named,
        ),
        (
            format!("CASE WHEN {low} THEN 1 WHEN {nines} THEN 2 WHEN {never} THEN 3 END AS kind"),
            branches,
        ),
        (
            "CASE WHEN id < 5 THEN 1 WHEN id > 88 THEN 2 WHEN id = 200 THEN 3 END AS kind"
                .to_owned(),
            branches,
        ),
    ] {
        for (table, partitions) in [("m", 1), ("m", 4), ("p", 1)] {
            session
                .run(&format!("SET datafusion.execution.target_partitions = {partitions}"))
                .await;
            session.rows(&format!("SELECT {items} FROM {table}")).await;
            assert_eq!(sorted_rows(&session, COUNTS).await, expected, "{items} FROM {table}");
        }
    }
}

#[tokio::test]
async fn each_argument_of_a_filter_and_each_row_of_a_rule_table_is_a_rule() {
    let session = with_lines().await;
    session
        .rows("SELECT id FROM m WHERE line LIKE '%/p9%' OR line LIKE '%n/a%' OR line LIKE '%PUT%'")
        .await;
    assert_eq!(
        sorted_rows(&session, "SELECT rule, text, rows_matched FROM short_circuit_profile()").await,
        ["WHERE line LIKE %/p9% 11", "WHERE line LIKE %PUT% 0", "WHERE line LIKE %n/a% 1"]
    );
    session
        .run(
            "CREATE TABLE r(name VARCHAR, re VARCHAR) AS VALUES ('nines', '/p9'), ('never', 'PUT')",
        )
        .await;
    session.rows("SELECT id, name FROM m JOIN r ON line ~ re").await;
    assert_eq!(
        sorted_rows(&session, COUNTS).await,
        ["name = 'never', re = 'PUT' 100 0", "name = 'nines', re = '/p9' 100 11"]
    );
}

#[tokio::test]
async fn the_branches_of_a_group_key_are_rules_even_with_no_alias() {
    let session = with_lines().await;
    let branches =
        Vec::from_iter((10..210).map(|n| format!("WHEN line LIKE '%/p{n} %' THEN {n}"))).join(" ");
    session.run("SET datafusion.execution.target_partitions = 4").await;
    let text =
        session.analyze(&format!("SELECT CASE {branches} END, count(*) FROM m GROUP BY 1")).await;
    assert!(text.len() < 10_000, "{text}");
    let first =
        "SELECT rule, text, rows_matched FROM short_circuit_profile() WHERE rows_seen = 100";
    assert_eq!(session.rows(first).await, ["CASE: WHEN 1 THEN 10 line LIKE %/p10 % 1"]);
}

#[tokio::test]
async fn the_slow_rule_comes_first_and_shared_work_is_divided() {
    let session = with_lines().await;
    let clock = SimulatedClock::install(&session.ctx);
    Spy::new("slow", |_| true).costing(&clock, 0, 9000).register(&session.ctx);
    Spy::new("common", |_| true).costing(&clock, 0, 2000).register(&session.ctx);
    session.run("SET short_circuit.function.common = 'cannot_fail'").await;
    let mut rules =
        Vec::from_iter((0..200).map(|n| {
            format!("count(*) FILTER (WHERE line ~ '/p{n} [0-9]+' AND id > 3) AS rule_{n}")
        }));
    rules[120] = "count(*) FILTER (WHERE line ~ '[0-9] ' AND slow(id)) AS planted".to_owned();
    rules[7] = "count(*) FILTER (WHERE line ~ '[A-Z] ' AND common(id)) AS one".to_owned();
    rules[8] = "count(*) FILTER (WHERE line ~ '[A-Z]T' AND common(id)) AS other".to_owned();
    let text = session.analyze(&format!("SELECT {} FROM m", rules.join(", "))).await;

    let rules = last_profile(&session.ctx);
    let mut costliest =
        Vec::from_iter(rules[..3].iter().map(|rule| (rule.rule.as_str(), rule.time)));
    costliest[1..].sort();
    let micros = Duration::from_micros;
    assert_eq!(costliest, [("planted", micros(900)), ("one", micros(100)), ("other", micros(100))]);
    assert_eq!((rules.len(), rules[0].text.as_str()), (200, "line ~ [0-9]  AND slow(id)"));

    assert_has(&text, "costliest of 200 rules=[planted: 900.00µs; ");
    assert_lacks(&text, "__short_circuit");
    assert!(text.len() < 6000, "{text}");
}

#[tokio::test]
async fn a_profile_is_of_its_own_session_and_outlasts_being_read() {
    let session = with_lines().await;
    let other =
        Session::of(SessionStateBuilder::new_from_existing(session.ctx.state()).build().into());
    let plan = session
        .ctx
        .sql("SELECT id < 5 AS low FROM m")
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    assert!(last_profile(&session.ctx).iter().all(|rule| rule.rule != "low"));
    collect(plan.clone(), session.ctx.task_ctx()).await.unwrap();
    assert_eq!(profile(plan.as_ref()), last_profile(&session.ctx));
    drop(plan);
    for _ in 0..2 {
        assert_eq!(
            session
                .rows("SELECT rule, rows_matched = 0 AS idle FROM short_circuit_profile()")
                .await,
            ["low false"]
        );
    }
    assert_eq!(other.rows(COUNTS).await, [""; 0]);
}

#[tokio::test]
async fn an_error_names_its_rule_and_shows_values_only_if_asked() {
    let session = with_lines().await;
    let status = "CAST(split_part(line, ' ', 3) AS INT)";
    for (query, names) in [
        (format!("SELECT line LIKE '%x%' AS a, {status} > 499 AS failed FROM #"), "rule `failed`"),
        (
            format!("SELECT id > 3 AND {status} > 499 AS failed FROM #"),
            "rule `failed`, in the argument `CAST(",
        ),
        (
            format!("SELECT count(*) FILTER (WHERE {status} > 499) AS failed FROM #"),
            "rule `failed`",
        ),
        (
            format!(
                "SELECT count(*) FILTER (WHERE line LIKE 'G%' AND {status} > 499) AS failed FROM # GROUP BY id % 2"
            ),
            "rule `failed`",
        ),
        (format!("SELECT sum({status}) AS total FROM #"), "rule `total`"),
        (
            format!("SELECT {status} AS code FROM # WHERE id = 77 OR {status} > 499"),
            "rule `code`\n",
        ),
        (
            format!("SELECT CASE WHEN id < 5 THEN 1 WHEN {status} > 499 THEN 2 END AS kind FROM #"),
            "rule `kind`, in the argument `CAST(",
        ),
        (
            format!("SELECT CASE WHEN id < 5 THEN 1 WHEN id > 70 THEN {status} END AS kind FROM #"),
            "rule `kind`, in the branch for `id > 70`",
        ),
    ] {
        for (table, shows_values) in [("m", false), ("m", true), ("p", false), ("p", true)] {
            session.run(&format!("SET short_circuit.error_values = {shows_values}")).await;
            let error = session.try_rows(&query.replace('#', table)).await.unwrap_err();
            let text = error.strip_backtrace();
            assert!(text.contains(names), "{query}, {table}: {text}");
            assert_eq!(
                text.contains("line = 'GET /p77 n/a'"),
                shows_values,
                "{query}, {table}: {text}"
            );
            let DataFusionError::ArrowError(root, _) = error.find_root() else {
                panic!("{error:?}")
            };
            assert!(matches!(**root, ArrowError::CastError(_)));
        }
    }
    session.run("CREATE TABLE long AS SELECT repeat(line, 99) AS s, id FROM m").await;
    let long = session.try_rows("SELECT 1 FROM long WHERE 9 / (length(s) * id) > 0").await;
    let text = long.unwrap_err().strip_backtrace();
    assert!(text.contains("s = 'GET /p0 200GET") && text.len() < 400, "{text}");
}
