//! The `.slt` files, and the examples in the docs.

use datafusion_short_circuit::{Mode, Reorder, ShortCircuitOptions};
use short_circuit_sqllogictests::datafusion::prelude::SessionConfig;
use short_circuit_sqllogictests::{Excuse, Excuses, Session, slt};

fn config(batch_size: usize, partitions: usize, mode: Mode, reorder: Reorder) -> SessionConfig {
    let mut options = ShortCircuitOptions::default();
    (options.mode, options.reorder) = (mode, reorder);
    SessionConfig::new()
        .with_batch_size(batch_size)
        .with_target_partitions(partitions)
        .with_option_extension(options)
}

async fn run_folder(folder: &str, configs: &[SessionConfig]) {
    let (mut failures, excuses) = (Vec::new(), Excuses::default());
    for file in slt::files(folder) {
        let script = std::fs::read_to_string(&file).unwrap();
        for config in configs {
            let (rows, partitions) = (config.batch_size(), config.target_partitions());
            let session = || Session::with_config(config.clone()).counting_in(&excuses);
            let found = slt::failures(session, &file.to_string_lossy(), &script).await;
            failures.extend(
                found.iter().map(|failure| {
                    format!("batches of {rows}, {partitions} partitions: {failure}")
                }),
            );
        }
    }
    excuses.report(&format!("the files in {folder}"));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

async fn results_hold(mode: Mode, reorder: Reorder) {
    let layouts = [(8192, 1), (8192, 4), (3, 1), (3, 4)];
    run_folder(
        "results",
        &layouts.map(|(rows, partitions)| config(rows, partitions, mode, reorder)),
    )
    .await;
}

#[tokio::test]
async fn results_hold_as_written() {
    results_hold(Mode::Enable, Reorder::Off).await;
}

#[tokio::test]
async fn results_hold_in_static_order() {
    results_hold(Mode::Enable, Reorder::Static).await;
}

#[tokio::test]
async fn results_hold_in_learned_order() {
    results_hold(Mode::Enable, Reorder::Adaptive).await;
}

#[tokio::test]
async fn results_hold_in_speculative_order_with_everything_masked() {
    results_hold(Mode::ForceEnable, Reorder::Speculative).await;
}

#[tokio::test]
async fn plans_and_settings_read_as_documented() {
    run_folder("plans", &[config(8192, 1, Mode::Enable, Reorder::Adaptive)]).await;
}

#[tokio::test]
async fn the_examples_in_the_contract_run() {
    let page = include_str!("../../../docs/contract.md");
    let blocks: Vec<&str> =
        page.split("```slt\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(blocks.len() >= 4, "the page has lost its examples");
    let excuses = Excuses::default();
    let session = || Session::with_config(SessionConfig::new()).counting_in(&excuses);
    let failures = slt::failures(session, "docs/contract.md", &blocks.join("\n")).await;
    excuses.report("the contract's examples");
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_excuse_is_a_passage_of_the_docs() {
    let paid_calls = include_str!("../../../docs/paid-calls.md").split_once("## Limits").unwrap().1;
    let docs = [include_str!("../../../docs/contract.md"), paid_calls].concat();
    let docs = Vec::from_iter(docs.split_whitespace()).join(" ");
    for excuse in Excuse::ALL {
        assert!(docs.contains(excuse.passage()), "{excuse:?}");
    }
}
