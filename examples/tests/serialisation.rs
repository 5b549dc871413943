//! Plans that travel through `datafusion-proto`.

mod stored;

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::{Result, not_impl_err};
use datafusion::execution::{FunctionRegistry, TaskContext};
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::bytes::{
    logical_plan_from_bytes, logical_plan_to_bytes, physical_plan_from_bytes,
    physical_plan_from_bytes_with_extension_codec as decode,
    physical_plan_to_bytes_with_extension_codec as encode,
};
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalProtoConverterExtension,
};
use datafusion_short_circuit::{ShortCircuitCodec, fuse_filters, register};
use short_circuit_examples::RemoteModel;

const TABLE: &str = "SELECT value AS id, value % 3 AS d, if(value % 2 = 0, CAST(value AS VARCHAR), 'n/a') AS s FROM range(12)";

/// Between them, these have every node and function of ours that can be in a finished plan.
const QUERIES: [&str; 9] = [
    "SELECT id FROM t WHERE s ~ '^[0-9]+$' AND CAST(s AS INT) > 5",
    "SELECT id, d > 0 AND 2 / d = 1 AS x, coalesce(upper(s), 'a') AS y FROM t",
    "SELECT sum(id / d) FILTER (WHERE d > 0 AND 2 / d = 1) AS x FROM t",
    "SELECT a.id FROM t a JOIN t b ON a.id = b.id WHERE b.d > 0 AND 2 / a.d = 1",
    "SELECT count(*) AS n FROM t a JOIN t b ON a.d > b.d AND a.id / a.d = b.id",
    "SELECT count(b.id) AS n FROM t a LEFT JOIN t b ON a.d > b.d AND a.id / a.d > b.id",
    "SELECT id FROM t WHERE d = 0 OR 6 / d IN (SELECT id FROM t WHERE id < 4)",
    "SELECT CAST(arrow_cast(s, 'Dictionary(Int8, Utf8)') AS INT) AS n, CASE WHEN id / d > 0 AND d > 0 THEN 1 ELSE 0 END AS x FROM t WHERE s < 'a' AND d > 0",
    "SELECT id FROM t WHERE id > 8 OR is_spam(id)",
];

fn stock() -> SessionContext {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    RemoteModel::register(&ctx);
    let is_even = Arc::new(|args: &[ColumnarValue]| {
        let ids = args[0].to_array(1)?;
        let answers = BooleanArray::from_unary(ids.as_primitive::<Int64Type>(), |id| id % 2 == 0);
        Ok(ColumnarValue::Array(Arc::new(answers)))
    });
    ctx.register_udf(create_udf(
        "is_even",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        is_even,
    ));
    ctx
}

fn extended() -> SessionContext {
    let ctx = stock();
    register(&ctx).unwrap();
    ctx
}

async fn with_statements(statements: &[&str]) -> SessionContext {
    let ctx = extended();
    for statement in statements {
        ctx.sql(statement).await.unwrap().collect().await.unwrap();
    }
    ctx
}

async fn with_memory_table() -> SessionContext {
    with_statements(&[&format!("CREATE TABLE t AS {TABLE}")]).await
}

async fn plan(ctx: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap()
}

async fn rows(plan: Arc<dyn ExecutionPlan>, ctx: &SessionContext) -> Vec<String> {
    let batches = collect(Arc::clone(&plan), ctx.task_ctx()).await;
    let batches =
        batches.unwrap_or_else(|e| panic!("{e}\n{}", displayable(plan.as_ref()).indent(false)));
    let table = pretty_format_batches(&batches).unwrap().to_string();
    let mut lines: Vec<String> = table.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

/// The same for those that `format_1` has no stored plan of.
const NEWER_QUERIES: [&str; 14] = [
    "SELECT id, is_spam(id / d) AS x FROM t WHERE d > 0 AND (is_spam(id) OR 6 / d = 3) LIMIT 3",
    "SELECT count(is_spam(id / d)) FILTER (WHERE d > 0) AS n, min(coalesce(is_spam(d), true)) AS x FROM t",
    "SELECT a.id FROM t a JOIN t b ON a.id = b.d WHERE is_spam(a.id)",
    "SELECT 6 / d AS x, is_spam(id) AS y FROM t ORDER BY id DESC LIMIT 2",
    "SELECT id FROM t WHERE id > (SELECT min(id) + 8 FROM t) OR is_spam(id)",
    "SELECT a.id FROM t a JOIN t b ON a.d = b.d AND b.d < 5 - 9 * (a.id % 2) AND CAST(a.s AS INT) + (SELECT min(id) FROM t) = b.id",
    "SELECT try(CAST(s AS INT) / d) AS x, try(6 / d) AS y, try_error(6 / d) AS z FROM t",
    "SELECT id FROM t WHERE id >= 0 OR id = CAST('any' AS INT)",
    "SELECT id, (SELECT sum(6 / b.d) FROM t b WHERE b.id = a.id) AS x FROM t a WHERE d > 0",
    "SELECT a.id FROM t a JOIN t b ON a.d = b.d AND b.d < 5 - 9 * (a.id % 2) AND CAST(a.s AS INT) = b.id",
    "SELECT a.id FROM t a JOIN t b ON a.id = b.id WHERE b.d > 0 AND is_even(a.id)",
    "SELECT d, CASE WHEN min(d) > 0 THEN sum(6 / d) END AS x FROM t GROUP BY d",
    "SELECT CASE WHEN id < 0 THEN (SELECT max(6 / d) FROM t) END AS x FROM t",
    "SELECT id FROM t a WHERE d > 0 AND NOT EXISTS (SELECT 1 FROM t b WHERE b.id = a.id AND 6 / b.d = 3)",
];

#[tokio::test]
async fn logical_and_physical_plans_make_the_round_trip() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("t.parquet").display().to_string();
    let ours = ShortCircuitCodec::default();
    let composed = ComposedPhysicalExtensionCodec::new(vec![Arc::new(ours.clone())]);
    for (pushdown, is_composed) in [(false, false), (true, false), (false, true), (true, true)] {
        let codec: &dyn PhysicalExtensionCodec = if is_composed { &composed } else { &ours };
        let sender = with_statements(&[
            &format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"),
            &format!("COPY ({TABLE}) TO '{file}'"),
            &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{file}'"),
        ])
        .await;
        for sql in QUERIES.into_iter().chain(NEWER_QUERIES) {
            let receiver = extended();
            let sent = plan(&sender, sql).await;
            let bytes = encode(Arc::clone(&sent), codec).unwrap();
            let received = decode(&bytes, &receiver.task_ctx(), codec).unwrap();
            let unfused = decode(&bytes, &receiver.task_ctx(), codec).unwrap();
            let received = fuse_filters(received, receiver.state().config_options()).unwrap();
            let [before, after] =
                [&sent, &received].map(|plan| displayable(plan.as_ref()).indent(false).to_string());
            // Without pushdown, a scan only prunes by its predicate.
            let nodes = |plan: &str| -> usize {
                let running =
                    plan.lines().filter(|line| pushdown || !line.contains("DataSourceExec"));
                // DataFusion has no way to replace a scan's projection, so that stays as it came.
                let compiled = running.map(|line| match line.split_once("file_type=") {
                    Some((_, after_projection)) if is_composed => after_projection,
                    _ => line,
                });
                compiled.map(|line| line.matches("{place=").count()).sum()
            };
            assert_eq!(nodes(&after), nodes(&before), "{sql}\n{before}\n{after}");
            let expected = rows(sent, &sender).await;
            assert_eq!(rows(received, &receiver).await, expected, "{sql}");
            assert_eq!(rows(unfused, &receiver).await, expected, "{sql}");

            let bytes = logical_plan_to_bytes(
                &sender.sql(sql).await.unwrap().into_optimized_plan().unwrap(),
            )
            .unwrap();
            let logical = logical_plan_from_bytes(&bytes, &receiver.task_ctx()).unwrap();
            let physical = receiver.state().create_physical_plan(&logical).await.unwrap();
            assert_eq!(rows(physical, &receiver).await, expected, "{sql}");
        }

        let guarded = sender
            .sql("SELECT id FROM t WHERE d > 0 AND is_even(id)")
            .await
            .unwrap()
            .into_optimized_plan()
            .unwrap();
        let error =
            logical_plan_from_bytes(&logical_plan_to_bytes(&guarded).unwrap(), &stock().task_ctx())
                .unwrap_err();
        assert!(error.to_string().contains("short_circuit"), "{error}");
    }
}

#[tokio::test]
async fn a_decoded_projection_shares_its_values_again() {
    let (sender, receiver) = (with_memory_table().await, extended());
    let codec = ShortCircuitCodec::default();
    let sql = "SELECT d > 0 AND md5(s) > '8' AS x, CASE WHEN id > 5 THEN md5(s) END AS y FROM t";
    let sent = plan(&sender, sql).await;
    let bytes = encode(Arc::clone(&sent), &codec).unwrap();
    let decoded = decode(&bytes, &receiver.task_ctx(), &codec).unwrap();
    let fused = fuse_filters(Arc::clone(&decoded), receiver.state().config_options()).unwrap();

    let text = displayable(fused.as_ref()).indent(false).to_string();
    assert_eq!(text.matches("md5(s)").count(), 1, "{text}");
    let expected = rows(sent, &sender).await;
    assert_eq!(rows(decoded, &receiver).await, expected);
    assert_eq!(rows(fused, &receiver).await, expected);
}

#[tokio::test]
async fn a_rule_join_and_a_shared_scan_come_back_after_decoding() {
    let (sender, receiver, codec) =
        (with_memory_table().await, extended(), ShortCircuitCodec::default());
    let branch = |n| format!("SELECT {n} AS rule, id FROM t WHERE s ILIKE '%{n}%'");
    for (sql, operator) in [
        (
            "SELECT a.id, b.d FROM t a LEFT JOIN t b ON a.s LIKE '%' || b.s || '%'".to_owned(),
            "RuleJoinExec",
        ),
        (
            "SELECT a.id, b.d FROM t a JOIN t b ON a.id BETWEEN b.d AND b.id".to_owned(),
            "RuleJoinExec",
        ),
        ([0, 3, 6].map(branch).join(" UNION ALL "), "short_circuit_present"),
    ] {
        let sent = plan(&sender, &sql).await;
        let decoded = || {
            decode(&encode(Arc::clone(&sent), &codec).unwrap(), &receiver.task_ctx(), &codec)
                .unwrap()
        };
        let fused = fuse_filters(decoded(), receiver.state().config_options()).unwrap();
        let text = displayable(fused.as_ref()).indent(false).to_string();
        assert!(text.contains(operator), "{text}");
        let expected = rows(Arc::clone(&sent), &sender).await;
        assert_eq!(rows(decoded(), &receiver).await, expected);
        assert_eq!(rows(fused, &receiver).await, expected);
    }
}

#[tokio::test]
async fn a_receiver_without_the_extension_refuses_a_guarded_plan() {
    let sender = with_memory_table().await;
    for sql in QUERIES {
        let bytes = encode(plan(&sender, sql).await, &ShortCircuitCodec::default()).unwrap();
        let error = physical_plan_from_bytes(&bytes, &stock().task_ctx()).unwrap_err().to_string();
        assert!(
            error.contains("short_circuit") || error.contains("ExtensionCodec is not provided"),
            "{sql}: {error}"
        );
    }
}

/// Supplies a function that the receiver has not registered.
#[derive(Debug)]
struct UsersCodec;

impl PhysicalExtensionCodec for UsersCodec {
    fn try_decode(
        &self,
        _: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        not_impl_err!("no operators")
    }

    fn try_encode(
        &self,
        _: Arc<dyn ExecutionPlan>,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        not_impl_err!("no operators")
    }

    fn try_decode_udf(&self, name: &str, _: &[u8]) -> Result<Arc<ScalarUDF>> {
        stock().udf(name)
    }
}

#[tokio::test]
async fn the_users_codec_reaches_into_our_nodes() {
    let (sender, receiver) = (with_memory_table().await, extended());
    receiver.deregister_udf("is_spam");
    let codec = ShortCircuitCodec::new(Arc::new(UsersCodec));
    let bytes = encode(plan(&sender, QUERIES[8]).await, &codec).unwrap();
    assert!(decode(&bytes, &receiver.task_ctx(), &ShortCircuitCodec::default()).is_err());
    let received = decode(&bytes, &receiver.task_ctx(), &codec).unwrap();
    assert_eq!(
        rows(received, &receiver).await,
        rows(plan(&sender, QUERIES[8]).await, &sender).await
    );
}

#[tokio::test]
async fn damage_to_our_nodes_gives_an_error_and_no_panic() {
    let (ctx, codec) = (with_memory_table().await, ShortCircuitCodec::default());
    let task = ctx.task_ctx();
    for sql in [QUERIES[1], QUERIES[8]] {
        let bytes = encode(plan(&ctx, sql).await, &codec).unwrap().to_vec();
        let magic = b"\0short_circuit";
        let start = bytes.windows(magic.len()).position(|window| window == magic).unwrap();
        let damaged = |position: usize, flip: u8| {
            let mut bytes = bytes.clone();
            bytes[position] ^= flip;
            decode(&bytes, &task, &codec)
        };
        let end = (start + 130).min(bytes.len());
        let refused = (start..end)
            .flat_map(|position| [1, 8, 0xff].map(|flip| damaged(position, flip).is_err()));
        assert!(refused.filter(|&is_refused| is_refused).count() > end - start);
        let newer = damaged(start + magic.len(), 3).unwrap_err().to_string();
        assert!(newer.contains("in format 2, and this release reads format 1"), "{newer}");
    }
}

#[tokio::test]
async fn the_plans_of_format_1_still_open() {
    let (ctx, codec) = (with_memory_table().await, ShortCircuitCodec::default());
    for (number, sql) in QUERIES.into_iter().enumerate() {
        let path =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/format_1/{number}.pb"));
        let stored = decode(&std::fs::read(path).unwrap(), &ctx.task_ctx(), &codec).unwrap();
        assert_eq!(rows(stored, &ctx).await, rows(plan(&ctx, sql).await, &ctx).await, "{sql}");
    }
}

#[tokio::test]
async fn a_stored_async_call_stays_masked() {
    let ctx = extended();
    let model = RemoteModel::register(&ctx);
    let stored = include_bytes!("format_1/8.pb");
    let stored = decode(stored, &ctx.task_ctx(), &ShortCircuitCodec::default()).unwrap();
    rows(stored, &ctx).await;
    let undecided = ctx.sql(&format!("SELECT * FROM ({TABLE}) WHERE id <= 8")).await.unwrap();
    assert_eq!(model.rows_paid_for(), undecided.count().await.unwrap());
}
