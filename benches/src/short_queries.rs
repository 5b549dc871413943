//! What a dashboard asks: the top ten rows, and one short query again and again.

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

const TABLES: [&str; 4] = [
    "CREATE TABLE notes AS SELECT value AS id, value * 7919 % 200003 AS ts,
       repeat(md5(CAST(value AS VARCHAR)), 2) AS s FROM range(200000)",
    "CREATE TABLE pages AS SELECT value AS id, value * 7919 % 50021 AS ts, CAST(value AS VARCHAR) AS n,
       repeat(md5(CAST(value AS VARCHAR)), 60) AS s FROM range(50000)",
    "CREATE TABLE series AS SELECT id, ts, range(id, id + 200) AS points FROM pages",
    "CREATE TABLE recent AS SELECT * FROM notes WHERE id < 10000",
];

/// From the second on, the item is much narrower than its input, which the sort now has to carry.
const TOP: [(&str, &str); 11] = [
    (
        "levenshtein",
        "SELECT id, levenshtein(s, 'a needle in a haystack') FROM notes ORDER BY ts LIMIT 10",
    ),
    ("length_of_a_page", "SELECT id, length(s) FROM pages ORDER BY ts LIMIT 10"),
    ("length_newest_last", "SELECT id, length(s) FROM pages ORDER BY id DESC LIMIT 10"),
    ("prefix_of_many_pages", "SELECT id, left(s, 4) FROM pages ORDER BY ts LIMIT 5000"),
    (
        "quotient_of_many_pages",
        "SELECT id, 1000000 / octet_length(s) FROM pages ORDER BY ts LIMIT 20000",
    ),
    (
        "cast_newest_last",
        "SELECT id, CAST(n AS INT) / octet_length(s) FROM pages ORDER BY id DESC LIMIT 1000",
    ),
    (
        "quotient_in_a_branch",
        "SELECT id, CASE WHEN id % 100 = 0 THEN 1000000 / length(s) END FROM pages ORDER BY ts LIMIT 20000",
    ),
    (
        "quotient_of_a_handful",
        "SELECT id, 1000000 / length(s) FROM pages ORDER BY id DESC LIMIT 100",
    ),
    ("quotient_beside_a_page", "SELECT s, 1000000 / (id + 1) FROM pages ORDER BY ts LIMIT 20000"),
    ("piece_that_can_fail", "SELECT id, substr(s, 1, id % 8) FROM pages ORDER BY ts LIMIT 20000"),
    ("element_of_a_list", "SELECT id, points[1] FROM series ORDER BY ts LIMIT 20000"),
];

/// Worst first. They pass about 100%, 50% and 6% of the rows.
const CONDITIONS: [&str; 3] =
    ["levenshtein(s, 'a needle in a haystack') > 9", "md5(s) > '8'", "reverse(s) < '1'"];

pub async fn run(options: &Options) -> Result<()> {
    for &partitions in &options.partitions {
        let stock = Engine::stock(partitions)?;
        for table in TABLES {
            stock.run(table).await?;
        }
        let ours = stock.extended()?;
        let columns =
            [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("stock/ours", Ratio)];
        let mut table = Table::new(format!("top rows, {partitions} partitions"), &columns);
        for (name, sql) in TOP.into_iter().filter(|(name, _)| options.includes(name)) {
            let t = race::queries(name, &[(&stock, sql), (&ours, sql)], options.patience()).await?;
            table.add(name, &[t.median(0), t.median(1), t.ratio(0, 1)]);
        }
        table.print();
        if options.includes("repeated") {
            repeated(&stock, &ours, partitions, options).await?;
        }
    }
    Ok(())
}

async fn repeated(
    stock: &Engine,
    ours: &Engine,
    partitions: usize,
    options: &Options,
) -> Result<()> {
    let count = |conditions: [&str; 3]| {
        format!("SELECT count(*) FROM recent WHERE {}", conditions.join(" AND "))
    };
    let [a, b, c] = CONDITIONS;
    let (worst, best) = (count([a, b, c]), count([c, b, a]));
    let as_written = ours.with("short_circuit.reorder", "off")?;
    let seasoned = ours.with("short_circuit.remember", "true")?;
    seasoned.run(&worst).await?;
    let times = race::race("repeated", 5, options.patience(), async |entrant| {
        Ok(match entrant {
            0 => as_written.run(&best).await?.0,
            1 => stock.run(&worst).await?.0,
            2 => ours.run(&worst).await?.0,
            3 => {
                let fresh = stock.extended()?.with("short_circuit.remember", "true")?;
                fresh.run(&worst).await?;
                fresh.run(&worst).await?.0
            }
            _ => seasoned.run(&worst).await?.0,
        })
    })
    .await?;
    let title = format!("a worst-first query on 10,000 rows, {partitions} partitions");
    let mut table = Table::new(title, &[("ms", Milliseconds), ("over the best order", Ratio)]);
    let names = ["the best order", "stock", "first run", "second run", "later runs"];
    for (entrant, name) in names.into_iter().enumerate() {
        table.add(name, &[times.median(entrant), times.ratio(entrant, 0)]);
    }
    table.print();
    Ok(())
}
