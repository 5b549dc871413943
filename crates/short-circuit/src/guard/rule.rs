//! The first rule: records the written order of whatever needs a guard.
//!
//! ```text
//! Filter: x <> 0 AND 10 / x > 1   ->   Filter: x <> 0 AND short_circuit(x <> 0, 10 / x > 1)
//! ```
//!
//! It is an optimizer rule because PREPARE skips the analyzer.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, Filter, Join, JoinType, LogicalPlan, Operator};
use recursive::recursive;

use super::conjuncts::{Conjunct, Role};
use super::hoist::{has_arguments_to_mask, mask_filtered_arguments};
use super::join_inputs::JoinInputs;
use super::join_keys::free_keys;
use super::key_check::is_key_check;
use super::seal::is_concerned;
use super::sealer::Sealer;
use super::{dml, simplify};
use crate::classify::Classifier;
use crate::functions::Carrier;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::{
    any_expression, input_schema, map_keeping_names, narrowed, where_needed,
};
use crate::tree::Context;

#[derive(Debug)]
pub(crate) struct Guard;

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
        if classifier.options.is_disabled() || dml::is_off_limits(&plan) {
            return Ok(Transformed::no(plan));
        }
        where_needed(plan, &|node| needs_guards(node, classifier), &|node| {
            guard(node, classifier, config)
        })
    }
}

fn needs_guards(plan: &LogicalPlan, classifier: Classifier) -> bool {
    if matches!(plan, LogicalPlan::TableScan(_) | LogicalPlan::Dml(_))
        || matches!(plan, LogicalPlan::Join(join) if is_key_check(join))
        || !any_expression(plan, |e| !matches!(e, Expr::Column(_)))
    {
        return false;
    }
    let schema = input_schema(plan);
    if let LogicalPlan::Filter(filter) = plan
        && contains(&filter.predicate, is_ours)
        && is_settled(filter, classifier)
    {
        return false;
    }
    any_expression(plan, |expr| is_concerned(expr, classifier, &schema))
        || has_arguments_to_mask(plan, classifier)
}

/// Whether an earlier pass has sealed all there is to seal. Over a join there may be new keys, and
/// EXECUTE may have added the cast of a dictionary.
fn is_settled(filter: &Filter, classifier: Classifier) -> bool {
    let schema = filter.input.schema();
    let is_sealed = |conjunct: &Expr| Carrier::of(conjunct).is_some_and(Carrier::is_junction);
    !matches!(filter.input.as_ref(), LogicalPlan::Join(_))
        && !schema
            .fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Dictionary(..)))
        && split_conjunction(&filter.predicate)
            .into_iter()
            .all(|conjunct| is_sealed(conjunct) || !is_concerned(conjunct, classifier, schema))
}

fn guard(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let context = simplify::context(input_schema(&plan), config);
    let sealer = Sealer { classifier, context: &context };
    let output = Arc::clone(plan.schema());
    let guarded = match plan {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            guard_filter(predicate, input, &sealer, config)?
        }
        LogicalPlan::Join(mut join) => match join.filter.take() {
            Some(on) if join.join_type == JoinType::Inner && !is_null_safe_equality(&on) => {
                guard_filter(on, Arc::new(LogicalPlan::Join(join)), &sealer, config)?
            }
            on => {
                let mut conjuncts =
                    on.map_or(Ok(Vec::new()), |on| sealed_conjuncts(on, &sealer))?;
                free_keys(&mut join, &mut conjuncts, sealer.filters(), config)?;
                join.filter = sealer.filters().close(conjuncts);
                LogicalPlan::Join(join)
            }
        },
        other => {
            let sealed = map_keeping_names(other, |expr| sealer.seal(expr, Context::Value))?;
            return mask_filtered_arguments(sealed, classifier, config);
        }
    };
    Ok(narrowed(guarded, output))
}

/// DataFusion makes a key of one only while it stands in the join's own filter.
fn is_null_safe_equality(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryExpr(e) if e.op == Operator::IsNotDistinctFrom)
}

fn sealed_conjuncts(predicate: Expr, sealer: &Sealer) -> Result<Vec<Conjunct>> {
    let filters = sealer.filters();
    let is_held = predicate.exists(|node| Ok(Carrier::of(node) == Some(Carrier::Held)))?;
    let conjuncts =
        sealer.tree(predicate, Context::Truth)?.into_conjuncts().into_iter().map(|tree| {
            let conjunct = filters.conjunct(tree.close(filters.classifier, filters.schema));
            Conjunct {
                role: if is_held && conjunct.role == Role::Risky {
                    Role::Held
                } else {
                    conjunct.role
                },
                ..conjunct
            }
        });
    Ok(conjuncts.collect())
}

fn guard_filter(
    predicate: Expr,
    mut input: Arc<LogicalPlan>,
    sealer: &Sealer,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let mut conjuncts = sealed_conjuncts(predicate, sealer)?;
    let is_moving =
        conjuncts.iter().any(|conjunct| conjunct.is_risky() && conjunct.role != Role::Held);
    if is_moving
        && let LogicalPlan::Join(join) = Arc::make_mut(&mut input)
        && join.join_type == JoinType::Inner
    {
        // DataFusion gathers the conditions of inner joins too, but outermost first.
        let inputs = JoinInputs::of(join);
        let mut conditions = Vec::new();
        take_conditions(join, &inputs, sealer, &mut conditions);
        if let Some(conditions) = conjunction(conditions) {
            conjuncts.splice(0..0, sealed_conjuncts(conditions, sealer)?);
        }
        free_keys(join, &mut conjuncts, sealer.filters(), config)?;
    }
    Ok(Arc::unwrap_or_clone(sealer.filters().filter(conjuncts, input)))
}

/// Takes all but the safe keys out of a tree of inner joins, in written order.
#[recursive]
fn take_conditions(join: &mut Join, inputs: &JoinInputs, sealer: &Sealer, taken: &mut Vec<Expr>) {
    for side in [&mut join.left, &mut join.right] {
        if matches!(side.as_ref(), LogicalPlan::Join(lower) if lower.join_type == JoinType::Inner)
            && let LogicalPlan::Join(lower) = Arc::make_mut(side)
        {
            take_conditions(lower, inputs, sealer, taken);
        }
    }
    let is_safe_key = |part: &Expr| {
        inputs.is_key(part) && sealer.filters().conjunct(part.clone()).role == Role::Guard
    };
    let (keys, others): (Vec<_>, Vec<_>) =
        join.filter.take().into_iter().flat_map(split_conjunction_owned).partition(is_safe_key);
    join.filter = conjunction(keys);
    taken.extend(others);
}
