//! Makes one argument of several that share work: a subexpression, or a pass over a string.
//!
//! Apart, the one that ran first would pay for all, and their timings would depend on the order.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaBuilder};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, Result};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CaseExpr, Column, LambdaExpr};

use super::compiler::{Compiler, input_field};
use crate::config::Reorder;
use crate::eval::PrefilterExpr;
use crate::learn::{Traits, cheap_first};
use crate::rewrite::physical::{PatternMatch, contains, is_junction};
use crate::tree::{Kind, Tree};

type Argument = Tree<PhysicalExprRef>;

pub(super) enum Merged {
    Single(Argument),
    /// Matches of patterns against one column.
    Patterns(Vec<PhysicalExprRef>),
    /// The `members` read `value` as the last column of `schema`.
    Shared {
        value: PhysicalExprRef,
        members: Vec<Argument>,
        schema: Schema,
    },
}

pub(super) fn merge(
    kind: Kind,
    arguments: Vec<Argument>,
    compiler: Compiler,
) -> Result<Vec<Merged>> {
    let mut merger = Merger {
        traits: arguments.iter().map(|argument| compiler.traits(argument)).collect(),
        occurrences: HashMap::new(),
        arguments: Vec::new(),
        compiler,
    };
    for (position, argument) in arguments.iter().enumerate() {
        merger.note_subexpressions(position, argument)?;
    }
    merger.arguments = arguments.into_iter().map(Some).collect();

    let mut merged = Vec::new();
    for position in 0..merger.arguments.len() {
        if let Some(group) = merger.shared(position)? {
            merged.push(group);
        } else if let Some(group) = merger.patterns(position, kind) {
            merged.push(group);
        } else {
            merged.extend(merger.arguments[position].take().map(Merged::Single));
        }
    }
    Ok(merged)
}

struct Merger<'a> {
    /// `None` once merged.
    arguments: Vec<Option<Argument>>,
    traits: Vec<Traits>,
    /// For each subexpression, the argument that each of its occurrences is in.
    occurrences: HashMap<PhysicalExprRef, Vec<usize>>,
    compiler: Compiler<'a>,
}

impl Merger<'_> {
    fn note_subexpressions(&mut self, position: usize, argument: &Argument) -> Result<()> {
        // A lambda numbers its variables after the columns, so no column may be added.
        let has_lambda = |leaf| contains(leaf, |node| node.is::<LambdaExpr>());
        if self.traits[position].is_trivial() || argument.leaves().any(has_lambda) {
            return Ok(());
        }
        for leaf in argument.leaves() {
            leaf.apply(|node| {
                if !node.children().is_empty() {
                    self.occurrences.entry(Arc::clone(node)).or_default().push(position);
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(())
    }

    /// Whether the argument at `from`, or what is left of it, may run at `to` instead.
    fn may_move(&self, from: usize, to: usize, moved: Traits) -> bool {
        let mut passed = (to + 1..from).filter(|&i| self.arguments[i].is_some()).peekable();
        let may_pass =
            moved.is_safe() && self.compiler.classifier().options.reorder != Reorder::Off;
        passed.peek().is_none() || (may_pass && passed.all(|i| !self.traits[i].is_volatile()))
    }

    fn shared(&mut self, first: usize) -> Result<Option<Merged>> {
        let Some(value) =
            self.arguments[first].as_ref().and_then(|argument| self.repeated_in(argument, first))
        else {
            return Ok(None);
        };
        let field = input_field(&value, self.compiler.schema)?;
        let column: PhysicalExprRef =
            Arc::new(Column::new(field.name(), self.compiler.schema.fields().len()));
        let mut schema = SchemaBuilder::from(self.compiler.schema.fields());
        schema.push(field);
        let schema = schema.finish();

        let mut members = Vec::new();
        for position in self.occurrences[&value].clone() {
            let Some(argument) = self.arguments[position].clone().filter(|_| position >= first)
            else {
                continue;
            };
            let rest = argument.try_map(&mut |leaf| {
                let read_column = |node| {
                    Ok(if value.eq(&node) {
                        Transformed::yes(Arc::clone(&column))
                    } else {
                        Transformed::no(node)
                    })
                };
                leaf.transform_down(read_column).data()
            })?;
            if self.may_move(
                position,
                first,
                Compiler::new(self.compiler.config, &schema).traits(&rest),
            ) {
                self.arguments[position] = None;
                members.push(rest);
            }
        }
        Ok(Some(Merged::Shared { value, members, schema }))
    }

    /// The largest costly subexpression that `argument` always evaluates, and that occurs again.
    fn repeated_in(&self, mut argument: &Argument, position: usize) -> Option<PhysicalExprRef> {
        let leaf = loop {
            argument = match argument {
                Tree::Leaf(leaf) => break leaf,
                Tree::Not(inner) => inner,
                Tree::Junction(_, nested) => {
                    let traits: Vec<Traits> =
                        nested.iter().map(|tree| self.compiler.traits(tree)).collect();
                    nested.first().filter(|_| cheap_first(&traits).first() == Some(&0))?
                }
            };
        };
        let is_pending = |&&other: &&usize| other >= position && self.arguments[other].is_some();
        let mut stack = vec![leaf];
        while let Some(node) = stack.pop() {
            let occurrences = self.occurrences.get(node).map_or(&[][..], Vec::as_slice);
            if occurrences.contains(&position)
                && occurrences.iter().filter(is_pending).nth(1).is_some()
            {
                let traits = self.compiler.classifier().physical(node, self.compiler.schema);
                // A dictionary is cheaper still, by value.
                if !traits.is_trivial()
                    && !traits.is_volatile()
                    && !self.compiler.reads_one_dictionary(node)
                {
                    return Some(Arc::clone(node));
                }
            }
            let is_lazy = node.is::<CaseExpr>() || is_junction(node);
            let eager = if node.is::<PrefilterExpr>() {
                0
            } else if is_lazy {
                1
            } else {
                usize::MAX
            };
            stack.extend(node.children().into_iter().take(eager).rev());
        }
        None
    }

    /// `a OR b` matches if either pattern does, and `NOT a AND NOT b` if neither does.
    fn patterns(&mut self, first: usize, kind: Kind) -> Option<Merged> {
        let column_of = |argument: &Option<Argument>| {
            let Some(Tree::Leaf(leaf)) = argument else { return None };
            let found =
                PatternMatch::of(leaf).filter(|found| found.is_negated == (kind != Kind::Or))?;
            found.subject.downcast_ref::<Column>().map(Column::index)
        };
        let column = column_of(&self.arguments[first])?;
        let mut leaves = Vec::new();
        for position in first..self.arguments.len() {
            if column_of(&self.arguments[position]) == Some(column)
                && self.may_move(position, first, self.traits[position])
                && let Some(Tree::Leaf(leaf)) = self.arguments[position].take()
            {
                leaves.push(leaf);
            }
        }
        Some(Merged::Patterns(leaves))
    }
}
