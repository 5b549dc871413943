//! A [`Tree`] as text, with `_` for each leaf: `where(_, or(_, not(and(_, _))))`.
//!
//! Serialised plans hold this text, so its grammar may grow but never change.

use datafusion::common::{Result, plan_datafusion_err};
use recursive::recursive;

use super::{Kind, Tree};

/// Deeper than DataFusion can plan, and shallow enough to drop on any thread's stack.
const MAX_DEPTH: usize = 4096;

const JUNCTIONS: [(&str, Kind); 3] =
    [("and(", Kind::And), ("where(", Kind::Where), ("or(", Kind::Or)];

impl<L> Tree<L> {
    /// Splits the tree into its shape and its leaves.
    pub(crate) fn into_shape(self) -> (String, Vec<L>) {
        let (mut shape, mut leaves) = (String::new(), Vec::new());
        self.write(&mut shape, &mut leaves);
        (shape, leaves)
    }

    /// The inverse of [`Tree::into_shape`].
    pub(crate) fn from_shape(shape: &str, leaves: impl IntoIterator<Item = L>) -> Result<Self> {
        let mut leaves = leaves.into_iter();
        let mut rest = shape;
        Self::read(&mut rest, &mut leaves, 0)
            .filter(|_| rest.is_empty() && leaves.next().is_none())
            .ok_or_else(|| {
                plan_datafusion_err!(
                    "'{shape:.80}' is not the shape of these short-circuit arguments"
                )
            })
    }

    #[recursive]
    fn write(self, shape: &mut String, leaves: &mut Vec<L>) {
        match self {
            Tree::Leaf(leaf) => {
                shape.push('_');
                leaves.push(leaf);
            }
            Tree::Not(inner) => {
                shape.push_str("not(");
                inner.write(shape, leaves);
                shape.push(')');
            }
            Tree::Junction(kind, arguments) => {
                shape.extend(JUNCTIONS.iter().filter(|(_, k)| *k == kind).map(|(name, _)| *name));
                for (i, argument) in arguments.into_iter().enumerate() {
                    shape.push_str(if i > 0 { ", " } else { "" });
                    argument.write(shape, leaves);
                }
                shape.push(')');
            }
        }
    }

    #[recursive]
    fn read(rest: &mut &str, leaves: &mut dyn Iterator<Item = L>, depth: usize) -> Option<Self> {
        if depth > MAX_DEPTH {
            return None;
        }
        if skip(rest, "_") {
            return leaves.next().map(Tree::Leaf);
        }
        let tree = if skip(rest, "not(") {
            Tree::Not(Box::new(Self::read(rest, leaves, depth + 1)?))
        } else {
            let (_, kind) = JUNCTIONS.into_iter().find(|(name, _)| skip(rest, name))?;
            let mut arguments = vec![Self::read(rest, leaves, depth + 1)?];
            while skip(rest, ", ") {
                arguments.push(Self::read(rest, leaves, depth + 1)?);
            }
            Tree::Junction(kind, arguments)
        };
        skip(rest, ")").then_some(tree)
    }
}

fn skip(rest: &mut &str, token: &str) -> bool {
    rest.strip_prefix(token).map(|after| *rest = after).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_survives_the_round_trip() {
        let shape = "where(_, or(_, not(and(_, _))))";
        let tree = Tree::from_shape(shape, 1..=4).unwrap();
        assert_eq!(tree.into_shape(), (shape.to_string(), vec![1, 2, 3, 4]));
    }

    #[test]
    fn a_shape_that_does_not_fit_its_leaves_is_an_error() {
        let too_deep = format!("{}and(_, _){}", "not(".repeat(99_999), ")".repeat(99_999));
        for shape in ["", "and(_)", "and(_, _, _)", "and(_, _", "and()", "xor(_, _)", &too_deep] {
            assert!(Tree::from_shape(shape, [1, 2]).is_err(), "{shape:.40}");
        }
    }
}
