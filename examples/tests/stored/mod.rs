//! The plans in `format_2`. No code here writes them, since they have to stay as they are.
//!
//! `NAME.txt` holds a query and, below `----`, its rows or its error. Beside it are its logical plan
//! and its physical one, written by our codec alone and by ours inside a composed codec.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::logical_plan_from_bytes;
use datafusion_proto::physical_plan::ComposedPhysicalExtensionCodec;
use datafusion_short_circuit::{ShortCircuitCodec, fuse_filters};

use crate::{decode, extended};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_2")
}

fn files(extension: &str) -> Vec<PathBuf> {
    let paths = folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// The plans read `stored://plans/t.parquet`.
fn receiver() -> SessionContext {
    let (ctx, url) = (extended(), ObjectStoreUrl::parse("stored://plans").unwrap());
    let store = LocalFileSystem::new_with_prefix(folder()).unwrap();
    ctx.register_object_store(url.as_ref(), Arc::new(store));
    ctx
}

async fn outcome(plan: Arc<dyn ExecutionPlan>, ctx: &SessionContext) -> String {
    match collect(plan, ctx.task_ctx()).await {
        Ok(batches) => pretty_format_batches(&batches).unwrap().to_string(),
        Err(error) => error.find_root().strip_backtrace(),
    }
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn the_plans_of_format_2_give_their_rows() {
    let ours = ShortCircuitCodec::default();
    let composed = ComposedPhysicalExtensionCodec::new(vec![Arc::new(ours.clone())]);
    let cases = files("txt");
    assert_eq!(cases.len(), 28);
    for case in cases {
        let (ctx, text) = (receiver(), fs::read_to_string(&case).unwrap());
        let (sql, expected) = text.split_once("\n----\n").unwrap();
        let bytes = |kind: &str| fs::read(case.with_extension(format!("{kind}.pb"))).unwrap();
        let (state, task) = (ctx.state(), ctx.task_ctx());

        let logical = logical_plan_from_bytes(&bytes("logical"), &task).unwrap();
        let mut plans = vec![("logical", state.create_physical_plan(&logical).await.unwrap())];
        for (kind, codec) in [("physical", &ours as _), ("composed", &composed as _)] {
            let opened = || decode(&bytes(kind), &task, codec).unwrap();
            plans.push((kind, opened()));
            plans.push((kind, fuse_filters(opened(), state.config_options()).unwrap()));
        }
        for (kind, plan) in plans {
            let actual = outcome(plan, &ctx).await;
            assert_eq!(sorted_lines(&actual), sorted_lines(expected), "the {kind} plan of {sql}");
        }
    }
}

#[test]
fn the_plans_of_format_2_hold_all_that_it_can() {
    let stored: Vec<u8> = files("pb").iter().flat_map(|path| fs::read(path).unwrap()).collect();
    let holds = |part: &[u8]| stored.windows(part.len()).any(|window| window == part);
    let functions = "held maybe or_null verdict try attempt coalesce values_in_use not_null after \
                     late stay key_check";
    for name in functions.split(' ') {
        assert!(holds(format!("short_circuit_{name}").as_bytes()), "{name}");
    }
    // Kind 3 is in format 1 alone.
    for kind in [1, 2, 4, 5, 6] {
        assert!(holds(&[b"\0short_circuit\x01".as_slice(), &[kind]].concat()), "kind {kind}");
    }
}
