//! Filters that run inside a Parquet scan, which can neither learn an order nor mark a row.

#[cfg(feature = "parquet")]
pub(crate) mod provider_scan;
pub(crate) mod stages;

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter_pushdown::PushedDown;
use datafusion_physical_expr::expressions::lit;

type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn file_scan(plan: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Whether the scan applies a pushed filter to rows, and does not just prune by it.
pub(crate) fn filters_rows(scan: &FileScanConfig, config: &ConfigOptions) -> bool {
    let answer = scan.file_source().try_pushdown_filters(vec![lit(true)], config);
    answer.is_ok_and(|answer| matches!(answer.filters[..], [PushedDown::Yes]))
}

/// `plan` with another `source` for its files, if it is a scan.
pub(crate) fn with_file_source(plan: &Plan, source: Arc<dyn FileSource>) -> Option<Plan> {
    let mut scan = file_scan(plan.as_ref())?.clone();
    scan.file_source = source;
    let operator = plan.downcast_ref::<DataSourceExec>()?.clone();
    Some(Arc::new(operator.with_data_source(Arc::new(scan))))
}

/// The table's columns that some Parquet file has in another type, and that the scan has to cast.
///
/// No plan has a file's own schema. But DataFusion gives up on a column's statistics at the first value
/// of another type, and so lacks even its size.
pub(crate) fn converted_columns(scan: &FileScanConfig) -> Vec<usize> {
    let source = scan.file_source();
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let statistics = Vec::from_iter(files.filter_map(|file| file.statistics.as_deref()));
    let is_converted = |&i: &usize| {
        let mut columns = statistics.iter().filter_map(|file| file.column_statistics.get(i));
        columns.any(|c| c.byte_size == Precision::Absent && c.null_count == Precision::Absent)
    };
    let columns = 0..source.table_schema().file_schema().fields().len();
    columns.filter(|_| source.file_type() == "parquet").filter(is_converted).collect()
}
