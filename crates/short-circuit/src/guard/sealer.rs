//! What each step of sealing knows about the operator that it works on.

use datafusion::common::DFSchema;
use datafusion_expr::Expr;
use datafusion_expr::simplify::SimplifyContext;

use super::conjuncts::Conjuncts;
use crate::classify::Classifier;
use crate::learn::Traits;

pub(crate) struct Sealer<'a> {
    pub classifier: Classifier<'a>,
    pub context: &'a SimplifyContext,
    /// Whether all the tables that it reads are in memory.
    pub is_in_memory: bool,
}

impl Sealer<'_> {
    pub(crate) fn schema(&self) -> &DFSchema {
        self.context.schema()
    }

    pub(crate) fn traits(&self, expr: &Expr) -> Traits {
        self.classifier.logical(expr, self.schema())
    }

    pub(crate) fn filters(&self) -> Conjuncts<'_> {
        Conjuncts { classifier: self.classifier, schema: self.schema() }
    }
}
