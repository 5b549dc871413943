//! Finds the NULLs for the empty side of an outer join that DataFusion 55 must not push down.
//!
//! If one has the name of an extracted field, it takes their projection for one that only extracts, and
//! drops the others. We find more sides to be empty than stock does.

use datafusion_expr::{Expr, LogicalPlan};

use crate::rewrite::logical::contains;
use crate::rewrite::plan::is_extracted_field;

pub(crate) fn pads_a_field(plan: &LogicalPlan) -> bool {
    let is_constant = |part: &Expr| matches!(part, Expr::Cast(_) | Expr::Literal(..));
    let is_padding = |item: &Expr| {
        matches!(item, Expr::Alias(item)
            if is_extracted_field(&item.name) && !contains(&item.expr, |part| !is_constant(part)))
    };
    matches!(plan, LogicalPlan::Projection(projection) if projection.expr.iter().any(is_padding))
}
