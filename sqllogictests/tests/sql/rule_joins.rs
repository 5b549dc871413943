//! Joins to tables of rules.

use std::sync::Arc;

use fastrand::Rng;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use crate::datafusion::prelude::{SessionConfig, SessionContext};
use crate::{assert_has, assert_lacks, sorted_rows};

const CONDITIONS: [&str; 27] = [
    "s LIKE pattern",
    "s ILIKE pattern",
    "s LIKE '%' || word || '%'",
    "lower(s) LIKE word || '%'",
    "is_valid AND regexp_like(s, re)",
    "is_valid AND s ~* re",
    "is_valid AND regexp_like(s, re, 'i') AND v <> lo",
    "contains(s, word)",
    "contains(upper(s), word)",
    "starts_with(s, word)",
    "s = word OR ends_with(s, '.' || word)",
    "strpos(s, word) > 0",
    "v BETWEEN lo AND hi",
    "v > lo AND v < hi",
    "v >= lo",
    "v <= hi AND w >= lo",
    "v * 0.5 BETWEEN lo * 0.5 AND hi * 0.5",
    "s >= word AND s < word || 'b'",
    "to_timestamp(v) BETWEEN to_timestamp(lo) AND to_timestamp(hi)",
    "v = lo OR w = lo",
    "(v IS NOT DISTINCT FROM lo) OR w = hi",
    "v = lo OR s LIKE pattern OR w BETWEEN lo AND hi",
    "s LIKE pattern AND v BETWEEN lo AND hi",
    "(word IS NULL OR contains(s, word)) AND (lo IS NULL OR v = lo)",
    "t.kind = r.kind AND v BETWEEN lo AND hi",
    "t.kind = r.kind AND s LIKE pattern",
    "t.kind = r.kind AND (lo < 20 OR md5(s) < '4')",
];

fn joins(on: &str) -> [String; 9] {
    let pairs = |kind: &str| format!("SELECT t.id, r.id FROM t {kind} JOIN r ON {on}");
    let (of_row, of_rule) = (
        format!("EXISTS (SELECT 1 FROM r WHERE {on})"),
        format!("EXISTS (SELECT 1 FROM t WHERE {on})"),
    );
    [
        pairs("INNER"),
        pairs("LEFT"),
        pairs("RIGHT"),
        pairs("FULL"),
        format!("SELECT id FROM t WHERE {of_row}"),
        format!("SELECT id FROM t WHERE NOT {of_row}"),
        format!("SELECT id FROM r WHERE {of_rule}"),
        format!("SELECT id FROM r WHERE NOT {of_rule}"),
        format!("SELECT id FROM t WHERE id % 7 = 0 OR {of_row}"),
    ]
}

fn text(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    let text: String = (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
    or_null(rng, format!("'{text}'"))
}

fn or_null(rng: &mut Rng, value: impl ToString) -> String {
    if rng.u8(..12) == 0 { "NULL".to_owned() } else { value.to_string() }
}

/// Few letters, so that rules repeat and match. Stock gets a valid regex in the place of each invalid one.
fn random_tables(rng: &mut Rng, rows: usize, rules: usize) -> [String; 2] {
    let letters = ["a", "b", "ab", "A", "B", ".", "é", "É", "ß", "K", "k", "\u{212a}", "Σ", "ς"];
    let with = |more: &[&'static str]| [&letters, more].concat();
    let rows = (0..rows).map(|id| {
        let [v, w, kind] = [200, 200, 3].map(|most| rng.i32(0..most)).map(|n| or_null(rng, n));
        format!("({id}, {}, {v}, {w}, {kind})", text(rng, &with(&["%", "_"]), 9))
    });
    let rows = Vec::from_iter(rows).join(", ");
    let rules = (0..rules).map(|id| {
        let (lo, width, kind) = (rng.i32(0..200), rng.i32(-1..12), rng.i32(0..3));
        let [lo, hi, kind] = [lo, lo + width, kind].map(|n| or_null(rng, n));
        let (word, pattern) =
            (text(rng, &letters, 3), text(rng, &with(&["%", "%", "%", "%", "_", "\\%"]), 5));
        let re = text(rng, &with(&["^", "$", ".*", "(a|é)", "[bB]+", "k?"]), 4);
        format!("({id}, {word}, {pattern}, {re}, {}, {lo}, {hi}, {kind})", rng.u8(..10) > 0)
    });
    let rules = Vec::from_iter(rules).join(", ");
    ["'(a'", "'a'"].map(|invalid| {
        format!(
            "CREATE TABLE t(id INT, s VARCHAR, v BIGINT, w BIGINT, kind INT) AS VALUES {rows};
             CREATE TABLE r(id INT, word VARCHAR, pattern VARCHAR, re VARCHAR, is_valid BOOLEAN, lo BIGINT, hi BIGINT, kind INT) AS VALUES {rules};
             UPDATE r SET re = {invalid} WHERE NOT is_valid"
        )
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn random_rules_join_as_in_a_nested_loop() {
    let mut rng = Rng::with_seed(1);
    let mut pairs = 0;
    for (rows, rules, partitions, batch_size) in
        [(300, 40, 1, 8192), (150, 30, 3, 32), (6, 50, 1, 8192), (70, 90, 2, 8192)]
    {
        let config =
            SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_size);
        let (ours, stock) = (Session::with_config(config), Session::stock());
        for (session, tables) in
            [&ours, &stock].into_iter().zip(random_tables(&mut rng, rows, rules))
        {
            session.run(&tables).await;
        }
        for on in CONDITIONS {
            let mut queries = joins(on);
            assert_has(&ours.explain(&queries[0]).await, "RuleJoinExec");
            rng.shuffle(&mut queries);
            // The first tables see every type of join, and the others some.
            for sql in &queries[..if rows == 300 { 9 } else { 3 }] {
                let expected = sorted_rows(&stock, sql).await;
                assert_eq!(sorted_rows(&ours, sql).await, expected, "{sql} on {rows} rows");
                pairs += expected.len();
            }
        }
    }
    assert!(pairs > 10_000);
}

const TABLES: &str =
    "CREATE TABLE t AS SELECT value AS id, 'GET /p' || value || '.html' AS line FROM range(5000);
  CREATE TABLE r AS SELECT value AS rule, '/p' || (value * 10) || '.' AS word FROM range(200)";
const JOIN: &str = "SELECT count(*) FROM t JOIN r ON contains(line, word)";

#[tokio::test]
async fn explain_analyze_counts_the_rules_the_candidates_and_the_matches() {
    let session = Session::new();
    session.run(TABLES).await;
    let plan = session.analyze(&format!("{JOIN} AND id + rule < 1100")).await;
    for part in ["RuleJoinExec: index=(", "rules=200", "candidates=200", "matches=100"] {
        assert_has(&plan, part);
    }
}

#[tokio::test]
async fn a_semi_join_stops_at_a_rows_first_match() {
    let session = Session::new();
    session.run(TABLES).await;
    let spy = Spy::new("f", |_| true).register(&session.ctx);
    let sql = "SELECT count(*) FROM t WHERE EXISTS (SELECT 1 FROM r WHERE id >= rule AND f(id * 1000 + rule))";
    assert_eq!(session.rows(sql).await, ["5000"]);
    assert!(spy.take_seen().len() < 3 * 5000);
}

#[tokio::test]
async fn a_costly_part_runs_once_for_each_row_that_a_pair_needs() {
    let session = Session::new();
    session.run(TABLES).await;
    let spy = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    for key in ["id % 10 = rule % 10", "id % 10 BETWEEN rule % 10 AND rule % 10"] {
        let sql =
            format!("SELECT count(*) FROM t JOIN r ON {key} AND (id + 0 * rule >= 100 OR f(id))");
        assert_eq!(session.rows(&sql).await, [((4900 + 50) * 20).to_string()]);
        assert_eq!(spy.take_seen(), Vec::from_iter(0..100), "{key}");
    }
}

#[tokio::test]
async fn without_room_for_an_index_it_loops() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(200_000, 1.0).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(
        SessionConfig::new().with_target_partitions(1),
        Arc::clone(&runtime),
    );
    datafusion_short_circuit::register(&ctx).unwrap();
    let session = Session::of(ctx);
    session.run(TABLES).await;
    assert_eq!(session.rows(JOIN).await, ["200"]);
    assert_has(&session.analyze(JOIN).await, "candidates=1.00 M");
    assert_eq!(runtime.memory_pool.reserved(), 0);
}

#[tokio::test]
async fn written_out_comparisons_answer_as_on_stock() {
    let mut rng = Rng::with_seed(2);
    let (ours, stock) = (Session::new(), Session::stock());
    let [_, tables] = random_tables(&mut rng, 500, 1);
    for session in [&ours, &stock] {
        session.run(&tables).await;
    }
    let tests: [fn(i32, i32) -> String; 5] = [
        |a, b| format!("v BETWEEN {a} AND {}", a + b),
        |a, b| format!("({a} < v AND v < {})", a + b),
        |a, b| format!("(v = {a} AND kind = {})", b % 3),
        |a, b| format!("(kind = {} AND w >= {a} AND w < {})", b % 3, a + b),
        |a, b| {
            if b < 3 {
                format!("(v = {a} AND w > {b})")
            } else {
                format!("w * 2 BETWEEN {a} AND {}", a + b)
            }
        },
    ];
    for test in tests {
        let terms = Vec::from_iter((0..80).map(|_| test(rng.i32(0..200), rng.i32(1..5))));
        let each = |glue: &str, item: &dyn Fn(usize, &String) -> String| {
            Vec::from_iter(terms.iter().enumerate().map(|(n, term)| item(n, term))).join(glue)
        };
        let any = terms.join(" OR ");
        for sql in [
            format!("SELECT id FROM t WHERE {any}"),
            format!("SELECT id FROM t WHERE NOT ({any})"),
            format!("SELECT id, {any} AS hit FROM t"),
            format!(
                "SELECT id, CASE {} ELSE -1 END AS n FROM t",
                each(" ", &|n, term| format!("WHEN {term} THEN {n}"))
            ),
            format!(
                "SELECT id, CASE {} END AS n FROM t",
                each(" ", &|n, term| format!("WHEN {term} THEN id + {n}"))
            ),
            format!(
                "SELECT {} FROM t",
                each(", ", &|n, term| format!("count(*) FILTER (WHERE {term}) AS n{n}"))
            ),
        ] {
            assert_eq!(sorted_rows(&ours, &sql).await, sorted_rows(&stock, &sql).await, "{sql}");
        }
    }
    let ranges = |count: i32| Vec::from_iter((0..count).map(|n| tests[0](n * 5, 2))).join(" OR ");
    assert_has(&ours.analyze(&format!("SELECT id FROM t WHERE {}", ranges(80))).await, "index");
    assert_lacks(&ours.analyze(&format!("SELECT id FROM t WHERE {}", ranges(3))).await, "index");
}
