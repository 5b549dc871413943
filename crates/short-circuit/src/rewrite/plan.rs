//! Helpers for rewriting one node of a logical plan.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::expr_rewriter::NamePreserver;
use datafusion_expr::utils::merge_schema;
use datafusion_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, Projection, Sort, SubqueryAlias, TableScan,
    TableSource, Window, build_join_schema,
};

/// How the names of the columns that we add begin.
pub(crate) const COLUMN_PREFIX: &str = "__short_circuit";

/// The schema that a node's expressions are evaluated against.
pub(crate) fn input_schema(plan: &LogicalPlan) -> DFSchemaRef {
    match &plan.inputs()[..] {
        [input] => Arc::clone(input.schema()),
        inputs => Arc::new(merge_schema(inputs)),
    }
}

pub(crate) fn any_expression(plan: &LogicalPlan, mut is_wanted: impl FnMut(&Expr) -> bool) -> bool {
    let stop_if_wanted = |expr: &Expr| {
        Ok(if is_wanted(expr) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_expressions(stop_if_wanted), Ok(TreeNodeRecursion::Stop))
}

/// Subqueries are searched too.
pub(crate) fn any_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> bool {
    let stop_if_wanted = |node: &LogicalPlan| {
        Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_with_subqueries(stop_if_wanted), Ok(TreeNodeRecursion::Stop))
}

/// Rewrites a node's expressions without changing the names of its columns.
pub(crate) fn map_keeping_names(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&plan);
    let mut rewrite_named = |expr: Expr| {
        let name = names.save(&expr);
        Ok(Transformed::yes(name.restore(rewrite(expr)?)))
    };
    let mapped = plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut rewrite_named),
        _ => rewrite_named(expr),
    });
    Ok(match mapped?.data {
        LogicalPlan::Window(window) => LogicalPlan::Window(aliased_alike(window)),
        other => other,
    })
}

/// Common-subexpression elimination rewrites a key differently under an alias, and the physical
/// planner asserts that the calls of one window have equal keys.
fn aliased_alike(mut window: Window) -> Window {
    let is_aliased = |call: &Expr| matches!(call, Expr::Alias(_));
    if window.window_expr.iter().any(is_aliased) {
        for call in window.window_expr.iter_mut().filter(|call| !is_aliased(call)) {
            let name = call.schema_name().to_string();
            *call = std::mem::take(call).alias(name);
        }
    }
    window
}

pub(crate) fn filter(predicate: Option<Expr>, input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
    match predicate {
        Some(predicate) => Arc::new(LogicalPlan::Filter(Filter::new(predicate, input))),
        None => input,
    }
}

/// `plan` with the columns `added` after its own.
pub(crate) fn with_columns(plan: Arc<LogicalPlan>, added: Vec<Expr>) -> Result<Arc<LogicalPlan>> {
    if added.is_empty() {
        return Ok(plan);
    }
    let columns = plan.schema().iter().map(Expr::from).chain(added).collect();
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(columns, plan)?)))
}

/// `plan` without the columns that were added since it had the schema `output`.
pub(crate) fn narrowed(plan: LogicalPlan, output: DFSchemaRef) -> LogicalPlan {
    if plan.schema().fields().len() == output.fields().len() {
        return plan;
    }
    LogicalPlan::Projection(Projection::new_from_schema(Arc::new(plan), output))
}

/// Brings the schema of `join` up to date with those of its inputs.
pub(crate) fn refresh_schema(join: &mut Join) -> Result<()> {
    // The mark takes its qualifier from the subquery's columns, and only if they all have it.
    if join.join_type == JoinType::LeftMark
        && let Some((Some(subquery), _)) = join.schema.iter().last()
        && join.right.schema().iter().any(|(qualifier, _)| qualifier.is_none())
    {
        let named = SubqueryAlias::try_new(Arc::clone(&join.right), subquery.clone())?;
        join.right = Arc::new(LogicalPlan::SubqueryAlias(named));
    }
    let schema = build_join_schema(join.left.schema(), join.right.schema(), &join.join_type)?;
    join.schema = Arc::new(schema);
    Ok(())
}

/// All that a condition in or right above `join` may read. A mark join has a column of its own.
pub(crate) fn join_scope(join: &Join) -> DFSchema {
    let mut schema = merge_schema(&[&join.left, &join.right]);
    schema.merge(&join.schema);
    schema
}

/// Whether some condition in `plan` drops rows, and so guards whatever is above it.
pub(crate) fn has_guard(plan: &LogicalPlan) -> bool {
    let has_key =
        |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(join) if !join.on.is_empty()));
    has_filter(plan) || plan.exists(has_key).unwrap_or(true)
}

/// The same, leaving out the keys of inner joins.
pub(crate) fn has_filter(plan: &LogicalPlan) -> bool {
    let filters = |node: &LogicalPlan| {
        Ok(match node {
            LogicalPlan::Filter(_) => true,
            LogicalPlan::TableScan(scan) => !scan.filters.is_empty(),
            LogicalPlan::Join(join) => join.filter.is_some() || is_semi_or_anti(join.join_type),
            _ => false,
        })
    };
    plan.exists(filters).unwrap_or(true)
}

/// Whether `plan` has a LIMIT or OFFSET, which guards the SELECT list above it.
pub(crate) fn has_limit(plan: &LogicalPlan) -> bool {
    let is_limit = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Sort(Sort { fetch: Some(_), .. })))
    };
    plan.exists(is_limit).unwrap_or(true)
}

/// Whether `scan` reads DataFusion's own table of files.
pub(crate) fn is_listing(scan: &TableScan) -> bool {
    source_as_provider(&scan.source).is_ok_and(|table| table.is::<ListingTable>())
}

pub(crate) fn is_in_memory(table: &Arc<dyn TableSource>) -> bool {
    source_as_provider(table).is_ok_and(|table| table.is::<MemTable>())
}

/// These joins are what IN and EXISTS become.
fn is_semi_or_anti(join_type: JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, LeftSemi | RightSemi | LeftAnti | RightAnti)
}

/// Rewrites the nodes that need it, top-down, subqueries included. Rebuilding a plan costs more
/// than reading it, and most plans have no such node.
pub(crate) fn where_needed(
    plan: LogicalPlan,
    is_needed: &dyn Fn(&LogicalPlan) -> bool,
    rewrite: &dyn Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Transformed<LogicalPlan>> {
    if !any_node(&plan, is_needed) {
        return Ok(Transformed::no(plan));
    }
    plan.transform_down_with_subqueries(|node| match is_needed(&node) {
        true => rewrite(node).map(Transformed::yes),
        false => Ok(Transformed::no(node)),
    })
}

pub(crate) fn reads_only(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs().iter().all(|column| schema.has_column(column))
}

/// A name that `schema` lacks. The generator alone would not do, since it starts over when a
/// prepared plan is optimized again.
pub(crate) fn new_column_name(schema: &DFSchema, config: &dyn OptimizerConfig) -> String {
    let mut names = std::iter::repeat_with(|| config.alias_generator().next(COLUMN_PREFIX));
    names.find(|name| !schema.has_column_with_unqualified_name(name)).unwrap_or_default()
}

/// Whether DataFusion has made the column of this `name` of a struct's field, or of another call next to the scan.
pub(crate) fn is_extracted_field(name: &str) -> bool {
    name.starts_with("__datafusion_extracted")
}
