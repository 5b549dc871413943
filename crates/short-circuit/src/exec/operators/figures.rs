//! Makes the figures of a plan's junctions available: as values, and as DataFusion's metrics.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_physical_expr::PhysicalExprRef;

use super::compiled::CompiledExec;
use crate::eval::{JunctionFigures, Junctions};
use crate::exec::parquet::{file_scan, filters_rows};

type Plan = Arc<dyn ExecutionPlan>;

/// The figures of each AND and OR in `plan`, from the top operator down.
///
/// They are those of EXPLAIN ANALYZE, with no argument left out, and may be read while the plan runs.
///
/// ```
/// # #[cfg(feature = "datafusion-56")] extern crate datafusion_56 as datafusion;
/// # use datafusion::physical_plan::ExecutionPlan;
/// # fn report(plan: &dyn ExecutionPlan) {
/// for junction in datafusion_short_circuit::figures(plan) {
///     for argument in &junction.arguments {
///         println!("{} ran on {} rows in {:?}", argument.text, argument.evaluated, argument.time);
///     }
/// }
/// # }
/// ```
pub fn figures(plan: &dyn ExecutionPlan) -> Vec<JunctionFigures> {
    let (mut stack, mut figures) = (vec![plan], Vec::new());
    while let Some(operator) = stack.pop() {
        if let Some(compiled) = CompiledExec::of(operator) {
            figures.extend(compiled.junctions().figures(operator.name()));
        }
        stack.extend(operator.children().into_iter().rev().map(AsRef::as_ref));
    }
    figures
}

/// `operator` in a wrapper that reports its figures and reserves its memory, if it has a program and no wrapper yet.
pub(crate) fn metered(operator: &Plan, config: &ConfigOptions) -> Result<Option<Plan>> {
    if CompiledExec::of(operator.as_ref()).is_some() {
        return Ok(None);
    }
    let mut exprs = Vec::new();
    operator.apply_expressions(&mut |expr| {
        exprs.push(Arc::clone(expr));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if !Junctions::of(&exprs).have_programs() {
        return Ok(None);
    }
    // A predicate that a scan only prunes by is the filter's to report.
    if let Some(scan) = file_scan(operator.as_ref()).filter(|scan| !filters_rows(scan, config))
        && let Some(predicate) = scan.file_source().filter()
    {
        exprs.retain(|expr: &PhysicalExprRef| !Arc::ptr_eq(expr, &predicate));
    }
    let has_any = Junctions::of(&exprs).have_programs();
    Ok(has_any.then(|| Arc::new(CompiledExec::metering(Arc::clone(operator), exprs)) as _))
}
