//! Keeps an uncorrelated scalar subquery from failing a query in which no row asks for it.
//!
//! DataFusion runs it before anything else. In a branch, its one column becomes an *outcome*, a struct
//! of its value and its error, which [`OutcomeExec`](crate::exec) fills in:
//!
//! ```text
//! CASE WHEN g THEN (SELECT v ...) END   ->   CASE WHEN g THEN unwrap((SELECT attempt(v) ...)) END
//! ```

use std::cell::RefCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, Projection, Subquery};

use crate::classify::Classifier;
use crate::functions::{Carrier, Marker};
use crate::rewrite::logical::{contains, subquery_of};
use crate::rewrite::plan::{any_expression, any_node, input_schema};
use crate::rewrite::reach::paths_to;
use crate::tree::Context;

/// The name of the subquery's one column, once that is an outcome.
pub(crate) const OUTCOME: &str = "__short_circuit_outcome";

/// Whether `node` is an uncorrelated scalar subquery that can fail, and is no outcome yet. Giving
/// two rows counts as failing.
fn can_raise(node: &Expr, classifier: Classifier) -> bool {
    let Expr::ScalarSubquery(Subquery { subquery, outer_ref_columns, .. }) = node else {
        return false;
    };
    let can_fail = |node: &LogicalPlan| {
        let schema = input_schema(node);
        !node.inputs().is_empty()
            && any_expression(node, |e| classifier.logical(e, &schema).can_fail)
    };
    outer_ref_columns.is_empty()
        && matches!(&subquery.schema().fields()[..], [column] if column.name() != OUTCOME)
        && (subquery.max_rows().is_none_or(|rows| rows > 1) || any_node(subquery, can_fail))
}

fn is_in_a_branch(node: &Expr, root: &Expr, classifier: Classifier) -> bool {
    can_raise(node, classifier)
        && paths_to(node, root, Context::Value).iter().all(|path| !path.is_empty())
}

/// The subqueries that stand in a branch somewhere in `plan`. Each becomes an outcome in all its places,
/// since DataFusion runs equal ones only once.
pub(crate) fn in_branches(plan: &LogicalPlan, classifier: Classifier) -> Vec<Expr> {
    let found = RefCell::new(Vec::new());
    let note = |root: &Expr| {
        contains(root, |node| {
            found.borrow_mut().extend(is_in_a_branch(node, root, classifier).then(|| node.clone()));
            false
        })
    };
    any_node(plan, |node| any_expression(node, note));
    found.into_inner()
}

/// `root` with each of the subqueries `wanted` turned into an outcome, which is unwrapped where it
/// stood.
pub(crate) fn with_outcomes(root: Expr, wanted: &[Expr], schema: &DFSchema) -> Result<Expr> {
    let rewritten = root.transform_up(|node| {
        let (true, Expr::ScalarSubquery(subquery)) = (wanted.contains(&node), &node) else {
            return Ok(Transformed::no(node));
        };
        let column = Expr::from(subquery.subquery.schema().qualified_field(0));
        let attempt = Carrier::Attempt.call([column]).alias(OUTCOME);
        let plan = Projection::try_new(vec![attempt], Arc::clone(&subquery.subquery))?;
        let outcome =
            Expr::ScalarSubquery(subquery.with_plan(LogicalPlan::Projection(plan).into()));
        let value = Marker::Unwrap.call(outcome);
        Ok(Transformed::yes(if node.nullable(schema)? {
            value
        } else {
            Marker::NotNull.call(value)
        }))
    });
    rewritten.data()
}

/// The subquery that [`with_outcomes`] has made `node` of.
pub(crate) fn without_outcome(node: &Expr) -> Option<Expr> {
    let Expr::ScalarFunction(call) = node else { return None };
    let outcome = call.args.first().filter(|_| Marker::of(&call.func) == Some(Marker::Unwrap));
    let outcome = subquery_of(outcome?)?;
    let LogicalPlan::Projection(Projection { expr, input, .. }) = outcome.subquery.as_ref() else {
        return None;
    };
    let Expr::HigherOrderFunction(attempt) = expr.first()?.clone().unalias() else { return None };
    let plan = Projection::try_new(Carrier::bodies(attempt).collect(), Arc::clone(input)).ok()?;
    Some(Expr::ScalarSubquery(outcome.with_plan(LogicalPlan::Projection(plan).into())))
}
