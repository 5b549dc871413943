//! Makes an error, which `try` can catch, of a panic on a time at the end of the calendar.
//!
//! Arrow panics where moving a time into its zone takes it past the years that it can represent.
//!
//! ```text
//! try(CAST(zoned AS DATE))   ->   try(CAST(in_calendar(zoned) AS DATE))
//! ```

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{Expr, ExprSchemable};

use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::logical::contains;

/// `value` with a check on each time that it might panic on.
pub(super) fn without_panics_on_times(
    value: Expr,
    classifier: Classifier,
    schema: &DFSchema,
) -> Expr {
    let is_zoned =
        |expr: &Expr| matches!(expr.get_type(schema), Ok(DataType::Timestamp(_, Some(_))));
    let check = |node: Expr| {
        if !classifier.logical_node(&node, schema).can_panic || !contains(&node, is_zoned) {
            return Ok(Transformed::no(node));
        }
        node.map_children(|operand| {
            let is_time =
                matches!(operand.get_type(schema), Ok(DataType::Timestamp(..) | DataType::Date64));
            Ok(match is_time && Marker::of_call(&operand) != Some(Marker::InCalendar) {
                true => Transformed::yes(Marker::InCalendar.call(operand)),
                false => Transformed::no(operand),
            })
        })
    };
    value.transform_up(check).map(|checked| checked.data).unwrap_or_default()
}
