//! The first rule: records the written order of each call that leaves a trace.
//!
//! ```text
//! Filter: x <> 0 AND f(x)   ->   Filter: x <> 0 AND short_circuit(x <> 0, f(x))
//! ```
//!
//! It is an optimizer rule because PREPARE skips the analyzer.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, Filter, JoinType, LogicalPlan, Operator};

use super::hoist::mask_filtered_arguments;
use super::joins::async_calls::move_async_calls_below;
use super::joins::gather::{has_pinned_conditions, take_conditions, take_pinned_keys};
use super::joins::keys::free_keys;
use super::late::AfterLimit;
use super::need::{has_pinned_conditions_below, needs_guards};
use super::remote::Federation;
use super::seal::Sealer;
use super::seal::conjuncts::Role;
use super::seal::expression::sealed_conjuncts;
use super::subqueries::correlated;
use super::{dml, lambdas, migrate, simplify, tries};
use crate::classify::Classifier;
use crate::compat::exists_totals::with_totals_kept;
use crate::rewrite::plan::{
    any_expression, input_schema, is_in_memory, map_keeping_names, narrowed, where_needed,
};
use crate::tree::Context;

#[derive(Debug)]
pub(crate) struct Guard {
    pub federation: Option<Federation>,
}

impl Guard {
    pub(crate) const NAME: &str = "short_circuit_guard";
}

impl OptimizerRule for Guard {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        let plan = tries::lower(plan, classifier)?;
        if classifier.options.is_disabled() || dml::is_off_limits(&plan.data) {
            return Ok(plan);
        }
        let plan = plan.transform_data(migrate::key_checks)?.transform_data(with_totals_kept)?;
        #[cfg(feature = "datafusion-55")]
        let plan = plan.transform_data(crate::compat::constant_not_in::with_nulls_kept)?;
        let is_remote =
            |node: &LogicalPlan| self.federation.as_ref().is_some_and(|f| f.takes(node, config));
        let plan = match &self.federation {
            Some(federation) => {
                plan.transform_data(|p| federation.guard_parts(p, classifier, config))?
            }
            None => plan,
        };
        let after_limit = AfterLimit { classifier, config };
        plan.transform_data(|plan| after_limit.rewrite(plan, &is_remote))?.transform_data(|plan| {
            where_needed(
                plan,
                &|node| needs_guards(node, classifier) && !is_remote(node),
                &|node| guard(node, classifier, config),
            )
        })
    }
}

fn guard(
    mut plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let output = Arc::clone(plan.schema());
    move_async_calls_below(&mut plan, classifier, config)?;
    let context = simplify::context(input_schema(&plan), config);
    let is_stored = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::TableScan(scan) if !is_in_memory(&scan.source)))
    };
    let inputs = Vec::from_iter(plan.inputs().into_iter().cloned());
    let is_in_memory = !plan.exists(is_stored)?;
    let sealer = Sealer { classifier, context: &context, inputs: &inputs, is_in_memory };
    let plan = lambdas::with_checks(plan, &sealer)?;
    let plan = correlated::guard_subqueries(plan, &sealer, config)?;
    let has_an_order = has_pinned_conditions_below(&plan, classifier)
        || any_expression(&plan, |expr| sealer.properties(expr).leaves_a_trace());
    let guarded = match plan {
        LogicalPlan::Filter(Filter { predicate, input, .. }) if has_an_order => {
            guard_filter(Some(predicate), input, &sealer)?
        }
        // The pinned conditions of a tree of inner joins all go into one filter above it. A filter
        // between two of the joins would keep DataFusion from reordering them.
        LogicalPlan::Join(mut join) if has_an_order => {
            match (has_pinned_conditions(&join, classifier), join.filter.take()) {
                (true, on)
                    if join.join_type == JoinType::Inner
                        && !on.as_ref().is_some_and(is_null_safe_equality) =>
                {
                    guard_filter(on, Arc::new(LogicalPlan::Join(join)), &sealer)?
                }
                (_, on) => {
                    let on =
                        conjunction(take_pinned_keys(&mut join, classifier).into_iter().chain(on));
                    let mut conjuncts = sealed_conjuncts(on, &sealer)?;
                    free_keys(&join, &mut conjuncts, sealer.filters());
                    join.filter = sealer.filters().close(conjuncts);
                    LogicalPlan::Join(join)
                }
            }
        }
        other => {
            let sealed = map_keeping_names(other, |expr| sealer.seal(expr, Context::Value))?;
            mask_filtered_arguments(sealed, classifier, config)?
        }
    };
    Ok(narrowed(guarded, output))
}

/// DataFusion makes a key of an IS NOT DISTINCT FROM only while it stands in the join's own filter.
fn is_null_safe_equality(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(e) if e.op == Operator::IsNotDistinctFrom)
}

fn guard_filter(
    predicate: Option<Expr>,
    mut input: Arc<LogicalPlan>,
    sealer: &Sealer,
) -> Result<LogicalPlan> {
    let mut conjuncts = sealed_conjuncts(predicate, sealer)?;
    let is_moving =
        conjuncts.iter().any(|conjunct| conjunct.is_pinned() && conjunct.role != Role::Held);
    if matches!(input.as_ref(), LogicalPlan::Join(join) if is_moving || has_pinned_conditions(join, sealer.classifier))
        && let LogicalPlan::Join(join) = Arc::make_mut(&mut input)
    {
        let conditions = conjunction(take_conditions(join, sealer.filters()));
        conjuncts.splice(0..0, sealed_conjuncts(conditions, sealer)?);
        if join.join_type == JoinType::Inner {
            free_keys(join, &mut conjuncts, sealer.filters());
        }
    }
    Ok(Arc::unwrap_or_clone(sealer.filters().filter(conjuncts, input)))
}
