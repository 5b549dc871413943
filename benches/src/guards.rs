//! What guards cost: queries whose plans they could spoil, and errors that are dropped.

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

const TABLES: [&str; 7] = [
    "CREATE TABLE small(x INT, v INT, s VARCHAR) AS VALUES (1, 2, '7'), (2, 3, '8')",
    "CREATE TABLE k AS SELECT value AS id, value % 10 AS g, CAST(value AS VARCHAR) AS n FROM range(1, 10000)",
    "CREATE TABLE big AS SELECT value AS id, value % 10 AS g, CAST(value AS VARCHAR) AS n FROM range(1, 1000000)",
    "CREATE TABLE dirty AS SELECT value % 4 AS x, value AS id,
       CASE WHEN value % 4 = 0 THEN 'n/a' ELSE CAST(value AS VARCHAR) END AS s FROM range(2000000)",
    "COPY (SELECT value % 100 AS id, to_timestamp_micros(value * 1000000) AS at FROM range(8000000))
       TO '{tmp}/events.parquet' OPTIONS ('format.max_row_group_size' '100000')",
    "CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION '{tmp}/events.parquet'",
    "CREATE VIEW few AS SELECT * FROM k WHERE id < 100",
];

/// `last` over `depth` views, each of which is `select` from the one before.
fn stacked(depth: usize, select: &str, last: &str) -> String {
    let view = |n: usize| format!(", c{} AS ({})", n + 1, select.replace('@', &format!("c{n}")));
    let views: String = (0..depth).map(view).collect();
    format!("WITH c0 AS (SELECT * FROM small){views} {}", last.replace('@', &format!("c{depth}")))
}

/// Those that are all planning, at one depth.
fn planning(depth: usize) -> [(String, String); 4] {
    let coalesces =
        (0..depth).fold("v".to_owned(), |inner, _| format!("coalesce(10 / x, abs({inner}))"));
    let sum = vec!["CAST(v AS DECIMAL(18, 2))"; 6 * depth].join(" + ");
    let guarded = "SELECT CAST(CAST(s AS INT) + 1 AS VARCHAR) AS s FROM @ WHERE s ~ '^[0-9]+$' AND CAST(s AS INT) <> 0";
    let casts = "SELECT x, CAST(v + 1 AS INT) AS v FROM @";
    [
        ("nested_coalesce", format!("SELECT {coalesces} FROM small")),
        (
            "stacked_casts",
            stacked(depth, casts, "SELECT count(*) FROM @ WHERE x <> 0 AND v / x > 0"),
        ),
        ("stacked_guarded_views", stacked(depth, guarded, "SELECT count(*) FROM @")),
        ("sum_of_decimals", format!("SELECT count(*) FROM small WHERE {sum} > 0")),
    ]
    .map(|(name, sql)| (format!("{name}_{depth}"), sql))
}

/// Each query's name, its text for us, and its text for stock.
fn queries() -> Vec<(String, String, String)> {
    let pairs = |on: &str| format!("SELECT count(*) FROM k a, k b WHERE {on}");
    let alike = [
        ("key_common_to_an_or", pairs("(a.n = b.id AND a.g = 1) OR (a.n = b.id AND b.g = 2)")),
        ("key_beside_a_constant", pairs("1 = 0 OR a.n = b.id")),
        ("key_under_not", pairs("NOT (a.id <> b.id OR 10 / a.id = 1)")),
        ("null_safe_key", pairs("a.g > 0 AND CAST(a.n AS INT) IS NOT DISTINCT FROM b.id")),
        (
            "key_beside_one_with_few_values",
            "SELECT count(*) FROM big a JOIN big b ON a.g = b.g AND b.id > 5 AND CAST(a.n AS BIGINT) = b.id".to_owned(),
        ),
        (
            "pruning_below_a_join",
            "SELECT count(*) FROM events e JOIN few ON e.id = few.id WHERE g >= 0 AND CAST(at AS DATE) = DATE '1970-01-02'".to_owned(),
        ),
        (
            "exists_with_a_cast",
            "SELECT count(*) FROM big a WHERE g < 5 AND EXISTS (SELECT 1 FROM big b WHERE b.id = a.id AND CAST(b.n AS INT) % 3 = 0)".to_owned(),
        ),
        (
            "correlated_sum_of_a_cast",
            "SELECT sum(total) FROM (SELECT (SELECT sum(CAST(b.n AS INT)) FROM big b WHERE b.id = a.id) AS total FROM big a WHERE g < 5)".to_owned(),
        ),
        (
            "eight_conditions",
            "SELECT count(*) FROM small WHERE x > 0 AND v < 9 AND s <> '' AND x + v > 1 AND s LIKE '%7%' AND v IN (2, 3)
               AND CASE WHEN s ~ '^[0-9]+$' THEN CAST(s AS INT) END > 5 AND x <> 4".to_owned(),
        ),
    ];
    let alike = alike
        .map(|(name, sql)| (name.to_owned(), sql))
        .into_iter()
        .chain([10, 20].into_iter().flat_map(planning));
    let dirty = [
        (
            "dirty_in",
            "SELECT count(*) FROM dirty WHERE x = 0 OR CAST(s AS BIGINT) + 1 IN (SELECT id FROM k)",
        ),
        (
            "dirty_join_key",
            "SELECT count(*) FROM dirty JOIN k ON x * k.id > 0 AND CAST(s AS BIGINT) + 1 = k.id",
        ),
    ];
    let tries = [
        ("try_cast", "CAST(s AS BIGINT)", "TRY_CAST(s AS BIGINT)"),
        ("try_division", "id / x", "id / nullif(x, 0)"),
        (
            "try_arithmetic",
            "CAST(s AS BIGINT) * 3 + id % x",
            "TRY_CAST(s AS BIGINT) * 3 + id % nullif(x, 0)",
        ),
        (
            "try_within_calls",
            "round(sqrt(abs(CAST(s AS BIGINT) - id / x)))",
            "round(sqrt(abs(TRY_CAST(s AS BIGINT) - id / nullif(x, 0))))",
        ),
    ];
    let tries = tries.map(|(name, risky, total)| {
        let sum = |value: &str| format!("SELECT sum({value}) FROM dirty");
        (name.to_owned(), sum(&format!("try({risky})")), sum(total))
    });
    let dirty =
        dirty.map(|(name, sql)| (name.to_owned(), sql.to_owned(), sql.replace("CAST", "TRY_CAST")));
    alike.map(|(name, sql)| (name, sql.clone(), sql)).chain(dirty).chain(tries).collect()
}

pub async fn run(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    for &partitions in &options.partitions {
        let stock = Engine::stock(partitions)?;
        for table in TABLES {
            stock.run(&table.replace("{tmp}", &folder.path().to_string_lossy())).await?;
        }
        let ours = stock.extended()?;
        let columns =
            [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("ours/stock", Ratio)];
        let mut table = Table::new(format!("guards, {partitions} partitions"), &columns);
        for (name, sql, for_stock) in queries().iter().filter(|(name, ..)| options.includes(name)) {
            let t = race::queries(name, &[(&stock, for_stock), (&ours, sql)], options.patience())
                .await?;
            table.add(name, &[t.median(0), t.median(1), t.ratio(1, 0)]);
        }
        table.print();
    }
    Ok(())
}
