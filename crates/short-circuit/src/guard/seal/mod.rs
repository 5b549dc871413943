//! What each step of sealing knows about the operator that it works on.

pub(crate) mod conditions;
pub(crate) mod conjuncts;
pub(crate) mod expression;
pub(crate) mod in_place;
pub(crate) mod lone;
pub(crate) mod masks;
pub(crate) mod normal_form;
mod prefilter;

use datafusion::common::DFSchema;
use datafusion_expr::Expr;
use datafusion_expr::simplify::SimplifyContext;

use self::conjuncts::Conjuncts;
use crate::classify::Classifier;
use crate::learn::Properties;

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

    pub(crate) fn properties(&self, expr: &Expr) -> Properties {
        self.classifier.logical(expr, self.schema())
    }

    pub(crate) fn filters(&self) -> Conjuncts<'_> {
        Conjuncts { classifier: self.classifier, schema: self.schema() }
    }
}
