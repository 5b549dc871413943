//! Shows DataFusion each filter and projection as stock would have it, while it chooses the side that a join builds on.
//!
//! A condition that can fail may stand in our plan twice: as a prefilter, of which DataFusion can
//! estimate nothing, and held further up. Stock has it once. And the statistics of a column
//! pass through a cast, but not through the call that compacts a dictionary for it.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::PhysicalExprRef;

use super::folders::on_folders;
use super::projection::with_items;
use crate::classify::Classifier;
use crate::exec::operators::compiled::CompiledExec;
use crate::exec::parquet::file_scan;
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{bodies, contains};

type Plan = Arc<dyn ExecutionPlan>;

/// `plan` with the statistics of stock's operator, if it differs from that.
pub(crate) fn with_stock_estimate(plan: &Plan, config: &ConfigOptions) -> Option<CompiledExec> {
    let as_on_stock = match plan.downcast_ref() {
        Some(filter) => stock_filter(filter, config)?,
        None => stock_projection(plan.downcast_ref()?)?,
    };
    Some(CompiledExec::unseen(as_on_stock, Arc::clone(plan)))
}

fn stock_projection(projection: &ProjectionExec) -> Option<Plan> {
    let compacts = |node: &PhysicalExprRef| Marker::of_physical(node) == Some(Marker::ValuesInUse);
    if !projection.expr().iter().any(|item| contains(&item.expr, compacts)) {
        return None;
    }
    let bare = |node: PhysicalExprRef| {
        let value = node.children().last().filter(|_| compacts(&node)).map(|&v| Arc::clone(v));
        Ok(value.map_or(Transformed::no(node), Transformed::yes))
    };
    let items =
        projection.expr().iter().map(|item| Arc::clone(&item.expr).transform_up(bare).data());
    with_items(projection, items.collect::<Result<_>>().ok()?, Arc::clone(projection.input())).ok()
}

fn stock_filter(filter: &FilterExec, config: &ConfigOptions) -> Option<Plan> {
    let (schema, conjuncts) = (filter.input().schema(), split_conjunction(filter.predicate()));
    let scan = file_scan(filter.input().as_ref());
    let has_chosen_files =
        |conjunct: &PhysicalExprRef| scan.is_some_and(|scan| on_folders(conjunct, scan).is_some());
    let is_elsewhere = |conjunct: &PhysicalExprRef| {
        let properties = || Classifier::of(config).physical(conjunct, &schema);
        match Carrier::of_physical(conjunct) {
            Some(Carrier::Held) => properties().is_traceless(),
            _ => has_chosen_files(conjunct) && properties().can_fail,
        }
    };
    let is_prefilter =
        |node: &PhysicalExprRef| Carrier::of_physical(node) == Some(Carrier::Prefilter);
    if !conjuncts.iter().any(|c| is_elsewhere(c) || contains(c, is_prefilter)) {
        return None;
    }
    let kept = conjunction_opt(conjuncts.into_iter().filter(|c| !is_elsewhere(c)).cloned());
    // DataFusion would take even a constant TRUE to drop rows.
    let selectivity = if kept.is_some() { filter.default_selectivity() } else { 100 };
    let original = kept.unwrap_or_else(|| lit(true)).transform_up(|node| {
        let body = bodies(&node).next().filter(|_| is_prefilter(&node));
        Ok(body.map_or(Transformed::no(node), Transformed::yes))
    });
    let as_on_stock = FilterExecBuilder::from(filter)
        .with_predicate(original.ok()?.data)
        .with_default_selectivity(selectivity)
        .build()
        .ok()?;
    Some(Arc::new(as_on_stock))
}
