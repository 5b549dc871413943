//! `datafusion-federation`, with SQLite as the remote database.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionContext;
use datafusion::sql::unparser::dialect::{Dialect, SqliteDialect};
use datafusion_federation::sql::{SQLExecutor, SQLFederationProvider, SQLSchemaProvider};
use datafusion_federation::{FederatedQueryPlanner, FederationOptimizerRule};
use datafusion_short_circuit::{SessionStateBuilderExt, check_registration, register};
use rusqlite::Connection;
use rusqlite::types::Value;
use short_circuit_sqllogictests::Session;

use crate::{GUARDED, assert_same_rows, reference, rows};

const ROWS: usize = 60;

struct Sqlite {
    connection: Mutex<Connection>,
    received: Mutex<Vec<String>>,
}

impl Sqlite {
    async fn with_table() -> Arc<Self> {
        let connection = Connection::open_in_memory().unwrap();
        connection.execute("CREATE TABLE t(id INTEGER, x INTEGER, s TEXT)", []).unwrap();
        for row in Session::stock().rows(&rows(ROWS)).await {
            let cells = rusqlite::params_from_iter(row.split(' '));
            connection.execute("INSERT INTO t VALUES (?, ?, ?)", cells).unwrap();
        }
        Arc::new(Self { connection: Mutex::new(connection), received: Mutex::default() })
    }

    fn take_received(&self) -> Vec<String> {
        std::mem::take(&mut self.received.lock().unwrap())
    }

    fn columns(&self, query: &str) -> rusqlite::Result<Vec<Vec<Option<String>>>> {
        let connection = self.connection.lock().unwrap();
        let mut statement = connection.prepare(query)?;
        let mut columns = vec![Vec::new(); statement.column_count()];
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            for (i, column) in columns.iter_mut().enumerate() {
                column.push(match row.get(i)? {
                    Value::Integer(number) => Some(number.to_string()),
                    Value::Text(text) => Some(text),
                    _ => None,
                });
            }
        }
        Ok(columns)
    }
}

#[async_trait]
impl SQLExecutor for Sqlite {
    fn name(&self) -> &str {
        "sqlite"
    }

    fn compute_context(&self) -> Option<String> {
        Some("memory".to_owned())
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        Arc::new(SqliteDialect {})
    }

    fn execute(
        &self,
        query: &str,
        schema: SchemaRef,
        _: &[PhysicalExprRef],
    ) -> Result<SendableRecordBatchStream> {
        self.received.lock().unwrap().push(query.to_owned());
        let columns =
            self.columns(query).map_err(|error| exec_datafusion_err!("{query}: {error}"))?;
        let columns = columns
            .into_iter()
            .zip(schema.fields())
            .map(|(texts, field)| cast(&StringArray::from(texts), field.data_type()));
        let columns = columns.collect::<Result<Vec<ArrayRef>, _>>()?;
        let batch = RecordBatch::try_new(Arc::clone(&schema), columns)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter([Ok(batch)]))))
    }

    async fn table_names(&self) -> Result<Vec<String>> {
        Ok(vec!["t".to_owned()])
    }

    async fn get_table_schema(&self, _: &str) -> Result<SchemaRef> {
        let columns = [("id", DataType::Int64), ("x", DataType::Int64), ("s", DataType::Utf8)];
        Ok(Arc::new(Schema::new(columns.map(|(name, t)| Field::new(name, t, true)).to_vec())))
    }
}

/// A session whose table `t` is remote, and has a local copy `here`.
async fn federated(is_ours_first: bool) -> (Session, Arc<Sqlite>) {
    let ctx = if is_ours_first {
        let mut builder = SessionStateBuilder::new().with_default_features().with_short_circuit();
        let rules = &mut builder.optimizer().get_or_insert_default().rules;
        let place = rules.iter().position(|rule| rule.name() == "scalar_subquery_to_join").unwrap();
        rules.insert(place + 1, Arc::new(FederationOptimizerRule::new()));
        let state = builder.with_query_planner(Arc::new(FederatedQueryPlanner::new())).build();
        let complaint = check_registration(&state).unwrap_err().to_string();
        assert!(complaint.contains("`federation_optimizer_rule` was added after"), "{complaint}");
        SessionContext::new_with_state(state)
    } else {
        SessionContext::new_with_state(datafusion_federation::default_session_state())
    };
    register(&ctx).unwrap();
    check_registration(&ctx.state()).unwrap();

    let sqlite = Sqlite::with_table().await;
    let provider = Arc::new(SQLFederationProvider::new(sqlite.clone()));
    let tables = SQLSchemaProvider::new(provider).await.unwrap();
    let table = datafusion::catalog::SchemaProvider::table(&tables, "t").await.unwrap().unwrap();
    ctx.register_table("t", table).unwrap();
    let session = Session::of(ctx);
    session.run(&format!("CREATE TABLE here AS {}", rows(ROWS))).await;
    (session, sqlite)
}

#[track_caller]
fn assert_nothing_of_ours(received: &[String]) {
    assert!(!received.is_empty());
    assert!(received.iter().all(|sql| !sql.contains("short_circuit")), "{received:#?}");
}

#[tokio::test]
async fn a_remote_query_goes_whole_with_its_guards_as_case() {
    let reference = reference(ROWS).await;
    for is_ours_first in [false, true] {
        let (session, sqlite) = federated(is_ours_first).await;
        for sql in GUARDED {
            assert_same_rows(&session, &reference, &[sql]).await;
            let received = sqlite.take_received();
            assert_nothing_of_ours(&received);
            assert_eq!(received.len(), 1, "{received:#?}");
        }

        // SQLite lets a division by zero pass, but not this overflow.
        let risky = "SELECT id FROM t WHERE abs(-9223372036854775807 - 1 + x) > 0";
        assert!(session.try_rows(risky).await.unwrap_err().to_string().contains("overflow"));
        assert_same_rows(&session, &reference, &[&format!("{risky} AND x > 3")]).await;
        assert!(sqlite.take_received()[1].contains("CASE true WHEN"));
    }
}

#[tokio::test]
async fn what_only_we_can_run_stays_here() {
    let reference = reference(ROWS).await;
    reference.run("CREATE VIEW here AS SELECT * FROM t").await;
    let mixed = GUARDED
        .iter()
        .filter(|sql| sql.contains("t b"))
        .flat_map(|sql| [sql.replace("t b", "here b"), sql.replace("t a", "here a")]);
    let others = [
        "SELECT try(CAST(s AS INT) / x), try_error(9 / x) FROM t WHERE x = 0 OR 10 / x > 4",
        "SELECT count(*) FROM t WHERE try(CAST(s AS INT)) > 9",
        "SELECT count(*) FROM t a JOIN t b ON a.id = b.id AND b.x > 0 AND 9 / b.x > 2 JOIN here c ON c.id = a.id",
    ];
    let (session, sqlite) = federated(false).await;
    for sql in mixed.chain(others.map(str::to_owned)) {
        assert_same_rows(&session, &reference, &[&sql]).await;
        let received = sqlite.take_received();
        assert_nothing_of_ours(&received);
        assert!(received.iter().all(|sql| !sql.contains("CROSS JOIN")), "{received:#?}");
    }
}

#[tokio::test]
async fn a_setting_sends_the_conditions_as_stock_would() {
    let (session, sqlite) = federated(false).await;
    session.run("SET short_circuit.providers = 'all'").await;
    session.rows(GUARDED[0]).await;
    session.run("SET short_circuit.mode = 'disable'").await;
    session.rows(GUARDED[0]).await;
    let received = sqlite.take_received();
    assert_eq!(received[0], received[1]);
}
