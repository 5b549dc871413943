//! The order of the first batch, before anything has been timed.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::HashSet;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_physical_expr::expressions::{Column, NotExpr};
use datafusion_physical_expr::intervals::utils::check_support;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{AnalysisContext, PhysicalExprRef, analyze};
use recursive::recursive;

use super::Compiler;
use super::graph::{Form, Graph, Id};
use crate::learn::{EVEN_ODDS, Properties, cheap_first};
use crate::rewrite::physical::replace_columns;
use crate::tree::{Kind, Tree};

/// The stable cheap-first partition. Within each part, a safe argument then overtakes those that
/// are expected to decide fewer rows, given each one's share of TRUE.
pub(super) fn first_order(
    kind: Kind,
    properties: &[Properties],
    shares_true: &[Option<f64>],
) -> Vec<usize> {
    let mut order = cheap_first(properties);
    if shares_true.iter().all(Option::is_none)
        || properties.iter().any(|properties| properties.is_volatile())
    {
        return order;
    }
    let decides = |i: usize| share_decided(kind, shares_true[i].unwrap_or(EVEN_ODDS));
    for from in 1..order.len() {
        let mover = order[from];
        let overtakes = |&&other: &&usize| {
            properties[other].expensive == properties[mover].expensive
                && decides(other) < decides(mover)
        };
        if properties[mover].is_infallible() && !properties[mover].is_too_costly_to_try() {
            let distance = order[..from].iter().rev().take_while(overtakes).count();
            order[from - distance..=from].rotate_right(1);
        }
    }
    order
}

pub(super) fn share_decided(kind: Kind, share_true: f64) -> f64 {
    if kind == Kind::Or { share_true } else { 1.0 - share_true }
}

/// What the hints say that the calls in `tree` cost for one row, if any has a price.
pub(super) fn price(tree: &Tree<Id>, graph: &Graph) -> Option<Duration> {
    let (mut stack, mut seen) = (Vec::from_iter(tree.leaves().copied()), HashSet::new());
    let mut prices = Vec::new();
    while let Some(id) = stack.pop() {
        if !graph[id].properties.is_paid || !seen.insert(id) {
            continue;
        }
        let mut add = |node: &PhysicalExprRef| {
            prices.extend(graph.compiler.hint(node).and_then(|hint| hint.price));
            Ok(TreeNodeRecursion::Continue)
        };
        let _infallible = match graph[id].form {
            Form::Opaque(_) => graph[id].expr.apply(add),
            _ => add(&graph[id].expr),
        };
        stack.extend(graph[id].form.parts());
    }
    prices.into_iter().reduce(Duration::saturating_add)
}

/// The share of rows on which `tree` is true, if a hint or the column statistics tell.
#[recursive]
pub(super) fn share_true(tree: &Tree<Id>, graph: &Graph) -> Option<f64> {
    match tree {
        Tree::Leaf(leaf) => {
            let (leaf, compiler) = (&graph[*leaf].expr, graph.compiler);
            hinted(leaf, compiler).or_else(|| estimated(leaf, compiler))
        }
        Tree::Not(inner) => share_true(inner, graph).map(|share| 1.0 - share),
        Tree::Junction(kind, arguments) => {
            let shares: Vec<Option<f64>> =
                arguments.iter().map(|argument| share_true(argument, graph)).collect();
            shares.iter().any(Option::is_some).then(|| {
                let shares = shares.iter().map(|share| share.unwrap_or(EVEN_ODDS));
                match kind {
                    Kind::Or => 1.0 - shares.map(|share| 1.0 - share).product::<f64>(),
                    Kind::And | Kind::Where => shares.product(),
                }
            })
        }
    }
}

/// The hint of the outermost function that has one.
fn hinted(leaf: &PhysicalExprRef, compiler: Compiler) -> Option<f64> {
    if let Some(not) = leaf.downcast_ref::<NotExpr>() {
        return hinted(not.arg(), compiler).map(|share| 1.0 - share);
    }
    let mut share = None;
    let found = leaf.apply(|node| {
        share = compiler.hint(node).and_then(|hint| hint.selectivity);
        Ok(if share.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found.ok().and(share)
}

/// DataFusion's interval analysis, which assumes that values are spread evenly.
fn estimated(leaf: &PhysicalExprRef, compiler: Compiler) -> Option<f64> {
    let statistics = &compiler.statistics?.column_statistics;
    let columns: Vec<usize> = collect_columns(leaf).iter().map(Column::index).collect();
    let bounded = columns.iter().map(|&column| {
        let known = statistics.get(column)?;
        known.min_value.get_value().and(known.max_value.get_value()).map(|_| known.clone())
    });
    let bounded: Vec<_> = bounded.collect::<Option<_>>()?;

    // The analysis works on every column that it is shown.
    let schema = Arc::new(compiler.schema.project(&columns).ok()?);
    let leaf = replace_columns(Arc::clone(leaf), |column| {
        let position = columns.iter().position(|&index| index == column.index());
        Arc::new(Column::new(column.name(), position.unwrap_or_default()))
    });
    let leaf = leaf.ok().filter(|leaf| check_support(leaf, &schema))?;
    let context = AnalysisContext::try_from_statistics(&schema, &bounded).ok()?;
    analyze(&leaf, context, &schema).ok()?.selectivity
}
