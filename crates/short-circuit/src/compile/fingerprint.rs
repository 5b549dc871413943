//! Names an argument in a way that holds from one query to the next.

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_physical_expr::expressions::{BinaryExpr, Column, InListExpr, LikeExpr, Literal};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use crate::config::ShortCircuitOptions;
use crate::learn::Fingerprint;
use crate::tree::{Kind, Tree};

/// An expression's own hash would not do: it has each column's position, which depends on what
/// else the query reads.
pub(super) fn fingerprint(
    argument: &Tree<PhysicalExprRef>,
    within: Kind,
    options: &ShortCircuitOptions,
) -> Fingerprint {
    let (mut form, mut constants) = (DefaultHasher::new(), DefaultHasher::new());
    let (shape, leaves) = argument.clone().into_shape();
    (shape, within == Kind::Or).hash(&mut form);
    for leaf in leaves {
        let _infallible = leaf.apply(|node| {
            (node.as_ref() as &dyn Any).type_id().hash(&mut form);
            if let Some(literal) = node.downcast_ref::<Literal>() {
                literal.value().hash(&mut constants);
            } else if let Some(column) = node.downcast_ref::<Column>() {
                column.name().hash(&mut form);
            } else if let Some(binary) = node.downcast_ref::<BinaryExpr>() {
                binary.op().hash(&mut form);
            } else if let Some(like) = node.downcast_ref::<LikeExpr>() {
                (like.negated(), like.case_insensitive()).hash(&mut form);
            } else if let Some(list) = node.downcast_ref::<InListExpr>() {
                list.negated().hash(&mut form);
            } else if let Some(call) = node.downcast_ref::<ScalarFunctionExpr>() {
                // A new hint is news, and outranks what was learned under the old one.
                (call.name(), options.hint(call.name()).map(ToString::to_string)).hash(&mut form);
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    form.finish().hash(&mut constants);
    Fingerprint { exact: constants.finish(), without_constants: form.finish() }
}
