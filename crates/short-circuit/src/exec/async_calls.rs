//! Calls an async function only for the rows that reach it.
//!
//! DataFusion computes each async call for every row, in an operator below the expression that
//! uses it. We give each call the condition under which that expression would need its result.
//!
//! ```text
//! Filter: id > 8 OR result                   Filter: id > 8 OR result
//!   AsyncFunc: is_spam(id) AS result    ->     MaskedCall: is_spam(id) AS result,
//!                                                where = id > 8 IS DISTINCT FROM true
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::async_func::AsyncFuncExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::async_scalar_function::AsyncFuncExpr;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, is_null, lit};
use recursive::recursive;

use super::masked_call_exec::MaskedCallExec;
use crate::compile::Compiler;
use crate::config::Reorder;
use crate::learn::{Traits, cheap_first};
use crate::rewrite::physical::contains;
use crate::rewrite::reach::{Reach, Step};
use crate::tree::{Context, Kind, Leaf, Tree};

type Plan = Arc<dyn ExecutionPlan>;
type Condition = Tree<PhysicalExprRef>;

/// `plan` with its async calls masked, if it has any that some rows do not reach.
pub(super) fn mask(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let [input] = plan.children()[..] else { return Ok(None) };
    let Some(calls) = input.downcast_ref::<AsyncFuncExec>() else { return Ok(None) };
    let users: Vec<(&PhysicalExprRef, Context)> =
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            vec![(filter.predicate(), Context::Truth)]
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            projection.expr().iter().map(|column| (&column.expr, Context::Value)).collect()
        } else {
            return Ok(None);
        };

    let schema = input.schema();
    let mut masked = Arc::clone(calls.input());
    let mut has_mask = false;
    for call in calls_of(calls)? {
        let search = Search {
            compiler: Compiler::new(config, &schema),
            column: masked.schema().fields().len(),
            first_call: calls.input().schema().fields().len(),
        };
        masked = match search.condition(&users)? {
            Some(condition) => {
                has_mask = true;
                Arc::new(MaskedCallExec::try_new(call, condition, masked)?)
            }
            None => Arc::new(AsyncFuncExec::try_new(vec![call], masked)?),
        };
    }
    has_mask.then(|| replace_children_if_necessary(Arc::clone(plan), vec![masked])).transpose()
}

fn calls_of(operator: &AsyncFuncExec) -> Result<Vec<Arc<AsyncFuncExpr>>> {
    let mut calls = Vec::new();
    operator.apply_expressions(&mut |expr| {
        calls.extend(expr.downcast_ref().cloned().map(Arc::new));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(calls)
}

/// Finds the places that read one call's result.
struct Search<'a> {
    compiler: Compiler<'a>,
    /// The result's column. The calls' columns follow the input's, from `first_call` on.
    column: usize,
    first_call: usize,
}

impl Search<'_> {
    fn reads(expr: &PhysicalExprRef, is_wanted: impl Fn(usize) -> bool) -> bool {
        contains(expr, |node| {
            node.downcast_ref::<Column>().is_some_and(|column| is_wanted(column.index()))
        })
    }

    /// The rows that need the result in one of its `users`. `None` if all do.
    fn condition(&self, users: &[(&PhysicalExprRef, Context)]) -> Result<Option<PhysicalExprRef>> {
        // A volatile guard might say otherwise the second time, and a later call is not made yet.
        let can_repeat = |step: &&Step<PhysicalExprRef>| {
            let is_unknown = |leaf: &PhysicalExprRef| {
                leaf.is_volatile() || Self::reads(leaf, |i| i >= self.column)
            };
            !step.leaves().into_iter().any(is_unknown)
        };
        let mut paths: Vec<Vec<_>> = Vec::new();
        let mut reach = Reach {
            is_on_the_way: &|part| Self::reads(part, |index| index == self.column),
            open: &|expr, context| self.in_running_order(Tree::open(expr, context)),
            visit: &mut |node, path| {
                paths.extend(
                    node.is::<Column>()
                        .then(|| path.iter().take_while(can_repeat).cloned().collect()),
                );
            },
        };
        users.iter().for_each(|(expr, context)| reach.walk(Arc::clone(expr), *context));
        if paths.iter().any(Vec::is_empty) {
            return Ok(None);
        }
        let all = |path: Vec<_>| {
            let steps = path.into_iter().map(|step| self.as_condition(step));
            Ok(Tree::Junction(Kind::Where, steps.collect::<Result<_>>()?))
        };
        let any = Tree::Junction(Kind::Or, paths.into_iter().map(all).collect::<Result<_>>()?);
        self.compiler.compile(&any.into_plain(), Context::Truth).map(Some)
    }

    /// `tree` with its cheap arguments first, so that they too spare a call.
    #[recursive]
    fn in_running_order(&self, tree: Condition) -> Condition {
        let traits = |argument: &Condition| match argument
            .leaves()
            .any(|leaf| Self::reads(leaf, |i| i >= self.first_call))
        {
            true => Traits::UNKNOWN,
            false => self.compiler.traits(argument),
        };
        match tree {
            Tree::Not(inner) => Tree::Not(Box::new(self.in_running_order(*inner))),
            Tree::Junction(kind, arguments) if self.compiler.options.reorder != Reorder::Off => {
                let order = cheap_first(&arguments.iter().map(traits).collect::<Vec<_>>());
                let ordered =
                    order.into_iter().map(|i| self.in_running_order(arguments[i].clone()));
                Tree::Junction(kind, ordered.collect())
            }
            other => other,
        }
    }

    fn as_condition(&self, step: Step<PhysicalExprRef>) -> Result<Condition> {
        let (tree, deciding) = match step {
            Step::IsTrue(tree) => return Ok(tree),
            Step::IsNull(value) => return Ok(Tree::Leaf(is_null(value)?)),
            Step::IsNotTrue(tree) => (tree, true),
            Step::IsNotFalse(tree) => (tree, false),
        };
        let value = match tree {
            Tree::Leaf(leaf) => leaf,
            // A node keeps the kind of each AND, which says whether NULL decides it.
            junction => self.compiler.node(junction)?,
        };
        Ok(Tree::Leaf(Arc::new(BinaryExpr::new(value, Operator::IsDistinctFrom, lit(deciding)))))
    }
}
