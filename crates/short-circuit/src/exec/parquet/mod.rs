//! Filters that run inside a Parquet scan, which can neither learn an order nor mark a row.

mod nested;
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
use datafusion_physical_expr::projection::ProjectionExpr;
use datafusion_physical_expr::utils::collect_columns;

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

/// The positions among the columns of `scan` of those that it may have to cast, since some Parquet file has
/// them in another type than the table.
///
/// No plan has a file's own schema. But DataFusion gives up on a column's statistics at the first value
/// of another type, and so lacks even its size. It has none for a nested column either, so that always counts.
pub(crate) fn converted_columns(scan: &FileScanConfig) -> Vec<usize> {
    let source = scan.file_source();
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let statistics = Vec::from_iter(files.filter_map(|file| file.statistics.as_deref()));
    let is_converted = |i: usize| {
        let mut columns = statistics.iter().filter_map(|file| file.column_statistics.get(i));
        columns.any(|c| c.byte_size == Precision::Absent && c.null_count == Precision::Absent)
    };
    let in_files = 0..source.table_schema().file_schema().fields().len();
    let Some(items) = source.projection().filter(|_| source.file_type() == "parquet") else {
        return Vec::new();
    };
    let reads_one = |item: &ProjectionExpr| {
        let mut read = collect_columns(&item.expr).into_iter().map(|column| column.index());
        read.any(|i| in_files.contains(&i) && is_converted(i))
    };
    items.iter().enumerate().filter(|(_, item)| reads_one(item)).map(|(i, _)| i).collect()
}
