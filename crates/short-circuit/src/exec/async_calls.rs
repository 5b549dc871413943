//! Calls an async function only for the rows that reach it.
//!
//! DataFusion computes each async call for every row, in an operator below the expression that
//! uses it. We give each call the condition under which that expression would need its result.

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
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, Column, lit};
use recursive::recursive;

use super::masked_call_exec::MaskedCallExec;
use crate::compile::Compiler;
use crate::config::Reorder;
use crate::learn::{Traits, cheap_first};
use crate::rewrite::physical::{contains, is_junction};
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
        let mut search = Search {
            compiler: Compiler::new(config, &schema),
            column: masked.schema().fields().len(),
            first_call: calls.input().schema().fields().len(),
            paths: Vec::new(),
        };
        for (expr, context) in &users {
            search.expression(expr, *context, &[])?;
        }
        masked = match search.condition()? {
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
    /// For each place, what is true of the rows that get there.
    paths: Vec<Vec<Condition>>,
}

impl Search<'_> {
    fn reads(expr: &PhysicalExprRef, is_wanted: impl Fn(usize) -> bool) -> bool {
        contains(expr, |node| {
            node.downcast_ref::<Column>().is_some_and(|column| is_wanted(column.index()))
        })
    }

    #[recursive]
    fn expression(
        &mut self,
        expr: &PhysicalExprRef,
        context: Context,
        path: &[Condition],
    ) -> Result<()> {
        if !Self::reads(expr, |index| index == self.column) {
            return Ok(());
        }
        if expr.is::<Column>() {
            self.paths.push(path.to_vec());
        } else if is_junction(expr) {
            self.tree(&Tree::open(Arc::clone(expr), context), context, path)?;
        } else if let Some(case) =
            expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none())
        {
            let mut path = path.to_vec();
            for (when, then) in case.when_then_expr() {
                self.expression(when, Context::Truth, &path)?;
                let when = Tree::open(Arc::clone(when), Context::Truth);
                self.expression(
                    then,
                    Context::Value,
                    &[&path[..], std::slice::from_ref(&when)].concat(),
                )?;
                path.push(self.undecided_by(when, Kind::Or, Context::Truth)?);
            }
            if let Some(otherwise) = case.else_expr() {
                self.expression(otherwise, Context::Value, &path)?;
            }
        } else {
            for child in expr.children() {
                self.expression(child, Context::Value, path)?;
            }
        }
        Ok(())
    }

    #[recursive]
    fn tree(&mut self, tree: &Condition, context: Context, path: &[Condition]) -> Result<()> {
        let (kind, arguments) = match tree {
            Tree::Leaf(leaf) => return self.expression(leaf, Context::Value, path),
            Tree::Not(inner) => return self.tree(inner, Context::Value, path),
            Tree::Junction(kind, arguments) => (*kind, arguments),
        };
        let traits = |argument: &Condition| match argument
            .leaves()
            .any(|leaf| Self::reads(leaf, |i| i >= self.first_call))
        {
            true => Traits::UNKNOWN,
            false => self.compiler.traits(argument),
        };
        let order = match self.compiler.classifier().options.reorder {
            Reorder::Off => (0..arguments.len()).collect(),
            _ => cheap_first(&arguments.iter().map(traits).collect::<Vec<_>>()),
        };
        let (context, mut path) = (kind.inner_context(context), path.to_vec());
        for argument in order.into_iter().map(|i| &arguments[i]) {
            self.tree(argument, context, &path)?;
            path.push(self.undecided_by(argument.clone(), kind, context)?);
        }
        Ok(())
    }

    /// True for the rows that `argument` does not decide in a junction of `kind`.
    fn undecided_by(&self, argument: Condition, kind: Kind, context: Context) -> Result<Condition> {
        if kind == Kind::Where {
            return Ok(argument);
        }
        let value = self.compiler.compile(&argument.into_plain(), context)?;
        Ok(Tree::Leaf(Arc::new(BinaryExpr::new(
            value,
            Operator::IsDistinctFrom,
            lit(kind == Kind::Or),
        ))))
    }

    /// `None` if every row needs the result.
    fn condition(self) -> Result<Option<PhysicalExprRef>> {
        // A volatile guard might say otherwise the second time, and a later call is not made yet.
        let can_repeat = |step: &Condition| {
            !step
                .leaves()
                .any(|leaf| leaf.is_volatile() || Self::reads(leaf, |index| index >= self.column))
        };
        let paths = self
            .paths
            .iter()
            .map(|path| path.iter().take_while(|step| can_repeat(step)).cloned().collect());
        let paths: Vec<Vec<Condition>> = paths.collect();
        if paths.iter().any(Vec::is_empty) {
            return Ok(None);
        }
        let paths = paths.into_iter().map(|path| Tree::Junction(Kind::Where, path));
        self.compiler
            .compile(&Tree::Junction(Kind::Or, paths.collect()).into_plain(), Context::Truth)
            .map(Some)
    }
}
