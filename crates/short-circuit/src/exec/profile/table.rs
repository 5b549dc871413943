//! A session's last profile, in SQL and in Rust.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionContext;
use futures::stream::iter;

use super::{LastProfiles, RuleFigures};

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![
        Field::new("rule", DataType::Utf8, false),
        Field::new("text", DataType::Utf8, false),
        Field::new("rows_seen", DataType::UInt64, false),
        Field::new("rows_matched", DataType::UInt64, true),
        Field::new("time_ms", DataType::Float64, false),
    ]))
});

/// The figures of each rule in the last query of `ctx` that had any, the costliest first.
///
/// ```
/// # #[cfg(feature = "datafusion-56")] extern crate datafusion_56 as datafusion;
/// # fn report(ctx: &datafusion::prelude::SessionContext) {
/// for rule in datafusion_short_circuit::last_profile(ctx) {
///     println!("{} matched {:?} rows in {:?}", rule.rule, rule.rows_matched, rule.time);
/// }
/// # }
/// ```
pub fn last_profile(ctx: &SessionContext) -> Vec<RuleFigures> {
    let Ok(function) = ctx.table_function(ProfileFunction::NAME) else { return Vec::new() };
    let ours = (function.function().as_ref() as &dyn Any).downcast_ref();
    ours.map_or(Vec::new(), |ProfileFunction(profiles)| profiles.of(&ctx.session_id()))
}

/// Whether `plan` reads a profile. Its query must not take that one's place.
pub(crate) fn is_profile_scan(plan: &dyn ExecutionPlan) -> bool {
    plan.downcast_ref::<StreamingTableExec>()
        .is_some_and(|scan| Arc::ptr_eq(scan.partition_schema(), &SCHEMA))
}

#[derive(Debug, Clone)]
pub(crate) struct ProfileFunction(pub Arc<LastProfiles>);

impl ProfileFunction {
    pub(crate) const NAME: &str = "short_circuit_profile";

    pub(crate) fn into_function(self) -> Arc<TableFunction> {
        Arc::new(TableFunction::new(Self::NAME.to_owned(), Arc::new(self)))
    }
}

impl TableFunctionImpl for ProfileFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if !args.exprs().is_empty() {
            return plan_err!("{}() takes no arguments", Self::NAME);
        }
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(&SCHEMA), vec![Arc::new(self.clone())])?))
    }
}

impl PartitionStream for ProfileFunction {
    fn schema(&self) -> &SchemaRef {
        &SCHEMA
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rules = self.0.of(&context.session_id());
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(rules.iter().map(|rule| &rule.rule))),
            Arc::new(StringArray::from_iter_values(rules.iter().map(|rule| &rule.text))),
            Arc::new(UInt64Array::from_iter_values(rules.iter().map(|rule| rule.rows_seen))),
            Arc::new(UInt64Array::from_iter(rules.iter().map(|rule| rule.rows_matched))),
            Arc::new(Float64Array::from_iter_values(
                rules.iter().map(|rule| rule.time.as_micros() as f64 / 1e3),
            )),
        ];
        let batch = RecordBatch::try_new(Arc::clone(&SCHEMA), columns).map_err(Into::into);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&SCHEMA), iter([batch])))
    }
}
