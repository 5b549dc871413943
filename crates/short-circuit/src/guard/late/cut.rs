//! A *cut*: a LIMIT or OFFSET, together with its sort.

use std::sync::Arc;

use datafusion_expr::{Expr, FetchType, Limit, LogicalPlan, SkipType, Sort, SortExpr};

/// A sort that keeps more rows than these may keep most of a table, and then a built-in saves
/// less by waiting than its inputs cost to carry.
const FEW_ROWS: usize = 10_000;

/// A sort carries this many rows at next to no cost, however wide they are.
const A_HANDFUL: usize = 100;

/// The operators that choose the rows, on their way down the plan.
#[derive(Clone, Default)]
pub(super) struct Cut<'p> {
    pub limit: Option<&'p Limit>,
    /// The keys, in terms of the operator that the cut has reached, and the sort's own limit.
    pub sort: Option<(Vec<SortExpr>, Option<usize>)>,
}

impl Cut<'_> {
    pub(super) fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.sort.iter().flat_map(|(keys, _)| keys).map(|key| &key.expr)
    }

    pub(super) fn with_keys(&self, rewrite: impl Fn(&Expr) -> Option<Expr>) -> Option<Self> {
        let mut cut = self.clone();
        for key in cut.sort.iter_mut().flat_map(|(keys, _)| keys) {
            key.expr = rewrite(&key.expr)?;
        }
        Some(cut)
    }

    pub(super) fn keeps_few_rows(&self) -> bool {
        self.keeps_at_most(FEW_ROWS)
    }

    /// Whether the width of the rows matters to its speed.
    pub(super) fn copies_many_rows(&self) -> bool {
        self.sort.is_some() && !self.keeps_at_most(A_HANDFUL)
    }

    fn keeps_at_most(&self, most: usize) -> bool {
        let of_limit = self.limit.and_then(|limit| {
            match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => fetch?.checked_add(skip),
                _ => None,
            }
        });
        let of_sort = self.sort.as_ref().and_then(|(_, fetch)| *fetch);
        of_limit.or(of_sort).is_some_and(|rows| rows <= most)
    }

    pub(super) fn over(self, mut input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        if let Some((expr, fetch)) = self.sort {
            input = Arc::new(LogicalPlan::Sort(Sort { expr, input, fetch }));
        }
        match self.limit {
            Some(limit) => Arc::new(LogicalPlan::Limit(Limit { input, ..limit.clone() })),
            None => input,
        }
    }
}

pub(super) fn drops_rows(limit: &Limit) -> bool {
    !matches!(
        (limit.get_skip_type(), limit.get_fetch_type()),
        (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(None)))
    )
}
