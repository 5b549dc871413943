//! The extension beside each of its neighbours, with the real crate and in either order of registration.

mod delta;
mod distributed;
mod federation;
#[cfg(feature = "substrait")]
mod substrait;
mod traced;

use short_circuit_sqllogictests::Session;

/// The columns `id`, `x` and `s`. Some `x` are zero, and some `s` are no numbers.
fn rows(count: usize) -> String {
    format!(
        "SELECT value AS id, value % 5 AS x,
                CASE WHEN value % 3 = 0 THEN CAST(value AS VARCHAR) ELSE 'n/a' END AS s
         FROM range({count})"
    )
}

/// Each can fail on some row of `t`, and has a guard against it.
const GUARDED: [&str; 12] = [
    "SELECT id FROM t WHERE x <> 0 AND 10 / x > 4",
    "SELECT id FROM t WHERE x = 0 OR 10 / x > 4",
    "SELECT id FROM t WHERE CAST(s AS INT) > 20 AND s NOT LIKE 'n%'",
    "SELECT id, x > 0 AND 4 / x = 1 AS a, coalesce(nullif(x, 1), 7 / x) AS b FROM t WHERE id < 50",
    "SELECT x, id / x AS q FROM t WHERE x > 0 AND id < 20",
    "SELECT sum(id / x) FILTER (WHERE x > 0) AS q FROM t",
    "SELECT CASE WHEN x > 0 AND 8 / x > 3 THEN 'a' ELSE 'b' END AS k, count(*) FROM t GROUP BY 1",
    "SELECT count(*) FROM t a JOIN t b ON a.id = b.id + 1 WHERE a.x * b.x > 0 AND 9 / a.x > 2",
    "SELECT count(*) FROM t a JOIN t b ON a.id = b.id * 3 WHERE CAST(a.s AS INT) > 20",
    "SELECT count(b.id) FROM t a LEFT JOIN t b ON a.id = b.id + 1 AND a.x > b.x AND 9 / a.x > b.x",
    "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND b.id % 3 = 0 AND CAST(a.s AS INT) = b.id + 0 * b.x",
    "SELECT id FROM t a WHERE x > 0 AND EXISTS (SELECT b.id FROM t b WHERE b.id = a.id AND 4 / a.x > b.x)",
];

/// The extension alone, with `t` in memory.
async fn reference(count: usize) -> Session {
    let session = Session::new();
    session.run(&format!("CREATE TABLE t AS {}", rows(count))).await;
    session
}

async fn assert_same_rows(session: &Session, reference: &Session, queries: &[&str]) {
    for sql in queries {
        let (mut actual, mut expected) = (session.rows(sql).await, reference.rows(sql).await);
        actual.sort();
        expected.sort();
        assert!(!expected.is_empty(), "{sql}");
        assert_eq!(actual, expected, "{sql}");
    }
}
