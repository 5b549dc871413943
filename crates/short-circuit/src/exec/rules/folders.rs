//! Drops the conditions that the names of a scan's folders have settled.
//!
//! A condition that can fail has chosen the files as a prefilter, and stands above the scan in case it has failed on
//! some. Mostly it has not, and then the plan becomes stock's.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};

use super::hand_over::kept_columns;
use crate::compile::{Compiler, Root};
use crate::eval::Answer;
use crate::exec::columns::{column, picking};
use crate::exec::parquet::file_scan;
use crate::rewrite::physical::{has_lambda_variables, replace_columns};
use crate::rows::Rows;
use crate::tree::Context;

pub(super) fn without_settled_conditions(
    filter: &FilterExec,
    config: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let scan = file_scan(filter.input().as_ref());
    let Some(scan) = scan.filter(|scan| !scan.table_partition_cols().is_empty()) else {
        return Ok(None);
    };
    let (settled, open): (Vec<_>, Vec<_>) = split_conjunction(filter.predicate())
        .into_iter()
        .partition(|conjunct| holds_for_every_file(conjunct, scan, config).unwrap_or(false));
    if settled.is_empty() {
        return Ok(None);
    }
    Ok(Some(match conjunction_opt(open.into_iter().cloned()) {
        Some(rest) => Arc::new(FilterExecBuilder::from(filter).with_predicate(rest).build()?),
        None => picking(Arc::clone(filter.input()), &kept_columns(filter))?,
    }))
}

fn holds_for_every_file(
    condition: &PhysicalExprRef,
    scan: &FileScanConfig,
    config: &ConfigOptions,
) -> Result<bool> {
    let condition = match scan.file_source().projection() {
        Some(projection) => projection.unproject_expr(condition)?,
        None => Arc::clone(condition),
    };
    let schema = Arc::new(Schema::new(scan.table_partition_cols().clone()));
    let first = scan.file_schema().fields().len();
    let (read, of_folders) = (collect_columns(&condition), first..first + schema.fields().len());
    if read.is_empty()
        || !read.iter().all(|column| of_folders.contains(&column.index()))
        || has_lambda_variables(&condition)
    {
        return Ok(false);
    }
    let condition = replace_columns(condition, |old| column(&schema, old.index() - first))?;
    let (compiler, tree) =
        (Compiler::new(config, &schema), Root::of(&condition, Context::Truth)?.tree);
    let properties = compiler.properties(&tree);
    if properties.is_volatile() || (properties.user_defined && properties.leaves_a_trace()) {
        return Ok(false);
    }
    let folders = folders_of(scan, Arc::clone(&schema))?;
    let verdicts = compiler.node(tree)?.evaluate(&folders)?;
    Ok(Answer::read(verdicts, &Rows::all(folders.num_rows()))?.is_true.is_all())
}

/// A row for each folder that has a file of `scan`.
fn folders_of(scan: &FileScanConfig, schema: Arc<Schema>) -> Result<RecordBatch> {
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let folders: HashSet<_> = files.map(|file| &file.partition_values).collect();
    let columns = (0..schema.fields().len()).map(|i| {
        ScalarValue::iter_to_array(folders.iter().filter_map(|values| values.get(i)).cloned())
    });
    let columns = columns.collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema, columns)?)
}
