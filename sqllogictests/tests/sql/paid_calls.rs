//! What is spared a function that is async or has a price: repeats, partners, and rows past a LIMIT.

use std::sync::Arc;

use futures::StreamExt;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use crate::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use crate::datafusion::prelude::{SessionConfig, SessionContext};
use crate::{assert_has, assert_lacks, ids, with_ids};

/// Two ways in which `paid`, which passes the even numbers, can be paid.
async fn either_kind(rows: i64) -> [(Session, Spy); 2] {
    let (with_async, with_price) = (with_ids(rows).await, with_ids(rows).await);
    let spy = || Spy::new("paid", |id| id % 2 == 0);
    let spies = (spy().register_async(&with_async.ctx), spy().register(&with_price.ctx));
    with_price.run("SET short_circuit.function.paid = 'cost=20ms'").await;
    [(with_async, spies.0), (with_price, spies.1)]
}

async fn in_small_batches(session: &Session, partitions: usize) {
    session.run("SET datafusion.execution.batch_size = 100").await;
    session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
}

#[tokio::test]
async fn each_value_is_called_once_across_batches_partitions_and_operators() {
    for (session, paid) in either_kind(2000).await {
        for partitions in [1, 4] {
            in_small_batches(&session, partitions).await;
            for (sql, count) in [
                ("SELECT count(*) FROM t WHERE paid(id % 250)", "1000"),
                ("SELECT count(*) FILTER (WHERE paid(id % 250)) FROM t", "1000"),
                ("SELECT count(*) FROM t WHERE paid(id % 250) AND paid(id / 8)", "500"),
                ("SELECT count(*) FROM t GROUP BY paid(id % 250) LIMIT 1", "1000"),
                (
                    "SELECT count(*) FROM (SELECT id FROM t WHERE paid(id % 250)
                     UNION ALL SELECT id FROM t WHERE NOT paid(id / 8))",
                    "2000",
                ),
            ] {
                assert_eq!(session.rows(sql).await, [count], "{sql}");
                assert_eq!(paid.take_seen(), ids(250, |_| true), "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn without_the_cache_each_value_is_called_once_a_batch() {
    for (session, paid) in either_kind(1000).await {
        in_small_batches(&session, 1).await;
        session.run("SET short_circuit.cache_size = 0").await;
        assert_eq!(session.rows("SELECT count(*) FROM t WHERE paid(id % 4)").await, ["500"]);
        assert_eq!(paid.take_calls(), vec![vec![0, 1, 2, 3]; 10]);
    }
}

#[tokio::test]
async fn the_cache_gives_up_where_values_do_not_repeat() {
    let [(session, paid), _] = either_kind(150_000).await;
    session.rows("SELECT count(*) FROM t WHERE paid(id % 140000)").await;
    assert_eq!(paid.take_seen().len(), 150_000);
    session.rows("SELECT count(*) FROM t WHERE paid(id % 50000)").await;
    assert_eq!(paid.take_seen().len(), 50_000);
}

#[tokio::test]
async fn the_cache_takes_a_small_share_of_the_pool_and_gives_it_back() {
    const LIMIT: usize = 1 << 20;
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(LIMIT));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool)).build_arc().unwrap();
    let config = SessionConfig::new().with_target_partitions(1).with_batch_size(100);
    let ctx = SessionContext::new_with_config_rt(config, runtime);
    datafusion_short_circuit::register(&ctx).unwrap();
    let paid = Spy::new("paid", |_| true).register_async(&ctx);

    let query = ctx.sql("SELECT paid(value) FROM range(20000)").await.unwrap();
    let (mut stream, mut most) = (query.execute_stream().await.unwrap(), 0);
    for _ in 0..100 {
        stream.next().await.unwrap().unwrap();
        most = most.max(pool.reserved());
    }
    assert!((LIMIT / 20..=LIMIT / 10).contains(&most), "{most}");
    drop(stream);
    assert_eq!((pool.reserved(), paid.take_seen().len()), (0, 10_000));
}

#[tokio::test]
async fn a_failed_call_is_not_cached() {
    let session = with_ids(200).await;
    in_small_batches(&session, 1).await;
    let has_failed = std::sync::Once::new();
    let flaky = Spy::failing("flaky", move |_| {
        let answer = has_failed.is_completed().then_some(true);
        has_failed.call_once(|| ());
        answer
    });
    let flaky = flaky.register_async(&session.ctx);
    Spy::new("is_in_first_batch", |id| id < 100).register(&session.ctx);
    session.run("SET short_circuit.function.is_in_first_batch = 'harmless, cost=1h'").await;
    let sql = "SELECT count(*) FROM t WHERE flaky(id % 2) OR is_in_first_batch(id)";
    assert_eq!(session.rows(sql).await, ["200"]);
    assert_eq!(flaky.take_calls(), [[0, 1], [0, 1]]);
}

#[tokio::test]
async fn a_join_that_drops_rows_goes_first_and_one_that_multiplies_them_adds_no_call() {
    for (session, paid) in either_kind(1000).await {
        session.run("CREATE TABLE u AS SELECT value % 20 AS k, value AS n FROM range(600)").await;
        for partitions in [1, 4] {
            in_small_batches(&session, partitions).await;
            for (sql, count) in [
                ("SELECT count(*) FROM t JOIN u ON id = k WHERE paid(id)", "300"),
                ("SELECT count(*) FROM t JOIN u ON paid(id) AND id = k", "300"),
                ("SELECT count(*) FROM u, t WHERE paid(id) AND id = k", "300"),
                ("SELECT count(*) FROM u LEFT JOIN t ON id = k WHERE paid(id)", "300"),
                ("SELECT count(*) FROM t WHERE paid(id) AND id IN (SELECT k FROM u)", "10"),
                (
                    "SELECT count(*) FROM t WHERE paid(id) AND EXISTS (SELECT 1 FROM u WHERE k = id)",
                    "10",
                ),
                (
                    "SELECT count(*) FROM t JOIN u a ON id = a.n JOIN u b ON id = b.k WHERE paid(id)",
                    "300",
                ),
            ] {
                assert_eq!(session.rows(sql).await, [count], "{sql}");
                assert_eq!(paid.take_seen(), ids(20, |_| true), "{sql}");
            }
        }
    }
}

/// DataFusion cannot make an async call in a join, but it pushes these out of one.
#[tokio::test]
async fn a_call_on_one_table_runs_in_any_join_and_subquery() {
    let stock = Session::stock();
    Spy::new("paid", |id| id % 2 == 0).register(&stock.ctx);
    let tables = "CREATE TABLE u AS SELECT value % 20 AS k, value AS n FROM range(60)";
    stock.run(&format!("CREATE TABLE t AS SELECT value AS id FROM range(100);\n{tables}")).await;
    for (session, paid) in either_kind(100).await {
        session.run(tables).await;
        for sql in [
            "SELECT count(id) FROM u LEFT JOIN t ON id = k AND paid(id)",
            "SELECT count(id) FROM u LEFT JOIN t ON id = k AND id > 4 AND paid(id)",
            "SELECT count(id) FROM u LEFT JOIN t ON id = k AND n > 4 AND paid(id)",
            "SELECT count(id) FROM t RIGHT JOIN u ON paid(id) AND id < k",
            "SELECT count(*) FROM u LEFT ANTI JOIN t ON id = k AND paid(id)",
            "SELECT count(*) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE id = k AND paid(id))",
            "SELECT count(*) FROM u WHERE n > 9 AND NOT EXISTS (SELECT 1 FROM t WHERE id = k AND paid(id))",
            "SELECT count(*) FROM u WHERE n = 3 OR EXISTS (SELECT 1 FROM t WHERE id = k AND paid(id))",
            "SELECT count(*) FROM u WHERE k NOT IN (SELECT id FROM t WHERE paid(id))",
            "SELECT count(*) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE id = k AND paid(n))",
            "SELECT count(n) FROM t LEFT JOIN u ON id = k AND paid(id)",
            "SELECT count(n), count(id) FROM t FULL JOIN u ON id = k AND id > 4 AND paid(id)",
            "SELECT count(n) FROM t LEFT JOIN u ON id > 4 AND paid(id) = (k > 9)",
            "SELECT count(*) FROM t JOIN u ON paid(id) = (k > 9) AND 100 / (id + 1) > 4",
            "SELECT count(*) FROM u WHERE n > (SELECT max(id) FROM t WHERE paid(id) AND id = k)",
            "SELECT count(*) FROM t JOIN u ON id = k WHERE paid(id) AND 100 / (n + 1) > id",
            "SELECT count(*) FROM t JOIN u ON paid(id) AND 100 / (id + 1) = n",
            "SELECT count(*) FROM t JOIN u ON id = k WHERE (paid(id) AND n < 9) OR (id > 5 AND n > 50)",
            "SELECT count(*) FROM t JOIN u ON id = k WHERE paid(id + k)",
        ] {
            assert_eq!(session.rows(sql).await, stock.rows(sql).await, "{sql}");
            let seen = paid.take_seen();
            assert!(seen.is_sorted_by(|a, b| a < b), "{sql}\n{seen:?}");
        }
    }
}

#[tokio::test]
async fn a_limit_stops_the_calls() {
    for (session, paid) in either_kind(50_000).await {
        for partitions in [1, 4] {
            session
                .run(&format!("SET datafusion.execution.target_partitions = {partitions}"))
                .await;
            for sql in [
                "SELECT id FROM t WHERE paid(id) LIMIT 10",
                "SELECT id + 1, md5(CAST(id AS VARCHAR)) FROM t WHERE id % 3 = 0 AND paid(id) LIMIT 10",
                "SELECT id FROM t WHERE paid(id) AND 9 / (id + 1) < 10 LIMIT 10 OFFSET 5",
                "SELECT id FROM (SELECT id, paid(id) AS p FROM t) WHERE p LIMIT 10",
                "SELECT a.id FROM t a JOIN t b ON a.id = b.id WHERE paid(a.id) LIMIT 10",
                "SELECT id FROM t GROUP BY id HAVING paid(max(id)) LIMIT 10",
                "SELECT id FROM t WHERE paid(id) UNION ALL SELECT id FROM t WHERE false LIMIT 10",
            ] {
                assert_eq!(session.rows(sql).await.len(), 10, "{sql}");
                let calls = paid.take_seen().len();
                assert!(calls <= 64 * partitions, "{calls} calls for {sql}");
            }
        }
    }
}

#[tokio::test]
async fn steps_under_a_limit_grow() {
    let [(session, paid), _] = either_kind(50_000).await;
    assert!(session.rows("SELECT id FROM t WHERE paid(2 * id + 1) LIMIT 1").await.is_empty());
    assert!(paid.take_calls().len() <= 17);
}

#[tokio::test]
async fn a_select_list_is_called_for_the_rows_that_are_returned() {
    for (session, paid) in either_kind(20_000).await {
        for partitions in [1, 4] {
            session
                .run(&format!("SET datafusion.execution.target_partitions = {partitions}"))
                .await;
            for sql in [
                "SELECT paid(id) FROM t ORDER BY id DESC LIMIT 10",
                "SELECT id, NOT paid(id) FROM t WHERE id % 3 = 0 ORDER BY -id LIMIT 10 OFFSET 500",
                "SELECT paid(id) FROM t LIMIT 10 OFFSET 9000",
                "SELECT paid(id), count(*) FROM t GROUP BY id ORDER BY 2, id LIMIT 10",
                "SELECT * FROM (SELECT id, paid(id) FROM t) ORDER BY id % 7, id LIMIT 10",
            ] {
                assert_eq!(session.rows(sql).await.len(), 10, "{sql}");
                assert_eq!(paid.take_seen().len(), 10, "{sql}");
            }
        }
    }
}

/// The rows that `dear` and `bargain` are given. The first passes 1 in 2, the second 1 in 10.
async fn calls_under(hints: [&str; 2], condition: &str) -> [usize; 2] {
    let session = with_ids(10_000).await;
    let dear = Spy::new("dear", |id| id / 10 % 2 == 0).register_async(&session.ctx);
    let bargain = Spy::new("bargain", |id| id % 10 == 0).register_async(&session.ctx);
    for (name, hint) in ["dear", "bargain"].into_iter().zip(hints) {
        session.run(&format!("SET short_circuit.function.{name} = '{hint}'")).await;
    }
    let sql = format!("SELECT count(*) FROM t WHERE {condition}");
    assert_eq!(session.rows(&sql).await, ["500"]);
    [dear, bargain].map(|spy| {
        let seen = spy.take_seen();
        assert!(seen.is_sorted_by(|a, b| a < b), "a row was paid for twice");
        seen.len()
    })
}

#[tokio::test]
async fn declared_calls_go_by_price_and_others_stay_in_place() {
    let (dear, worst_first) = ("harmless, cost=200ms", "dear(id) AND bargain(id)");
    for declared in ["harmless, cost=2ms", "cannot_fail, cost = 2 ms", "HARMLESS, COST=2MS"] {
        assert_eq!(calls_under([dear, declared], worst_first).await, [1000, 10_000]);
    }
    for pinned in ["", "cost=2ms", "harmless", "pinned, cost=2ms"] {
        assert_eq!(calls_under([dear, pinned], worst_first).await, [10_000, 5000], "{pinned}");
    }
}

#[tokio::test]
async fn at_one_price_the_call_that_decides_more_moves_ahead() {
    let hints = ["harmless, cost=20ms"; 2];
    let [dear, bargain] = calls_under(hints, "dear(id) AND bargain(id)").await;
    assert!(dear + bargain < 11_200, "{dear} and {bargain}");
    // No call is made just to learn, so the best order costs what it must.
    assert_eq!(calls_under(hints, "bargain(id) AND dear(id)").await, [1000, 10_000]);
}

#[tokio::test]
async fn a_partner_or_a_correlation_guards_an_async_call() {
    let session = with_ids(100).await;
    session.run("CREATE TABLE u AS SELECT value AS k FROM range(1, 21)").await;
    let remote =
        Spy::failing("remote", |id| (id > 0).then_some(id % 2 == 0)).register_async(&session.ctx);
    for sql in [
        "SELECT count(id) FROM u LEFT JOIN t ON remote(id) AND id = k",
        "SELECT count(*) FROM u LEFT ANTI JOIN t ON id = k AND remote(id)",
        "SELECT count(*) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE remote(id) AND id = k)",
        "SELECT count(*) FROM u WHERE k = (SELECT max(id) FROM t WHERE id = k AND remote(id))",
        "SELECT count(k) FROM t LEFT JOIN u ON id BETWEEN 1 AND 20 AND remote(id) = (k = 1) AND id = k + 1",
    ] {
        assert_eq!(session.rows(sql).await, ["10"], "{sql}");
        assert_eq!(remote.take_seen(), ids(21, |id| id > 0), "{sql}");
    }
}

#[tokio::test]
async fn a_paid_guard_of_a_key_judges_only_the_rows_on_which_that_fails() {
    for (session, paid) in either_kind(100).await {
        session.run("CREATE TABLE u AS VALUES (50)").await;
        let join = |key| format!("SELECT id FROM t JOIN u ON paid(id) AND {key} = column1");
        assert_eq!(session.rows(&join("50 / (id - 1)")).await, ["2"]);
        assert_eq!(paid.take_seen(), [1, 2]);
        let error = session.try_rows(&join("100 / id")).await.unwrap_err();
        assert_has(&error.to_string(), "Divide by zero");
    }
}

#[tokio::test]
async fn a_key_in_an_or_is_found_as_early_as_on_stock() {
    for (session, _) in either_kind(100).await {
        session.run("CREATE TABLE pair AS SELECT id, id % 7 AS other FROM t").await;
        for sql in [
            "SELECT a.id FROM t a JOIN t b ON paid(a.id + b.id)
               AND (a.id <> 0 AND a.id = b.id OR a.id = b.id AND a.id <> 0) WHERE b.id NOT IN (SELECT id FROM t)",
            "SELECT a.id FROM t a, t b, t c WHERE (a.id = b.id AND b.id > 5 OR a.id = b.id AND a.id < 2)
               AND b.id <> 0 AND paid(b.id) AND a.id = c.id + 1",
            "SELECT a.id FROM pair a JOIN t b ON (1 = 0 OR a.other = b.id) AND paid(b.id + a.id) AND b.id = a.id
               WHERE b.id = 4",
            "SELECT a.id FROM pair a JOIN pair b ON paid(a.id)
               AND (a.other = b.id AND 10 / (b.other + 1) > 2 OR a.other = b.id AND a.id <> b.other)
               JOIN t c ON c.id = a.id WHERE b.id <> 0",
        ] {
            assert_eq!(session.plan_faults(sql).await, [""; 0], "{sql}");
        }
    }
}

#[tokio::test]
async fn an_or_that_its_neighbour_implies_makes_no_call_and_no_join() {
    for (session, paid) in either_kind(100).await {
        let or = "(id < 3 OR paid(id) IN (SELECT id > 5 FROM t))";
        for condition in [format!("{or} AND id < 3"), format!("id < 3 AND {or}")] {
            let sql = format!("SELECT count(*) FROM t WHERE {condition}");
            assert_lacks(&session.explain(&sql).await, "Join");
            assert_eq!(session.rows(&sql).await, ["3"]);
            assert_eq!(paid.take_seen(), [0; 0]);
        }
    }
}

#[tokio::test]
async fn a_paid_key_that_is_common_to_an_or_stays_a_key() {
    for (session, paid) in either_kind(100).await {
        session.run("CREATE TABLE u AS VALUES (true, 10), (false, 95)").await;
        let sql = "SELECT count(*) FROM t JOIN u
                   ON (id < column2 AND paid(id) = column1) OR (paid(id) = column1 AND id = 98)";
        assert_has(&session.explain(sql).await, "HashJoinExec");
        assert_eq!(session.rows(sql).await, ["53"]);
        assert_eq!(paid.take_seen(), ids(100, |_| true));
    }
}
