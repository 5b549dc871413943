//! The rows that paid functions are given: by stock, by us, and by a reference. And what batches in flight gain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;

use crate::engine::Engine;
use crate::report::Table;
use crate::report::Unit::{Count, Milliseconds, Ratio};
use crate::service::Service;
use crate::{Options, Result, race};

#[derive(Deserialize)]
struct Workload {
    tables: Vec<String>,
    services: BTreeMap<String, Declaration>,
    queries: Vec<Query>,
}

#[derive(Deserialize)]
struct Declaration {
    answers: Vec<String>,
    #[serde(default)]
    hint: String,
}

#[derive(Deserialize)]
struct Query {
    name: String,
    sql: String,
    /// For each function, the arguments that it gets when rows are taken one at a time, in the best order.
    reference: Vec<String>,
}

pub async fn run(options: &Options) -> Result<()> {
    let workload: Workload = toml::from_str(include_str!("../workload/paid.toml"))?;
    for &partitions in &options.partitions {
        let (stock, calls) = (Engine::stock(partitions)?, Arc::<AtomicUsize>::default());
        for table in &workload.tables {
            stock.run(table).await?;
        }
        let (free, ours) = (stock.with_copied_state(), stock.extended()?);
        for (name, Declaration { answers, hint }) in &workload.services {
            let service = |calls| Service::new(name, answers.clone(), calls);
            free.0.register_udf(service(Arc::default()).into());
            for engine in [&stock, &ours] {
                engine.0.register_udf(service(Arc::clone(&calls)).into_async());
            }
            ours.run(&format!("SET short_circuit.function.{name} = '{hint}'")).await?;
        }

        let columns = [
            ("stock", Count),
            ("ours", Count),
            ("reference", Count),
            ("stock/ours", Ratio),
            ("ours/reference", Ratio),
        ];
        let mut table = Table::new(format!("calls, {partitions} partitions"), &columns);
        for query in workload.queries.iter().filter(|query| options.includes(&query.name)) {
            let (_, expected) = free.run(&query.sql).await?;
            let calls_of = async |engine: &Engine| -> Result<f64> {
                match engine.run(&query.sql).await?.1 == expected {
                    true => Ok(calls.swap(0, Relaxed) as f64),
                    false => Err(format!("{}: the answers differ", query.name).into()),
                }
            };
            let (by_stock, by_us) = (calls_of(&stock).await?, calls_of(&ours).await?);
            let mut least = 0.0;
            for arguments in &query.reference {
                let distinct = format!("SELECT DISTINCT * FROM ({arguments})");
                least += free.run(&distinct).await?.1.len() as f64;
            }
            table.add(&query.name, &[by_stock, by_us, least, by_stock / by_us, by_us / least]);
        }
        table.print();
    }
    in_flight(options).await
}

async fn in_flight(options: &Options) -> Result<()> {
    let stock = Engine::stock(1)?.with("datafusion.execution.batch_size", "1000")?;
    let mut service =
        Service::new("judge", vec!["yes".to_owned(), "no".to_owned()], Arc::default());
    service.latency = Duration::from_millis(50);
    stock.0.register_udf(service.into_async());
    let (one, sql) = (
        stock.extended()?,
        "SELECT count(*) FROM range(32000) WHERE judge(CAST(value AS VARCHAR)) = 'yes'",
    );
    let eight = one.with("short_circuit.batches_in_flight", "8")?;
    let t = race::queries(
        "in flight",
        &[(&stock, sql), (&one, sql), (&eight, sql)],
        options.patience(),
    )
    .await?;
    let columns = [
        ("stock ms", Milliseconds),
        ("one in flight ms", Milliseconds),
        ("eight ms", Milliseconds),
        ("eight/one", Ratio),
    ];
    let mut table = Table::new("a service that takes 50 ms", &columns);
    table.add("32 batches", &[t.median(0), t.median(1), t.median(2), t.ratio(2, 1)]);
    table.print();
    Ok(())
}
