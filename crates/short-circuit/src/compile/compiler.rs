//! What each step of compiling knows about the operator that it works on.

use arrow::datatypes::Schema;
use datafusion::common::Statistics;
use datafusion::config::ConfigOptions;
use datafusion_physical_expr::PhysicalExprRef;

use crate::classify::Classifier;
use crate::config::{Mode, ShortCircuitOptions};
use crate::learn::Traits;
use crate::tree::Tree;

/// Compiles expressions over one schema.
#[derive(Clone, Copy)]
pub(crate) struct Compiler<'a> {
    pub schema: &'a Schema,
    /// Of the schema's columns, where they are known.
    pub statistics: Option<&'a Statistics>,
    pub options: &'a ShortCircuitOptions,
}

impl<'a> Compiler<'a> {
    pub(crate) fn new(config: &'a ConfigOptions, schema: &'a Schema) -> Self {
        Self { schema, statistics: None, options: ShortCircuitOptions::of(config) }
    }

    pub(crate) fn classifier(self) -> Classifier<'a> {
        Classifier { options: self.options }
    }

    pub(crate) fn traits(self, tree: &Tree<PhysicalExprRef>) -> Traits {
        tree.leaves().map(|leaf| self.classifier().physical(leaf, self.schema)).collect()
    }

    /// Stock DataFusion is as fast on a chain of comparisons, and has no bookkeeping.
    pub(crate) fn is_worth_a_junction(self, traits: Traits) -> bool {
        self.options.mode == Mode::ForceEnable || !traits.is_trivial()
    }
}
