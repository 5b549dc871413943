//! Hands values that we have computed to an expression of DataFusion's, in the form that it expects.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, NullArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::common::Result;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{Column, Literal};

/// `expr`, and the batch of `len` rows on which to evaluate it, given a value for each of its columns.
///
/// A scalar takes its column's place in the expression, since some functions refuse an array, as
/// `date_trunc` does for its unit.
pub(crate) fn bind(
    expr: &PhysicalExprRef,
    schema: SchemaRef,
    operands: Vec<ColumnarValue>,
    len: usize,
) -> Result<(PhysicalExprRef, RecordBatch)> {
    let mut expr = Arc::clone(expr);
    if operands.iter().any(is_scalar) {
        let literal_for = |node: &PhysicalExprRef| {
            let index = node.downcast_ref::<Column>()?.index();
            let ColumnarValue::Scalar(value) = &operands[index] else { return None };
            let metadata = FieldMetadata::new_from_field(schema.field(index));
            Some(Arc::new(Literal::new_with_metadata(value.clone(), Some(metadata))) as _)
        };
        let replace = |node| Ok(literal_for(&node).map_or(Transformed::no(node), Transformed::yes));
        expr = expr.transform_up(replace)?.data;
    }
    // Nothing reads a scalar's column any more, so it is not written out for every row.
    let fields =
        schema.fields().iter().zip(&operands).map(|(field, value)| match is_scalar(value) {
            true => Arc::new(Field::new("", DataType::Null, true)),
            false => Arc::clone(field),
        });
    let schema = if operands.iter().any(is_scalar) {
        Arc::new(Schema::new(Vec::from_iter(fields)))
    } else {
        schema
    };
    let columns = operands.into_iter().map(|value| match value {
        ColumnarValue::Array(array) => with_some_value(array),
        ColumnarValue::Scalar(_) => Arc::new(NullArray::new(len)),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    let batch = RecordBatch::try_new_with_options(schema, columns.collect(), &options);
    Ok((expr, batch?))
}

pub(super) fn is_scalar(value: &ColumnarValue) -> bool {
    matches!(value, ColumnarValue::Scalar(_))
}

/// A dictionary without the values that none of its rows uses. Any other array stays as it is.
pub(crate) fn without_unused_values(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.as_any_dictionary_opt() {
        Some(dictionary) => with_some_value(garbage_collect_any_dictionary(dictionary)?),
        None => Arc::clone(array),
    })
}

/// Gives a NULL value to a dictionary that has no values, as one does once only its NULL rows are
/// left. Arrow's LIKE and comparisons panic on such a dictionary.
pub(crate) fn with_some_value(array: ArrayRef) -> ArrayRef {
    match array.as_any_dictionary_opt() {
        Some(dictionary) if dictionary.values().is_empty() => {
            dictionary.with_values(new_null_array(dictionary.values().data_type(), 1))
        }
        _ => array,
    }
}
