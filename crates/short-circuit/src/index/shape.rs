//! What an index can use of a condition.

use std::fmt::{self, Display, Formatter};

use datafusion_expr::Operator;
use recursive::recursive;

use crate::tree::{Kind, Tree};

/// A leaf of a condition. The numbers are those of [operands](super::Operands).
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Test {
    Comparison(Comparison),
    /// The operand `rule` holds the patterns of `table`.
    Pattern {
        table: usize,
        rule: usize,
        row: usize,
    },
    /// A Boolean of the rule alone, as in `port IS NULL OR ...`.
    OfRule(usize),
    OfRow(usize),
    Other,
}

/// `rule op row`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Comparison {
    pub rule: usize,
    pub op: Operator,
    pub row: usize,
}

/// A condition that holds wherever the real one does.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Shape {
    /// Equalities, all of which hold.
    Keys(Vec<Comparison>),
    /// One or two inequalities, all of which hold.
    Bounds(Vec<Comparison>),
    Pattern {
        table: usize,
        rule: usize,
        row: usize,
    },
    OfRule(usize),
    OfRow(usize),
    All(Vec<Shape>),
    Any(Vec<Shape>),
    /// It may hold anywhere. Within another shape, it stands only among [`Self::All`].
    Unknown,
}

impl Shape {
    #[recursive]
    pub(crate) fn of(condition: &Tree<Test>) -> Self {
        use Operator::*;
        match condition {
            Tree::Leaf(Test::Comparison(test)) => match test.op {
                Eq | IsNotDistinctFrom => Self::Keys(vec![*test]),
                Lt | LtEq | Gt | GtEq => Self::Bounds(vec![*test]),
                _ => Self::Unknown,
            },
            &Tree::Leaf(Test::Pattern { table, rule, row }) => Self::Pattern { table, rule, row },
            Tree::Leaf(Test::OfRule(operand)) => Self::OfRule(*operand),
            Tree::Leaf(Test::OfRow(operand)) => Self::OfRow(*operand),
            Tree::Leaf(Test::Other) | Tree::Not(_) => Self::Unknown,
            Tree::Junction(Kind::Or, branches) => {
                let branches = Vec::from_iter(branches.iter().map(Self::of));
                if branches.contains(&Self::Unknown) { Self::Unknown } else { Self::Any(branches) }
            }
            Tree::Junction(_, conjuncts) => Self::all(conjuncts.iter().map(Self::of).collect()),
        }
    }

    fn all(mut waiting: Vec<Self>) -> Self {
        let (mut keys, mut bounds, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(part) = waiting.pop() {
            match part {
                Self::All(inner) => waiting.extend(inner),
                Self::Keys(more) => keys.extend(more),
                Self::Bounds(more) => bounds.extend(more),
                other => parts.extend((!parts.contains(&other)).then_some(other)),
            }
        }
        // The two ends of one range belong together. Any other two still beat one.
        let mut lone = Vec::new();
        while let Some(bound) = bounds.pop() {
            match bounds.iter().position(|other| bound.closes(other)) {
                Some(other) => parts.push(Self::Bounds(vec![bound, bounds.remove(other)])),
                None => lone.push(bound),
            }
        }
        parts.extend(lone.chunks(2).map(|pair| Self::Bounds(pair.to_vec())));
        parts.extend((!keys.is_empty()).then_some(Self::Keys(keys)));
        // Of two that are as selective, the first is taken, and a hash is the quickest.
        parts.reverse();
        <[_; 1]>::try_from(parts).map_or_else(Self::All, |[only]| only)
    }

    /// Whether looking it up leaves nothing of the condition out.
    pub(super) fn is_whole(&self) -> bool {
        match self {
            Self::All(_) | Self::Unknown => false,
            Self::Any(branches) => branches.iter().all(Self::is_whole),
            _ => true,
        }
    }

    /// Whether any of its lookups `is_wanted`.
    pub(crate) fn has(&self, is_wanted: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.has(is_wanted)),
            leaf => is_wanted(leaf),
        }
    }

    /// Whether it tests a row against a rule, and so is worth an index.
    pub(crate) fn pairs_up(&self) -> bool {
        self.has(&|leaf| matches!(leaf, Self::Keys(_) | Self::Bounds(_) | Self::Pattern { .. }))
    }

    pub(crate) fn has_patterns(&self) -> bool {
        self.has(&|leaf| matches!(leaf, Self::Pattern { .. }))
    }
}

impl Comparison {
    pub(super) fn is_lower_bound(&self) -> bool {
        matches!(self.op, Operator::Lt | Operator::LtEq)
    }

    fn closes(&self, other: &Self) -> bool {
        self.is_lower_bound() != other.is_lower_bound()
            && (self.row == other.row || self.rule == other.rule)
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut list = |parts: &[Self], separator: &str| {
            write!(f, "({})", Vec::from_iter(parts.iter().map(Self::to_string)).join(separator))
        };
        match self {
            Self::All(parts) => list(parts, " AND "),
            Self::Any(parts) => list(parts, " OR "),
            Self::Keys(_) => f.write_str("keys"),
            Self::Bounds(_) => f.write_str("bounds"),
            Self::Pattern { .. } => f.write_str("patterns"),
            Self::OfRule(_) => f.write_str("rule"),
            Self::OfRow(_) => f.write_str("row"),
            Self::Unknown => f.write_str("rest"),
        }
    }
}
