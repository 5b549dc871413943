//! Conditions on a list, a map or a whole struct, which must not be part of a compiled stage.
//!
//! A Parquet scan runs a stage on a list only if it can see `array_has` or IS NULL in it, and it cannot see into
//! our nodes. It would refuse the stage, and with it every other conjunct in there.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::expressions::{Column, IsNotNullExpr, IsNullExpr};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::rewrite::physical::contains;
use crate::tree::Tree;

/// Whether `expr` reads a nested column, other than to take a plain field of a struct.
pub(super) fn reads_a_nested_value(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let is_nested = |node: &PhysicalExprRef| node.data_type(schema).is_ok_and(|t| t.is_nested());
    let is_a_struct =
        |node: &&PhysicalExprRef| matches!(node.data_type(schema), Ok(DataType::Struct(_)));
    let look_at = |node: &PhysicalExprRef| {
        Ok(match name_of(node) {
            Some("get_field")
                if !is_nested(node) && node.children().first().is_some_and(is_a_struct) =>
            {
                TreeNodeRecursion::Jump
            }
            _ if node.is::<Column>() && is_nested(node) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    };
    matches!(expr.apply(look_at), Ok(TreeNodeRecursion::Stop))
}

/// Whether `conjunct` does so once it has been pushed down through `rows`. DataFusion may have made a column of a
/// map's entry, and puts the lookup back on the way.
pub(super) fn will_read_a_nested_value(
    conjunct: &Tree<PhysicalExprRef>,
    mut rows: &Arc<dyn ExecutionPlan>,
) -> bool {
    let mut exprs = Vec::from_iter(conjunct.leaves());
    while !exprs.iter().any(|expr| reads_a_nested_value(expr, &rows.schema())) {
        match (rows.downcast_ref().map(ProjectionExec::expr), &rows.children()[..]) {
            (Some(items), &[input]) => {
                let read = HashSet::<_>::from_iter(exprs.into_iter().flat_map(collect_columns));
                exprs = read.iter().map(|column| &items[column.index()].expr).collect();
                rows = input;
            }
            (None, &[input]) if input.schema().fields() == rows.schema().fields() => rows = input,
            _ => return false,
        }
    }
    true
}

/// Whether `condition` has one of the tests for which a scan reads a list.
pub(super) fn has_a_list_test(condition: &PhysicalExprRef) -> bool {
    contains(condition, |node| {
        node.is::<IsNullExpr>()
            || node.is::<IsNotNullExpr>()
            || matches!(name_of(node), Some("array_has" | "array_has_all" | "array_has_any"))
    })
}

fn name_of(call: &PhysicalExprRef) -> Option<&str> {
    call.downcast_ref().map(ScalarFunctionExpr::name)
}
