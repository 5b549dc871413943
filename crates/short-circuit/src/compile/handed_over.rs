//! Finds what a filter computes that the operator above it needs too.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{HashSet, Result};
use datafusion_physical_expr::PhysicalExprRef;

use super::graph::{Form, Graph, Node, Reads};
use super::{Compiler, Root};
use crate::rewrite::physical::{bodies, is_try};
use crate::tree::{Context, Kind, Tree};

impl Compiler<'_> {
    /// The largest expensive parts of `items` that `predicate` has too. Each may be computed for
    /// every row that passes, because the predicate or an item is sure to need it there.
    pub(crate) fn values_in_common(
        self,
        predicate: &Root,
        items: &[Root],
    ) -> Result<Vec<PhysicalExprRef>> {
        let mut graph = Graph::new(self, &|_| false);
        let filter = graph.add_tree(predicate.tree.clone(), Context::Truth)?;
        // A node's parts come before it, so these are the predicate's.
        let in_filter = graph.nodes.len();
        if !graph[filter].properties.expensive || graph[filter].properties.is_volatile() {
            return Ok(Vec::new());
        }
        let tried = parts_of_tries(items)?;
        let items = items.iter().map(|item| graph.add_tree(item.tree.clone(), item.context));
        let items = items.collect::<Result<Vec<_>>>()?;

        let conjuncts = match &graph[filter].form {
            Form::Junction(Tree::Junction(Kind::Where, conjuncts)) => {
                conjuncts.iter().filter_map(|conjunct| conjunct.leaves().next().copied()).collect()
            }
            _ => vec![filter],
        };
        let mut certain = HashSet::new();
        graph.add_always_needed([conjuncts, items.clone()].concat(), &mut certain);

        // Once a row has been parsed, its other fields are nearly free.
        let parsers: HashSet<_> = graph.nodes[..in_filter]
            .iter()
            .filter_map(|node| Some(node.field.as_ref()?.parser()))
            .collect();
        let is_parsed = |node: &Node| {
            node.properties.is_infallible()
                && node.field.as_ref().is_some_and(|f| parsers.contains(&f.parser()))
        };

        let (mut stack, mut seen, mut values) = (items, HashSet::new(), Vec::new());
        while let Some(id) = stack.pop() {
            let node = &graph[id];
            if !seen.insert(id) || !node.properties.expensive || node.reads == Reads::None {
                continue;
            }
            match node.form {
                Form::Opaque(_) => {}
                Form::Junction(_) => stack.extend(node.form.parts()),
                // As a column, it would fail outside its `try`.
                _ if node.properties.can_fail && tried.contains(&node.expr) => {
                    stack.extend(node.form.parts())
                }
                _ if (id < in_filter || is_parsed(node)) && certain.contains(&id) => {
                    values.push(Arc::clone(&node.expr))
                }
                _ => stack.extend(node.form.parts()),
            }
        }
        Ok(values)
    }
}

fn parts_of_tries(items: &[Root]) -> Result<HashSet<PhysicalExprRef>> {
    let mut parts = HashSet::new();
    for leaf in items.iter().flat_map(|item| item.tree.leaves()) {
        leaf.apply(|node| {
            for body in is_try(node).then(|| bodies(node)).into_iter().flatten() {
                body.apply(|part| {
                    parts.insert(Arc::clone(part));
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(parts)
}
