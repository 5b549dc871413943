//! Finds what raises an error on a row that a guard may reject.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion_physical_expr::expressions::{BinaryExpr, LambdaExpr, Literal};
use datafusion_physical_expr::{PhysicalExprRef, split_conjunction};

use crate::classify::Classifier;
use crate::compile::{Compiler, Root};
use crate::exec::join_parts::JoinParts;
use crate::exec::parquet::{file_scan, filters_rows};
use crate::exec::rules::projection::mixes_rows;
use crate::exec::{JudgedJoinExec, is_handed_over, running_predicate};
use crate::functions::Marker;
use crate::rewrite::physical::{contains, is_junction};
use crate::tree::Context;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn errors(plan: &Plan, config: &ConfigOptions) -> Result<Vec<String>> {
    let (mut found, mut stack) = (Vec::new(), vec![(plan, None)]);
    while let Some((operator, mut guard)) = stack.pop() {
        let is_a_guard = operator.is::<FilterExec>()
            || JoinParts::of(operator).is_some()
            || operator.is::<JudgedJoinExec>();
        guard = guard.filter(|_| !mixes_rows(operator));
        for (expr, schema) in raising(operator, config) {
            let classifier = Classifier::of(config);
            let is_plain_junction = |node: &PhysicalExprRef| {
                node.is::<BinaryExpr>()
                    && is_junction(node)
                    && !node.children().iter().any(|operand| operand.is::<Literal>())
                    && classifier.physical(node, &schema).can_fail
            };
            let properties =
                Compiler::new(config, &schema).properties(&Root::of(&expr, Context::Value)?.tree);
            let is_compiled_whole = is_junction(&expr) && !expr.is::<BinaryExpr>();
            if properties.can_fail
                && !is_compiled_whole
                && contains(&expr, is_plain_junction)
                && !contains(&expr, |e| e.is::<LambdaExpr>())
            {
                found.push(format!(
                    "{} may evaluate any argument on any row",
                    fmt_sql(expr.as_ref())
                ));
            }
            if let Some(guard) = guard
                .filter(|_| properties.can_fail && properties.is_traceless() && !is_a_check(&expr))
            {
                found.push(format!(
                    "{} raises ahead of the {guard} above it",
                    fmt_sql(expr.as_ref())
                ));
            }
        }
        // Such a filter drops no row that the operator below it has not already decided.
        let is_raising = operator.downcast_ref::<FilterExec>().is_some_and(|filter| {
            is_a_check(filter.predicate())
                || filter.input().schema().fields().iter().any(|f| is_handed_over(f))
        });
        let below = if is_a_guard && !is_raising { Some(operator.name()) } else { guard };
        let is_subquery = |position: usize| position > 0 && operator.is::<ScalarSubqueryExec>();
        let inputs = operator.children().into_iter().enumerate();
        stack.extend(
            inputs.map(|(position, input)| (input, below.filter(|_| !is_subquery(position)))),
        );
    }
    Ok(found)
}

/// Whether `expr` only raises what has been carried to it, which [`super::hidden`] judges.
fn is_a_check(expr: &PhysicalExprRef) -> bool {
    Marker::of_physical(expr) == Some(Marker::Stay)
}

/// The expressions whose errors end `operator`, each with the columns that it reads.
fn raising(operator: &Plan, config: &ConfigOptions) -> Vec<(PhysicalExprRef, SchemaRef)> {
    if let Some(scan) = file_scan(operator.as_ref()) {
        let source = scan.file_source();
        let filter = source.filter().filter(|_| filters_rows(scan, config));
        let stages = filter.iter().flat_map(split_conjunction).cloned();
        let items = source.projection().into_iter().flat_map(|items| items.expr_iter());
        return stages
            .chain(items)
            .map(|e| (e, Arc::clone(source.table_schema().table_schema())))
            .collect();
    }
    if let Some(join) = JoinParts::of(operator) {
        return Vec::from_iter(
            join.filter.map(|f| (Arc::clone(f.expression()), Arc::clone(f.schema()))),
        );
    }
    let exprs = match operator.downcast_ref::<ProjectionExec>() {
        Some(projection) => projection.expr().iter().map(|item| Arc::clone(&item.expr)).collect(),
        None => Vec::from_iter(running_predicate(operator)),
    };
    exprs.into_iter().map(|expr| (expr, operator.children()[0].schema())).collect()
}
