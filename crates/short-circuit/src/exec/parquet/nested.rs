//! Conditions on a list, a map or a whole struct, which must not be part of a compiled stage.
//!
//! A Parquet scan runs a stage on a list only if it can see `array_has` or IS NULL in it, and it cannot see into
//! our nodes. It would refuse the stage, and with it every other conjunct in there.

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_physical_expr::expressions::{Column, IsNotNullExpr, IsNullExpr};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::rewrite::physical::contains;
use crate::tree::Tree;

/// Whether `conjunct` reads a nested column, other than to take a plain field of it.
pub(super) fn reads_a_nested_value(conjunct: &Tree<PhysicalExprRef>, schema: &Schema) -> bool {
    let is_nested = |node: &PhysicalExprRef| node.data_type(schema).is_ok_and(|t| t.is_nested());
    let look_at = |node: &PhysicalExprRef| {
        Ok(match name_of(node) {
            Some("get_field") if !is_nested(node) => TreeNodeRecursion::Jump,
            _ if node.is::<Column>() && is_nested(node) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    };
    conjunct.leaves().any(|leaf| matches!(leaf.apply(look_at), Ok(TreeNodeRecursion::Stop)))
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
