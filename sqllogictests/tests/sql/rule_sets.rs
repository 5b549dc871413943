//! Hundreds of patterns in one operator.

use short_circuit_sqllogictests::{Session, Spy};

use crate::{assert_has, assert_lacks};

const TABLE: &str = "CREATE TABLE t AS SELECT value AS id,
  CASE WHEN value % 9 > 0 THEN 'Straße ' || to_hex(value * 7919) END AS s FROM range(3000)";

async fn assert_as_on_stock(sql: &str) -> Session {
    let (ours, stock) = (Session::new(), Session::stock());
    for session in [&ours, &stock] {
        session.run(TABLE).await;
    }
    assert_eq!(ours.rows(sql).await, stock.rows(sql).await, "{sql}");
    ours
}

fn each(len: usize, glue: &str, item: impl Fn(usize) -> String) -> String {
    (0..len).map(item).collect::<Vec<_>>().join(glue)
}

#[tokio::test]
async fn every_spelling_joins_the_one_pass_on_its_column() {
    let tests = [
        "s LIKE '%a1%'",
        "s NOT LIKE '%a2_3%'",
        "s ILIKE '%A3%'",
        "s ~ 'a4+'",
        "s !~* 'A5+'",
        "regexp_like(s, 'A6.', 'i')",
        "contains(s, 'a7')",
        "starts_with(s, 'Straße 1')",
        "NOT ends_with(s, 'a8')",
        "strpos(s, 'a9') > 0",
        "s = 'Straße 1eef'",
        "upper(s) LIKE '%SSE B%'",
        "lower(s) <> 'straße 1eef'",
        "s IN ('a', 'b', 'c', 'Straße 3dde')",
    ];
    let counts = tests.map(|test| format!("count(*) FILTER (WHERE {test})")).join(", ");
    let sql = format!("SELECT {counts} FROM t");
    let plan = assert_as_on_stock(&sql).await.analyze(&sql).await;
    assert_has(&plan, "pass 1 = 17 patterns on s {rows=");
    assert_lacks(&plan, "pass 2");
}

#[tokio::test]
async fn long_cases_and_lists_of_filters_answer_as_on_stock() {
    let rule = |n: usize| {
        format!("(s ILIKE '%{n:X}%' OR s ~ 'e {n}[a-f]') AND NOT s LIKE '%{}' AND id > {n}", n % 7)
    };
    let branches = each(150, " ", |n| format!("WHEN {} THEN {n}", rule(300 - n)));
    assert_as_on_stock(&format!("SELECT CASE {branches} END FROM t")).await;

    let calls = ["count(*)", "sum(id)", "max(s)", "count(DISTINCT id % 5)", "avg(3000 / (id + 1))"];
    let filters = each(60, ", ", |n| format!("{} FILTER (WHERE {})", calls[n % 5], rule(n * 9)));
    assert_as_on_stock(&format!("SELECT {filters} FROM t")).await;
    assert_as_on_stock(&format!("SELECT {filters} FROM t GROUP BY id % 50 ORDER BY id % 50")).await;
    assert_as_on_stock(&format!("SELECT {filters} FROM t WHERE id < 0")).await;
}

#[tokio::test]
async fn a_large_batch_of_many_shared_values_is_taken_in_slices() {
    let session = Session::new();
    session
        .run(
            "SET datafusion.execution.batch_size = 20000;
 CREATE TABLE wide AS SELECT value AS id FROM range(20000)",
        )
        .await;
    let spy = Spy::new("f", |id| id % 2 == 0).register(&session.ctx);
    let terms = each(200, " OR ", |n| format!("length(to_hex(id + {n})) BETWEEN 5 AND 6"));
    assert_eq!(
        session.rows(&format!("SELECT count(*) FROM wide WHERE f(id) OR {terms}")).await,
        ["10000"]
    );
    let calls = Vec::from_iter(spy.take_calls().iter().map(Vec::len));
    assert!(calls.len() > 1 && calls.iter().sum::<usize>() == 20_000, "{calls:?}");
}

#[tokio::test]
async fn common_subexpressions_are_moved_out_of_all_but_the_rule_set() {
    let rules = each(40, ", ", |n| format!("upper(s) LIKE '%A%' AND s LIKE '%{n}%' AS r{n}"));
    let rules = format!(
        "SELECT {rules}, a, b FROM (SELECT s, id * 3 + 1 AS a, id * 3 + 2 AS b FROM t LIMIT 2000)"
    );
    let sql = format!("SELECT * FROM ({rules}) ORDER BY a");
    let plan = assert_as_on_stock(&sql).await.explain(&sql).await;
    assert_has(&plan, "t.id * Int64(3) AS __common_expr_1");
    assert_lacks(&plan, "__common_expr_2");
}
