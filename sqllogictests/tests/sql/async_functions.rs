//! An async function is called for the undecided rows alone.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use short_circuit_sqllogictests::{Session, Spy};

use crate::datafusion::arrow::datatypes::DataType;
use crate::datafusion::common::{Result, not_impl_err};
use crate::datafusion::logical_expr::async_udf::{AsyncScalarUDF, AsyncScalarUDFImpl};
use crate::datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use crate::{ids, with_ids};

struct Remote(Spy, Signature);

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Remote {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Remote {}

impl Hash for Remote {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl ScalarUDFImpl for Remote {
    fn name(&self) -> &str {
        "remote"
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        not_impl_err!("remote is async")
    }
}

#[async_trait]
impl AsyncScalarUDFImpl for Remote {
    async fn invoke_async_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke(&args.args)
    }
}

async fn with_remote() -> (Session, Spy) {
    let session = with_ids(100).await;
    let spy = Spy::new("remote", |id| id % 2 == 0);
    let remote =
        Remote(spy.clone(), Signature::exact(vec![DataType::Int64], Volatility::Immutable));
    session.ctx.register_udf(AsyncScalarUDF::new(Arc::new(remote)).into_scalar_udf());
    session.run("SET short_circuit.reorder = speculative;\nSET short_circuit.function.remote = 'cheap, cannot_fail'").await;
    (session, spy)
}

#[tokio::test]
async fn it_is_called_only_for_undecided_rows() {
    let (session, remote) = with_remote().await;
    for partitions in [1, 4] {
        session.run(&format!("SET datafusion.execution.target_partitions = {partitions}")).await;
        for (sql, count) in [
            ("SELECT id FROM t WHERE id < 30 AND remote(id)", 15),
            ("SELECT id FROM t WHERE remote(id) AND id < 30", 15),
            ("SELECT id FROM t WHERE id >= 30 OR remote(id)", 85),
            ("SELECT id FROM t WHERE remote(id) OR id >= 30", 85),
            ("SELECT id FROM t WHERE id > 89 OR (id < 30 AND NOT remote(id))", 25),
            ("SELECT id FROM t WHERE id < 30 AND remote(id) AND 9 / (id % 2 - 1) < 0", 15),
            ("SELECT id FROM t WHERE id >= 30 OR remote(id) OR 9 / (id % 2) < 0", 85),
            ("SELECT id < 30 AND remote(id) FROM t", 100),
            ("SELECT CASE WHEN id >= 30 THEN NULL ELSE remote(id) END FROM t", 100),
            ("SELECT count(*) FILTER (WHERE id < 30 AND remote(id)) FROM t", 1),
        ] {
            assert_eq!(session.rows(sql).await.len(), count, "{sql}");
            assert_eq!(remote.take_seen(), ids(30, |_| true), "{sql}");
        }
    }
}

#[tokio::test]
async fn it_is_not_called_when_every_row_is_decided() {
    let (session, remote) = with_remote().await;
    assert_eq!(
        session.rows("SELECT count(*) FROM t WHERE id % 200 < 100 OR remote(id)").await,
        ["100"]
    );
    assert_eq!(remote.take_calls(), Vec::<Vec<i64>>::new());
}

#[tokio::test]
async fn its_arguments_are_guarded_and_its_result_may_be_inlined() {
    let (session, _) = with_remote().await;
    assert_eq!(
        session.rows("SELECT count(*) FROM t WHERE id = 0 OR remote(50 / id)").await,
        ["67"]
    );
    let inlined =
        "SELECT id > 0 AND 50 / id > 9 AND r FROM (SELECT id, remote(id) AS r FROM t) LIMIT 3";
    assert_eq!(session.rows(inlined).await, ["false", "false", "true"]);
    let filtered =
        "SELECT id FROM (SELECT id, remote(id) AS r FROM t) WHERE id = 0 OR (50 / id > 9 AND r)";
    assert_eq!(session.rows(filtered).await, ["0", "2", "4"]);
}
