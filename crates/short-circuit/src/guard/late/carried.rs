//! The columns that are computed ahead of a LIMIT and its sort, for the items above to read.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion_expr::{Expr, when};

use super::AfterLimit;
use crate::rewrite::added::AddedColumns;
use crate::rewrite::logical::{contains, is_try};

/// How a part of an item is computed below the cut.
#[derive(Clone)]
pub(super) enum Ahead {
    Always,
    /// Only on the rows that need it.
    Where(Expr),
}

impl AfterLimit<'_> {
    /// Whether `part` can fail inside a `try` of `item`, which would not cover it as a column.
    pub(super) fn is_tried(self, part: &Expr, item: &Expr, schema: &DFSchema) -> bool {
        contains(item, |node| is_try(node) && contains(node, |inner| inner == part))
            && self.classifier.logical(part, schema).can_fail
    }
}

impl AddedColumns<'_> {
    /// A column for all of `item`, under its alias, which may hold metadata.
    pub(super) fn in_place_of(&mut self, item: &Expr) -> Result<Expr> {
        self.reading(item, &|part| (!matches!(part, Expr::Alias(_))).then_some(Ahead::Always))
    }

    /// `item` with columns in place of each part that goes ahead.
    pub(super) fn reading(
        &mut self,
        item: &Expr,
        ahead: &dyn Fn(&Expr) -> Option<Ahead>,
    ) -> Result<Expr> {
        let replaced = item.clone().transform_down(|part| {
            let stand_in = match ahead(&part) {
                None => return Ok(Transformed::no(part)),
                Some(Ahead::Always) => self.column_for(part),
                Some(Ahead::Where(condition)) => self.column_for(when(condition, part).end()?),
            };
            Ok(Transformed::new(stand_in, true, TreeNodeRecursion::Jump))
        });
        replaced.data()
    }
}
