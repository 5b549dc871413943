//! TPC-H, where there is little to gain and so any cost of ours shows.

use std::path::Path;

use tpchgen::generators as rows;
use tpchgen::q_and_a::queries;

use crate::report::Table;
use crate::report::Unit::{Milliseconds, Ratio};
use crate::tables::{from_parquet, write_parquet};
use crate::{Options, Result, race};

/// The specification's validation parameters, query by query.
#[rustfmt::skip]
const PARAMETERS: [&[&str]; 22] = [
    &["90"],
    &["15", "BRASS", "EUROPE"],
    &["BUILDING", "1995-03-15"],
    &["1993-07-01"],
    &["ASIA", "1994-01-01"],
    &["1994-01-01", "0.06", "24"],
    &["FRANCE", "GERMANY"],
    &["BRAZIL", "AMERICA", "ECONOMY ANODIZED STEEL"],
    &["green"],
    &["1993-10-01"],
    &["GERMANY", "0.0001"],
    &["MAIL", "SHIP", "1994-01-01"],
    &["special", "requests"],
    &["1995-09-01"],
    &["1996-01-01"],
    &["Brand#45", "MEDIUM POLISHED", "49", "14", "23", "45", "19", "3", "36", "9"],
    &["Brand#23", "MED BOX"],
    &["300"],
    &["Brand#12", "Brand#23", "Brand#34", "1", "10", "20"],
    &["forest", "1994-01-01", "CANADA"],
    &["SAUDI ARABIA"],
    &["13", "31", "23", "29", "30", "18", "17"],
];

pub async fn run(options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    generate(folder.path())?;
    for &partitions in &options.partitions {
        let stock = from_parquet(folder.path(), partitions)
            .await?
            .with("datafusion.sql_parser.parse_float_as_decimal", "true")?;
        let ours = stock.extended()?;
        let columns = [
            ("stock ms", Milliseconds),
            ("ours ms", Milliseconds),
            ("ours/stock", Ratio),
            ("A/A", Ratio),
            ("planning: stock ms", Milliseconds),
            ("planning: ours ms", Milliseconds),
            ("planning: ours/stock", Ratio),
        ];
        let mut table =
            Table::new(format!("TPC-H at scale factor 1, {partitions} partitions"), &columns);
        let mut control_times = Vec::new();
        for number in (1..=22).filter(|number| options.includes(&format!("q{number:02}"))) {
            let (name, sql) = (format!("q{number:02}"), sql(number)?);
            let t = race::queries(
                &name,
                &[(&stock, &sql), (&ours, &sql), (&stock, &sql)],
                options.patience(),
            )
            .await?;
            let patience = race::Patience { seconds: options.seconds / 4.0, ..options.patience() };
            let p = race::race(&name, 2, patience, async |entrant| {
                [&stock, &ours][entrant].plan(&sql).await
            })
            .await?;
            table.add(
                &name,
                &[
                    t.median(0),
                    t.median(1),
                    t.ratio(1, 0),
                    t.ratio(2, 0),
                    p.median(0),
                    p.median(1),
                    p.ratio(1, 0),
                ],
            );
            control_times.push(t.median(2));
        }
        let [stock, ours, stock_planning, our_planning] =
            [0, 1, 4, 5].map(|column| table.sum(column));
        let control = control_times.iter().sum::<f64>() / stock;
        table.add(
            "**total**",
            &[
                stock,
                ours,
                ours / stock,
                control,
                stock_planning,
                our_planning,
                our_planning / stock_planning,
            ],
        );
        table.print();
    }
    Ok(())
}

fn sql(number: usize) -> Result<String> {
    let mut sql = queries::query(number as i32)
        .ok_or("no such query")?
        .replace(":s", "")
        .replace("day (3)", "day");
    // Backwards, so that `:1` does not match the start of `:10`.
    for (i, value) in PARAMETERS[number - 1].iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", i + 1), value);
    }
    // Query 15 creates a view, reads it and drops it.
    Ok(match sql.split(';').collect::<Vec<_>>()[..] {
        [view, select, _, ..] => format!(
            "{}) {select}",
            view.replacen("create view", "with", 1).replacen(") as", ") as (", 1)
        ),
        _ => sql,
    })
}

fn generate(folder: &Path) -> Result<()> {
    macro_rules! table {
        ($name:literal, $arrow:ident, $generator:ident) => {
            let batches = tpchgen_arrow::$arrow::new(rows::$generator::new(1.0, 1, 1));
            write_parquet(folder, $name, batches.map(|batch| Ok(batch?)))?;
        };
    }
    table!("customer", CustomerArrow, CustomerGenerator);
    table!("lineitem", LineItemArrow, LineItemGenerator);
    table!("nation", NationArrow, NationGenerator);
    table!("orders", OrderArrow, OrderGenerator);
    table!("part", PartArrow, PartGenerator);
    table!("partsupp", PartSuppArrow, PartSuppGenerator);
    table!("region", RegionArrow, RegionGenerator);
    table!("supplier", SupplierArrow, SupplierGenerator);
    Ok(())
}
