//! The columns that are added below a cut.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, HashMap, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Expr, when};

use crate::rewrite::plan::new_column_name;

/// How a part of an item is computed below the cut.
#[derive(Clone)]
pub(super) enum Ahead {
    Always,
    /// Only on the rows that need it.
    Where(Expr),
}

/// The values that are computed below the cut, and travel through it as columns.
pub(super) struct Carried<'a> {
    schema: &'a DFSchema,
    config: &'a dyn OptimizerConfig,
    pub added: Vec<Expr>,
    names: HashMap<Expr, String>,
}

impl<'a> Carried<'a> {
    pub(super) fn new(schema: &'a DFSchema, config: &'a dyn OptimizerConfig) -> Self {
        Self { schema, config, added: Vec::new(), names: HashMap::new() }
    }

    fn column_for(&mut self, value: Expr) -> Expr {
        let known = self.names.get(&value).filter(|_| !value.is_volatile()).cloned();
        let name = known.unwrap_or_else(|| {
            let name = new_column_name(self.schema, self.config);
            self.added.push(value.clone().alias(&name));
            self.names.insert(value, name.clone());
            name
        });
        Column::from_name(name).into()
    }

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
