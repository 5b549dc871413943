//! Makes one argument of several that a pass answers together.
//!
//! Apart, each would be called and timed for every batch, and nearly all have nothing to do.

use datafusion::common::HashMap;

use super::comparisons::Company;
use super::graph::{Graph, Id};
use super::survey::Survey;
use crate::config::Reorder;
use crate::tree::{Kind, Tree};

/// What the members of a group have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Likeness {
    /// They are patterns on this node, of which any one decides the junction.
    Subject(Id),
    /// They are rules of a rule set.
    Rules,
    /// They are comparisons with constants, and make a list.
    Listed(Company),
}

/// Puts each argument with the first that it has a `likeness` to, if it may run that early. That goes by position.
pub(super) fn groups<'t>(
    arguments: &'t [Tree<Id>],
    graph: &Graph,
    likeness: impl Fn(usize) -> Option<Likeness>,
) -> Vec<(Option<Likeness>, Vec<&'t Tree<Id>>)> {
    let may_reorder = graph.compiler.options.reorder != Reorder::Off;
    let mut groups: Vec<(Option<Likeness>, Vec<_>)> = Vec::new();
    let mut open = HashMap::new();
    for (position, argument) in arguments.iter().enumerate() {
        let (properties, likeness) = (graph.properties(argument), likeness(position));
        if properties.is_volatile() {
            open.clear();
        }
        let may_join = |&group: &usize| {
            group + 1 == groups.len() || (may_reorder && properties.is_infallible())
        };
        match likeness.and_then(|likeness| open.get(&likeness).copied()).filter(may_join) {
            Some(group) => groups[group].1.push(argument),
            None => {
                open.extend(
                    likeness.filter(|_| !properties.is_volatile()).map(|key| (key, groups.len())),
                );
                groups.push((likeness, vec![argument]));
            }
        }
    }
    groups
}

/// `a OR b` matches if either pattern does, and `NOT a AND NOT b` if neither does.
pub(super) fn by_subject(argument: &Tree<Id>, kind: Kind, survey: &Survey) -> Option<Likeness> {
    let Tree::Leaf(leaf) = argument else { return None };
    let test = survey.test(*leaf).filter(|test| test.is_negated == (kind != Kind::Or))?;
    // Its error must wait for the other arguments, as any argument's does.
    let may_fail = test.patterns.iter().any(|pattern| pattern.may_be_refused());
    (!may_fail).then_some(Likeness::Subject(test.subject))
}
