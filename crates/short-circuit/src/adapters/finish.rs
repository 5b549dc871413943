//! The last rule: readies the plan for the physical planner.
//!
//! It [hoists](crate::guard::hoist) operands, completes [DML](crate::guard::dml), and applies the
//! workarounds of [`compat`](crate::compat).

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, LogicalPlan};

use crate::classify::Classifier;
#[cfg(feature = "datafusion-55")]
use crate::compat::bounds::{has_a_fallible_estimate, without_estimate};
use crate::compat::deep_casts::{has_deep_casts, with_shallow_casts};
use crate::compat::not_null::{declare_columns, has_columns_to_declare};
use crate::compat::qualifiers::{has_keys_to_qualify, qualify_keys};
use crate::functions::Carrier;
use crate::guard::dml;
use crate::guard::hoist::{has_junctions_to_hoist, hoist_junctions};
use crate::guard::subqueries::uncorrelated;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names, where_needed};
use crate::rewrite::unseal::unseal;

#[derive(Debug)]
pub(crate) struct Finish;

impl OptimizerRule for Finish {
    fn name(&self) -> &str {
        "short_circuit_finish"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        if classifier.options.is_disabled() {
            return Ok(Transformed::no(plan));
        }
        let has_sealed_async =
            |node: &LogicalPlan| any_expression(node, |expr| contains(expr, seals_async_call));
        let in_branches = uncorrelated::in_branches(&plan, classifier);
        let has_subquery_in_a_branch = |node: &LogicalPlan| {
            !in_branches.is_empty()
                && any_expression(node, |expr| contains(expr, |part| in_branches.contains(part)))
        };
        let is_needed = |node: &LogicalPlan| {
            has_sealed_async(node)
                || has_subquery_in_a_branch(node)
                || (!node.inputs().is_empty() && any_expression(node, has_deep_casts))
                || has_junctions_to_hoist(node, classifier)
                || has_columns_to_declare(node, classifier)
                || has_keys_to_qualify(node)
                || dml::changes_rows(node)
        };
        let plan = where_needed(plan, &is_needed, &|mut node| {
            if dml::changes_rows(&node) {
                return dml::with_whole_condition(dml::sealed(node, classifier, config)?);
            }
            if has_subquery_in_a_branch(&node) {
                let schema = input_schema(&node);
                node = map_keeping_names(node, |e| {
                    uncorrelated::with_outcomes(e, &in_branches, &schema)
                })?;
            }
            if has_sealed_async(&node) {
                node = map_keeping_names(node, release_async_calls)?;
            }
            if any_expression(&node, has_deep_casts) {
                node = map_keeping_names(node, with_shallow_casts)?;
            }
            if has_junctions_to_hoist(&node, classifier) {
                node = hoist_junctions(node, classifier, config)?;
            }
            qualify_keys(declare_columns(node, classifier))
        })?;
        #[cfg(feature = "datafusion-55")]
        let plan = plan.transform_data(|plan| {
            where_needed(plan, &|node| has_a_fallible_estimate(node, classifier), &|node| {
                Ok(without_estimate(node))
            })
        })?;
        Ok(plan)
    }
}

/// Inlining a projection can put an async call into a lambda, where it cannot be planned.
fn seals_async_call(node: &Expr) -> bool {
    Carrier::of(node).is_some() && contains(node, is_async_call)
}

fn release_async_calls(expr: Expr) -> Result<Expr> {
    let released = expr.transform_down(|node| match seals_async_call(&node) {
        true => unseal(node).map(Transformed::yes),
        false => Ok(Transformed::no(node)),
    });
    released.data()
}
