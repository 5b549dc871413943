//! Keeps DataFusion 55 from losing the NULL in `44 NOT IN (SELECT badge FROM revoked)`.
//!
//! With a constant there is no key, so the comparison becomes a filter of the subquery, which drops its NULLs
//! (<https://github.com/apache/datafusion/issues/25340>). This asks instead whether it has a row that could be equal.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion_expr::expr::{Exists, InSubquery};
use datafusion_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery};
use recursive::recursive;

use crate::rewrite::logical::{contains, is_constant};
use crate::rewrite::plan::{map_keeping_names, where_needed};

pub(crate) fn with_nulls_kept(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_suspect =
        |node: &Expr| matches!(node, Expr::InSubquery(test) if is_constant(&test.expr));
    let is_needed = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(filter) if contains(&filter.predicate, is_suspect));
    where_needed(plan, &is_needed, &|node| {
        map_keeping_names(node, |condition| corrected(condition, false))
    })
}

/// For a `condition` of which only truth matters, once it has been negated or not.
#[recursive]
fn corrected(condition: Expr, is_negated: bool) -> Result<Expr> {
    Ok(match condition {
        Expr::Not(inner) => !corrected(*inner, !is_negated)?,
        Expr::BinaryExpr(mut e) if matches!(e.op, Operator::And | Operator::Or) => {
            (*e.left, *e.right) =
                (corrected(*e.left, is_negated)?, corrected(*e.right, is_negated)?);
            Expr::BinaryExpr(e)
        }
        Expr::InSubquery(InSubquery { expr, subquery, negated })
            if negated != is_negated && is_constant(&expr) =>
        {
            let item = Expr::from(subquery.subquery.schema().qualified_field(0));
            let may_be_equal = LogicalPlanBuilder::from(subquery.subquery)
                .filter((*expr).eq(item).is_not_false())?
                .build()?;
            Expr::Exists(Exists::new(
                Subquery { subquery: Arc::new(may_be_equal), ..subquery },
                negated,
            ))
        }
        other => other,
    })
}
