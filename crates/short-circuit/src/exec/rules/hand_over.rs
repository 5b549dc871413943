//! Lets a filter hand what it has computed to the projection above it.
//!
//! A staging view parses a line, checks the result and selects from it. DataFusion pushes the check
//! below the parsing, with a copy of the parsing inside, and so parses twice.
//!
//! ```text
//! Projection: parse(line)               Projection: v
//!   Filter: parse(line) > 0       ->      Filter: passes
//!                                           Projection: parse(line) > 0 AS passes,
//!                                             CASE WHEN parse(line) > 0 THEN parse(line) END AS v
//! ```
//!
//! The lower projection is one program, so it computes the condition and `parse` once. The plan
//! has only stock operators, and travels like any other.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::sanity_checker::check_plan_sanity;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion_expr::Operator;
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr, conjunction};
use log::debug;

use super::projection::with_items;
use crate::classify::Classifier;
use crate::compile::{Compiler, Root};
use crate::exec::columns::{HANDED_VERDICT, column, keeps_order_and_partitions, named_columns};
use crate::exec::operators::compiled::input_statistics;
use crate::exec::parquet::stages::without_page_filters;
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{contains, has_lambda_variables, replace_columns};
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

const HANDED_PREFIX: &str = "__short_circuit_handed_";

/// Whether `column` is a filter's condition, or a value that it hands over.
pub(crate) fn is_handed_over(column: &Field) -> bool {
    column.name().starts_with(HANDED_PREFIX)
}

/// `plan` with every filter handing over what it can.
pub(crate) fn hand_over(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let new = Arc::clone(&plan).transform_up(|node| {
        let new = node.downcast_ref().map_or(Ok(None), |projection| joined(projection, config))?;
        Ok(new.map_or(Transformed::no(node), Transformed::yes))
    })?;
    // A sort further up may have lost a key because it equals a value that is now a mere column.
    let is_unsound = |node: &Plan| Ok(check_plan_sanity(node, &config.optimizer).is_err());
    if new.transformed && new.data.exists(is_unsound)? {
        debug!("declined to hand values over: the plan relies on what they are equal to");
        return Ok(plan);
    }
    Ok(new.data)
}

/// `projection` and the filter below it in their new form, if they have work in common.
fn joined(projection: &ProjectionExec, config: &ConfigOptions) -> Result<Option<Plan>> {
    let (mut between, mut below) = (Vec::new(), projection.input());
    while let ([input], true) = (&below.children()[..], passes_columns_on(below)) {
        between.push(below);
        below = input;
    }
    let Some(filter) = below.downcast_ref::<FilterExec>() else { return Ok(None) };
    let (own_schema, schema) = (projection.input().schema(), filter.input().schema());
    let is_expensive =
        |item: &ProjectionExpr| Classifier::of(config).physical(&item.expr, &own_schema).expensive;
    if !projection.expr().iter().any(is_expensive)
        || contains(filter.predicate(), |node| node.is::<DynamicFilterPhysicalExpr>())
    {
        return Ok(None);
    }

    let kept = kept_columns(filter);
    let items = projection.expr().iter().map(|item| {
        let item = Root::of(&item.expr, Context::Value)?;
        let tree = item
            .tree
            .try_map(&mut |leaf| replace_columns(leaf, |c| column(&schema, kept[c.index()])))?;
        Ok(Root { tree, ..item })
    });
    let items = items.collect::<Result<Vec<_>>>()?;
    let predicate = Root::of(&without_page_filters(filter.predicate()), Context::Truth)?;
    let compiler = Compiler::new(config, &schema);
    let mut values = compiler.values_in_common(&predicate, &items)?;
    // A CASE would drop a value's metadata, which may be its extension type.
    values
        .retain(|value| value.return_field(&schema).is_ok_and(|field| field.metadata().is_empty()));
    if values.is_empty()
        || items.iter().flat_map(|item| item.tree.leaves()).any(has_lambda_variables)
    {
        return Ok(None);
    }

    let widened = widen(filter, &kept, predicate, &values, config)?;
    let input = between.into_iter().rev().try_fold(widened, |input, operator| {
        replace_children_if_necessary(Arc::clone(operator), vec![input])
    })?;
    let new_schema = input.schema();
    let handed = values.iter().enumerate().map(|(i, value)| {
        let handed = column(&new_schema, kept.len() + i);
        if value.nullable(&schema)? {
            return Ok(handed);
        }
        let declared = ScalarFunctionExpr::try_new(
            Marker::NotNull.function(),
            vec![handed],
            &new_schema,
            Arc::new(config.clone()),
        );
        Ok(Arc::new(declared?) as _)
    });
    let handed = handed.collect::<Result<Vec<_>>>()?;
    let kept_column = |c: &Column| {
        column(&new_schema, kept.iter().position(|&i| i == c.index()).unwrap_or_default())
    };
    let items = items.into_iter().map(|item| {
        Ok(Root {
            tree: item.tree.try_map(&mut |leaf| reading(leaf, &values, &handed, kept_column))?,
            ..item
        })
    });
    let exprs = Compiler::new(config, &new_schema).compile_roots(items.collect::<Result<_>>()?)?;
    let new = with_items(projection, exprs, input)?;
    if new.schema() != projection.schema()
        || !keeps_order_and_partitions(new.properties(), projection.properties())
    {
        debug!(
            "declined to hand values over from {}: the plan may rely on their order",
            filter.predicate()
        );
        return Ok(None);
    }
    Ok(Some(new))
}

/// The filter's output, as columns of its input.
pub(crate) fn kept_columns(filter: &FilterExec) -> Vec<usize> {
    let all = || (0..filter.input().schema().fields().len()).collect();
    filter.projection().as_ref().map_or_else(all, |kept| kept.to_vec())
}

pub(super) fn is_equality(expr: &PhysicalExprRef) -> bool {
    expr.downcast_ref::<BinaryExpr>().is_some_and(|e| *e.op() == Operator::Eq)
}

fn passes_columns_on(plan: &Plan) -> bool {
    plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
}

/// `filter`, with `values` after the columns that it has `kept`.
fn widen(
    filter: &FilterExec,
    kept: &[usize],
    predicate: Root,
    values: &[PhysicalExprRef],
    config: &ConfigOptions,
) -> Result<Plan> {
    let (schema, statistics) = (filter.input().schema(), input_statistics(filter));
    let (width, conjuncts) = (schema.fields().len(), predicate.tree.clone().into_conjuncts());
    let compiler = Compiler { statistics: statistics.as_deref(), ..Compiler::new(config, &schema) };

    // In a node, the condition keeps its guards wherever it is copied.
    let mut condition = Compiler::new(config, &schema).node(predicate.tree.clone())?;
    // A row on which it fails goes on, marked, and its values may be what decides it further up.
    if compiler.properties(&predicate.tree).can_fail {
        condition = Carrier::Prefilter.around(Tree::Leaf(condition), &schema)?;
    }
    let mut roots = vec![predicate];
    for value in values {
        let masked =
            CaseExpr::try_new(None, vec![(Arc::clone(&condition), Arc::clone(value))], None)?;
        roots.push(Root { tree: Tree::Leaf(Arc::new(masked)), context: Context::Value });
    }
    let names = std::iter::once(HANDED_VERDICT.to_owned())
        .chain((1..).map(|i| format!("{HANDED_PREFIX}value_{i}")));
    let added = compiler.compile_roots(roots)?.into_iter().zip(names);
    let items = named_columns(&schema).chain(added);
    let lower = Arc::new(ProjectionExec::try_new(items, Arc::clone(filter.input()))?);

    // The filter learns from `a = 5` that `a` is constant, and the plan may rely on that.
    let wide = lower.schema();
    let handed: Vec<_> = (0..values.len()).map(|i| column(&wide, width + 1 + i)).collect();
    let mut checks = vec![column(&wide, width)];
    for conjunct in conjuncts {
        if let Tree::Leaf(leaf) = conjunct
            && is_equality(&leaf)
        {
            let check = reading(leaf, values, &handed, |c| column(&wide, c.index()))?;
            checks.extend(
                Classifier::of(config).physical(&check, &wide).is_trivial().then_some(check),
            );
        }
    }
    let output = kept.iter().copied().chain(width + 1..wide.fields().len()).collect();
    let filter = FilterExecBuilder::from(filter)
        .with_input(lower)
        .with_predicate(conjunction(checks))
        .apply_projection(None)?
        .apply_projection(Some(output))?;
    Ok(Arc::new(filter.build()?))
}

/// `expr` with `handed` in place of `values`, and its other columns renumbered.
fn reading(
    expr: PhysicalExprRef,
    values: &[PhysicalExprRef],
    handed: &[PhysicalExprRef],
    renumbered: impl Fn(&Column) -> PhysicalExprRef,
) -> Result<PhysicalExprRef> {
    let replaced = expr.transform_down(|node| {
        let value = values.iter().position(|value| value.eq(&node)).map(|i| Arc::clone(&handed[i]));
        Ok(match value.or_else(|| node.downcast_ref().map(&renumbered)) {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(node),
        })
    });
    replaced.data()
}
