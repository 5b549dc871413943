//! What each step of sealing knows about the operator that it works on.

pub(crate) mod conditions;
pub(crate) mod conjuncts;
pub(crate) mod expression;
pub(crate) mod in_place;
pub(crate) mod lone;
pub(crate) mod masks;
pub(crate) mod normal_form;
mod prefilter;

use datafusion::common::{Column, DFSchema};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, LogicalPlan};

use self::conjuncts::Conjuncts;
use crate::classify::Classifier;
use crate::learn::Properties;
use crate::rewrite::descent::is_a_fallible_item;

pub(crate) struct Sealer<'a> {
    pub classifier: Classifier<'a>,
    pub context: &'a SimplifyContext,
    /// The operator's inputs, to look up a view's items in. Empty where no error can come from
    /// below.
    pub inputs: &'a [LogicalPlan],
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

    /// Whether `column` is a view's item that can fail.
    pub(crate) fn can_fail_below(&self, column: &Column) -> bool {
        is_a_fallible_item(column, self.inputs, self.classifier)
    }
}
