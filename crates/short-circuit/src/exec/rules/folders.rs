//! Drops the conditions that the names of a scan's folders have settled.
//!
//! A condition that can fail has chosen the files as a prefilter, and stands above the scan in case it has failed on
//! some. Mostly it has not, and then the plan becomes stock's.

use std::cell::LazyCell;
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
    let Some(scan) = file_scan(filter.input().as_ref()) else { return Ok(None) };
    let folders = LazyCell::new(|| folders_of(scan).ok());
    let is_settled = |conjunct: &&PhysicalExprRef| {
        let Some(condition) = on_folders(conjunct, scan) else { return false };
        folders.as_ref().is_some_and(|all| holds_for(all, &condition, config).unwrap_or(false))
    };
    let (settled, open): (Vec<_>, Vec<_>) =
        split_conjunction(filter.predicate()).into_iter().partition(is_settled);
    if settled.is_empty() {
        return Ok(None);
    }
    Ok(Some(match conjunction_opt(open.into_iter().cloned()) {
        Some(rest) => Arc::new(FilterExecBuilder::from(filter).with_predicate(rest).build()?),
        None => picking(Arc::clone(filter.input()), &kept_columns(filter))?,
    }))
}

/// `condition` as it reads on the partition columns of `scan` alone, if it needs no others.
pub(super) fn on_folders(
    condition: &PhysicalExprRef,
    scan: &FileScanConfig,
) -> Option<PhysicalExprRef> {
    let schema = Schema::new(scan.table_partition_cols().clone());
    if schema.fields().is_empty() {
        return None;
    }
    let condition = match scan.file_source().projection() {
        Some(projection) => projection.unproject_expr(condition).ok()?,
        None => Arc::clone(condition),
    };
    let first = scan.file_schema().fields().len();
    let (read, of_folders) = (collect_columns(&condition), first..first + schema.fields().len());
    if read.is_empty() || !read.iter().all(|column| of_folders.contains(&column.index())) {
        return None;
    }
    replace_columns(condition, |old| column(&schema, old.index() - first)).ok()
}

fn holds_for(
    folders: &RecordBatch,
    condition: &PhysicalExprRef,
    config: &ConfigOptions,
) -> Result<bool> {
    // A lambda's variables are numbered after all of the scan's columns.
    if has_lambda_variables(condition) {
        return Ok(false);
    }
    let (compiler, tree) =
        (Compiler::new(config, folders.schema_ref()), Root::of(condition, Context::Truth)?.tree);
    let properties = compiler.properties(&tree);
    if properties.is_volatile() || properties.has_a_pinned_udf() {
        return Ok(false);
    }
    let verdicts = compiler.node(tree)?.evaluate(folders)?;
    Ok(Answer::read(verdicts, &Rows::all(folders.num_rows()))?.is_true.is_all())
}

/// A row for each folder that has a file of `scan`.
fn folders_of(scan: &FileScanConfig) -> Result<RecordBatch> {
    let schema = Arc::new(Schema::new(scan.table_partition_cols().clone()));
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let folders: HashSet<_> = files.map(|file| &file.partition_values).collect();
    let columns = (0..schema.fields().len()).map(|i| {
        ScalarValue::iter_to_array(folders.iter().filter_map(|values| values.get(i)).cloned())
    });
    let columns = columns.collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema, columns)?)
}
