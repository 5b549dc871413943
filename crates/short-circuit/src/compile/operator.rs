//! Compiles the expressions of one operator into one program.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{
    Column, DynamicFilterPhysicalExpr, LambdaExpr, Literal,
};
use log::debug;

use super::Compiler;
use super::builder::Builder;
use super::graph::{Form, Graph, Id, is_eager};
use super::survey::Survey;
use crate::eval::{PrefilterExpr, ShortCircuitExpr, Value};
use crate::functions::Carrier;
use crate::rewrite::physical::{bodies, contains, is_junction};
use crate::tree::{Context, Tree};

/// One of an operator's expressions, opened.
#[derive(Clone)]
pub(crate) struct Root {
    pub tree: Tree<PhysicalExprRef>,
    pub context: Context,
}

impl Root {
    pub(crate) fn of(expr: &PhysicalExprRef, context: Context) -> Result<Self> {
        let tree = match expr.downcast_ref::<ShortCircuitExpr>() {
            Some(compiled) => compiled.written()?,
            None => Tree::Leaf(Arc::clone(expr)),
        };
        Ok(Self { tree: tree.flatten(context), context })
    }
}

impl Compiler<'_> {
    /// An operator's only expression, or the very same `Arc` if it would gain nothing.
    pub(crate) fn compile(
        self,
        expr: &PhysicalExprRef,
        context: Context,
    ) -> Result<PhysicalExprRef> {
        if expr.is::<ShortCircuitExpr>() {
            return Ok(Arc::clone(expr));
        }
        let [compiled] = take_function_args("compile", self.compile_all(&[expr], context)?)?;
        Ok(compiled)
    }

    /// The same for all its expressions, which then share their work.
    pub(crate) fn compile_all(
        self,
        exprs: &[&PhysicalExprRef],
        context: Context,
    ) -> Result<Vec<PhysicalExprRef>> {
        let mut result: Vec<PhysicalExprRef> = exprs.iter().copied().cloned().collect();
        let places: Vec<usize> = (0..exprs.len()).filter(|&i| may_compile(exprs[i])).collect();
        let roots = places.iter().map(|&i| Root::of(exprs[i], context));
        let outcomes = self.compile_roots(roots.collect::<Result<_>>()?)?;
        for (i, outcome) in places.into_iter().zip(outcomes) {
            // A plain junction keeps its own shape.
            let is_plain = || !contains(exprs[i], |node| Carrier::of_physical(node).is_some());
            if outcome.is::<ShortCircuitExpr>() || !is_junction(exprs[i]) || !is_plain() {
                result[i] = outcome;
            }
        }
        Ok(result)
    }

    /// Each root as our node, or in DataFusion's own terms if it would gain nothing.
    pub(crate) fn compile_roots(self, roots: Vec<Root>) -> Result<Vec<PhysicalExprRef>> {
        let roots = roots.into_iter().map(|root| self.with_opaque_parts_compiled(root));
        let roots = roots.collect::<Result<Vec<_>>>()?;
        let mut graph = Graph::new(self, &|_| false);
        let ids = roots.iter().map(|root| graph.add_tree(root.tree.clone(), root.context));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        let survey = Survey::new(&graph, &ids);

        // In a filter, a lone call on a dictionary gains too.
        let gains = |id: Id, root: &Root| {
            survey.needs_program(id)
                || (root.context == Context::Truth
                    && graph[id].properties.expensive
                    && graph.only_dictionary(&Tree::Leaf(id)).is_some())
        };
        let (mut plain, mut ours) = (Vec::new(), Vec::new());
        for (id, root) in ids.into_iter().zip(roots) {
            if gains(id, &root) {
                plain.push(None);
                ours.push((id, root));
            } else {
                if !matches!(root.tree, Tree::Leaf(_)) {
                    debug!(
                        "declined to compile {}: every argument is cheap and safe",
                        root.tree.clone().into_plain()
                    );
                }
                plain.push(Some(root.tree.into_plain()));
            }
        }
        let mut ours = build(&graph, &survey, ours)?.into_iter().map(|expr| Arc::new(expr) as _);
        Ok(plain.into_iter().filter_map(|plain| plain.or_else(|| ours.next())).collect())
    }

    /// Our node for `tree`, whether it gains or not.
    pub(crate) fn node(self, tree: Tree<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(self.node_with_inputs(tree, &|_| false)?))
    }

    /// Its inputs are the columns, and whatever else `is_input` picks.
    pub(crate) fn node_with_inputs(
        self,
        tree: Tree<PhysicalExprRef>,
        is_input: &dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Result<ShortCircuitExpr> {
        let built =
            self.program_with_inputs(vec![Root { tree, context: Context::Value }], is_input)?;
        take_function_args("compile", built).map(|[node]| node)
    }

    /// The outputs of one program for all the `roots`, whether they gain or not.
    pub(crate) fn program(self, roots: Vec<Root>) -> Result<Vec<ShortCircuitExpr>> {
        self.program_with_inputs(roots, &|_| false)
    }

    fn program_with_inputs(
        self,
        roots: Vec<Root>,
        is_input: &dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Result<Vec<ShortCircuitExpr>> {
        let (mut graph, mut added) = (Graph::new(self, is_input), Vec::new());
        for root in roots {
            let root = self.with_opaque_parts_compiled(root)?;
            added.push((graph.add_tree(root.tree.clone(), root.context)?, root));
        }
        let ids: Vec<Id> = added.iter().map(|(id, _)| *id).collect();
        build(&graph, &Survey::new(&graph, &ids), added)
    }

    /// Gives a program of its own to each part whose parent runs it as it sees fit.
    fn with_opaque_parts_compiled(self, root: Root) -> Result<Root> {
        let compile_children = |node: PhysicalExprRef| {
            let mut position = 0;
            Arc::clone(&node).map_children(|child| {
                position += 1;
                let is_ours = child.is::<Literal>()
                    || is_eager(&node, position - 1, &child)
                    || child.is::<LambdaExpr>();
                let compiled = if is_ours {
                    Arc::clone(&child)
                } else {
                    self.compile(&child, Context::Value)?
                };
                Ok(Transformed::new_transformed(
                    Arc::clone(&compiled),
                    !Arc::ptr_eq(&compiled, &child),
                ))
            })
        };
        let visit = |node: PhysicalExprRef| {
            let skip = |node, is_new| Ok(Transformed::new(node, is_new, TreeNodeRecursion::Jump));
            let body = bodies(&node).next();
            match (Carrier::of_physical(&node), body) {
                // In this form a scan can prune by it.
                (Some(Carrier::Prefilter), Some(body)) if root.context == Context::Truth => {
                    skip(Arc::new(PrefilterExpr(self.compile(&body, Context::Truth)?)) as _, true)
                }
                _ => {
                    match node.downcast_ref::<LambdaExpr>().map(|lambda| lambda.params().is_empty())
                    {
                        // Its variables are in no schema that we have.
                        Some(false) => skip(node, false),
                        Some(true) => Ok(Transformed::no(node)),
                        None if node.is::<ShortCircuitExpr>()
                            || node.downcast_ref().is_some_and(|case| self.can_search(case)) =>
                        {
                            Ok(Transformed::no(node))
                        }
                        None => compile_children(node),
                    }
                }
            }
        };
        Ok(Root { tree: root.tree.try_map(&mut |leaf| leaf.transform_down(visit).data())?, ..root })
    }
}

fn may_compile(expr: &PhysicalExprRef) -> bool {
    if expr.is::<Column>() || expr.children().is_empty() && !expr.is::<ShortCircuitExpr>() {
        return false;
    }
    let has_dynamic_filter = contains(expr, |node| node.is::<DynamicFilterPhysicalExpr>());
    if has_dynamic_filter {
        debug!("declined to compile {expr}: a dynamic filter must stay in sight");
    }
    !has_dynamic_filter
}

fn build(graph: &Graph, survey: &Survey, roots: Vec<(Id, Root)>) -> Result<Vec<ShortCircuitExpr>> {
    if roots.is_empty() {
        return Ok(Vec::new());
    }
    let (mut builder, is_alone) = (Builder::new(graph, survey), roots.len() == 1);
    for (id, Root { tree, context }) in roots {
        let is_condition = context == Context::Truth
            || matches!(graph[id].form, Form::Junction(_))
            || survey.test(id).is_some();
        builder.add_output(id, tree, |builder| match is_alone && is_condition {
            true => Ok(Value::Condition(Box::new(builder.timed_condition(id, context)?))),
            false => builder.value(id, context),
        })?;
    }
    Ok(ShortCircuitExpr::all_of(builder.finish()?))
}
