//! The columns that are added below a cut.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, HashMap, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::Expr;

use crate::rewrite::plan::new_column_name;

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
        self.reading(item, |part| (!matches!(part, Expr::Alias(_))).then(|| part.clone()))
    }

    /// `item` with a column in place of each part that there is a `value_for`.
    pub(super) fn reading(
        &mut self,
        item: &Expr,
        value_for: impl Fn(&Expr) -> Option<Expr>,
    ) -> Result<Expr> {
        let replaced = item.clone().transform_down(|part| {
            Ok(match value_for(&part) {
                Some(value) => {
                    Transformed::new(self.column_for(value), true, TreeNodeRecursion::Jump)
                }
                None => Transformed::no(part),
            })
        });
        replaced.data()
    }
}
