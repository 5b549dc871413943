//! Keeps a fallible cast or call from seeing values that no row uses: those of a dictionary whose rows
//! are gone, and those of a list, map or struct under a NULL or outside a slice.
//!
//! ```text
//! CAST(parts AS INT[])   ->   CAST(values_in_use(parts) AS INT[])
//! ```

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion_expr::{Expr, ExprSchemable, ExpressionPlacement};

use crate::classify::Classifier;
use crate::functions::Marker;
use crate::rewrite::logical::contains;

/// Whether `expr` reads a column of a type that can hold values which no row uses.
pub(crate) fn may_have_some(expr: &Expr, schema: &DFSchema) -> bool {
    let can_hold = |t: &DataType| matches!(t, DataType::Dictionary(..)) || t.is_nested();
    contains(
        expr,
        |node| matches!(node, Expr::Column(c) if schema.data_type(c).is_ok_and(can_hold)),
    )
}

/// Compacts the columns that the root of `node` converts.
pub(crate) fn compact_for(node: Expr, classifier: Classifier, schema: &DFSchema) -> Result<Expr> {
    // With patterns in a column, LIKE panics on a dictionary that has no values. A compact one has some.
    let converts = matches!(node, Expr::Cast(_) | Expr::ScalarFunction(_))
        || matches!(&node, Expr::Like(like) if like.pattern.any_column_refs());
    if !converts || !classifier.logical_node(&node, schema).can_fail {
        return Ok(node);
    }
    let is_cast = matches!(node, Expr::Cast(_));
    let compacted = node.map_children(|child| {
        let has_spare_values = child
            .get_type(schema)
            .is_ok_and(|t| matches!(t, DataType::Dictionary(..)) || (is_cast && t.is_nested()));
        let reads_rows = child.any_column_refs() || child.contains_outer();
        Ok(match has_spare_values && reads_rows && Marker::of_call(&child).is_none() {
            true => Transformed::yes(Marker::ValuesInUse.call(child)),
            false => Transformed::no(child),
        })
    });
    compacted.data()
}

/// Hides the fields of a NULL struct from the root of `node`. DataFusion 55 reads them regardless.
///
/// A file has no values under a NULL struct, and the wrapper would make the scan read all of its
/// fields. So a column is left alone unless it is `in_memory`.
pub(crate) fn without_hidden_fields(
    node: Expr,
    in_memory: bool,
    classifier: Classifier,
    schema: &DFSchema,
) -> Result<Expr> {
    let is_field =
        |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.name() == "get_field");
    if cfg!(feature = "datafusion-56")
        || is_field(&node)
        || !contains(&node, is_field)
        || !classifier.logical_node(&node, schema).can_fail
    {
        return Ok(node);
    }
    let hidden = node.transform_down(|mut part| {
        let is_field = is_field(&part);
        if let Expr::ScalarFunction(call) = &mut part
            && let (true, Some(parent)) = (is_field, call.args.first_mut())
            && (in_memory || parent.placement() == ExpressionPlacement::KeepInPlace)
            && Marker::of_call(parent).is_none()
            && matches!(parent.get_type(schema), Ok(DataType::Struct(_)))
        {
            *parent = Marker::ValuesInUse.call(std::mem::take(parent));
        }
        Ok(Transformed::new(
            part,
            is_field,
            if is_field { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue },
        ))
    });
    hidden.data()
}

/// [`compact_for`] every node of `expr`.
pub(crate) fn compact_within(
    expr: Expr,
    classifier: Classifier,
    schema: &DFSchema,
) -> Result<Expr> {
    expr.transform_up(|node| compact_for(node, classifier, schema).map(Transformed::yes)).data()
}

/// Undoes that for a bare cast among the operands of a correlated `key`, until it is a join's key.
/// Below an aggregate, DataFusion decorrelates nothing but a column or its cast.
pub(crate) fn with_bare_casts(key: Expr) -> Result<Expr> {
    let bare = key.map_children(|mut operand| {
        if let Expr::Cast(cast) = &mut operand
            && let Expr::ScalarFunction(call) = cast.expr.as_ref()
            && let (Some(Marker::ValuesInUse), [column @ Expr::Column(_)]) =
                (Marker::of(&call.func), &call.args[..])
        {
            *cast.expr = column.clone();
        }
        Ok(Transformed::yes(operand))
    });
    bare.data()
}
