//! Makes one filter of a verdict's and the one below it, so that the rows are copied once, as on stock.
//!
//! ```text
//! Filter: v IS NOT FALSE                   Filter: v IS NOT FALSE
//!   Projection: verdict(f(x)) AS v    ->     Projection: (day > 5) IS TRUE AND verdict(f(x)) AS v
//!     Filter: day > 5
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{BinaryExpr, Column, DynamicFilterPhysicalExpr, lit};
use datafusion_physical_expr::{PhysicalExprRef, conjunction, split_conjunction};

use super::compiled_exec::input_statistics;
use super::hand_over::{column, is_equality, kept_columns};
use super::projection::has_lambda_variables;
use super::scan::without_page_filters;
use crate::compile::{Compiler, Root};
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{contains, replace_columns};
use crate::tree::{Context, Kind, Tree};

/// `upper` in its new form, if it filters by a verdict that is computed right above another filter.
pub(super) fn merged(
    upper: &FilterExec,
    config: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    let Some(projection) = upper.input().downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let Some(lower) = projection.input().downcast_ref::<FilterExec>() else { return Ok(None) };
    let mut computed = projection.expr().iter().filter(|item| !item.expr.is::<Column>());
    let (Some(verdict), None) = (computed.next(), computed.next()) else { return Ok(None) };
    if !is_verdict(&verdict.expr)
        || !tests_only(upper.predicate(), &verdict.alias)
        || lower.fetch().is_some()
        || [&verdict.expr, lower.predicate()].into_iter().any(has_lambda_variables)
        || contains(lower.predicate(), |node| node.is::<DynamicFilterPhysicalExpr>())
    {
        return Ok(None);
    }

    let (schema, kept, statistics) =
        (lower.input().schema(), kept_columns(lower), input_statistics(lower));
    let compiler = Compiler { statistics: statistics.as_deref(), ..Compiler::new(config, &schema) };
    let condition = without_page_filters(lower.predicate());
    let passes = compiler.compile(&condition, Context::Truth)?;
    let passes = Arc::new(BinaryExpr::new(passes, Operator::IsNotDistinctFrom, lit(true)));
    let call = replace_columns(Arc::clone(&verdict.expr), |c| column(&schema, kept[c.index()]))?;
    let tree = Tree::Junction(Kind::And, vec![Tree::Leaf(passes as _), Tree::Leaf(call)]);
    let both = compiler.compile_roots(vec![Root { tree, context: Context::Value }])?;

    let width = schema.fields().len();
    let columns =
        (0..width).map(|i| ProjectionExpr::new(column(&schema, i), schema.field(i).name()));
    let items = columns.chain(both.into_iter().map(|e| ProjectionExpr::new(e, &verdict.alias)));
    let input = Arc::new(ProjectionExec::try_new(items, Arc::clone(lower.input()))?);

    // The filter learns from `a = 5` that `a` is constant, and the plan may rely on that.
    let equalities = split_conjunction(&condition)
        .into_iter()
        .filter(|e| is_equality(e) && compiler.classifier().physical(e, &schema).is_trivial());
    let test = replace_columns(Arc::clone(upper.predicate()), |_| column(&input.schema(), width))?;
    let position = |i: usize| {
        projection.expr()[i].expr.downcast_ref::<Column>().map_or(width, |c| kept[c.index()])
    };
    let filter = FilterExecBuilder::from(upper)
        .with_input(input)
        .with_predicate(conjunction(equalities.cloned().chain([test])))
        .apply_projection(None)?
        .apply_projection(Some(kept_columns(upper).into_iter().map(position).collect()))?
        .build()?;
    let is_alike = filter.schema() == upper.schema();
    Ok(is_alike.then(|| Arc::new(filter) as _))
}

fn is_verdict(expr: &PhysicalExprRef) -> bool {
    Marker::of_physical(expr) == Some(Marker::Stay)
        && expr.children().into_iter().all(|c| Carrier::of_physical(c) == Some(Carrier::Verdict))
}

/// Whether `predicate` is the filter that comes with the verdict called `name`, and no more.
fn tests_only(predicate: &PhysicalExprRef, name: &str) -> bool {
    let is_other = |node: &PhysicalExprRef| {
        node.downcast_ref::<Column>().is_some_and(|column| column.name() != name)
    };
    Marker::of_physical(predicate) == Some(Marker::Stay) && !contains(predicate, is_other)
}
