//! `datafusion-distributed`, with two workers on loopback.

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_distributed::{
    DistributedExt, SessionStateBuilderExt as _, Worker, WorkerPlanRewriteEvent,
    WorkerPlanRewriteEventResponse, WorkerQueryContext, WorkerResolver,
};
use datafusion_short_circuit::{
    FunctionHint, SessionStateBuilderExt as _, ShortCircuitCodec, ShortCircuitOptions, fuse_filters,
};
use short_circuit_sqllogictests::{Session, Spy};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use crate::{GUARDED, assert_same_rows, reference, rows};

fn fuse(event: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
    fuse_filters(event.plan, event.session_config.options())
        .map(WorkerPlanRewriteEventResponse::new)
}

/// What the coordinator and the workers have in common.
fn with_extension(mut builder: SessionStateBuilder, spies: &[Spy]) -> SessionStateBuilder {
    // By this clock every call takes as long as any other.
    thread_local!(static TICKS: Cell<u64> = const { Cell::new(0) });
    let mut options = ShortCircuitOptions::default();
    options.set_clock(|| Duration::from_micros(TICKS.replace(TICKS.get() + 1)));
    options.declare("strict", FunctionHint::new().cannot_fail());
    builder.config().get_or_insert_default().options_mut().extensions.insert(options);
    let functions = spies.iter().map(|spy| spy.function().into());
    builder.scalar_functions().get_or_insert_default().extend(functions);
    builder.with_short_circuit().with_distributed_user_codec(ShortCircuitCodec::default())
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// They stop with the test's runtime.
fn start_worker(spies: Vec<Spy>) -> Url {
    let worker = Worker::from_session_builder(move |query: WorkerQueryContext| {
        let builder = with_extension(query.builder, &spies);
        std::future::ready(Ok::<SessionState, _>(
            builder.with_distributed_worker_plan_rewrite_handler(fuse).build(),
        ))
    });
    let incoming = TcpIncoming::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap()).parse().unwrap();
    tokio::spawn(Server::builder().serve_with_incoming(worker.into_worker_server(), incoming));
    url
}

/// Each worker has its own `lax` and `strict`. The `lax` ones are returned.
async fn cluster(is_ours_first: bool, count: usize) -> (Session, [Spy; 2]) {
    let spies = || vec![Spy::new("lax", |_| true), Spy::new("strict", |id| id % 100 == 1)];
    let of_workers = [spies(), spies()];
    let distributed = |builder: SessionStateBuilder| {
        builder
            .with_distributed_planner()
            .with_distributed_worker_resolver(Workers(
                of_workers.clone().map(start_worker).to_vec(),
            ))
            .with_distributed_file_scan_config_bytes_per_partition(1)
            .unwrap()
    };
    let config = SessionConfig::new().with_target_partitions(2).with_batch_size(500);
    let builder = SessionStateBuilder::new().with_default_features().with_config(config);
    let builder = match is_ours_first {
        true => distributed(with_extension(builder, &spies())),
        false => with_extension(distributed(builder), &spies()),
    };
    let session = Session::of(SessionContext::new_with_state(builder.build()));
    for part in 0..4 {
        let part_rows = format!("SELECT * FROM ({}) WHERE id % 4 = {part}", rows(count));
        session.run(&format!("COPY ({part_rows}) TO '{{tmp}}/t/{part}.parquet'")).await;
    }
    session.run("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{tmp}/t/'").await;
    (session, of_workers.map(|spies| spies[0].clone()))
}

#[tokio::test(flavor = "multi_thread")]
async fn guards_hold_on_the_workers() {
    let reference = reference(600).await;
    for (is_ours_first, pushdown) in [(true, false), (false, true)] {
        let (session, _) = cluster(is_ours_first, 600).await;
        session
            .run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        let plan = session.ctx.sql(GUARDED[1]).await.unwrap().create_physical_plan().await.unwrap();
        assert_eq!(plan.name(), "DistributedExec");
        assert_same_rows(&session, &reference, &GUARDED).await;

        // One bad key, with a partner that its own task may not have.
        for id in [1, 2, 4, 7] {
            let sql = format!(
                "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND CAST(a.s AS INT) = b.id + 0 * b.x
                 WHERE (a.id % 3 = 0 OR a.id = {id}) AND b.x < 9"
            );
            let outcome = format!("{:?}", session.try_rows(&sql).await);
            assert!(outcome.contains("Cannot cast"), "{sql}\n{outcome}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_workers_mask_and_learn() {
    const ROWS: usize = 80_000;
    let (session, lax) = cluster(true, ROWS).await;
    let seen_by_each = async |sql: &str| {
        session.rows(sql).await;
        let seen = lax.each_ref().map(|spy| spy.take_seen().len());
        assert!(seen.iter().all(|&rows| rows > 0), "a worker had nothing to do: {seen:?}");
        seen.iter().sum::<usize>()
    };
    for pushdown in [false, true] {
        session
            .run(&format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        assert_eq!(seen_by_each("SELECT id FROM t WHERE lax(id) AND x < 2").await, ROWS * 2 / 5);
        for sql in [
            "SELECT id FROM t WHERE lax(id) AND strict(id)",
            "SELECT b.id FROM t a LEFT JOIN t b ON a.id = b.id + 5 AND lax(a.id + b.x) AND strict(b.id + a.x)",
        ] {
            let seen = seen_by_each(sql).await;
            assert!(seen < ROWS / 2, "`lax` saw {seen} rows in {sql}");
        }
    }
}
