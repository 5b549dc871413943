//! Guards a predicate that a table provider has put into a Parquet scan by itself, as Delta Lake does.
//!
//! The provider was handed plain operators, so that it can prune by them. If it also runs them on
//! rows, they get their guards back here. It may not have passed on every guard, so where a filter
//! above checks all of them again, the scan drops its errors.
//!
//! ```text
//! Filter: x = 0 OR 10 / x > 1            Filter: x = 0 OR 10 / x > 1
//!   Scan: [x = 0 OR 10 / x > 1]    ->      Scan: [maybe(short_circuit(x = 0 OR 10 / x > 1))]
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{HashSet, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion_physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use recursive::recursive;

use super::nested::reads_a_nested_value;
use super::stages::{is_sealed, stages};
use super::{file_scan, filters_rows, with_file_source};
use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::eval::{PrefilterExpr, ShortCircuitExpr};
use crate::rewrite::physical::contains;
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// To be run before DataFusion pushes any filter.
pub(crate) fn guard_predicates(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_predicate = |node: &Plan| Ok(predicate_of(node).is_some());
    if ShortCircuitOptions::of(config).is_disabled() || !plan.exists(has_predicate)? {
        return Ok(plan);
    }
    guarded(plan, None, config).data()
}

/// `above` is the predicate of a filter that sees every row of `plan`, under the same names.
#[recursive]
fn guarded(
    plan: Plan,
    above: Option<&PhysicalExprRef>,
    config: &ConfigOptions,
) -> Result<Transformed<Plan>> {
    let Some((scan, predicate)) = predicate_of(&plan) else {
        let above = match plan.downcast_ref::<FilterExec>() {
            Some(filter) => Some(filter.predicate()),
            None => above.filter(|_| keeps_rows_and_names(&plan)),
        };
        return Arc::clone(&plan).map_children(|input| guarded(input, above, config));
    };
    let compiler = Compiler::new(config, scan.file_source().table_schema().table_schema());
    let is_infallible = |expr: &PhysicalExprRef| {
        compiler.classifier().physical(expr, compiler.schema).is_infallible()
    };
    let is_pushed = |node: &PhysicalExprRef| {
        node.is::<ShortCircuitExpr>()
            || node.is::<PrefilterExpr>()
            || node.is::<DynamicFilterPhysicalExpr>()
    };
    if is_infallible(&predicate) || contains(&predicate, is_pushed) || !filters_rows(scan, config) {
        return Ok(Transformed::no(plan));
    }

    // A scan skips a stage that it cannot run, and says nothing.
    let conjuncts = Tree::open(Arc::clone(&predicate), Context::Truth).into_conjuncts();
    let (on_nested, conjuncts): (Vec<_>, Vec<_>) = conjuncts.into_iter().partition(|conjunct| {
        conjunct.leaves().any(|leaf| reads_a_nested_value(leaf, compiler.schema))
    });
    let as_written = on_nested.into_iter().map(Tree::<PhysicalExprRef>::into_plain);
    let is_checked_again = above.is_some_and(|above| texts(&predicate).is_subset(&texts(above)));
    let stages = stages(conjuncts, compiler)?.into_iter().chain(as_written).map(|stage| {
        if is_checked_again && !is_infallible(&stage) {
            Arc::new(PrefilterExpr(stage))
        } else {
            stage
        }
    });
    let guarded = with_predicate(&plan, conjunction(stages));
    Ok(guarded.map_or(Transformed::no(plan), Transformed::yes))
}

/// A decoded scan with our nodes in place of its carriers, which neither learn nor prune.
pub(crate) fn with_carriers_compiled(plan: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    let Some((scan, predicate)) = predicate_of(plan).filter(|(_, p)| is_sealed(p)) else {
        return Ok(None);
    };
    let compiler = Compiler::new(config, scan.file_source().table_schema().table_schema());
    let stages = split_conjunction(&predicate).into_iter().map(|stage| match is_sealed(stage) {
        true => compiler.compile(stage, Context::Truth),
        false => Ok(Arc::clone(stage)),
    });
    Ok(with_predicate(plan, conjunction(stages.collect::<Result<Vec<_>>>()?)))
}

fn predicate_of(plan: &Plan) -> Option<(&FileScanConfig, PhysicalExprRef)> {
    let scan = file_scan(plan.as_ref())?;
    Some((scan, scan.file_source().downcast_ref::<ParquetSource>()?.filter()?))
}

fn with_predicate(plan: &Plan, predicate: PhysicalExprRef) -> Option<Plan> {
    let source = file_scan(plan.as_ref())?.file_source().downcast_ref::<ParquetSource>()?;
    with_file_source(plan, Arc::new(source.with_predicate(predicate)))
}

fn keeps_rows_and_names(plan: &Plan) -> bool {
    let keeps_name = |item: &ProjectionExpr| {
        item.expr.downcast_ref::<Column>().is_some_and(|column| column.name() == item.alias)
    };
    matches!(plan.cardinality_effect(), CardinalityEffect::Equal)
        && plan.downcast_ref::<ProjectionExec>().is_none_or(|p| p.expr().iter().all(keeps_name))
}

/// The conjuncts of `predicate` as text, which leaves out how its columns are numbered.
fn texts(predicate: &PhysicalExprRef) -> HashSet<String> {
    let conjuncts = Tree::open(Arc::clone(predicate), Context::Truth).into_conjuncts();
    conjuncts.into_iter().map(|tree| fmt_sql(tree.into_plain().as_ref()).to_string()).collect()
}
