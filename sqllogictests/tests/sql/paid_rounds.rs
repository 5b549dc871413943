//! The order in which paid calls are made, and how many are under way at once.

use std::future::pending;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::arrow::datatypes::DataType;
use crate::datafusion::common::{Result, ScalarValue, internal_err};
use crate::datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use crate::datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use crate::{ids, with_ids};

#[tokio::test]
async fn calls_follow_the_order_by_and_stop_at_its_limit() {
    let (session, stock) = (with_ids(5000).await, Session::stock());
    let paid = Spy::new("paid", |id| id % 3 == 0).register_async(&session.ctx);
    Spy::new("paid", |id| id % 3 == 0).register(&stock.ctx);
    let table = "CREATE TABLE e AS SELECT value AS id, value * 7919 % 5003 AS ts FROM range(5000)";
    for session in [&session, &stock] {
        session.run(&format!("SET datafusion.execution.batch_size = 500;\n{table}")).await;
    }
    for partitions in [1, 4] {
        session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        for (sql, most) in [
            ("SELECT id FROM e WHERE paid(id) ORDER BY ts LIMIT 10", 128),
            (
                "SELECT ts + 1 AS t, id FROM e WHERE paid(id) AND id > 99 ORDER BY t DESC LIMIT 5 OFFSET 5",
                128,
            ),
            ("SELECT id FROM e WHERE paid(id) ORDER BY ts % 10, id DESC LIMIT 10", 128),
            ("SELECT value FROM range(5000) WHERE paid(value) ORDER BY value LIMIT 10", 32),
            ("SELECT id FROM e WHERE paid(id) AND id < 20 ORDER BY ts LIMIT 10", 20),
            // The call guards the first key, and the second needs its answer.
            ("SELECT id FROM e WHERE paid(id) ORDER BY 9000 / (id - 1), id LIMIT 3", 5000),
            ("SELECT id FROM e ORDER BY paid(id) DESC, ts LIMIT 3", 5000),
            (
                "SELECT id FROM (SELECT * FROM e WHERE paid(id) ORDER BY id LIMIT 50) ORDER BY ts LIMIT 3",
                200,
            ),
        ] {
            assert_eq!(session.rows(sql).await, stock.rows(sql).await, "{sql}");
            let calls = paid.take_seen().len();
            assert!(calls <= most, "{sql} on {partitions}: {calls}");
        }
    }
}

#[derive(Debug, Default)]
struct Load {
    started: AtomicUsize,
    now: AtomicUsize,
    most: AtomicUsize,
}

/// Gives its argument back. Later batches may take less time than earlier ones, and one from 5,000 on never ends.
#[derive(Debug)]
struct Echo(Arc<Load>, Option<usize>, Signature);

struct UnderWay<'a>(&'a Load);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, SeqCst);
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Echo {
    fn ideal_batch_size(&self) -> Option<usize> {
        self.1
    }

    async fn invoke_async_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.most.fetch_max(self.0.now.fetch_add(1, SeqCst) + 1, SeqCst);
        let _under_way = UnderWay(&self.0);
        if ScalarValue::try_from_array(&call.args[0].to_array(1)?, 0)?
            >= ScalarValue::from(5000_i64)
        {
            pending::<()>().await;
        }
        for _ in 0..50 - self.0.started.fetch_add(1, SeqCst) % 5 * 10 {
            tokio::task::yield_now().await;
        }
        Ok(call.args[0].clone())
    }
}

impl ScalarUDFImpl for Echo {
    fn name(&self) -> &str {
        "echo"
    }
    fn signature(&self) -> &Signature {
        &self.2
    }
    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("echo is async")
    }
}

impl PartialEq for Echo {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Echo {}

impl Hash for Echo {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

async fn with_echo(ideal_batch_size: Option<usize>, in_flight: usize) -> (Session, Arc<Load>) {
    let (session, load) = (Session::new(), Arc::<Load>::default());
    let echo = Echo(Arc::clone(&load), ideal_batch_size, Signature::any(1, Volatility::Immutable));
    session.ctx.register_udf(AsyncScalarUDF::new(Arc::new(echo)).into_scalar_udf());
    session.run(&format!("SET datafusion.execution.batch_size = 100;\nSET short_circuit.batches_in_flight = {in_flight}")).await;
    (session, load)
}

#[tokio::test]
async fn as_many_batches_are_in_flight_as_the_setting_says_and_rows_keep_their_order() {
    let expected = Vec::from_iter(ids(3000, |id| id % 2 == 0).iter().map(i64::to_string));
    for (ideal_batch_size, in_flight) in
        [(None, 1), (None, 8), (Some(50), 8), (Some(7), 8), (Some(7), 1)]
    {
        let (session, load) = with_echo(ideal_batch_size, in_flight).await;
        assert_eq!(
            session.rows("SELECT echo(value) FROM range(3000) WHERE echo(value) % 2 = 0").await,
            expected
        );
        assert_eq!(load.most.load(SeqCst), in_flight, "{ideal_batch_size:?}");
    }
}

#[tokio::test]
async fn dropping_a_query_drops_its_batches_in_flight() {
    let (session, load) = with_echo(None, 8).await;
    let query = session.ctx.sql("SELECT echo(value) FROM range(4900, 9000)").await.unwrap();
    let mut rows = query.execute_stream().await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap().num_rows(), 100);
    assert!(rows.next().now_or_never().is_none());
    assert_eq!(load.now.load(SeqCst), 8);
    drop(rows);
    assert_eq!(load.now.load(SeqCst), 0);
}
