//! Keeps a constant that fails from failing the whole query, where no row may ever reach it.
//!
//! DataFusion's simplifier refuses a query as soon as it meets a bad cast or regex of a constant. That
//! may be an inlined column or a parameter. Behind a guard, the constant becomes a column instead:
//!
//! ```text
//! 'all' = 'all' OR id = CAST('all' AS INT)   ->   'all' = 'all' OR id = CAST(late('all') AS INT)
//! ```

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, LogicalPlan};

use crate::classify::Classifier;
use crate::functions::{Carrier, Marker};
use crate::rewrite::logical::{contains, is_constant, is_junction, is_match};
use crate::rewrite::plan::has_guard;
use crate::rewrite::reach::paths_to;
use crate::tree::Context;

/// The operand that the simplifier would look at, if `node` is of a kind that it may refuse and that
/// operand is a constant.
pub(super) fn constant_operand(node: &Expr) -> Option<&Expr> {
    let operand = match node {
        Expr::Cast(cast) => &cast.expr,
        Expr::BinaryExpr(e) if is_match(e.op) => &e.right,
        Expr::ScalarFunction(call) if call.name() == "arrow_cast" => call.args.first()?,
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => call.args.get(1)?,
        _ => return None,
    };
    (is_constant(operand) && Marker::of_call(operand).is_none()).then_some(operand)
}

/// Whether the simplifier might refuse `node`.
pub(crate) fn may_be_refused(node: &Expr, classifier: Classifier, schema: &DFSchema) -> bool {
    constant_operand(node).is_some_and(|constant| !constant.is_volatile())
        && classifier.logical_node(node, schema).can_fail
}

/// Whether all of the expressions of `plan` are behind some condition.
pub(super) fn is_guarded(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(_))
        || matches!(plan, LogicalPlan::Filter(filter) if is_junction(&filter.predicate))
        || plan.inputs().into_iter().any(has_guard)
}

/// `root` with a column in place of each guarded constant that the simplifier would refuse.
pub(super) fn deferred(
    root: Expr,
    is_guarded: bool,
    classifier: Classifier,
    context: &SimplifyContext,
) -> Result<Expr> {
    let simplifier = ExprSimplifier::new(context.clone());
    let has_guard = |node: &Expr| {
        let is_sealed_in = |carrier: &Expr| {
            Carrier::of(carrier).is_some() && contains(carrier, |part| part == node)
        };
        is_guarded
            || contains(&root, is_sealed_in)
            || paths_to(node, &root, Context::Value).iter().all(|path| !path.is_empty())
    };
    let deferred = root.clone().transform_up(|node| {
        let Some(constant) = constant_operand(&node).cloned() else {
            return Ok(Transformed::no(node));
        };
        if !classifier.logical_node(&node, context.schema()).can_fail
            || simplifier.simplify(node.clone()).is_ok()
            || !has_guard(&node)
        {
            return Ok(Transformed::no(node));
        }
        node.map_children(|child| {
            Ok(Transformed::yes(if child == constant { Marker::Late.call(child) } else { child }))
        })
    });
    deferred.data()
}
