//! What grows with the rules is reserved from DataFusion's pool, and given back.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use short_circuit_sqllogictests::Session;

use crate::datafusion::common::{DataFusionError, Result};
use crate::datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryLimit, MemoryPool, MemoryReservation,
};
use crate::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use crate::datafusion::prelude::{SessionConfig, SessionContext};

#[derive(Debug)]
struct Pool {
    limited: GreedyMemoryPool,
    peak: AtomicUsize,
}

impl Display for Pool {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.limited.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.limited.name()
    }
    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.limited.grow(reservation, bytes);
    }
    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.limited.shrink(reservation, bytes);
    }
    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.limited.try_grow(reservation, bytes)?;
        if reservation.consumer().name() == "ShortCircuit" {
            self.peak.fetch_max(self.reserved(), Relaxed);
        }
        Ok(())
    }
    fn reserved(&self) -> usize {
        self.limited.reserved()
    }
    fn memory_limit(&self) -> MemoryLimit {
        self.limited.memory_limit()
    }
}

/// The answer to `sql` under a pool of `limit` bytes, and the most that it held after a grant to us.
async fn under(limit: usize, rows: usize, sql: &str) -> (Result<Vec<String>>, usize) {
    let pool = Arc::new(Pool { limited: GreedyMemoryPool::new(limit), peak: AtomicUsize::new(0) });
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool) as _).build_arc().unwrap();
    let config = SessionConfig::new().with_target_partitions(1).with_batch_size(rows);
    let session = Session::of(SessionContext::new_with_config_rt(config, runtime));
    datafusion_short_circuit::register(&session.ctx).unwrap();
    session
        .run(&format!("CREATE TABLE t AS SELECT CAST(value AS VARCHAR) AS s FROM range({rows})"))
        .await;
    let answer = session.try_rows(sql).await;
    assert_eq!(pool.reserved(), 0);
    (answer, pool.peak.load(Relaxed))
}

fn any_of(count: usize, term: &str) -> String {
    let terms = Vec::from_iter((0..count).map(|n| term.replace('#', &n.to_string())));
    format!("SELECT count(*) FROM t WHERE {}", terms.join(" OR "))
}

#[tokio::test]
async fn shared_values_take_slices_that_fit_the_pool() {
    let sql = any_of(30, "length(s) * 100 + # BETWEEN 229 AND 250");
    let (answer, wanted) = under(1 << 30, 16_384, &sql).await;
    assert_eq!(answer.unwrap(), ["90"]);
    assert!(wanted > 8 << 20, "{wanted}");
    for limit in [4 << 20, 100 << 10] {
        assert_eq!(under(limit, 16_384, &sql).await.0.unwrap(), ["90"]);
    }
}

#[tokio::test]
async fn what_does_not_fit_in_the_smallest_slice_is_the_pools_own_error() {
    let sql = any_of(
        30,
        "repeat(s, 200 + #) BETWEEN 'a' AND 'b' OR repeat(s, 200 + #) BETWEEN 'c' AND 'd'",
    );
    assert_eq!(under(1 << 30, 2048, &sql).await.0.unwrap(), ["0"]);
    let error = under(100 << 10, 2048, &sql).await.0.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
}

/// Joins 16 MB of rows to a few, one of which has no number in its `s`.
async fn merge_joined_under(limit: usize, condition: &str) -> Result<Vec<String>> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc().unwrap();
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(512)
        .with_sort_spill_reservation_bytes(64 << 10)
        .set_bool("datafusion.optimizer.prefer_hash_join", false);
    let session = Session::of(SessionContext::new_with_config_rt(config, runtime));
    datafusion_short_circuit::register(&session.ctx).unwrap();
    let sql = format!(
        "SELECT count(*), min(length(a.wide)) FROM \
         (SELECT value, CAST(value AS VARCHAR) AS s, lpad('', 400, CAST(value AS VARCHAR)) AS wide FROM range(40000)) a \
         JOIN (SELECT value, CASE value WHEN 7 THEN 'n/a' ELSE CAST(value AS VARCHAR) END AS s FROM range(100)) b ON {condition}"
    );
    assert!(session.explain(&sql).await.contains("SortMergeJoinExec"));
    session.try_rows(&sql).await
}

#[tokio::test]
async fn a_merge_join_on_a_key_that_can_fail_spills_what_the_pool_has_no_room_for() {
    let clean = merge_joined_under(8 << 20, "CAST(a.s AS BIGINT) = b.value").await;
    assert_eq!(clean.unwrap(), ["100 400"]);
}

#[tokio::test]
async fn a_key_that_has_failed_is_judged_against_the_rows_that_were_spilled() {
    let key = "a.value = CAST(b.s AS BIGINT)";
    let guarded =
        merge_joined_under(32 << 20, &format!("{key} AND a.value + b.value * 40000 < 280000"))
            .await;
    assert_eq!(guarded.unwrap(), ["7 400"]);
    let error = merge_joined_under(32 << 20, key).await.unwrap_err();
    assert!(error.to_string().contains("Cannot cast string 'n/a'"), "{error}");
    let error = merge_joined_under(8 << 20, key).await.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
}

#[tokio::test]
async fn compiled_patterns_are_kept_only_where_there_is_room() {
    let sql = any_of(30, "s ~ '^[0-9]#[0-9]$'");
    let (answer, wanted) = under(1 << 30, 1000, &sql).await;
    assert_eq!(answer.unwrap(), ["900"]);
    assert!(wanted > 100 << 10, "{wanted}");
    let (answer, granted) = under(10 << 10, 1000, &sql).await;
    assert_eq!((answer.unwrap(), granted), (vec!["900".to_owned()], 0));
}
