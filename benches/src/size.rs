//! How time and memory grow with the rows and with the arguments.

use crate::engine::Engine;
use crate::process::peak_megabytes;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::tables::Tables;
use crate::workload::queries;
use crate::{Options, Result, race};

pub async fn run(options: &Options) -> Result<()> {
    // First, while the process's peak is still its own.
    memory().await?;
    chains(options).await?;
    rows(options).await
}

/// Streams rows through a guard, a cast, a pattern, a dictionary and a shared subexpression.
async fn memory() -> Result<()> {
    let ours = Engine::stock(2)?.extended()?;
    println!();
    // As many rows both times, since the allocator's peak creeps up with the work done.
    for (runs, rows) in [(10, 2_000_000), (1, 20_000_000)] {
        let sql = format!(
            "SELECT count(*) FROM (
               SELECT value AS id, CAST(value AS VARCHAR) AS s,
                 arrow_cast(CAST(value % 100 AS VARCHAR), 'Dictionary(Int32, Utf8)') AS d
               FROM range({rows}) LIMIT {rows})
             WHERE s ~ '[1-7]$' AND d ~ '[2-9].' AND CAST(s AS INT) > 9 AND reverse(s) > '2' AND reverse(s) < '6'"
        );
        for _ in 0..runs {
            ours.run(&sql).await?;
        }
        println!("peak memory after {runs} × {rows} streamed rows: {:.0} MB", peak_megabytes());
    }
    Ok(())
}

/// Every other argument can fail, and none does, so that stock can run the chain too.
async fn chains(options: &Options) -> Result<()> {
    let stock = Engine::stock(1)?;
    stock
        .run("CREATE TABLE t AS SELECT value + 2000 AS x, value % 7 + 1 AS y FROM range(100000)")
        .await?;
    let ours = stock.extended()?;
    let columns = [
        ("stock ms", Milliseconds),
        ("ours ms", Milliseconds),
        ("ours/stock", Ratio),
        ("plan bytes per argument", Ratio),
    ];
    let mut table = Table::new("a chain in which half the arguments can fail", &columns);
    for (name, glue, comparison) in [("AND", " AND ", "<>"), ("OR", " OR ", "=")] {
        for len in [100, 1000] {
            let arguments = (0..len / 2)
                .map(|i| format!("x + y {comparison} {i}{glue}x / (y + {i}) {comparison} -1"));
            let sql = format!(
                "SELECT count(*) FROM t WHERE {}",
                arguments.collect::<Vec<_>>().join(glue)
            );
            let name = format!("{len} in an {name}");
            let t =
                race::queries(&name, &[(&stock, &sql), (&ours, &sql)], options.patience()).await?;
            let plan_bytes = ours.run(&format!("EXPLAIN {sql}")).await?.1.concat().len();
            table.add(
                &name,
                &[t.median(0), t.median(1), t.ratio(1, 0), plan_bytes as f64 / f64::from(len)],
            );
        }
    }
    table.print();
    Ok(())
}

/// The larger table repeats the smaller one's batches.
async fn rows(options: &Options) -> Result<()> {
    let mut tables = Tables::generate().await?;
    let small = tables.in_memory(2)?.extended()?;
    for batches in tables.0.values_mut() {
        *batches = batches.iter().cycle().take(batches.len() * 10).cloned().collect();
    }
    let large = tables.in_memory(2)?.extended()?;
    let columns = [
        ("2M rows ms", Milliseconds),
        ("20M rows ms", Milliseconds),
        ("time per row, 20M/2M", Ratio),
    ];
    let mut table = Table::new("ten times the rows, 2 partitions", &columns);
    for query in queries("gain", options)? {
        let sql = query.as_written();
        let time = async |entrant: usize| Ok([&small, &large][entrant].run(&sql).await?.0);
        let t = race::race(&query.name, 2, options.patience(), time).await?;
        table.add(&query.name, &[t.median(0), t.median(1), t.ratio(1, 0) / 10.0]);
    }
    table.with_geometric_mean().print();
    Ok(())
}
