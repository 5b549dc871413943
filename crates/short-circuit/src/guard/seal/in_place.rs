//! Seals each operator's expressions where they stand, for a plan that another system or a table will run.

use std::sync::Arc;

use datafusion::common::tree_node::TransformedResult;
use datafusion::common::{DFSchema, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Expr, LogicalPlan, Operator, lit};

use super::Sealer;
use super::conjuncts::{Role, guards_first};
use super::expression::sealed_conjuncts;
use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::guard::need::needs_guards;
use crate::guard::simplify;
use crate::rewrite::logical::{contains, is_junction};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names, where_needed};
use crate::tree::Context;

/// `plan` with the same operators. Those that are sealed already stay as they are.
pub(crate) fn sealed(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let classifier = classifier.pinning_errors();
    let is_needed = |node: &LogicalPlan| {
        needs_guards(node, classifier) && !any_expression(node, |expr| contains(expr, is_sealed))
    };
    where_needed(plan, &is_needed, &|node| seal(node, classifier, config)).data()
}

/// The same for an expression of any type over `schema`.
pub(crate) fn sealed_value(
    expr: Expr,
    schema: &DFSchema,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<Expr> {
    if contains(&expr, is_sealed) {
        return Ok(expr);
    }
    let context = simplify::context(Arc::new(schema.clone()), config);
    Sealer {
        classifier: classifier.pinning_errors(),
        context: &context,
        inputs: &[],
        is_in_memory: false,
    }
    .seal(expr, Context::Value)
}

fn is_sealed(node: &Expr) -> bool {
    Carrier::of(node).is_some_and(Carrier::is_junction)
}

pub(crate) fn seal(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let context = simplify::context(input_schema(&plan), config);
    let sealer = Sealer { classifier, context: &context, inputs: &[], is_in_memory: false };
    let is_condition = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
    map_keeping_names(plan, |expr| {
        if !is_condition || !is_junction(&expr) {
            return sealer.seal(expr, Context::Value);
        }
        let mut conjuncts = sealed_conjuncts(Some(expr), &sealer)?;
        // A key stays outside the carrier. That is exported as a CASE, which would cost the remote
        // database its hash join.
        for key in conjuncts.iter_mut().filter(|c| c.is_pinned() && compares_two_tables(&c.expr)) {
            key.role = Role::Free;
        }
        Ok(sealer.filters().close(guards_first(conjuncts)).unwrap_or(lit(true)))
    })
}

fn compares_two_tables(condition: &Expr) -> bool {
    let Expr::BinaryExpr(e) = condition else { return false };
    let [left, right] = [&e.left, &e.right].map(|operand| operand.column_refs());
    e.op == Operator::Eq && left.iter().any(|l| right.iter().any(|r| l.relation != r.relation))
}
