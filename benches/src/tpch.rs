//! TPC-H, where there is little to gain and so any cost of ours shows.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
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

/// A query's number, a condition of it, and the same in a form that can fail. Each stands below a big
/// join, which then guards it.
#[rustfmt::skip]
const VARIANTS: [(&str, usize, &str, &str); 16] = [
    ("cast", 3, "l_shipdate >", "CAST(l_extendedprice AS INT) + 1 > 2000 AND l_shipdate >"),
    ("cast", 5, "o_orderdate >=", "CAST(o_totalprice AS INT) + 1 > 9000 AND o_orderdate >="),
    ("cast", 9, "p_name like", "CAST(l_extendedprice AS INT) + 1 > 2000 AND p_name like"),
    ("cast", 10, "l_returnflag =", "CAST(substr(c_phone, 1, 2) AS INT) > 12 AND l_returnflag ="),
    ("division", 3, "l_shipdate >", "l_partkey / l_linenumber > 999 AND l_shipdate >"),
    ("division", 7, "l_shipdate between", "l_extendedprice / l_quantity > 1000 AND l_shipdate between"),
    ("division", 9, "p_name like", "l_partkey / l_linenumber > 999 AND p_name like"),
    ("division", 21, "o_orderstatus =", "o_custkey / o_orderkey < 9 AND o_orderstatus ="),
    ("function", 3, "l_shipdate >", "is_usual(l_partkey) AND l_shipdate >"),
    ("function", 5, "o_orderdate >=", "is_usual(l_partkey) AND o_orderdate >="),
    ("function", 8, "p_type =", "is_usual(o_orderkey) AND p_type ="),
    ("function", 18, "c_custkey = o_custkey", "is_usual(l_partkey) AND c_custkey = o_custkey"),
    ("key", 3, "l_orderkey = o_orderkey", "CAST(l_orderkey AS INT) = o_orderkey"),
    ("key", 5, "l_suppkey = s_suppkey", "CAST(l_suppkey AS INT) = s_suppkey"),
    ("key", 9, "ps_partkey = l_partkey", "ps_partkey = CAST(l_partkey AS INT)"),
    ("key", 10, "c_custkey = o_custkey", "c_custkey = CAST(o_custkey AS INT)"),
];

pub async fn run(options: &Options) -> Result<()> {
    let queries = (1..=22).map(|number| Ok((format!("q{number:02}"), sql(number)?)));
    race_all("TPC-H", &queries.collect::<Result<Vec<_>>>()?, options).await
}

pub async fn run_variants(options: &Options) -> Result<()> {
    let queries = VARIANTS.iter().map(|&(kind, number, safe, risky)| {
        let (before, after) = sql(number)?
            .rsplit_once(safe)
            .map(|(b, a)| (b.to_owned(), a.to_owned()))
            .ok_or("no such condition")?;
        Ok((format!("q{number:02}_{kind}"), format!("{before}{risky}{after}")))
    });
    race_all("TPC-H variants", &queries.collect::<Result<Vec<_>>>()?, options).await
}

/// An undeclared function that is about as cheap as one can be.
fn is_usual() -> ScalarUDF {
    let body = Arc::new(|args: &[ColumnarValue]| {
        let keys = args[0].to_array(1)?;
        let answers = BooleanArray::from_unary(keys.as_primitive::<Int64Type>(), |key| key % 7 > 0);
        Ok(ColumnarValue::Array(Arc::new(answers)))
    });
    create_udf("is_usual", vec![DataType::Int64], DataType::Boolean, Volatility::Immutable, body)
}

async fn race_all(title: &str, queries: &[(String, String)], options: &Options) -> Result<()> {
    let folder = tempfile::tempdir()?;
    generate(folder.path())?;
    for &partitions in &options.partitions {
        let stock = from_parquet(folder.path(), partitions)
            .await?
            .with("datafusion.sql_parser.parse_float_as_decimal", "true")?;
        stock.0.register_udf(is_usual());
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
            Table::new(format!("{title} at scale factor 1, {partitions} partitions"), &columns);
        let mut control_times = Vec::new();
        for (name, sql) in queries.iter().filter(|(name, _)| options.includes(name)) {
            let t = race::queries(
                name,
                &[(&stock, sql), (&ours, sql), (&stock, sql)],
                options.patience(),
            )
            .await?;
            let patience = race::Patience { seconds: options.seconds / 4.0, ..options.patience() };
            let p = race::race(name, 2, patience, async |entrant| {
                [&stock, &ours][entrant].plan(sql).await
            })
            .await?;
            table.add(
                name,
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
