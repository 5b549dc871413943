//! Joins to tables of rules: how they grow, and where they could lose to stock.

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::{Options, Result, race};

const CONDITIONS: [(&str, &str); 6] = [
    ("literals", "contains(line, word)"),
    ("LIKE", "line LIKE '%' || word || '%'"),
    ("regexes", "regexp_like(line, word || '[0-9]*')"),
    ("ranges", "v BETWEEN lo AND hi"),
    ("either key", "v = lo OR w = lo"),
    ("key and range", "t.kind = r.kind AND v BETWEEN lo AND hi"),
];

/// Those of a join that is timed as it grows. Only the first `RULES` rules ever match.
const ROWS: usize = 200_000;
const RULES: usize = 500;

pub async fn run(options: &Options) -> Result<()> {
    growth(options).await?;
    controls(options).await
}

fn count(condition: &str) -> String {
    format!("SELECT count(*), sum(id) FROM t JOIN r ON {condition}")
}

/// One row in ten matches a rule, or else every row matches them all.
async fn tables(rows: usize, rules: usize, all_match: bool, partitions: usize) -> Result<Engine> {
    let word = |number: &str| format!("substr(md5(CAST({number} AS VARCHAR)), 1, 10)");
    let (wanted, rule) = match all_match {
        true => ("0".to_owned(), "0"),
        false => {
            (format!("CASE WHEN value % 10 = 0 THEN value / 10 % {RULES} ELSE -value END"), "value")
        }
    };
    let engine = Engine::stock(partitions)?;
    let (line, rule_word) = (word("n"), word(rule));
    for statement in [
        format!(
            "CREATE TABLE t AS SELECT n * 100 AS v, -value - 1 AS w, abs(n) % 4 AS kind,
               'GET /shop/' || value || '/item?key=' || {line} || ' HTTP/1.1 200' AS line
             FROM (SELECT value, {wanted} AS n FROM range({rows}))"
        ),
        format!(
            "CREATE TABLE r AS SELECT value AS id, {rule} % 4 AS kind, {rule} * 100 AS lo, {rule} * 100 + 50 AS hi, {rule_word} AS word
             FROM range({rules})"
        ),
    ] {
        engine.run(&statement).await?;
    }
    Ok(engine)
}

async fn growth(options: &Options) -> Result<()> {
    let mut engines = Vec::new();
    for (rows, rules, partitions) in
        [(ROWS, RULES, 1), (ROWS, 10 * RULES, 1), (10 * ROWS, RULES, 1), (10 * ROWS, RULES, 2)]
    {
        engines.push(tables(rows, rules, false, partitions).await?.extended()?);
    }
    let columns = [
        ("ms", Milliseconds),
        ("10 times the rules", Ratio),
        ("10 times the rows", Ratio),
        ("those, 1 partition/2", Ratio),
    ];
    let mut table = Table::new(format!("{ROWS} rows, {RULES} rules"), &columns);
    for (name, condition) in CONDITIONS.into_iter().filter(|(name, _)| options.includes(name)) {
        let time = async |entrant: usize| Ok(engines[entrant].run(&count(condition)).await?.0);
        let t = race::race(name, engines.len(), options.patience(), time).await?;
        table.add(name, &[t.median(0), t.ratio(1, 0), t.ratio(2, 0), t.ratio(2, 3)]);
    }
    table.print();
    Ok(())
}

async fn controls(options: &Options) -> Result<()> {
    let shapes = [
        ("one rule", 500_000, 1, false),
        ("ten rows", 10, 1000, false),
        ("all match", 20_000, 50, true),
        ("more rules than rows", 100, 20_000, false),
    ];
    let columns = [("stock ms", Milliseconds), ("ours ms", Milliseconds), ("ours/stock", Ratio)];
    let mut table = Table::new("Where an index could lose".to_owned(), &columns);
    for (shape, rows, rules, all_match) in shapes {
        let stock = tables(rows, rules, all_match, 1).await?;
        let ours = stock.extended()?;
        for (kind, condition) in CONDITIONS {
            let (name, sql) = (format!("{shape}: {kind}"), count(condition));
            if options.includes(&name) {
                let t = race::queries(&name, &[(&stock, &sql), (&ours, &sql)], options.patience())
                    .await?;
                table.add(&name, &[t.median(0), t.median(1), t.ratio(1, 0)]);
            }
        }
    }
    table.print();
    Ok(())
}
