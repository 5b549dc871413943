//! Keeps a risky cast or call from seeing dictionary values whose rows are gone.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion_expr::{Expr, ExprSchemable};

use crate::classify::Classifier;
use crate::functions::Marker;

/// Compacts the dictionaries that the root of `node` converts.
pub(crate) fn compact_for(node: Expr, classifier: Classifier, schema: &DFSchema) -> Result<Expr> {
    let converts = matches!(node, Expr::Cast(_) | Expr::ScalarFunction(_));
    if !converts || !classifier.logical_node(&node, schema).can_fail {
        return Ok(node);
    }
    let compacted = node.map_children(|child| {
        let is_dictionary = matches!(child.get_type(schema), Ok(DataType::Dictionary(..)));
        let reads_rows = child.any_column_refs() || child.contains_outer();
        Ok(match is_dictionary && reads_rows && Marker::of_call(&child).is_none() {
            true => Transformed::yes(Marker::ValuesInUse.call(child)),
            false => Transformed::no(child),
        })
    });
    compacted.data()
}

/// The same for every node of `expr`.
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
