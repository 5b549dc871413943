//! A table of the user's own that counts its scans, as a stream or a paid service would feel them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;

#[cfg(feature = "datafusion-55")]
type Projection = Vec<usize>;
#[cfg(feature = "datafusion-56")]
type Projection = [usize];

#[derive(Debug)]
pub struct Counted {
    rows: Arc<dyn TableProvider>,
    scans: AtomicUsize,
}

impl Counted {
    /// Registers the rows of `table` once more, as `{table}_counted`.
    pub async fn register(ctx: &SessionContext, table: &str) -> Arc<Self> {
        let rows = ctx.table_provider(table).await.expect("an existing table");
        let counted = Arc::new(Self { rows, scans: AtomicUsize::new(0) });
        ctx.register_table(format!("{table}_counted"), counted.clone()).expect("a new name");
        counted
    }

    /// The number of scans since the last call.
    pub fn take_scans(&self) -> usize {
        self.scans.swap(0, Ordering::Relaxed)
    }
}

#[async_trait]
impl TableProvider for Counted {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Projection>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scans.fetch_add(1, Ordering::Relaxed);
        self.rows.scan(session, projection, filters, limit).await
    }
}
