//! The queries of `workload/queries.toml`.

use serde::Deserialize;

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::tables::{self, Tables};
use crate::{Options, Result, race};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    #[serde(skip)]
    pub name: String,
    kind: String,
    select: Option<String>,
    from: Option<String>,
    r#where: Option<String>,
    condition: Option<String>,
    by_hand: Option<String>,
    #[serde(default)]
    stock_fails: bool,
}

impl Query {
    pub fn table(&self) -> &str {
        self.from.as_deref().unwrap_or("events")
    }

    pub fn condition(&self) -> &str {
        self.condition.as_deref().or(self.r#where.as_deref()).unwrap_or("true")
    }

    pub fn as_written(&self) -> String {
        self.sql(self.select.as_deref(), self.r#where.as_deref())
    }

    fn by_hand(&self) -> String {
        match (&self.by_hand, &self.r#where) {
            (None, _) => self.as_written(),
            (Some(tuned), Some(_)) => self.sql(self.select.as_deref(), Some(tuned)),
            (Some(tuned), None) => self.sql(Some(tuned), None),
        }
    }

    fn for_stock(&self) -> String {
        if self.stock_fails { self.by_hand() } else { self.as_written() }
    }

    fn sql(&self, select: Option<&str>, filter: Option<&str>) -> String {
        format!(
            "SELECT {} FROM {} WHERE {}",
            select.unwrap_or("count(*)"),
            self.table(),
            filter.unwrap_or("true")
        )
    }
}

pub fn queries(kind: &str, options: &Options) -> Result<Vec<Query>> {
    let mut queries = Vec::new();
    for (name, entry) in include_str!("../workload/queries.toml").parse::<toml::Table>()? {
        let query = Query { name, ..entry.try_into()? };
        if query.kind == kind && (options.includes(&query.name) || options.includes(kind)) {
            queries.push(query);
        }
    }
    Ok(queries)
}

pub async fn in_memory(options: &Options) -> Result<()> {
    let tables = Tables::generate().await?;
    let mut report = Vec::new();
    for &partitions in &options.partitions {
        let stock = tables.in_memory(partitions)?;
        let ours = stock.extended()?;
        for kind in ["gain", "control", "hard"] {
            let columns = [
                ("stock ms", Milliseconds),
                ("by hand ms", Milliseconds),
                ("ours ms", Milliseconds),
                ("stock/ours", Ratio),
                ("by hand/ours", Ratio),
                ("A/A", Ratio),
            ];
            let mut table =
                Table::new(format!("{kind} queries in memory, {partitions} partitions"), &columns);
            for query in queries(kind, options)? {
                let (baseline, by_hand, written) =
                    (query.for_stock(), query.by_hand(), query.as_written());
                let entrants = [(&stock, &*baseline), (&stock, &baseline), (&ours, &written)];
                let t = race::queries(&query.name, &entrants, options.patience()).await?;
                let mut tuned = (t.median(0), t.ratio(0, 2));
                if by_hand != baseline {
                    // This is often a close race, so it gets about ten rounds of its own.
                    let entrants = [(&stock, &*by_hand), (&ours, &written)];
                    let patience =
                        race::Patience { seconds: 20.0 * t.median(2), ..options.patience() };
                    let t = race::queries(&query.name, &entrants, patience).await?;
                    tuned = (t.median(0), t.ratio(0, 1));
                }
                table.add(
                    &query.name,
                    &[t.median(0), tuned.0, t.median(2), t.ratio(0, 2), tuned.1, t.ratio(0, 1)],
                );
            }
            report.push(table.with_geometric_mean());
        }
        let mut sorted = queries("control", options)?;
        sorted.retain(|query| query.name == "like_before_comparison");
        report.push(levels(&sorted, &ours, partitions, options).await?);
    }
    report.iter().for_each(Table::print);
    Ok(())
}

pub async fn from_parquet(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    Tables::generate().await?.write_parquet(folder.path())?;
    let mut report = Vec::new();
    for &partitions in &options.partitions {
        let off = tables::from_parquet(folder.path(), partitions).await?;
        let on = off.with("datafusion.execution.parquet.pushdown_filters", "true")?;
        let (ours_off, ours_on) = (off.extended()?, on.extended()?);
        for kind in ["gain", "control"] {
            let columns = [
                ("off: ours ms", Milliseconds),
                ("off: stock/ours", Ratio),
                ("on: ours ms", Milliseconds),
                ("on: stock/ours", Ratio),
            ];
            let title =
                format!("{kind} queries from Parquet by pushdown_filters, {partitions} partitions");
            let mut table = Table::new(title, &columns);
            for query in queries(kind, options)? {
                let (baseline, written) = (query.for_stock(), query.as_written());
                let entrants = [
                    (&off, &*baseline),
                    (&ours_off, &written),
                    (&on, &baseline),
                    (&ours_on, &written),
                ];
                let t = race::queries(&query.name, &entrants, options.patience()).await?;
                table.add(&query.name, &[t.median(1), t.ratio(0, 1), t.median(3), t.ratio(2, 3)]);
            }
            report.push(table.with_geometric_mean());
        }
    }
    report.iter().for_each(Table::print);
    Ok(())
}

pub async fn by_level(options: &Options) -> Result<()> {
    let tables = Tables::generate().await?;
    for &partitions in &options.partitions {
        let ours = tables.in_memory(partitions)?.extended()?;
        levels(&queries("gain", options)?, &ours, partitions, options)
            .await?
            .with_geometric_mean()
            .print();
    }
    Ok(())
}

async fn levels(
    queries: &[Query],
    adaptive: &Engine,
    partitions: usize,
    options: &Options,
) -> Result<Table> {
    let (off, fixed) = (
        adaptive.with("short_circuit.reorder", "off")?,
        adaptive.with("short_circuit.reorder", "static")?,
    );
    let columns = [
        ("off ms", Milliseconds),
        ("off/static", Ratio),
        ("static/adaptive", Ratio),
        ("off/adaptive", Ratio),
    ];
    let mut table =
        Table::new(format!("by short_circuit.reorder, {partitions} partitions"), &columns);
    for query in queries {
        let sql = query.as_written();
        let t = race::queries(
            &query.name,
            &[(&off, &sql), (&fixed, &sql), (adaptive, &sql)],
            options.patience(),
        )
        .await?;
        table.add(&query.name, &[t.median(0), t.ratio(0, 1), t.ratio(1, 2), t.ratio(0, 2)]);
    }
    Ok(table)
}
