//! One walk of a document, and screens, against the plain JSON functions.

use datafusion_short_circuit::declare_json_functions;
use fastrand::Rng;
use short_circuit_sqllogictests::Session;

use crate::datafusion::arrow::datatypes::DataType;
use crate::datafusion::logical_expr::{Volatility, create_udf};
use crate::{assert_has, assert_lacks, assert_same_rows, register_texts};

const GETTERS: [&str; 11] = [
    "json_get_str",
    "json_as_text",
    "json_get_int",
    "json_get_float",
    "json_get_bool",
    "json_get_json",
    "json_contains",
    "json_length",
    "json_object_keys",
    "json_get_array",
    "json_get",
];
const PATHS: [&str; 9] =
    ["'a'", "'b'", "'é'", "''", "'a', 'b'", "'a', 'a'", "'b', 0", "'a', '1', 'b'", "'0', 'a'"];
const WORDS: [&str; 10] =
    ["ada", "ADA", "a/da", "x\\ada", "\"ada\"", "é", "\u{212a}elvin", "12", "true", "a\nda"];

fn sessions(documents: &[Option<String>]) -> [Session; 2] {
    let mut sessions = [Session::new(), Session::stock()];
    sessions
        .iter_mut()
        .for_each(|session| datafusion_functions_json::register_all(&mut session.ctx).unwrap());
    declare_json_functions(&sessions[0].ctx);
    register_texts(&sessions, "t", documents);
    sessions
}

fn pick<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

/// Any character may be escaped, in either way.
fn string(rng: &mut Rng, text: &str) -> String {
    let char = |c: char| match (c, rng.u8(..30)) {
        (_, 0) => format!("\\u{:04x}", c as u32),
        (_, 1) => format!("\\u{:04X}", c as u32),
        ('\n', _) => "\\n".to_owned(),
        ('"' | '\\', _) | ('/', ..15) => format!("\\{c}"),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(char)))
}

fn value(rng: &mut Rng, depth: usize) -> String {
    let odd = [
        "12",
        "1.2e1",
        "12.0",
        "-0",
        "120e-1",
        "012",
        "1e999",
        "99999999999999999999",
        "true",
        "null",
        "NaN",
        "\"\\ud800\"",
        "\"\\x\"",
    ];
    let kind = if depth == 0 {
        7 * u8::from(rng.u8(..9) > 0)
    } else {
        rng.u8(..if depth < 3 { 9 } else { 6 }) + 1
    };
    let len = rng.usize(..5);
    match kind {
        1..=4 => {
            let word = pick(rng, &WORDS);
            string(rng, word)
        }
        5 | 6 => pick(rng, &odd).to_owned(),
        0 | 9 => {
            format!("[{}]", Vec::from_iter((0..len).map(|_| value(rng, depth + 1))).join(", "))
        }
        _ => {
            let member = |_| {
                let key = pick(rng, &["a", "a", "b", "é", "", "0", "other"]);
                format!(
                    "{}{}{}",
                    string(rng, key),
                    pick(rng, &[":", " :\n"]),
                    value(rng, depth + 1)
                )
            };
            format!(" {{{}}}", Vec::from_iter((0..len).map(member)).join(","))
        }
    }
}

fn documents(seed: u64) -> Vec<Option<String>> {
    let mut rng = Rng::with_seed(seed);
    let document = |_| {
        let mut text = value(&mut rng, 0);
        let place = text.floor_char_boundary(rng.usize(..=text.len()));
        match rng.u8(..12) {
            0 => return None,
            1 => text.truncate(place),
            2 => text.insert_str(place, pick(&mut rng, &[",", "}", "\"", "\\", ":", "é"])),
            _ => {}
        }
        Some(text)
    };
    (0..3000).map(document).collect()
}

async fn assert_getters_agree(sessions: &[Session; 2], paths: &[&str]) {
    for getter in GETTERS {
        let items = Vec::from_iter(
            paths.iter().enumerate().map(|(n, path)| format!("{getter}(s, {path}) AS c{n}")),
        );
        assert_same_rows(sessions, &format!("SELECT id, {} FROM t", items.join(", "))).await;
    }
}

/// `FUZZ_SEED` and `FUZZ_QUERIES` make a longer run of it.
#[tokio::test]
async fn many_paths_give_what_each_function_does() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FUZZ_SEED", 0);
    for seed in first..first + number("FUZZ_QUERIES", 2) {
        let (sessions, mut paths) = (sessions(&documents(seed)), PATHS);
        Rng::with_seed(seed).shuffle(&mut paths);
        assert_getters_agree(&sessions, &paths).await;
        let lazy = "CASE WHEN id % 3 = 0 THEN s ->> 'b' WHEN json_contains(s, 'é') THEN s -> 'a' ->> 'b' ELSE s ->> 'a' END";
        assert_same_rows(&sessions, &format!("SELECT id, {lazy} FROM t")).await;
    }
}

/// `JSON_TEST_SUITE` names the folder `test_parsing` of JSONTestSuite.
#[tokio::test]
#[ignore = "needs the files of JSONTestSuite"]
async fn the_walk_agrees_on_the_public_suite() {
    let files = std::fs::read_dir(std::env::var("JSON_TEST_SUITE").unwrap()).unwrap();
    let texts = files.map(|file| {
        String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned()
    });
    let placed = texts.flat_map(|text| {
        [
            format!(r#"{{"a": {text}, "b": 1}}"#),
            format!(r#"{{"a": {{"a": {text}, "b": 1}}}}"#),
            text,
        ]
    });
    assert_getters_agree(&sessions(&Vec::from_iter(placed.map(Some))), &PATHS).await;
}

#[tokio::test]
async fn a_screen_drops_no_row_that_matches() {
    let (sessions, mut rows) = (sessions(&documents(7)), 0);
    for field in [
        "json_get_str(s, 'a')",
        "(s ->> 'b')",
        "json_get_json(s, 'a')",
        "lower(json_get_str(s, 'a', 'b'))",
        "upper(s ->> 'a')",
    ] {
        for test in [
            "= 'ada'",
            "IN ('ADA', 'a/da', '12')",
            "= 'x\\ada'",
            "LIKE '%\"ada%'",
            "ILIKE 'kelvin'",
            "= 'kelvin'",
            "ILIKE '%DA'",
            "~ '^a.?da$'",
            "~* 'TRUE|ELV'",
            "<> 'ada'",
            "= 'é'",
        ] {
            let condition = format!("{field} {test}");
            for condition in
                [&condition, &format!("NOT ({condition})"), &format!("({condition}) IS NULL")]
            {
                rows += assert_same_rows(&sessions, &format!("SELECT id FROM t WHERE {condition}"))
                    .await;
            }
        }
    }
    assert!(rows > 100_000);
    let plan = async |condition: &str| {
        sessions[0].analyze(&format!("SELECT id FROM t WHERE {condition}")).await
    };
    assert_has(&plan("json_get_str(s, 'a') = 'ada'").await, "kernel=screened");
    assert_lacks(&plan("json_get_str(s, 'a') <> 'ada'").await, "kernel=screened");
}

#[tokio::test]
async fn a_function_that_only_has_the_name_is_called_as_written() {
    let sessions = sessions(&documents(1));
    for session in &sessions {
        let (types, whole) = (
            vec![DataType::Utf8; 2],
            std::sync::Arc::new(|arguments: &[_]| Ok(Clone::clone(&arguments[0]))),
        );
        session.ctx.register_udf(create_udf(
            "json_get_str",
            types,
            DataType::Utf8,
            Volatility::Immutable,
            whole,
        ));
    }
    assert_same_rows(&sessions, "SELECT json_get_str(s, 'a'), json_get_str(s, 'b') FROM t").await;
}
