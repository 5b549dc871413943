//! Spells `try` without a function of ours.
//!
//! ```text
//! try(10 / CAST(s AS INT) + 1)   ->   10 / nullif(TRY_CAST(s AS INT), 0) + 1
//! ```

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::expr_fn::nullif;
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator, TryCast, binary_expr, lit};
use recursive::recursive;

use crate::classify::Classifier;
use crate::config::ShortCircuitOptions;
use crate::rewrite::logical::has_exact_try_cast;

/// An expression that is NULL where `value` fails, if there is one. Only operations that pass a NULL
/// on may stand above the one that fails.
#[recursive]
pub(super) fn total(value: &Expr, schema: &DFSchema) -> Option<Expr> {
    let options = ShortCircuitOptions::default();
    let classifier = Classifier::new(&options);
    if classifier.logical(value, schema).is_infallible() {
        return Some(value.clone());
    }
    match value {
        Expr::Cast(cast) if has_exact_try_cast(cast, schema) => {
            let operand = Box::new(total(&cast.expr, schema)?);
            Some(Expr::TryCast(TryCast::new_from_field(operand, cast.field.clone())))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.returns_null_on_null() => {
            let [left, right] = [total(left, schema)?, total(right, schema)?];
            if classifier.logical_node(value, schema).is_infallible() {
                return Some(binary_expr(left, *op, right));
            }
            let divides_integers = matches!(op, Operator::Divide | Operator::Modulo)
                && value.get_type(schema).ok()?.is_integer();
            let zero = lit(ScalarValue::new_zero(&right.get_type(schema).ok()?).ok()?);
            divides_integers.then(|| binary_expr(left, *op, nullif(right, zero)))
        }
        _ => None,
    }
}
