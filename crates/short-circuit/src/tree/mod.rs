//! A tree of n-ary AND, OR and NOT, whose leaves are logical or physical expressions.

mod shape;

use std::convert::Infallible;
use std::hash::Hash;

use datafusion::common::HashSet;
use recursive::recursive;

/// A junction's operator, which says what decides a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// FALSE decides.
    And,
    /// An AND of which only the truth matters: FALSE and NULL decide.
    Where,
    /// TRUE decides.
    Or,
}

/// Whether an expression's reader can tell NULL from FALSE.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    Value,
    Truth,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Tree<L> {
    Leaf(L),
    Not(Box<Tree<L>>),
    Junction(Kind, Vec<Tree<L>>),
}

/// The top of an expression, seen as a tree.
pub(crate) enum Top<L> {
    /// DataFusion's own operators, which its optimizer may have moved or copied.
    Plain(Tree<L>),
    /// One of our nodes, which holds the written order.
    Sealed(Tree<L>),
}

/// An expression that can be opened into a [`Tree`].
pub(crate) trait Leaf: Sized + Eq + Hash {
    fn top(self) -> Top<Self>;

    fn is_volatile(&self) -> bool;

    /// What is true on the same rows, and may open further.
    fn unbundled(self) -> Self {
        self
    }
}

impl<L> Tree<L> {
    /// The leaves, left to right.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &L> {
        let mut stack = vec![self];
        std::iter::from_fn(move || {
            loop {
                match stack.pop()? {
                    Tree::Leaf(leaf) => return Some(leaf),
                    Tree::Not(inner) => stack.push(inner),
                    Tree::Junction(_, arguments) => stack.extend(arguments.iter().rev()),
                }
            }
        })
    }

    /// Those of a junction. Any other tree is its own only argument.
    pub(crate) fn arguments(&self) -> &[Self] {
        match self {
            Self::Junction(_, arguments) => arguments,
            other => std::slice::from_ref(other),
        }
    }

    /// Replaces each leaf, left to right.
    pub(crate) fn map<M>(self, f: &mut dyn FnMut(L) -> M) -> Tree<M> {
        let Ok(tree) = self.try_map::<M, Infallible>(&mut |leaf| Ok(f(leaf)));
        tree
    }

    #[recursive]
    pub(crate) fn try_map<M, E>(self, f: &mut dyn FnMut(L) -> Result<M, E>) -> Result<Tree<M>, E> {
        Ok(match self {
            Tree::Leaf(leaf) => Tree::Leaf(f(leaf)?),
            Tree::Not(inner) => Tree::Not(Box::new(inner.try_map(f)?)),
            Tree::Junction(kind, arguments) => {
                let arguments = arguments.into_iter().map(|argument| argument.try_map(f));
                Tree::Junction(kind, arguments.collect::<Result<_, _>>()?)
            }
        })
    }

    /// The arguments of a filter's outermost AND.
    pub(crate) fn into_conjuncts(self) -> Vec<Self> {
        match self {
            Tree::Junction(Kind::And | Kind::Where, arguments) => arguments,
            other => vec![other],
        }
    }
}

/// The longest chain that stands as SQL's parser would have it, one operator inside the next.
pub(crate) const MAX_CHAIN: usize = 32;

/// Joins `parts` pairwise. A long list becomes a shallow tree, since DataFusion recurses into it.
pub(crate) fn join_all<T>(mut parts: Vec<T>, join: impl Fn(T, T) -> T) -> Option<T> {
    let run = if parts.len() > MAX_CHAIN { 2 } else { MAX_CHAIN };
    while parts.len() > 1 {
        let mut rest = parts.into_iter();
        parts = std::iter::from_fn(|| rest.by_ref().take(run).reduce(&join)).collect();
    }
    parts.pop()
}

impl Kind {
    /// The context of the arguments of a junction that stands in `context`.
    pub(crate) fn inner_context(self, context: Context) -> Context {
        match self {
            Kind::And => Context::Value,
            Kind::Where => Context::Truth,
            Kind::Or => context,
        }
    }

    /// Whether a nested junction's arguments can join this one's.
    fn absorbs(self, nested: Kind) -> bool {
        self == nested || (self, nested) == (Kind::Where, Kind::And)
    }
}

impl<L: Leaf> Tree<L> {
    /// Opens `expr` into flat junctions, in the order that its arguments were written.
    pub(crate) fn open(expr: L, context: Context) -> Self {
        Tree::Leaf(expr).flatten(context)
    }

    /// Opens whatever leaves are junctions themselves.
    #[recursive]
    pub(crate) fn flatten(self, context: Context) -> Self {
        let (kind, arguments, is_sealed) = match self.expand(context) {
            (Tree::Junction(kind, arguments), is_sealed) => (kind, arguments, is_sealed),
            (Tree::Not(inner), _) => return Tree::Not(Box::new(inner.flatten(Context::Value))),
            (leaf, _) => return leaf,
        };
        let kind = match (kind, context) {
            (Kind::And, Context::Truth) => Kind::Where,
            _ => kind,
        };

        // A loop, because a chain of a thousand arguments is a tree of that depth.
        let mut stack: Vec<_> = arguments.into_iter().rev().map(|a| (a, is_sealed)).collect();
        let mut flat = Vec::new();
        while let Some((argument, in_seal)) = stack.pop() {
            match argument.expand(kind.inner_context(context)) {
                (Tree::Junction(nested, arguments), is_sealed) if kind.absorbs(nested) => {
                    stack.extend(arguments.into_iter().rev().map(|a| (a, in_seal || is_sealed)));
                }
                (other, _) => flat.push((other.flatten(kind.inner_context(context)), in_seal)),
            }
        }
        Tree::Junction(kind, Self::without_copies(flat))
    }

    fn expand(self, context: Context) -> (Self, bool) {
        match self {
            Tree::Leaf(leaf) => {
                match if context == Context::Truth { leaf.unbundled() } else { leaf }.top() {
                    Top::Plain(tree) => (tree, false),
                    Top::Sealed(tree) => (tree, true),
                }
            }
            other => (other, false),
        }
    }

    pub(crate) fn is_volatile(&self) -> bool {
        self.leaves().any(L::is_volatile)
    }

    /// A safe guard stands both in a seal and beside it, where the optimizer can use it.
    /// Keeps the one in the seal, which has its written place.
    fn without_copies(mut arguments: Vec<(Self, bool)>) -> Vec<Self> {
        if arguments.iter().all(|(_, in_seal)| !in_seal) {
            return arguments.into_iter().map(|(argument, _)| argument).collect();
        }
        // Whatever was written before a volatile argument is in its seal, so the rest came after.
        if arguments.iter().any(|(argument, in_seal)| *in_seal && argument.is_volatile()) {
            arguments.sort_by_key(|(_, in_seal)| !in_seal);
        }

        let sealed: HashSet<&Self> = arguments
            .iter()
            .filter(|(_, in_seal)| *in_seal)
            .map(|(argument, _)| argument)
            .collect();
        let mut seen = HashSet::new();
        let keep: Vec<bool> = arguments
            .iter()
            .map(|(argument, in_seal)| {
                let is_original = *in_seal || !sealed.contains(argument);
                (is_original && seen.insert(argument)) || argument.is_volatile()
            })
            .collect();
        drop((sealed, seen));
        let kept = arguments.into_iter().zip(keep).filter(|(_, keep)| *keep);
        kept.map(|((argument, _), _)| argument).collect()
    }
}
