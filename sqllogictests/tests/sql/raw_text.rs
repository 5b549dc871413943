//! Captures, replacements, times and repeated values, against DataFusion's own functions.

use fastrand::Rng;

use crate::{assert_has, assert_lacks, assert_same_rows, both, register_texts, sorted_rows};

fn texts(rng: &mut Rng, pieces: &[&str], most: usize) -> Vec<Option<String>> {
    let text = |_| {
        (rng.u8(..20) > 0)
            .then(|| (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect())
    };
    (0..1500).map(text).collect()
}

const LETTERS: [&str; 12] = ["a", "ab", "b", "B", " ", " ", "\"", "1", "12", "é", "\n", "\u{a0}"];

#[tokio::test]
async fn captures_and_replacements_of_random_regexes_are_the_functions_own() {
    let (mut rng, sessions) = (Rng::with_seed(1), both("SELECT 1").await);
    register_texts(&sessions, "t", &texts(&mut rng, &LETTERS, 6));
    let groups = [
        r"(\S+)",
        r"(\S*)",
        r#"([^"]*)"#,
        r"(\d{1,2})",
        "([ab]+)",
        "(.*)",
        "(a|b)",
        "(b)?",
        "(a+?)",
        r"(\w(\d*))",
        "(é*)",
    ];
    let between = ["", "", " ", " ", "\"", r"\s*", "b", r"\b"];
    let mut rows = 0;
    for _ in 0..120 {
        let mut pick = |all: &[&'static str]| all[rng.usize(..all.len())];
        let regex = [
            pick(&["^", "^", "^", ""]),
            pick(&groups),
            pick(&between),
            pick(&groups),
            pick(&["$", "$", ""]),
        ]
        .concat();
        let flags = pick(&["", "", ", 'i'", ", 's'", ", 'm'"]);
        let element = |n: i32| format!("regexp_match(s, '{regex}'{flags})[{n}]");
        let replaced = |text: &str| format!("regexp_replace(s, '{regex}', '{text}'{flags})");
        let nested = format!(
            "regexp_replace(regexp_replace(regexp_replace(s, 'ab', 'b '), '{regex}', '<$2>', 'g'), 'B?', '-', 'gi')"
        );
        let items = [
            element(1),
            element(2),
            element(3),
            replaced(r"\1"),
            replaced(r"\2"),
            replaced(r"\2-\\1$"),
            nested,
        ];
        assert_same_rows(&sessions, &format!("SELECT id, {} FROM t", items.join(", "))).await;
        let condition = format!("{} = 'ab' OR {} ILIKE '%12%'", element(1), replaced(r"\2"));
        rows += assert_same_rows(
            &sessions,
            &format!("SELECT id, {} FROM t WHERE {condition}", element(2)),
        )
        .await;
    }
    assert!(rows > 10_000);
}

#[tokio::test]
async fn a_screen_of_a_substring_drops_no_row_that_matches() {
    let sessions = both("SELECT 1").await;
    register_texts(
        &sessions,
        "t",
        &texts(&mut Rng::with_seed(2), &[&LETTERS[..], &["ß", "Σ", "İ", "\u{212a}"]].concat(), 6),
    );
    for field in [
        "split_part(s, ' ', 2)",
        "substr(s, 2, 3)",
        "upper(left(s, 2))",
        "split_part(lower(s), 'b', 1)",
        "lower(btrim(s))",
    ] {
        for test in [
            "= 'ab'",
            "= 'SS'",
            "LIKE '%aς'",
            "ILIKE 'AB%'",
            "IN ('12', 'ka')",
            "~ '^(ab|12)1'",
            "NOT LIKE '%ab%'",
        ] {
            assert_same_rows(&sessions, &format!("SELECT id FROM t WHERE {field} {test}")).await;
            assert_same_rows(&sessions, &format!("SELECT id, {field} {test} FROM t")).await;
        }
    }
    let view = "WITH v AS (SELECT id, split_part(s, ' ', 2) AS status FROM t) SELECT id FROM v WHERE status = 'ab'";
    assert_has(&sessions[0].analyze(view).await, "kernel=screened");
}

#[tokio::test]
async fn times_are_parsed_and_refused_as_by_the_functions() {
    let mut rng = Rng::with_seed(3);
    let samples = [
        ("%d/%b/%Y:%H:%M:%S", "29/Feb/2024:23:59:59"),
        ("%a %b %d %H:%M:%S %Y", "Sun Mar 31 02:30:00 2024"),
        ("%Y%m%d", "19691231"),
        ("%Y-%m-%d %H", "2262-04-11 23"),
        ("%Y-%m-%dT%H:%M:%S%.f%z", "1969-12-31T23:59:60.5+0100"),
        ("", "2024-10-27T02:30:00"),
    ];
    // A debug build of DataFusion 55 fails on the type of its own result when there is a zone.
    let has_zones = !cfg!(all(debug_assertions, feature = "datafusion-55"));
    let zones = [""]
        .into_iter()
        .chain(has_zones.then_some("SET datafusion.execution.time_zone = 'Europe/Berlin'"));
    for (zone, (format, sample)) in zones.flat_map(|zone| samples.map(|sample| (zone, sample))) {
        let sessions = both(if zone.is_empty() { "SELECT 1" } else { zone }).await;
        let changed = |_| {
            let (mut text, place) = (sample.to_owned(), rng.usize(..sample.len()));
            text.replace_range(
                place..=place,
                ["0", "1", "3", "6", "9", " ", "", "é", "a", "+"][rng.usize(..10)],
            );
            Some(text)
        };
        let texts = Vec::from_iter((0..24).map(changed).chain([Some(sample.to_owned()), None]));
        register_texts(&sessions, "t", &texts);
        let formats =
            if format.is_empty() { String::new() } else { format!(", '%s?', '{format}'") };
        for call in ["to_timestamp", "to_timestamp_seconds", "to_date"]
            .map(|name| format!("arrow_cast({name}(s{formats}), 'Int64')"))
        {
            let found = sessions[0]
                .rows(&format!("SELECT try({call}), try_error({call}) IS NOT NULL FROM t"))
                .await;
            for (id, found) in found.iter().enumerate() {
                let expected = sessions[1]
                    .try_rows(&format!("SELECT {call}, false FROM t WHERE id = {id}"))
                    .await;
                assert_eq!(
                    *found,
                    expected.map_or("NULL true".to_owned(), |rows| rows.concat()),
                    "{call} of {:?} {zone}",
                    texts[id]
                );
            }
        }
    }
    let sessions = both("CREATE TABLE t(s VARCHAR) AS VALUES ('2024'), ('never')").await;
    let [ours, stock] = &sessions;
    let error = async |session: &short_circuit_sqllogictests::Session| {
        session
            .try_rows("SELECT to_date(s || '0101', '%Y%m%d') FROM t")
            .await
            .unwrap_err()
            .find_root()
            .to_string()
    };
    assert_eq!(error(ours).await, error(stock).await);
}

#[tokio::test]
async fn a_slow_function_runs_once_a_value_while_values_repeat() {
    use std::sync::Arc;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use crate::datafusion::arrow::datatypes::DataType::Utf8View;
    use crate::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};

    let sessions = both("CREATE TABLE t AS SELECT arrow_cast(nullif(value % 50, 7), 'Utf8View') AS few, arrow_cast(value, 'Utf8View') AS many FROM range(20000)").await;
    assert_same_rows(
        &sessions,
        "SELECT md5(few), regexp_replace(few, '1', '$0$0'), md5(many) FROM t",
    )
    .await;
    let (ours, rows) = (&sessions[0], Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&rows);
    let body = Arc::new(move |arguments: &[ColumnarValue]| {
        counter.fetch_add(arguments[0].to_array(1)?.len(), Relaxed);
        Ok(arguments[0].clone())
    });
    ours.ctx.register_udf(create_udf("f", vec![Utf8View], Utf8View, Volatility::Immutable, body));
    ours.run("SET short_circuit.function.f = 'expensive, cannot_fail'").await;
    for (column, calls, count) in [("few", 50, "19600"), ("many", 20_000, "20000")] {
        assert_eq!(ours.rows(&format!("SELECT count(f({column})) FROM t")).await, [count]);
        assert_eq!(rows.swap(0, Relaxed), calls);
    }
}

#[tokio::test]
async fn a_views_slow_item_waits_for_a_selective_join() {
    let sessions = both(
        "CREATE TABLE t AS SELECT value AS id, CAST(value AS VARCHAR) AS s FROM range(1000);
         CREATE TABLE k AS SELECT value / 2 * 100 AS id FROM range(10)",
    )
    .await;
    for join in [
        "JOIN k USING (id)",
        "LEFT JOIN k USING (id)",
        "RIGHT JOIN k USING (id)",
        "WHERE id IN (SELECT id FROM k)",
        "JOIN k ON c.id = k.id AND v > s",
    ] {
        assert_same_rows(
            &sessions,
            &format!("WITH c AS (SELECT id, md5(s) AS v, s FROM t) SELECT * FROM c {join}"),
        )
        .await;
    }
    let plan = sessions[0]
        .analyze("WITH c AS (SELECT id, md5(s) AS v FROM t) SELECT v FROM c JOIN k USING (id)")
        .await;
    assert!(plan.find("md5(").unwrap() < plan.find("HashJoinExec").unwrap(), "{plan}");
}

#[tokio::test]
async fn a_condition_on_a_chain_of_views_does_not_multiply() {
    let [ours, _] = both("CREATE TABLE c0 AS SELECT value AS v FROM range(50)").await;
    let step = |n| {
        format!(
            "c{} AS (SELECT CASE WHEN v % 2 = 0 THEN v + {n} ELSE v * 3 END AS v FROM c{n})",
            n + 1
        )
    };
    let sql = format!(
        "WITH {} SELECT v FROM c20 WHERE v > 1000",
        Vec::from_iter((0..20).map(step)).join(", ")
    );
    let last = (0..50_i64).map(|v| (0..20).fold(v, |v, n| if v % 2 == 0 { v + n } else { v * 3 }));
    let mut expected = Vec::from_iter(last.filter(|&v| v > 1000).map(|v| v.to_string()));
    expected.sort();
    assert_eq!(sorted_rows(&ours, &sql).await, expected);
    assert!(ours.analyze(&sql).await.len() < 100_000);
}

#[tokio::test]
async fn a_change_of_case_is_left_to_the_pass_in_a_filter_clause() {
    let sessions = both("CREATE TABLE t AS SELECT 'Row ' || value AS s FROM range(100)").await;
    let sql = "SELECT count(*) FILTER (WHERE contains(lower(s), 'w 1')), count(*) FILTER (WHERE contains(lower(s), 'row 2')) FROM t";
    assert_same_rows(&sessions, sql).await;
    let plan = sessions[0].analyze(sql).await;
    assert_has(&plan, "pass 1 = 2 patterns on s");
    assert_lacks(&plan, "as __common_expr");
}
