//! Finds the calls of a user's function that a junction might make a second time.
//!
//! An argument that fails is retried as a whole. In `10 / f(x) > 1 OR x = 0` the division may be what fails, and
//! `f` has then seen its rows already. So its value is kept.

use datafusion::common::HashSet;

use super::graph::{Form, Graph, Id};
use crate::learn::{Barrier, Properties};
use crate::tree::Tree;

/// The user's pinned or expensive calls that share an argument with something else that can fail.
pub(super) fn calls_to_keep(graph: &Graph) -> HashSet<Id> {
    let counts =
        |own: Properties| own.user_defined && (own.barrier == Barrier::Pinned || own.expensive);
    if !graph.nodes.iter().any(|node| counts(node.properties)) {
        return HashSet::new();
    }
    let (classifier, schema) = (graph.compiler.classifier(), graph.compiler.schema);
    let own = Vec::from_iter(graph.nodes.iter().map(|node| match node.form {
        Form::Call(_) => classifier.physical_node(&node.expr, schema),
        Form::Opaque(_) => Properties::CHEAP.failing_if(node.properties.can_fail),
        _ => Properties::CHEAP,
    }));

    // The operations that can fail: those within each node, and those in the widest argument that has it.
    let mut within: Vec<usize> = Vec::with_capacity(own.len());
    for (node, own) in graph.nodes.iter().zip(&own) {
        let parts = node.form.parts().into_iter().map(|part| within[part]);
        within.push(parts.fold(usize::from(own.can_fail), usize::saturating_add));
    }
    let mut around = vec![0; own.len()];
    for (id, node) in graph.nodes.iter().enumerate().rev() {
        let outer = around[id];
        node.form.parts().into_iter().for_each(|part| around[part] = around[part].max(outer));
        let arguments = match &node.form {
            Form::Junction(Tree::Junction(_, arguments)) => &arguments[..],
            Form::Junction(negated) => std::slice::from_ref(negated),
            _ => continue,
        };
        for argument in arguments {
            let count = argument.leaves().map(|&leaf| within[leaf]).fold(0, usize::saturating_add);
            argument.leaves().for_each(|&leaf| around[leaf] = around[leaf].max(count));
        }
    }
    // A parser remembers the fields that it has found.
    let is_kept = |&id: &Id| {
        counts(own[id])
            && (graph[id].field.is_none() || own[id].leaves_a_trace())
            && !graph[id].properties.is_volatile()
            && around[id] > within[id]
    };
    (0..own.len()).filter(is_kept).collect()
}
