//! Lays out a filter for the Parquet scan that it is about to be pushed into.
//!
//! The scan splits a predicate at its top-level ANDs. It prunes pages by the conjuncts that read
//! one column, and with `pushdown_filters` it runs each as a *stage*, decoding the next stage's
//! columns only for the rows that are left. Stages keep their order for a whole file.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::{CardinalityEffect, replace_children_if_necessary};
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::filter_pushdown::{
    FilterDescription, FilterPushdownPhase, PushedDown,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal, lit};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use recursive::recursive;

use super::nested::{has_a_list_test, will_read_a_nested_value};
use super::{converted_columns, file_scan, filters_rows};
use crate::classify::Classifier;
use crate::compile::Compiler;
use crate::compile::spellings::PatternMatch;
use crate::config::Reorder;
use crate::eval::PrefilterExpr;
use crate::exec::MaskedCallExec;
use crate::exec::join_parts::JoinParts;
use crate::exec::operators::compiled::input_statistics;
use crate::exec::rules::projection::is_added;
use crate::functions::Carrier;
use crate::index::MIN_LISTED_RULES;
use crate::learn::{Barrier, Properties};
use crate::rewrite::physical::contains;
use crate::tree::{Context, Kind, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// An estimate of the size at which decoding a value costs as much as a call such as `md5`.
const WIDE_BYTES: usize = 256;

/// Lays out each filter of `plan`. Its rows `may_be_dropped` by an operator above.
#[recursive]
pub(crate) fn lay_out_filters(
    plan: Plan,
    may_be_dropped: bool,
    config: &ConfigOptions,
) -> Result<Plan> {
    let drops_rows = JoinParts::of(&plan).is_some()
        || plan.is::<FilterExec>()
        || plan.is::<MaskedCallExec>()
        || plan.is::<UnnestExec>();
    let inputs = plan
        .children()
        .into_iter()
        .map(|input| lay_out_filters(Arc::clone(input), may_be_dropped || drops_rows, config));
    let plan = replace_children_if_necessary(Arc::clone(&plan), inputs.collect::<Result<_>>()?)?;
    let laid_out =
        plan.downcast_ref().map_or(Ok(None), |filter| lay_out(filter, may_be_dropped, config))?;
    Ok(laid_out.unwrap_or(plan))
}

fn lay_out(
    filter: &FilterExec,
    may_be_dropped: bool,
    config: &ConfigOptions,
) -> Result<Option<Arc<dyn ExecutionPlan>>> {
    if reads_a_fallible_common_expr(filter, config)? {
        return kept_out_of_scans(filter, true, config);
    }
    let (mut source, mut read) = (filter.input(), positions_read_by(filter.predicate()));
    while let [input] = source.children()[..]
        && (source.is::<ProjectionExec>() || lets_filters_through(source.as_ref(), config))
    {
        read = in_the_input_of(source, read);
        source = input;
    }
    let Some(scan) =
        file_scan(source.as_ref()).filter(|scan| scan.file_source().file_type() == "parquet")
    else {
        return kept_out_of_scans(filter, false, config);
    };
    let schema = filter.input().schema();
    let compiler = Compiler::new(config, &schema);
    let conjuncts = Tree::open(Arc::clone(filter.predicate()), Context::Truth).into_conjuncts();
    let is_converted = converted_columns(scan).iter().any(|column| read.contains(column));
    let can_fail =
        is_converted || conjuncts.iter().any(|conjunct| compiler.properties(conjunct).can_fail);
    let is_left_as_it_is = !is_sealed(filter.predicate())
        && conjuncts.iter().all(|conjunct| is_plain(conjunct, compiler));
    let fits_no_stage = || {
        !is_left_as_it_is
            && conjuncts.iter().any(|conjunct| will_read_a_nested_value(conjunct, filter.input()))
    };
    if filters_rows(scan, config) && ((may_be_dropped && can_fail) || fits_no_stage()) {
        return with_prefilters(filter, conjuncts, is_converted, compiler).map(Some);
    }
    if is_left_as_it_is {
        return Ok(None);
    }

    let page_filters = conjuncts
        .iter()
        .filter(|_| conjuncts.len() > 1)
        // As a stage, the copy would run on rows.
        .filter(|conjunct| !compiler.properties(conjunct).can_panic || !filters_rows(scan, config))
        .filter_map(|conjunct| page_filter(conjunct, compiler));
    let page_filters: Vec<_> = page_filters.collect();
    let parts: Vec<_> = if filters_rows(scan, config) {
        let statistics = input_statistics(filter);
        stages(conjuncts, Compiler { statistics: statistics.as_deref(), ..compiler })?
    } else if is_sealed(filter.predicate()) {
        split_conjunction(filter.predicate()).into_iter().cloned().collect()
    } else {
        return Ok(None);
    };
    let parts = without_carriers(parts, compiler)?;
    let predicate = conjunction(page_filters.into_iter().chain(parts));
    Ok(Some(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?)))
}

/// Pruning can see into our nodes, and not into a carrier.
fn without_carriers(
    parts: Vec<PhysicalExprRef>,
    compiler: Compiler,
) -> Result<Vec<PhysicalExprRef>> {
    let open = |part: PhysicalExprRef| match is_sealed(&part) {
        true => compiler.compile(&part, Context::Truth),
        false => Ok(part),
    };
    parts.into_iter().map(open).collect()
}

fn positions_read_by(expr: &PhysicalExprRef) -> BTreeSet<usize> {
    collect_columns(expr).iter().map(Column::index).collect()
}

/// The columns of the input of `operator` that its own `columns` may come from.
fn in_the_input_of(operator: &Plan, columns: BTreeSet<usize>) -> BTreeSet<usize> {
    let input = operator.children()[0].schema();
    match operator.downcast_ref().map(ProjectionExec::expr) {
        Some(items) => columns.iter().flat_map(|&i| positions_read_by(&items[i].expr)).collect(),
        None if operator.schema().fields() == input.fields() => columns,
        None => (0..input.fields().len()).collect(),
    }
}

/// Whether `filter` stands over a common subexpression that can fail. On its way into a scan it
/// would take that in, as it does every expression of the projections that it passes.
fn reads_a_fallible_common_expr(filter: &FilterExec, config: &ConfigOptions) -> Result<bool> {
    filter.input().exists(|node| {
        Ok(node.downcast_ref::<ProjectionExec>().is_some_and(|projection| {
            let (mut added, schema) = (
                projection.expr().iter().filter(|item| is_added(item)),
                projection.input().schema(),
            );
            added.any(|item| Classifier::of(config).physical(&item.expr, &schema).can_fail)
        }))
    })
}

/// `filter` in a form of which only prefilters can reach a scan. DataFusion may yet push it through
/// a join and into one, where its errors could not wait for that join.
fn kept_out_of_scans(
    filter: &FilterExec,
    may_all_fail: bool,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    let schema = filter.input().schema();
    let compiler = Compiler::new(config, &schema);
    let takes_filters =
        |node: &Plan| Ok(file_scan(node.as_ref()).is_some_and(|scan| filters_rows(scan, config)));
    if !filter.input().exists(takes_filters)? {
        return Ok(None);
    }
    let conjuncts = Tree::open(Arc::clone(filter.predicate()), Context::Truth).into_conjuncts();
    if !may_all_fail && !conjuncts.iter().any(|conjunct| compiler.properties(conjunct).can_fail) {
        return Ok(None);
    }
    with_prefilters(filter, conjuncts, may_all_fail, compiler).map(Some)
}

/// A scan cannot mark a row. So it gets a prefilter of what can fail, and that stays in the filter too.
/// If a column that the `conjuncts` read `is_converted`, anything can fail. A condition on a
/// [nested value](super::nested) stays in the filter as well, and its prefilter is not compiled.
fn with_prefilters(
    filter: &FilterExec,
    conjuncts: Vec<Tree<PhysicalExprRef>>,
    is_converted: bool,
    compiler: Compiler,
) -> Result<Plan> {
    let may_be_copied = |conjunct: &&Tree<PhysicalExprRef>| {
        let properties = compiler.properties(conjunct);
        properties.is_infallible() || (properties.is_traceless() && !properties.user_defined)
    };
    let before_volatile = conjuncts.iter().take_while(|conjunct| !conjunct.is_volatile());
    let (on_nested, ahead): (Vec<_>, Vec<_>) = (before_volatile.filter(may_be_copied).cloned())
        .partition(|conjunct| will_read_a_nested_value(conjunct, filter.input()));
    let on_lists = (on_nested.into_iter())
        .filter(|conjunct| !compiler.properties(conjunct).is_too_costly_to_try())
        .map(Tree::<PhysicalExprRef>::into_plain)
        .filter(has_a_list_test)
        .map(|test| Arc::new(PrefilterExpr(test)) as _);
    let is_exact = |properties: Properties| properties.is_infallible() && !is_converted;
    let mut rest = conjuncts;
    rest.retain(|conjunct| !(ahead.contains(conjunct) && is_exact(compiler.properties(conjunct))));
    let ahead = if ahead.is_empty() { Vec::new() } else { stages(ahead, compiler)? };
    let ahead = without_carriers(ahead, compiler)?.into_iter().map(|stage| {
        match is_exact(compiler.classifier().physical(&stage, compiler.schema)) {
            true => stage,
            false => Arc::new(PrefilterExpr(stage)) as _,
        }
    });
    let rest = compiler.node_with_inputs(Tree::Junction(Kind::Where, rest), &|_| false)?.held();
    let predicate = conjunction(ahead.chain(on_lists).chain([Arc::new(rest) as _]));
    Ok(Arc::new(FilterExecBuilder::from(filter).with_predicate(predicate).build()?))
}

/// Whether `operator` is such as a table format puts above its scan: it keeps every row, and hands a
/// filter on.
fn lets_filters_through(operator: &dyn ExecutionPlan, config: &ConfigOptions) -> bool {
    let is_taken = |filters: FilterDescription| {
        filters.parent_filters().concat().iter().any(|f| matches!(f.discriminant, PushedDown::Yes))
    };
    matches!(operator.cardinality_effect(), CardinalityEffect::Equal)
        && operator
            .gather_filters_for_pushdown(FilterPushdownPhase::Pre, vec![lit(true)], config)
            .is_ok_and(is_taken)
}

pub(super) fn is_sealed(expr: &PhysicalExprRef) -> bool {
    contains(expr, |node| Carrier::of_physical(node).is_some())
}

/// A conjunct that costs no more than decoding its column keeps a stage of its own. The others
/// share a stage after those, where they can still be reordered. Decoding a wide column costs more
/// than most conditions do, so a conjunct on one that is written after them stays after them.
pub(super) fn stages(
    mut conjuncts: Vec<Tree<PhysicalExprRef>>,
    compiler: Compiler,
) -> Result<Vec<PhysicalExprRef>> {
    let is_light = |conjunct: &Tree<PhysicalExprRef>| {
        is_plain(conjunct, compiler)
            || matches!(conjunct, Tree::Leaf(leaf) if PatternMatch::of(leaf, compiler.schema)
                .is_some_and(|found| found.patterns[0].is_plain() && found.subject.is::<Column>()))
    };
    let heavy_end = conjuncts.iter().rposition(|conjunct| !is_light(conjunct)).map(|last| last + 1);
    // To run ahead of a wide column's conjunct, which may be its guard, a fallible one has to be a
    // prefilter. A pinned call or a user's function cannot be.
    let properties: Properties =
        conjuncts.iter().map(|conjunct| compiler.properties(conjunct)).collect();
    let may_wait = properties.is_infallible()
        || (properties.barrier == Barrier::None && !properties.user_defined);
    let wide: Vec<_> = conjuncts
        .extract_if(heavy_end.unwrap_or(conjuncts.len()).., |c| {
            may_wait && reads_wide_column(c, compiler)
        })
        .collect();
    let may_overtake = compiler.classifier().options.reorder != Reorder::Off;
    let (mut light, mut last) = (Vec::new(), Vec::new());
    // `reorder_filters` may run the last stage first, so it repeats the guards that it relies on.
    let needs_guards = |conjunct: &Tree<PhysicalExprRef>| {
        let properties = compiler.properties(conjunct);
        !properties.is_infallible() || properties.user_defined
    };
    let has_guards = conjuncts.iter().any(needs_guards);
    for (position, conjunct) in conjuncts.into_iter().enumerate() {
        let has_own_stage = is_light(&conjunct) && (may_overtake || light.len() == position);
        if has_own_stage {
            light.push(conjunct.clone());
        }
        if !has_own_stage || has_guards {
            last.push(conjunct);
        }
    }
    if may_overtake {
        light.sort_by_key(|conjunct| compiler.properties(conjunct).expensive);
    }

    let mut stages: Vec<PhysicalExprRef> =
        light.into_iter().map(|stage| stage.into_plain()).collect();
    let node = |conjuncts| {
        Compiler { statistics: None, ..compiler }.node(Tree::Junction(Kind::Where, conjuncts))
    };
    if properties.can_fail && !wide.is_empty() {
        stages.push(Arc::new(PrefilterExpr(node(last.clone())?)));
        stages.push(node([wide, last].concat())?);
    } else {
        stages.extend((!last.is_empty()).then(|| node(last)).transpose()?);
        stages.extend(wide.into_iter().map(|stage| stage.into_plain()));
    }
    Ok(stages)
}

/// Whether it has only comparisons, and too few for an index.
fn is_plain(conjunct: &Tree<PhysicalExprRef>, compiler: Compiler) -> bool {
    compiler.properties(conjunct).is_trivial() && conjunct.leaves().nth(MIN_LISTED_RULES).is_none()
}

fn reads_wide_column(conjunct: &Tree<PhysicalExprRef>, compiler: Compiler) -> bool {
    let bytes_per_row = |column: Column| {
        let statistics = compiler.statistics?;
        let bytes = statistics.column_statistics.get(column.index())?.byte_size.get_value()?;
        bytes.checked_div(*statistics.num_rows.get_value()?)
    };
    conjunct.leaves().flat_map(collect_columns).filter_map(bytes_per_row).any(|b| b >= WIDE_BYTES)
}

/// A copy of `CAST(column) < literal` for page pruning, which cannot use it among its guards.
fn page_filter(conjunct: &Tree<PhysicalExprRef>, compiler: Compiler) -> Option<PhysicalExprRef> {
    let Tree::Leaf(leaf) = conjunct else { return None };
    let properties = compiler.properties(conjunct);
    (is_cast_comparison(leaf) && properties.can_fail && !properties.expensive)
        .then(|| Arc::new(PrefilterExpr(Arc::clone(leaf))) as _)
}

fn is_cast_comparison(expr: &PhysicalExprRef) -> bool {
    expr.downcast_ref::<BinaryExpr>().is_some_and(|comparison| {
        let cast = comparison.left().downcast_ref::<CastExpr>();
        comparison.right().is::<Literal>() && cast.is_some_and(|cast| cast.expr().is::<Column>())
    })
}

/// `predicate` without the copies that were only for the scan to prune by.
pub(crate) fn without_page_filters(predicate: &PhysicalExprRef) -> PhysicalExprRef {
    let parts = split_conjunction(predicate);
    if !parts.iter().any(|part| part.is::<PrefilterExpr>()) {
        return Arc::clone(predicate);
    }
    let conjuncts = Tree::open(Arc::clone(predicate), Context::Truth).into_conjuncts();
    let is_page_filter = |part: &PhysicalExprRef| {
        part.downcast_ref::<PrefilterExpr>()
            .is_some_and(|copy| conjuncts.contains(&Tree::Leaf(Arc::clone(&copy.0))))
    };
    conjunction(parts.into_iter().filter(|part| !is_page_filter(part)).cloned())
}
