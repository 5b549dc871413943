//! Columns that a rule computes below an operator, so that the operator can read them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Column, DFSchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::optimizer::OptimizerConfig;

use super::plan::new_column_name;

pub(crate) struct AddedColumns<'a> {
    /// Their names must differ from those of these columns.
    schema: DFSchemaRef,
    config: &'a dyn OptimizerConfig,
    /// Each value under its name.
    pub items: Vec<Expr>,
    /// The names of those that may serve again, which a volatile one may not.
    names: HashMap<Expr, String>,
}

impl<'a> AddedColumns<'a> {
    pub(crate) fn new(schema: &DFSchemaRef, config: &'a dyn OptimizerConfig) -> Self {
        Self { schema: Arc::clone(schema), config, items: Vec::new(), names: HashMap::new() }
    }

    pub(crate) fn column_for(&mut self, value: Expr) -> Expr {
        if let Some(name) = self.names.get(&value) {
            return Column::from_name(name).into();
        }
        let name = new_column_name(&self.schema, self.config);
        if !value.is_volatile() {
            self.names.insert(value.clone(), name.clone());
        }
        self.items.push(value.alias(&name));
        Column::from_name(name).into()
    }
}
