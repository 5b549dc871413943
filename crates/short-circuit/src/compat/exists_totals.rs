//! Keeps DataFusion 55 and 56 from losing the row that a correlated total has even over no rows.
//!
//! It groups such a subquery by its correlation, so an outer row without partners finds nothing
//! (<https://github.com/apache/datafusion/issues/24960>, <https://github.com/apache/datafusion/issues/25519>). It knows better for a scalar
//! subquery, so that is what an EXISTS or an IN becomes.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, not_impl_err};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{
    Distinct, Expr, FetchType, GroupingSet, LogicalPlan, LogicalPlanBuilder, Projection, SkipType,
    Subquery, SubqueryAlias, lit,
};

use crate::rewrite::descent::in_input;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{any_expression, map_keeping_names, where_needed};

/// A subquery as conditions on an aggregate that has a row for no rows.
struct Total<'a> {
    aggregate: &'a Arc<LogicalPlan>,
    is_one_row: bool,
    having: Vec<Expr>,
    /// Its first column, if that can be told.
    item: Option<Expr>,
}

pub(crate) fn with_totals_kept(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let correct = |part| {
        if is_suspect(&part) {
            corrected(part).map(Transformed::yes)
        } else {
            Ok(Transformed::no(part))
        }
    };
    where_needed(plan, &|node| any_expression(node, |expr| contains(expr, is_suspect)), &|node| {
        map_keeping_names(node, |expr| expr.transform_up(correct).data())
    })
}

fn is_suspect(node: &Expr) -> bool {
    match node {
        // DataFusion 56 has mended the one with a HAVING.
        Expr::Exists(test) => total(&test.subquery).is_some_and(|total| {
            cfg!(feature = "datafusion-55") || total.having.is_empty() || !total.is_one_row
        }),
        Expr::InSubquery(test) => total(&test.subquery).is_some(),
        _ => false,
    }
}

fn corrected(node: Expr) -> Result<Expr> {
    let (subquery, operand, is_negated) = match &node {
        Expr::Exists(test) => (&test.subquery, None, test.negated),
        Expr::InSubquery(test) => (&test.subquery, Some(test.expr.as_ref().clone()), test.negated),
        _ => return Ok(node),
    };
    let Some(Total { aggregate, is_one_row, having, item }) = total(subquery) else {
        return Ok(node);
    };
    let scalar = |value: Expr| {
        let plan = LogicalPlanBuilder::from(Arc::clone(aggregate))
            .project([value.alias("total")])?
            .build()?;
        Result::<_>::Ok(Expr::ScalarSubquery(Subquery {
            subquery: Arc::new(plan),
            ..subquery.clone()
        }))
    };
    let test = match (conjunction(having), operand, item) {
        (None, None, _) => lit(true),
        (Some(having), None, _) if is_one_row => scalar(having)?.is_true(),
        (None, Some(operand), Some(item)) if is_one_row => operand.eq(scalar(item)?),
        (Some(having), Some(operand), Some(item)) if is_one_row => {
            scalar(having)?.is_true().and(operand.eq(scalar(item)?))
        }
        _ => {
            return not_impl_err!(
                "DataFusion would lose the grand total of a correlated ROLLUP, CUBE or GROUPING SETS under HAVING or IN. Write it as a join"
            );
        }
    };
    Ok(if is_negated { !test } else { test })
}

fn total(subquery: &Subquery) -> Option<Total<'_>> {
    let mut plan = (!subquery.outer_ref_columns.is_empty()).then_some(&subquery.subquery)?;
    let (mut having, mut item) = (Vec::new(), plan.schema().iter().next().map(Expr::from));
    loop {
        plan = match plan.as_ref() {
            LogicalPlan::Aggregate(groups) => {
                let has_a_total = match &groups.group_expr[..] {
                    [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => {
                        sets.iter().any(Vec::is_empty)
                    }
                    keys => keys.iter().all(|key| matches!(key, Expr::GroupingSet(_))),
                };
                let is_correlated = !groups.input.all_out_ref_exprs().is_empty();
                return (has_a_total && is_correlated).then(|| Total {
                    aggregate: plan,
                    is_one_row: groups.group_expr.is_empty(),
                    having,
                    item,
                });
            }
            LogicalPlan::Filter(filter) => {
                having.push(filter.predicate.clone());
                &filter.input
            }
            LogicalPlan::Limit(limit) => {
                let keeps_a_row = matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                    && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(None | Some(1..))));
                keeps_a_row.then_some(&limit.input)?
            }
            LogicalPlan::Sort(sort) => &sort.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            LogicalPlan::Projection(Projection { input, .. })
            | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => {
                having = having
                    .iter()
                    .map(|condition| in_input(condition, plan, 0))
                    .collect::<Option<_>>()?;
                item = item.and_then(|item| in_input(&item, plan, 0));
                input
            }
            _ => return None,
        };
    }
}
