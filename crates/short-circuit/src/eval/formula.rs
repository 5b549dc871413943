//! An expression that gathers only the columns that it reads.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::utils::collect_columns;

use super::Rows;
use super::prefetch::prefetch;

#[derive(Debug)]
pub(crate) struct Projected {
    /// Reads a batch of `columns` alone.
    expr: PhysicalExprRef,
    columns: Vec<usize>,
    schema: SchemaRef,
}

impl Projected {
    pub(crate) fn try_new(expr: PhysicalExprRef, schema: &Schema) -> Result<Self> {
        let mut columns: Vec<usize> = collect_columns(&expr).iter().map(Column::index).collect();
        columns.sort_unstable();
        columns.dedup();
        let expr = expr.transform_up(|node| {
            let Some(column) = node.downcast_ref::<Column>() else {
                return Ok(Transformed::no(node));
            };
            let position = columns.partition_point(|&index| index < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), position)) as _))
        });
        Ok(Self { expr: expr.data()?, schema: Arc::new(schema.project(&columns)?), columns })
    }

    pub(crate) fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The expression's columns, cut down to `rows`.
    pub(crate) fn gather(&self, inputs: &[ArrayRef], rows: &Rows) -> Result<Vec<ArrayRef>> {
        gather(self.columns.iter().map(|&i| &inputs[i]), rows)
    }

    /// Evaluates the expression on what [`Projected::gather`] gave.
    pub(crate) fn evaluate(&self, columns: Vec<ArrayRef>, len: usize) -> Result<ColumnarValue> {
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        self.expr.evaluate(&batch)
    }
}

pub(crate) fn gather<'a>(
    columns: impl ExactSizeIterator<Item = &'a ArrayRef>,
    rows: &Rows,
) -> Result<Vec<ArrayRef>> {
    if rows.is_all() {
        return Ok(columns.cloned().collect());
    }
    let mut filter = FilterBuilder::new(&rows.to_mask());
    if columns.len() > 1 {
        filter = filter.optimize();
    }
    let filter = filter.build();
    let gathered = columns.map(|column| {
        prefetch(column, rows);
        Ok(filter.filter(column)?)
    });
    gathered.collect()
}
