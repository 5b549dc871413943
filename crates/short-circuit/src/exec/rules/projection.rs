//! Compiles a projection, together with those below it that the optimizer has split off it.

use std::iter::successors;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CaseExpr, Column};
use log::debug;

use crate::classify::Classifier;
use crate::compile::Compiler;
use crate::compile::spellings::PatternMatch;
use crate::config::ShortCircuitOptions;
use crate::eval::ShortCircuitExpr;
use crate::exec::parquet::{converted_columns, file_scan};
use crate::rewrite::physical::{contains, has_lambda_variables, is_junction, replace_columns};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// How the names of the columns that DataFusion adds for common subexpressions begin.
const COMMON_EXPR_PREFIX: &str = "__common_expr";

/// Putting a value into each of its readers may multiply the size of the expressions by this much.
/// Without a limit, stacked views would make that exponential.
pub(super) const MAX_GROWTH: usize = 32;

pub(crate) fn compile(projection: &ProjectionExec, config: &ConfigOptions) -> Result<Option<Plan>> {
    let written: Vec<&PhysicalExprRef> = projection.expr().iter().map(|item| &item.expr).collect();
    let schema = projection.input().schema();
    // DataFusion may yet merge it with a projection below, whose items then need their guards here.
    let may_inline_errors = written.iter().any(|item| contains(item, masks_rows))
        && projection.input().exists(|below| Ok(has_items_that_can_fail(below, config)))?;
    let compiler = Compiler { may_inline_errors, ..Compiler::new(config, &schema) };
    let mut compiled = compiler.compile_all(&written, Context::Value)?;
    // On the few rows that a limit leaves, a call needs our help to keep its declared type.
    if projection.input().exists(|below| Ok(is_limit(below)))? {
        for item in compiled.iter_mut().filter(|item| !item.is::<ShortCircuitExpr>()) {
            if contains(item, |node| compiler.is_user_call(node)) {
                *item = compiler.node(Tree::Leaf(Arc::clone(item)))?;
            }
        }
    }
    if compiled.iter().zip(written).all(|(compiled, written)| Arc::ptr_eq(compiled, written)) {
        return Ok(None);
    }
    with_items(projection, compiled, Arc::clone(projection.input())).map(Some)
}

fn has_items_that_can_fail(plan: &Plan, config: &ConfigOptions) -> bool {
    let Some(projection) = plan.downcast_ref::<ProjectionExec>() else {
        return file_scan(plan.as_ref()).is_some_and(|scan| !converted_columns(scan).is_empty());
    };
    let (mut items, schema) = (projection.expr().iter(), projection.input().schema());
    items.any(|item| Classifier::of(config).physical(&item.expr, &schema).can_fail)
}

/// Whether its expressions belong to several programs, as they do after decoding.
pub(super) fn is_split(projection: &ProjectionExec) -> bool {
    let mut compiled =
        projection.expr().iter().filter_map(|item| item.expr.downcast_ref::<ShortCircuitExpr>());
    compiled.next().is_some_and(|first| compiled.any(|other| !first.shares_work_with(other)))
}

/// `projection` with the same names, and other expressions over another input.
pub(super) fn with_items(
    projection: &ProjectionExec,
    exprs: Vec<PhysicalExprRef>,
    input: Plan,
) -> Result<Plan> {
    let items = exprs
        .into_iter()
        .zip(projection.expr())
        .map(|(expr, old)| ProjectionExpr::new(expr, &old.alias));
    Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(items, input, &projection.schema())?))
}

/// Takes into `upper` the costly items of a view below it, and the values that were moved out of it, so that one
/// program has them all.
///
/// ```text
/// Projection: c > 'a' AND id = 1, c > 'b' AND id = 2      Projection: md5(s) > 'a' AND id = 1,
///   Projection: md5(s) AS c, id                       ->               md5(s) > 'b' AND id = 2
/// ```
///
/// On the left `md5` runs for every row. On the right it runs once for those with id 1 or 2.
pub(super) fn rejoin(upper: &ProjectionExec, config: &ConfigOptions) -> Result<Option<Plan>> {
    let properties = |item: &ProjectionExpr, holder: &ProjectionExec| {
        Classifier::of(config).physical(&item.expr, &holder.input().schema())
    };
    // An item of a view that can fail has to do so outside any `try` up here.
    let can_be_joined = |lower: &&ProjectionExec| {
        lower.expr().iter().any(is_added)
            || lower
                .expr()
                .iter()
                .map(|item| properties(item, lower))
                .all(|p| p.is_infallible() && !p.is_paid)
    };
    // Each pass of the optimizer may have added a projection.
    let chain = Vec::from_iter(successors(Some(upper), |above| {
        above.input().downcast_ref().filter(can_be_joined)
    }));
    let has_moved_work =
        |lower: &&ProjectionExec| lower.expr().iter().any(|item| properties(item, lower).expensive);
    // Such a one has nothing to save, and joined it would look larger to DataFusion, which picks a join's side by that.
    let is_plain_arithmetic = || {
        upper.input().schema().fields().iter().all(|field| field.data_type().is_primitive())
            && !upper.expr().iter().any(|item| contains(&item.expr, masks_rows))
    };
    let Some(depth) = chain[1..].iter().rposition(has_moved_work) else { return Ok(None) };
    let (lowers, input) = (&chain[1..depth + 2], chain[depth + 1].input());
    let all = || chain[..depth + 2].iter().flat_map(|projection| projection.expr());
    if is_plain_arithmetic()
        || lowers
            .iter()
            .any(|lower| lower.expr().iter().any(|item| properties(item, lower).is_volatile()))
        || all().any(|item| has_lambda_variables(&item.expr))
    {
        return Ok(None);
    }

    if grows_too_large(&chain[..depth + 2]) {
        debug!("declined to rejoin a projection: it would grow too large");
        return Ok(None);
    }
    let inline = |item: &ProjectionExpr| {
        lowers.iter().try_fold(Arc::clone(&item.expr), |expr, lower| {
            replace_columns(expr, |column| Arc::clone(&lower.expr()[column.index()].expr))
        })
    };
    let joined = upper.expr().iter().map(inline).collect::<Result<Vec<_>>>()?;

    // Without a mask, a pass or a parser, DataFusion's arrangement is as good.
    let schema = input.schema();
    let is_ours = |node: &PhysicalExprRef| {
        masks_rows(node)
            || Compiler::new(config, &schema).is_field(node)
            || PatternMatch::of(node, &schema).is_some_and(|test| !test.is_comparison)
    };
    let keeps_nullability = joined.iter().zip(upper.schema().fields()).all(|(expr, field)| {
        expr.nullable(&schema).is_ok_and(|is_nullable| is_nullable == field.is_nullable())
    });
    if !keeps_nullability || !joined.iter().any(|expr| contains(expr, is_ours)) {
        return Ok(None);
    }
    with_items(upper, joined, Arc::clone(input)).map(Some)
}

fn masks_rows(node: &PhysicalExprRef) -> bool {
    is_junction(node) || node.is::<CaseExpr>()
}

/// Whether the items of the first of `chain` would, with those of each next one in the place of its columns.
fn grows_too_large(chain: &[&ProjectionExec]) -> bool {
    let sizes = chain.iter().rev().fold(Vec::new(), |sizes, projection| {
        projection.expr().iter().map(|item| size(&item.expr, &sizes)).collect()
    });
    let own: usize = chain
        .iter()
        .flat_map(|projection| projection.expr())
        .map(|item| size(&item.expr, &[]))
        .sum();
    sizes.into_iter().fold(0, usize::saturating_add) > MAX_GROWTH * own
}

/// Whether `plan` begins a chain of projections through which no filter should be pushed.
pub(crate) fn would_multiply_a_filter(plan: &Plan) -> bool {
    let chain = Vec::from_iter(successors(plan.downcast_ref::<ProjectionExec>(), |above| {
        above.input().downcast_ref()
    }));
    chain.len() > 1 && grows_too_large(&chain)
}

/// Whether an optimizer rule has moved `item` here, out of an operator above.
pub(crate) fn is_added(item: &ProjectionExpr) -> bool {
    [COMMON_EXPR_PREFIX, COLUMN_PREFIX].iter().any(|prefix| item.alias.starts_with(prefix))
}

/// The nodes of `expr`, if each column stood for as many as `column_sizes` says.
pub(crate) fn size(expr: &PhysicalExprRef, column_sizes: &[usize]) -> usize {
    let mut size = 0_usize;
    let _infallible = expr.apply(|node| {
        let column = node.downcast_ref::<Column>();
        let own = column.and_then(|column| column_sizes.get(column.index())).unwrap_or(&1);
        size = size.saturating_add(*own);
        Ok(TreeNodeRecursion::Continue)
    });
    size
}

pub(crate) fn has_projection_to_keep_above(
    plan: &Plan,
    options: &ShortCircuitOptions,
) -> Result<bool> {
    plan.exists(|node| {
        Ok(node.downcast_ref().is_some_and(|projection| must_stay_above(projection, options)))
    })
}

pub(crate) fn is_limit(plan: &Plan) -> bool {
    plan.fetch().is_some() || plan.is::<GlobalLimitExec>()
}

/// Whether the rows that `plan` reads have a say in others, so that no guard above it reaches below.
pub(crate) fn mixes_rows(plan: &Plan) -> bool {
    is_limit(plan)
        || plan.is::<WindowAggExec>()
        || plan.is::<BoundedWindowAggExec>()
        || plan.is::<RecursiveQueryExec>()
}

/// Whether it must stay above a filter or limit: below, it could fail, or do its costly work on more rows.
pub(crate) fn must_stay_above(projection: &ProjectionExec, options: &ShortCircuitOptions) -> bool {
    let schema = projection.input().schema();
    projection.expr().iter().any(|item| {
        let properties = Classifier::new(options).physical(&item.expr, &schema);
        !properties.is_infallible() || properties.expensive
    })
}
