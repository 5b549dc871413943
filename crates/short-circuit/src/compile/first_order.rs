//! The order of the first batch, before anything has been timed.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_physical_expr::expressions::NotExpr;
use datafusion_physical_expr::intervals::utils::check_support;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{AnalysisContext, PhysicalExprRef, ScalarFunctionExpr, analyze};
use recursive::recursive;

use super::compiler::Compiler;
use crate::learn::{Traits, cheap_first};
use crate::tree::{Kind, Tree};

/// Taken for an argument of which nothing is known.
const EVEN_ODDS: f64 = 0.5;

/// The stable cheap-first partition. Within each part, a safe argument then overtakes those that
/// are expected to decide fewer rows, given each one's share of TRUE.
pub(super) fn first_order(
    kind: Kind,
    traits: &[Traits],
    shares_true: &[Option<f64>],
) -> Vec<usize> {
    let mut order = cheap_first(traits);
    if shares_true.iter().all(Option::is_none) || traits.iter().any(|traits| traits.is_volatile()) {
        return order;
    }
    let decides = |i: usize| {
        let share = shares_true[i].unwrap_or(EVEN_ODDS);
        if kind == Kind::Or { share } else { 1.0 - share }
    };
    for from in 1..order.len() {
        let mover = order[from];
        let overtakes = |&&other: &&usize| {
            traits[other].expensive == traits[mover].expensive && decides(other) < decides(mover)
        };
        if traits[mover].is_safe() {
            let distance = order[..from].iter().rev().take_while(overtakes).count();
            order[from - distance..=from].rotate_right(1);
        }
    }
    order
}

/// The share of rows on which `tree` is true, if a hint or the column statistics tell.
#[recursive]
pub(super) fn share_true(tree: &Tree<PhysicalExprRef>, compiler: Compiler) -> Option<f64> {
    match tree {
        Tree::Leaf(leaf) => hinted(leaf, compiler).or_else(|| estimated(leaf, compiler)),
        Tree::Not(inner) => share_true(inner, compiler).map(|share| 1.0 - share),
        Tree::Junction(kind, arguments) => {
            let shares: Vec<Option<f64>> =
                arguments.iter().map(|argument| share_true(argument, compiler)).collect();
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
        let call = node.downcast_ref::<ScalarFunctionExpr>();
        share = call.and_then(|call| compiler.classifier().options.hint(call.name())?.selectivity);
        Ok(if share.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found.ok().and(share)
}

/// DataFusion's interval analysis, which assumes that values are spread evenly.
fn estimated(leaf: &PhysicalExprRef, compiler: Compiler) -> Option<f64> {
    let columns = &compiler.statistics?.column_statistics;
    let has_bounds = collect_columns(leaf).iter().all(|column| {
        columns.get(column.index()).is_some_and(|known| {
            known.min_value.get_value().is_some() && known.max_value.get_value().is_some()
        })
    });
    let schema = Arc::new(compiler.schema.clone());
    if !has_bounds || !check_support(leaf, &schema) {
        return None;
    }
    analyze(leaf, AnalysisContext::try_from_statistics(&schema, columns).ok()?, &schema)
        .ok()?
        .selectivity
}
