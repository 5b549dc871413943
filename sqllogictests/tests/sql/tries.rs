//! `try` around functions of the user's own.

use std::sync::Arc;

use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::arrow::datatypes::DataType;
use crate::datafusion::common::DataFusionError;
use crate::datafusion::logical_expr::{Volatility, create_udf};
use crate::{assert_has, ids, with_ids};

#[tokio::test]
async fn beside_try_error_it_evaluates_the_good_rows_once() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |id| id < 50).register(&session.ctx);
    let call = "f(id + 1 / (id % 10) / 2)";
    for sql in [
        format!(
            "SELECT count(v), count(e) FROM (SELECT try({call}) AS v, try_error({call}) AS e FROM t)"
        ),
        format!("SELECT count(try({call})), 10 FROM t WHERE try_error({call}) IS NULL"),
    ] {
        assert_eq!(session.rows(&sql).await, ["90 10"]);
        assert_eq!(f.take_seen(), ids(100, |id| id % 10 > 0), "{sql}");
    }
}

#[tokio::test]
async fn it_finds_the_rows_that_a_function_fails_on() {
    let session = with_ids(100).await;
    Spy::failing("f", |id| (id % 40 != 7).then_some(true)).register(&session.ctx);
    assert_eq!(session.rows("SELECT id FROM t WHERE try(f(id)) IS NULL").await, ["7", "47", "87"]);
    assert_eq!(
        session.rows("SELECT max(try_error(f(id))) FROM t").await,
        ["Execution error: f failed on 87"]
    );
}

/// Halving the whole expression would call the function again and again.
#[tokio::test]
async fn it_goes_one_operation_at_a_time_in_every_clause() {
    let session = with_ids(100).await;
    let f = Spy::new("f", |id| id < 50).register(&session.ctx);
    let value = "try(CAST(f(id) AS INT) / (id % 4))";
    for sql in [
        format!("SELECT sum({value}) FROM t"),
        format!("SELECT count(*) FROM t GROUP BY {value}"),
        format!("SELECT id FROM t ORDER BY {value}"),
        format!("SELECT max({value}) OVER () FROM t"),
        format!("SELECT id FROM t JOIN range(2) ON {value} = value"),
    ] {
        session.run(&sql).await;
        assert_eq!(f.take_seen(), ids(100, |_| true), "{sql}");
    }
}

#[tokio::test]
async fn it_hides_no_error_of_the_engine() {
    for error in [DataFusionError::Internal, DataFusionError::ResourcesExhausted] {
        let session = with_ids(10).await;
        let body = Arc::new(move |_: &[_]| Err(error("no row's fault".to_owned())));
        session.ctx.register_udf(create_udf(
            "f",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            body,
        ));
        for sql in [
            "SELECT try(f(id)) FROM t",
            "SELECT try_error(f(id)) FROM t",
            "SELECT id FROM t ORDER BY try(f(id))",
        ] {
            assert_has(&session.try_rows(sql).await.unwrap_err().to_string(), "no row's fault");
        }
    }
}

#[tokio::test]
async fn a_function_of_the_users_by_that_name_stays() {
    let session = Session::stock();
    Spy::new("try", |id| id > 0).register(&session.ctx);
    datafusion_short_circuit::register(&session.ctx).unwrap();
    assert_eq!(
        session.rows("SELECT try(value), try_error(value) FROM range(1)").await,
        ["false NULL"]
    );
}
