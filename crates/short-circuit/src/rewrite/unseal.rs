//! Takes our functions out of an expression, for a reader that wants to see its plain operators.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::{Case, Expr, lit};

use crate::functions::{Carrier, Marker};
use crate::tree::{Context, Tree};

/// `expr` in DataFusion's own terms. It has the same value, but its guards are plain operators.
pub(crate) fn unseal(expr: Expr) -> Result<Expr> {
    let plain = expr.transform_up(|node| {
        Ok(Transformed::yes(match (Carrier::of(&node), node) {
            (Some(Carrier::Junction | Carrier::Held), node) => {
                Tree::open(node, Context::Value).into_plain()
            }
            (Some(Carrier::Prefilter), _) => lit(true),
            (Some(Carrier::Verdict), _) => lit(ScalarValue::Boolean(None)),
            (
                Some(Carrier::OrNull | Carrier::Try | Carrier::Coalesce),
                Expr::HigherOrderFunction(call),
            ) => first_not_null(Carrier::bodies(call).collect()),
            (_, Expr::ScalarFunction(mut call)) if Marker::of(&call.func).is_some() => {
                call.args.pop().unwrap_or_default()
            }
            (_, node) => return Ok(Transformed::no(node)),
        }))
    });
    plain.data()
}

/// `expr` with the condition that each prefilter was made from in its place.
pub(crate) fn with_originals(expr: Expr) -> Result<Expr> {
    let original = expr.transform_up(|node| {
        Ok(match (Carrier::of(&node), node) {
            (Some(Carrier::Prefilter), Expr::HigherOrderFunction(call)) => {
                Transformed::yes(Carrier::bodies(call).next().unwrap_or_default())
            }
            (_, other) => Transformed::no(other),
        })
    });
    original.data()
}

pub(crate) fn first_not_null(mut values: Vec<Expr>) -> Expr {
    let last = values.pop().unwrap_or_default();
    if values.is_empty() {
        return last;
    }
    let branches =
        values.into_iter().map(|value| (Box::new(value.clone().is_not_null()), Box::new(value)));
    Expr::Case(Case::new(None, branches.collect(), Some(Box::new(last))))
}
