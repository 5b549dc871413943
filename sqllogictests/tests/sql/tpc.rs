//! The plans of TPC-H and TPC-DS are stock's. `tpc.sh` fetches the queries and runs these.

use std::path::PathBuf;

use short_circuit_sqllogictests::Session;

/// What DataFusion spells otherwise, and a column that the sample names otherwise.
const RESPELLINGS: [(&str, &str); 2] =
    [("DEC(", "DECIMAL("), ("c_last_review_date,", "c_last_review_date_sk,")];

async fn have_stock_plans(suite: &str, count: usize) {
    let folder = PathBuf::from(std::env::var("TPC_FOLDER").expect("set by tpc.sh")).join(suite);
    let session = Session::new();
    for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let Some(name) = file.file_name().unwrap().to_str().unwrap().strip_suffix(".csv") else {
            continue;
        };
        // These look like numbers in a CSV file.
        let zip = match name {
            "customer_address" => "REPLACE (CAST(ca_zip AS VARCHAR) AS ca_zip)",
            "store" => "REPLACE (CAST(s_zip AS VARCHAR) AS s_zip)",
            _ => "",
        };
        session
            .run(&format!(
                "CREATE EXTERNAL TABLE {name}_text STORED AS CSV LOCATION '{}' OPTIONS ('format.delimiter' '|');
                 COPY (SELECT * {zip} FROM {name}_text) TO '{{tmp}}/{name}.parquet';
                 CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{{tmp}}/{name}.parquet'",
                file.display()
            ))
            .await;
    }
    let text = std::fs::read_to_string(folder.join(format!("{suite}.sql"))).unwrap();
    let text = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#'))).join("\n");
    let text = RESPELLINGS.iter().fold(text, |text, (old, new)| text.replace(old, new));
    // Each query is followed by SQLGlot's rewrite of it.
    let queries = Vec::from_iter(text.split(';').step_by(2).take(count));
    let mut faults = Vec::new();
    for (partitions, pushdown) in [(1, false), (4, true)] {
        session
            .run(&format!(
                "SET datafusion.execution.target_partitions = {partitions};
                 SET datafusion.execution.parquet.pushdown_filters = {pushdown}"
            ))
            .await;
        for (number, sql) in (1..).zip(&queries) {
            let planned = async { session.ctx.sql(sql).await?.create_physical_plan().await };
            let found = planned
                .await
                .err()
                .map(|error| error.to_string())
                .into_iter()
                .chain(session.plan_faults(sql).await);
            faults.extend(found.map(|fault| format!("query {number}: {fault}")));
        }
    }
    session.excuses.report(&format!("{} queries of {suite}", queries.len()));
    assert!(queries.len() == count && faults.is_empty(), "{}", faults.join("\n"));
}

#[tokio::test]
#[ignore = "run it through tpc.sh"]
async fn tpc_h() {
    have_stock_plans("tpc-h", 22).await;
}

#[tokio::test]
#[ignore = "run it through tpc.sh"]
async fn tpc_ds() {
    have_stock_plans("tpc-ds", 99).await;
}
