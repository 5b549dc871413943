//! The learned order, under a simulated clock.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use datafusion_short_circuit::ShortCircuitOptions;
use short_circuit_sqllogictests::{Session, SimulatedClock, Spy};

use crate::{assert_has, ids, with_ids};

const BATCH: i64 = 8192;
const BATCHES: i64 = 120;

/// One of 100 values, independent of those for other `die`s.
fn roll(id: i64, die: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((id, die)) % 100
}

struct Bench {
    session: Session,
    clock: SimulatedClock,
}

impl Bench {
    async fn new() -> Self {
        let session = with_ids(BATCH * BATCHES).await;
        Self { clock: SimulatedClock::install(&session.ctx), session }
    }

    /// Registers and declares a function that takes this many nanoseconds per call and per row.
    async fn add(
        &self,
        name: &str,
        (per_call, per_row): (u64, u64),
        test: impl Fn(i64) -> bool + Send + Sync + 'static,
    ) -> Spy {
        self.session.run(&format!("SET short_circuit.function.{name} = 'cannot_fail'")).await;
        Spy::new(name, test).costing(&self.clock, per_call, per_row).register(&self.session.ctx)
    }

    /// The simulated time of the AND of the functions whose one-letter names are in `order`.
    async fn time(&self, order: &str, reorder: &str) -> f64 {
        let calls: Vec<String> = order.chars().map(|name| format!("{name}(id)")).collect();
        let start = self.clock.nanos();
        let sql = format!(
            "SET short_circuit.reorder = '{reorder}';\nSELECT count(*) FROM t WHERE {}",
            calls.join(" AND ")
        );
        self.session.run(&sql).await;
        (self.clock.nanos() - start) as f64
    }

    async fn assert_learns(&self, written: &str, best: &str) {
        let floor = self.time(best, "off").await;
        let learned = self.time(written, "adaptive").await;
        assert!(learned < 1.1 * floor, "{written}: {} times the best order", learned / floor);
        assert!(
            written == best || self.time(written, "off").await > 1.3 * floor,
            "{written} was good to begin with"
        );
    }
}

#[tokio::test]
async fn a_bad_order_is_corrected() {
    let bench = Bench::new().await;
    bench.add("a", (0, 100), |id| roll(id, 0) < 90).await;
    bench.add("b", (0, 40), |id| roll(id, 1) < 50).await;
    bench.add("c", (0, 20), |id| roll(id, 2) < 10).await;
    bench.assert_learns("abc", "cba").await;
    bench.assert_learns("cba", "cba").await;
}

#[tokio::test]
async fn an_argument_that_no_row_reaches_gets_a_look() {
    let bench = Bench::new().await;
    bench.add("a", (0, 40), |_| false).await;
    bench.add("b", (0, 15), |id| roll(id, 1) < 1).await;
    bench.assert_learns("ab", "ba").await;
}

#[tokio::test]
async fn correlation_does_not_fool_it() {
    let bench = Bench::new().await;
    // Alone, `b` is the best. Behind `a` it decides hardly anything, and `a` behind it nothing.
    bench.add("a", (0, 50), |id| roll(id, 0) < 32).await;
    bench.add("b", (0, 10), |id| roll(id, 0) < 30).await;
    bench.add("c", (0, 60), |id| roll(id, 1) < 10).await;
    bench.assert_learns("acb", "bca").await;
}

#[tokio::test]
async fn a_fixed_cost_does_not_fool_it() {
    let bench = Bench::new().await;
    // On the few rows behind `a`, `b` seems to take a microsecond for each.
    bench.add("a", (0, 30), |id| roll(id, 0) < 1 && roll(id, 2) < 40).await;
    bench.add("b", (40_000, 3), |id| roll(id, 1) < 5).await;
    bench.assert_learns("ab", "ba").await;
    // Behind this `a`, samples are all that `b` ever sees.
    bench.add("a", (0, 30), |_| false).await;
    bench.assert_learns("ab", "ba").await;
}

#[tokio::test]
async fn a_drift_is_followed_within_32_batches() {
    let turn = BATCH * 60;
    // In the second case the first argument goes on as before, so only a fresh look can tell.
    for passes_after in [95, 30] {
        let bench = Bench::new().await;
        let a = bench
            .add("a", (0, 50), move |id| roll(id, 0) < if id < turn { 30 } else { passes_after })
            .await;
        let b =
            bench.add("b", (0, 50), move |id| roll(id, 1) < if id < turn { 95 } else { 1 }).await;
        bench.time("ba", "adaptive").await;

        let leads = |spy: &Spy| -> Vec<i64> {
            spy.take_calls()
                .iter()
                .filter(|rows| rows.len() as i64 == BATCH)
                .map(|rows| rows[0] / BATCH)
                .collect()
        };
        let (a_leads, b_leads) = (leads(&a), leads(&b));
        assert!((1..60).all(|batch| a_leads.contains(&batch)), "{a_leads:?}");
        assert!((60 + 32..BATCHES).all(|batch| b_leads.contains(&batch)), "{b_leads:?}");
    }
}

#[tokio::test]
async fn equals_do_not_swap_and_a_stable_order_is_probed_ever_less() {
    let bench = Bench::new().await;
    bench.add("a", (0, 50), |id| roll(id, 0) < 10).await;
    let b = bench.add("b", (0, 50), |id| roll(id, 1) < 10).await;
    bench.time("ab", "adaptive").await;
    let calls = b.take_calls();
    assert!(calls.iter().all(|rows| (rows.len() as i64) < BATCH));
    let probes = calls.iter().filter(|rows| rows.iter().any(|&id| roll(id, 0) >= 10)).count();
    assert!((3..15).contains(&probes), "{probes} probes");
}

#[tokio::test]
async fn partitions_learn_from_each_other() {
    let bench = Bench::new().await;
    let slow = bench.add("a", (0, 100), |_| true).await;
    bench.add("b", (0, 100), |id| roll(id, 1) < 20).await;
    bench.session.run("SET datafusion.execution.target_partitions = 12").await;
    bench.time("ab", "adaptive").await;
    let calls = slow.take_calls();
    assert!(calls.iter().all(|rows| (rows.len() as i64) < BATCH / 2));
    // One slow start of two steps serves them all.
    assert_eq!(calls.len() as i64, BATCHES + 2);
}

#[tokio::test]
async fn a_failure_keeps_the_learned_order_of_the_others() {
    let bench = Bench::new().await;
    let slow = bench.add("a", (0, 100), |_| true).await;
    bench.add("b", (0, 10), |id| id % 100 == 7).await;
    let sql = "SELECT count(*) FROM t WHERE 1000 / (id % 100) >= 0 AND a(id) AND b(id)";
    assert_eq!(bench.session.rows(sql).await, ["9831"]);
    assert!((slow.take_seen().len() as i64) < BATCH * BATCHES / 20);
}

#[tokio::test]
async fn only_the_speculative_level_reorders_undeclared_functions() {
    let bench = Bench::new().await;
    Spy::new("a", |_| true).costing(&bench.clock, 0, 100).register(&bench.session.ctx);
    Spy::new("b", |id| roll(id, 1) < 5).costing(&bench.clock, 0, 10).register(&bench.session.ctx);
    let as_written = bench.time("ab", "off").await;
    assert_eq!(bench.time("ab", "adaptive").await, as_written);
    assert!(bench.time("ab", "speculative").await < as_written / 5.0);
    bench.session.run("SET short_circuit.function.b = 'pinned'").await;
    assert_eq!(bench.time("ab", "speculative").await, as_written);
}

#[tokio::test]
async fn a_selectivity_hint_orders_the_first_batch() {
    // Too few rows for a slow start.
    let session = with_ids(200).await;
    let a = Spy::new("a", |_| true).register(&session.ctx);
    Spy::new("b", |id| id < 10).register(&session.ctx);
    session.run("SET short_circuit.function.a = 'cannot_fail'").await;
    for (hint, rows) in
        [("cannot_fail", 200), ("cannot_fail, selectivity=0.01", 10), ("selectivity=0.01", 200)]
    {
        session
            .run(&format!(
                "SET short_circuit.function.b = '{hint}';\nSELECT id FROM t WHERE a(id) AND b(id)"
            ))
            .await;
        assert_eq!(a.take_seen(), ids(rows, |_| true), "{hint}");
    }
}

#[tokio::test]
async fn column_statistics_order_the_first_batch() {
    let session = Session::new();
    session.run("COPY (SELECT value AS a, value AS b, 'x' || value AS s FROM range(1000)) TO '{tmp}/t.parquet'").await;
    session.run("CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{tmp}/t.parquet'").await;
    let plan = session.explain("SELECT a FROM p WHERE a < 900 AND b < 10 AND s LIKE '%7%'").await;
    assert_has(&plan, "b < 10 {place=1, kernel=expression}; a < 900 {place=2,");
}

#[tokio::test]
async fn built_ins_are_reordered_within_the_first_batch() {
    let session = with_ids(BATCH).await;
    // Every call takes the same time, so the order rests on the rows decided.
    let (ticks, state) = (AtomicU64::new(0), session.ctx.state_ref());
    let tick = move || Duration::from_micros(ticks.fetch_add(1, Relaxed));
    let mut options = ShortCircuitOptions::default();
    options.set_clock(tick);
    state.write().config_mut().options_mut().extensions.insert(options);

    let sql = "SELECT id, to_hex(nullif(id % 7, 0)) <> 'x' AND to_hex(id % 16) = 'f' FROM t";
    assert_has(&session.analyze(sql).await, "!= x {place=2, evaluated=992,");
    let rows = session.rows(sql).await;
    session.run("SET short_circuit.mode = 'disable'").await;
    assert_eq!(rows, session.rows(sql).await);
}

#[tokio::test]
async fn declared_functions_are_reordered_within_the_first_batch() {
    let bench = Bench::new().await;
    let dear = bench.add("a", (0, 1000), |id| roll(id, 0) < 50).await;
    let quick = bench.add("b", (0, 10), |id| roll(id, 1) < 10).await;
    bench.session.run("SET short_circuit.remember = false").await;
    for calls in ["a(id) AND b(id)", "b(id) AND a(id)"] {
        let sql = format!("SELECT count(*) FROM t WHERE {calls} AND id < 4000");
        let expected = ids(4000, |id| roll(id, 0) < 50 && roll(id, 1) < 10);
        assert_eq!(bench.session.rows(&sql).await, [expected.len().to_string()]);

        let (by_dear, mut by_quick) = (dear.take_seen(), quick.take_seen());
        by_quick.sort_unstable();
        assert_eq!(by_quick, ids(4000, |_| true), "{calls}");
        assert_eq!(by_dear.iter().collect::<HashSet<_>>().len(), by_dear.len(), "{calls}");
        assert!(by_dear.len() <= ids(4000, |id| roll(id, 1) < 10).len() + 128, "{calls}");
    }
}

#[tokio::test]
async fn the_slow_start_finds_rows_that_lie_close_together() {
    for first in (0..1000).step_by(100) {
        let session = with_ids(2000).await;
        let clock = SimulatedClock::install(&session.ctx);
        let dear = Spy::new("a", |_| true).costing(&clock, 0, 1000).register(&session.ctx);
        Spy::new("b", |id| id % 10 == 0).costing(&clock, 0, 10).register(&session.ctx);
        session.run("SET short_circuit.function.a = 'harmless'").await;
        session.run("SET short_circuit.function.b = 'harmless'").await;
        let range = format!("id >= {first} AND id < {first} + 300");
        let sql = format!("SELECT count(*) FROM t WHERE {range} AND a(id) AND b(id)");
        assert_eq!(session.rows(&sql).await, ["30"]);
        let sizes: Vec<usize> = dear.take_calls().iter().map(Vec::len).collect();
        assert!(!sizes.contains(&0) && sizes.iter().sum::<usize>() < 100, "{first}: {sizes:?}");
    }
}

#[tokio::test]
async fn a_function_that_has_clearly_lost_on_the_first_rows_gets_no_more_samples() {
    let bench = Bench::new().await;
    let dear = bench.add("a", (100_000, 20_000), |id| roll(id, 0) < 50).await;
    bench.add("b", (100_000, 400), |id| roll(id, 1) < 3).await;
    bench.time("ab", "adaptive").await;
    let calls = dear.take_calls();
    let samples = calls.iter().filter(|rows| rows.iter().any(|&id| roll(id, 1) >= 3));
    assert_eq!(samples.count(), 1);
}

#[tokio::test]
async fn the_slow_start_changes_no_answer_and_no_error() {
    type Test = fn(i64) -> Option<bool>;
    let cases: [(Test, Test); 4] = [
        (|id| Some(id % 3 > 0), |id| Some(id % 10 == 0)),
        // `a` guards `b`.
        (|id| Some(id % 2 == 0), |id| (id % 2 == 0).then_some(id % 10 == 0)),
        // `b` saves `a`, on a row that is in no sample.
        (|id| (id != 1001).then_some(true), |id| Some(id % 10 == 0)),
        // Each fails on a row that the other decides.
        (|id| (id != 1001).then_some(id != 0), |id| (id != 0).then_some(id % 10 == 0)),
    ];
    for (a, b) in cases {
        let session = with_ids(2000).await;
        let clock = SimulatedClock::install(&session.ctx);
        Spy::failing("a", a).costing(&clock, 0, 1000).register(&session.ctx);
        Spy::failing("b", b).costing(&clock, 0, 10).register(&session.ctx);
        session.run("SET short_circuit.remember = false").await;
        session.run("SET short_circuit.function.a = 'harmless'").await;
        session.run("SET short_circuit.function.b = 'harmless'").await;
        for sql in [
            "SELECT id FROM t WHERE a(id) AND b(id)",
            "SELECT id, a(id) AND b(nullif(id, id - id % 7)) FROM t",
            "SELECT id, NOT a(id) OR NOT b(id) FROM t",
        ] {
            session.run("SET short_circuit.reorder = 'off'").await;
            let as_written = session.try_rows(sql).await.ok();
            session.run("SET short_circuit.reorder = 'adaptive'").await;
            assert_eq!(session.try_rows(sql).await.ok(), as_written, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_quadratic_built_in_sees_no_row_that_an_earlier_argument_has_decided() {
    let session = with_ids(BATCH * 20).await;
    session.run("CREATE TABLE u AS SELECT to_hex(id) AS a, to_hex(id * 7) AS b FROM t").await;
    for costly in ["levenshtein(a, b) < 2", "replace(a, '1', b) = b", "a LIKE b"] {
        // The first argument decides a few rows, and the second nearly all.
        let plan =
            session.analyze(&format!("SELECT a FROM u WHERE length(a) > 3 AND {costly}")).await;
        assert_has(&plan, &format!("evaluated={},", BATCH * 20 - 4096));
    }
}

#[tokio::test]
async fn a_function_that_is_slow_on_rows_that_its_guard_rejects_goes_back_behind_it() {
    let bench = Bench::new().await;
    let is_long = |id: i64| id > BATCH && id % 1000 == 999;
    bench.add("a", (0, 50), move |id| !is_long(id)).await;
    let clock = bench.clock.clone();
    let slow_on_long_rows = move |id| {
        clock.advance(if is_long(id) { 2_000_000 } else { 0 });
        roll(id, 1) < 5
    };
    bench.add("b", (0, 100), slow_on_long_rows).await;
    let (as_written, learned) = (bench.time("ab", "off").await, bench.time("ab", "adaptive").await);
    assert!(learned < 1.5 * as_written, "{} times the written order", learned / as_written);
}
