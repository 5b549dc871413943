//! The shell, run as a user runs it.

use std::fs::File;
use std::process::{Command, Stdio};

use tempfile::TempDir;

struct Run {
    is_success: bool,
    output: String,
    errors: String,
}

/// Runs `dfsc` in a folder that holds `files`. The one named `stdin` is piped in.
fn dfsc(files: &[(&str, &[u8])], args: &[&str]) -> Run {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let stdin = File::open(folder.path().join("stdin")).map_or(Stdio::null(), Stdio::from);
    let mut command = Command::new(env!("CARGO_BIN_EXE_dfsc"));
    let done = command.current_dir(&folder).args(args).stdin(stdin).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { is_success: done.status.success(), output: text(done.stdout), errors: text(done.stderr) }
}

fn csv(files: &[(&str, &[u8])], args: &[&str]) -> String {
    let run = dfsc(files, &[&["-q", "--format", "csv"], args].concat());
    assert!(run.is_success, "{}", run.errors);
    run.output.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn it_names_itself() {
    assert!(dfsc(&[], &["--version"]).output.starts_with("dfsc 0."));
    assert!(dfsc(&[], &["--help"]).output.contains("datafusion-short-circuit"));
    let output = dfsc(&[], &["-c", "SELECT 1"]).output;
    assert!(output.starts_with("dfsc v") && output.contains("Elapsed"), "{output}");
}

#[test]
fn the_demo_shows_a_guard_and_a_learned_order() {
    let run = dfsc(
        &[("demo.sql", include_bytes!("../../../examples/demo.sql"))],
        &["-q", "-f", "demo.sql"],
    );
    assert!(run.is_success && run.output.contains("| 666 "), "{}{}", run.output, run.errors);
    assert!(
        run.output.contains("| 333 ") && run.output.contains("Cannot cast string 'n/a'"),
        "{}",
        run.output
    );
    assert!(run.output.contains("| 1327 | 199 "), "{}", run.output);
    assert!(run.output.contains("md5(text) > 1 {place=2"), "{}", run.output);
}

#[test]
fn a_json_path_with_a_column_in_it_stays_behind_its_guard() {
    let table =
        "CREATE TABLE t(id INT, j VARCHAR, k VARCHAR) AS VALUES (1, '{}', 'b'), (2, '{}', 'b')";
    let query = "SELECT count(*) AS n FROM t JOIN t u ON t.id = u.id
                 WHERE u.id + t.id > 10 AND json_get_int(t.j, t.k, 'a') = 2";
    assert_eq!(csv(&[], &["-c", table, query]), "n 0");
}

#[test]
fn it_reads_csv_json_and_parquet() {
    let files: [(&str, &[u8]); 3] = [
        ("a.csv", b"x\n0\n5\n"),
        (
            "b.json",
            concat!(r#"{"x": 0, "doc": "{"}"#, "\n", r#"{"x": 2, "doc": "{\"k\": 7}"}"#).as_bytes(),
        ),
        ("c.txt", b"x;y\n0;1\n1;1\n"),
    ];
    let commands = [
        "-c",
        "SELECT x FROM 'a.csv' WHERE x <> 0 AND 10 / x > 1",
        "SELECT x FROM 'b.json' WHERE json_get_int(doc, 'k') = 7 AND 10 / x > 1",
        "CREATE EXTERNAL TABLE c STORED AS CSV LOCATION 'c.txt' OPTIONS ('format.delimiter' ';')",
        "COPY c TO 'c.parquet'",
        "SELECT x FROM 'c.parquet' WHERE x <> 0 AND 10 / x > 1",
    ];
    assert_eq!(csv(&files, &commands), "x 5 x 2 count 2 x 1");
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let logs = [
        (
            "log",
            "GET /é \"a\nGET /b,\u{1}\n",
            "SELECT count(*) AS n, sum(length(line)) AS sum FROM",
            "n,sum 2,17",
        ),
        (
            "jsonl",
            "{\"x\": 1}\n{\"x\": 2, \"é\": \"a\"}\n",
            "SELECT count(\"é\") AS n, sum(x) AS sum FROM",
            "n,sum 1,3",
        ),
    ];
    for (ending, clean, select, expected) in logs {
        let utf16 =
            Vec::from_iter(format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes));
        let texts = [
            clean.to_owned(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")),
            clean.trim_end().replace('\n', "\r"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            let name = format!("a.{}.1", ending.to_uppercase());
            assert_eq!(csv(&[(&name, &bytes)], &["-c", &format!("{select} '{name}'")]), expected);
        }
    }
    let files: [(&str, &[u8]); 3] =
        [("a.log", b"one\xff\ntwo"), ("b.log", b""), ("c.ndjson", b"{\"s\": \"\xff\"}")];
    let commands = [
        "-c",
        "COPY (SELECT 'three') TO 'd.log.gz' STORED AS CSV OPTIONS ('format.has_header' 'false', 'format.compression' 'gzip')",
        "SELECT * FROM '*.log*' ORDER BY 1",
        "SELECT * FROM 'c.ndjson'",
    ];
    assert_eq!(csv(&files, &commands), "count 1 line one\u{fffd} three two s \u{fffd}");
}

#[test]
fn a_log_may_span_many_reads_and_batches() {
    let lines = String::from_iter((0..5000).map(|n| format!("{{\"n\": {n}, \"é\": \"€€€\"}}\r\n")));
    let files =
        [("a.log", lines.as_bytes()), ("b.log", lines.as_bytes()), ("a.jsonl", lines.as_bytes())];
    for batch_size in ["7", "8192"] {
        let commands = [
            "-b",
            batch_size,
            "-c",
            "SELECT count(*) AS n FROM '*.log'",
            "SELECT count(DISTINCT line) AS n FROM '*.log' WHERE line LIKE '{%€€€\"}'",
            "SELECT count(*) AS n FROM 'a.jsonl'",
            "SELECT sum(10 / n) AS n FROM (SELECT n FROM 'a.jsonl' WHERE \"é\" = '€€€') WHERE n > 0",
            "SELECT sum(q) AS n FROM (SELECT n, 10 / n AS q FROM 'a.jsonl') JOIN range(1, 3) ON n = value",
        ];
        assert_eq!(csv(&files, &commands), "n 10000 n 5000 n 5000 n 27 n 15");
    }
}

#[test]
fn a_failure_is_one_line_and_a_non_zero_exit() {
    let script: &[u8] = b"SELECT 1;\n\nSELECT 1 / 0;\nSELECT 'unreached';\n";
    for (args, cause) in [
        (["-f", "script.sql"], "script.sql:3: Arrow error: Divide by zero"),
        (["-f", "missing.sql"], "cannot read missing.sql"),
        (["-f", "latin1.sql"], "cannot read latin1.sql: invalid utf-8"),
        (["-c", "SELECT * FROM 'missing.csv'"], "missing.csv"),
        (["-c", "SELECT * FROM '*.log'"], "no file matches '*.log'"),
        (["-c", "SELECT * FROM '*.parquet'"], "no file matches '*.parquet'"),
        (["-c", "SELECT * FROM 'missing.log'"], "no file matches 'missing.log'"),
        (["-c", "SELEC 1"], "SELEC"),
        (["-c", "SELECT upper(1, 2)"], "upper"),
        (["-c", "SET short_circuit.mode = loud"], "enable, force_enable, disable"),
        (["-p", "nowhere"], "cannot enter nowhere"),
    ] {
        let run = dfsc(&[("script.sql", script), ("latin1.sql", b"SELECT '\xe9';")], &args);
        assert!(!run.is_success && !run.output.contains("unreached"), "{args:?}");
        assert!(
            run.errors.lines().count() == 1 && run.errors.contains(cause),
            "{args:?}: {}",
            run.errors
        );
    }
}

#[test]
fn a_script_may_come_from_any_editor() {
    let script = "#!/usr/bin/env dfsc\r\n-- one; two\r\nSELECT length('a;\r\n') AS n; -- done\r\nSELECT 'é' AS e";
    let utf16: Vec<u8> =
        format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [script.as_bytes(), format!("\u{feff}{script}\n-- the end\n").as_bytes(), &utf16] {
        assert_eq!(csv(&[("s.sql", bytes)], &["-f", "s.sql"]), "n 3 e é");
    }
    let piped = "\u{feff}SELECT 'é' AS e;\r\n";
    for bytes in [piped.into(), Vec::from_iter(piped.encode_utf16().flat_map(u16::to_le_bytes))] {
        assert_eq!(csv(&[("stdin", &bytes)], &[]), "e é");
    }
    assert_eq!(csv(&[("s.sql", b"-- one\rSELECT 1 AS n;\r")], &["-f", "s.sql"]), "n 1");
}

#[test]
fn the_log_says_what_was_declined_and_when_the_order_changes() {
    let done = Command::new(env!("CARGO_BIN_EXE_dfsc"))
        .env("RUST_LOG", "datafusion_short_circuit=debug")
        .args(["-c", "SELECT 1 FROM range(9) WHERE value > 1 AND value % 2 = 0"])
        .args(["-c", "SELECT 1 FROM range(9) WHERE value % 9 > 0 AND 9 / value > 1"])
        .output()
        .unwrap();
    let log = String::from_utf8(done.stderr).unwrap();
    assert!(log.contains("every argument is cheap and safe"), "{log}");
    assert!(log.contains("stays behind its guards; the order is [0, 1]"), "{log}");
}

/// Runs the SQL of the guide, on the files that it reads.
#[test]
fn the_recipes_in_the_guide_work() {
    let guide = include_str!("../../../docs/guide.md");
    let blocks = guide.split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next());
    let log = "GET /a?q=\"x 200\nGET /../etc/passwd, 404\r\n\"\tGET /b' 500\nGET /c 200";
    let events = br#"{"id": 1, "doc": "{\"user\": {\"name\": \"ada\"}, \"ms\": 900}"}"#;
    let script: String = blocks.collect();
    let files: [(&str, &[u8]); 3] =
        [("guide.sql", script.as_bytes()), ("access.log", log.as_bytes()), ("events.json", events)];
    let output = csv(&files, &["-f", "guide.sql"]);
    assert!(output.contains("lines,traversal,failed 4,1,1"), "{output}");
    assert!(output.contains("name,hits passwords,1"), "{output}");
    assert!(output.contains("name ada"), "{output}");
    assert!(output.ends_with("idle shell"), "{output}");
}

#[test]
fn a_very_long_chain_runs_and_one_past_a_limit_is_refused() {
    let query = |term: &str, count: usize, glue: &str| {
        let terms = Vec::from_iter((0..count).map(|n| term.replace('#', &n.to_string())));
        format!(
            "SELECT count(*) AS n FROM range(19990, 20010) WHERE {} value < 0;",
            terms.join(glue) + glue
        )
    };
    assert_eq!(
        csv(&[("q.sql", query("value = #", 20_000, " OR\n").as_bytes())], &["-f", "q.sql"]),
        "n 10"
    );
    for (sql, limit) in [
        (query("a", 200_001, " OR "), "200000 ANDs, ORs and WHENs"),
        (query("value", 5001, " + "), "10000 tokens in one chain"),
        (query(&"a".repeat(1 << 20), 17, " OR "), "16 MB"),
    ] {
        for (name, args) in [("q.sql", &["-f", "q.sql"][..]), ("stdin", &[])] {
            let run = dfsc(&[(name, sql.as_bytes())], args);
            assert!(!run.is_success && run.errors.contains(limit), "{}", run.errors);
        }
        let included = dfsc(&[("q.sql", sql.as_bytes()), ("stdin", b"\\i q.sql")], &[]);
        assert!(included.errors.contains(limit), "{}", included.errors);
    }
}

#[test]
fn what_is_piped_in_runs_as_at_the_prompt() {
    let typed = "SELECT 1\n AS a;\nSELECT nothing;\n\\pset format tsv\n\\what\nSELECT 2 AS b, ';' AS c;\n\\q\nSELECT 3;";
    let run = dfsc(&[("stdin", typed.as_bytes())], &["-q", "--format", "csv"]);
    assert_eq!(run.output, "a\n1\nOutput format is Tsv.\nb\tc\n2\t;\n");
    assert!(run.is_success && run.errors.lines().count() == 2, "{}", run.errors);
    assert_eq!(csv(&[("stdin", b"SELECT 4 AS last")], &[]), "last 4");
    let script: &[u8] = b"SELECT nothing;\nSELECT 5 AS e;";
    let run = dfsc(&[("s.sql", script), ("stdin", b"\\i s.sql")], &["-q", "--format", "csv"]);
    assert!(run.output == "e\n5\n" && run.errors.contains("s.sql:1:"), "{}", run.errors);
}

#[test]
fn an_error_shows_its_rule_and_its_row() {
    let sql = "SELECT count(*) FILTER (WHERE CAST(line AS INT) > 499) AS failed FROM 'a.log'";
    let errors = dfsc(&[("a.log", b"200\nn/a\n")], &["-c", sql]).errors;
    assert!(errors.contains("line = 'n/a'") && errors.contains("rule `failed`"), "{errors}");
}
