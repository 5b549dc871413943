//! A leaf that stands for a part of a plan, while a rule runs that must not see it.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::{DFSchemaRef, Result};
use datafusion_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

pub(super) fn hide(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(Hidden(plan)) })
}

pub(super) fn hidden_in(node: &LogicalPlan) -> Option<&LogicalPlan> {
    let LogicalPlan::Extension(extension) = node else { return None };
    extension.node.as_any().downcast_ref().map(|Hidden(plan)| plan)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
struct Hidden(LogicalPlan);

impl UserDefinedLogicalNodeCore for Hidden {
    fn name(&self) -> &str {
        "Input"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("Input")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}
