//! Ordinary queries on which one of our techniques, used blindly, would lose to stock DataFusion.

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

const TABLES: [&str; 4] = [
    "CREATE TABLE urls AS SELECT value AS id, value % 100 AS x, concat('https://',
       translate(md5(CAST(value AS VARCHAR)), '0123456789', 'ghilmnorst'), '.com/',
       translate(md5(CAST(-value AS VARCHAR)), '0123456789', 'ghilmnorst')) AS s FROM range(200000)",
    "CREATE TABLE accented AS SELECT concat('é ', repeat(md5(CAST(value AS VARCHAR)), 2)) AS s
       FROM range(500000)",
    "CREATE TABLE digests AS SELECT arrow_cast(md5(CAST(value AS VARCHAR)), 'Dictionary(Int32, Utf8)')
       AS s FROM range(2000000)",
    "CREATE TABLE long AS SELECT repeat(md5(CAST(value AS VARCHAR)), 8000) AS s FROM range(2000)",
];

const HOST: &str = r"regexp_replace(s, '^https://([a-z]+)[.].*$', '\1')";

fn list(len: usize, separator: &str, item: impl FnMut(usize) -> String) -> String {
    (0..len).map(item).collect::<Vec<_>>().join(separator)
}

/// Each query's name and text, and the text for stock where that would fail.
fn queries() -> Vec<(&'static str, String, Option<String>)> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut word = |len| -> String {
        (0..len).filter_map(|_| rng.choice("abcdefghilmnorst".bytes())).map(char::from).collect()
    };
    let count =
        |table: &str, condition: &str| format!("SELECT count(*) FROM {table} WHERE {condition}");

    let gaps = list(20, " OR ", |_| format!("s LIKE '%{}%{}%'", word(2), word(5)));
    let rare = list(100, " OR ", |_| format!("s LIKE '%{}%'", word(6)));
    let early = list(8, " AND ", |n| format!("s LIKE '%{n}%'"));
    let filters =
        list(30, ", ", |n| format!("count(*) FILTER (WHERE {HOST} > '{n:02x}' AND id > {n})"));
    let branches = list(30, " ", |n| format!("WHEN {HOST} = '{n:03x}' AND id > {n} THEN {n}"));
    let guarded = list(30, ", ", |n| {
        format!("count(*) FILTER (WHERE x % 10 <> {} AND {HOST} > '{n:02x}')", n % 10)
    });
    let sums = list(100, ", ", |_| format!("sum(id) FILTER (WHERE s LIKE '%{}%')", word(4)));
    let alike = [
        ("patterns_with_gaps", count("urls", &gaps)),
        ("first_pattern_decides", count("urls", &format!("s LIKE '%.com%' OR {rare}"))),
        ("early_matches_in_long_strings", count("long", &early)),
        ("prefix_of_long_strings", count("long", "s ILIKE 'abx%'")),
        ("two_regexes", count("accented", "s ~ 'foo' OR s ~ '[0-9]+bar'")),
        ("word_boundary", count("accented", r"s ~ '\bfoo\b' OR s ~ '[g-s]{9}'")),
        ("dictionary_of_distinct_values", count("digests", "upper(s) = 'X'")),
        ("call_shared_by_filters", format!("SELECT {filters} FROM urls")),
        ("call_shared_behind_guards", format!("SELECT {guarded} FROM urls")),
        ("call_shared_by_branches", format!("SELECT sum(CASE {branches} END) FROM urls")),
        ("filters_by_group", format!("SELECT x, {sums} FROM urls GROUP BY x")),
        (
            "parse_check_select",
            format!("SELECT max(h) FROM (SELECT {HOST} AS h FROM urls) WHERE h > 'b'"),
        ),
    ];
    let mut queries: Vec<_> = alike.map(|(name, sql)| (name, sql, None)).into();
    queries.push((
        "order_after_a_failure",
        count("urls", "1000 / x >= 0 AND md5(s) > '1' AND id % 100 = 7"),
        Some(count("urls", "id % 100 = 7 AND 1000 / x >= 0 AND md5(s) > '1'")),
    ));
    queries
}

pub async fn run(options: &Options) -> Result<()> {
    for &partitions in &options.partitions {
        let stock = Engine::stock(partitions)?;
        for table in TABLES {
            stock.run(table).await?;
        }
        let ours = stock.extended()?;
        let columns =
            [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("stock/ours", Ratio)];
        let mut table = Table::new(format!("pitfalls, {partitions} partitions"), &columns);
        for (name, sql, for_stock) in queries().iter().filter(|(name, ..)| options.includes(name)) {
            let entrants = [(&stock, for_stock.as_ref().unwrap_or(sql).as_str()), (&ours, sql)];
            let t = race::queries(name, &entrants, options.patience()).await?;
            table.add(name, &[t.median(0), t.median(1), t.ratio(0, 1)]);
        }
        table.print();
    }
    Ok(())
}
