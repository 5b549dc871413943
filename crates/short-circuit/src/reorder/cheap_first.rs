//! The static order.
//!
//! ```text
//! Filter: md5(s) > '1' AND id < 9    ->    Filter: id < 9 AND md5(s) > '1'
//! ```

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Expr, Filter, Join, LogicalPlan};
use log::debug;
use recursive::recursive;

use crate::classify::Classifier;
use crate::config::Reorder;
use crate::functions::Carrier;
use crate::learn::{Properties, cheap_first};
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::logical::{contains, is_junction};
use crate::rewrite::plan::{input_schema, where_needed};
use crate::tree::{Context, Tree};

/// An optimizer rule that puts the cheap arguments of each AND and OR in a filter or join
/// condition before the expensive ones.
///
/// The partition is stable. What can fail never moves ahead of an earlier argument, and a filter
/// with a volatile expression is left alone.
///
/// [`register`](crate::register) installs this rule with the others. On its own it only orders:
/// it promises no guards, since stock DataFusion may still evaluate an argument on every row.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheapFirst;

impl CheapFirst {
    /// Creates the rule. It follows the session's [settings](crate::ShortCircuitOptions), if any.
    pub fn new() -> Self {
        Self
    }
}

impl OptimizerRule for CheapFirst {
    fn name(&self) -> &str {
        "short_circuit_cheap_first"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        if classifier.options.is_disabled() || classifier.options.reorder == Reorder::Off {
            return Ok(Transformed::no(plan));
        }
        where_needed(plan, &|node| reordered(node, classifier).is_some(), &|mut node| {
            if let Some(sorted) =
                reordered(&node, classifier).map(|tree| tree.map(&mut Expr::clone))
                && let LogicalPlan::Filter(Filter { predicate, .. })
                | LogicalPlan::Join(Join { filter: Some(predicate), .. }) = &mut node
            {
                *predicate = sorted.into_plain();
            }
            Ok(node)
        })
    }
}

/// The node's condition in its new order, if that differs.
fn reordered<'p>(plan: &'p LogicalPlan, classifier: Classifier) -> Option<Tree<&'p Expr>> {
    let (LogicalPlan::Filter(Filter { predicate, .. })
    | LogicalPlan::Join(Join { filter: Some(predicate), .. })) = plan
    else {
        return None;
    };
    // The physical rule orders a sealed filter, since only there can its guards be seen whole.
    if !is_junction(predicate)
        || contains(predicate, |node| Carrier::of(node).is_some_and(Carrier::is_junction))
    {
        return None;
    }
    let schema = input_schema(plan);
    let has_a_pinned_call = classifier.leaves_a_trace(predicate, || schema.as_ref());
    // A view's item looks infallible, and must stay behind a pinned call that may be its guard.
    let properties_of = |leaf: &Expr| {
        let own = classifier.logical(leaf, &schema);
        own.failing_if(
            own.can_fail || (has_a_pinned_call && can_fail_below(leaf, plan, classifier)),
        )
    };
    let (mut tree, mut has_moved) = (Tree::open(predicate, Context::Truth), false);
    let properties = sort(&mut tree, &properties_of, &mut has_moved);
    if properties.is_volatile() {
        debug!("declined to reorder {predicate}: it is volatile");
        return None;
    }
    has_moved.then_some(tree)
}

#[recursive]
fn sort(
    tree: &mut Tree<&Expr>,
    properties_of: &dyn Fn(&Expr) -> Properties,
    has_moved: &mut bool,
) -> Properties {
    match tree {
        Tree::Leaf(leaf) => properties_of(leaf),
        Tree::Not(inner) => sort(inner, properties_of, has_moved),
        Tree::Junction(_, arguments) => {
            let properties: Vec<Properties> =
                arguments.iter_mut().map(|a| sort(a, properties_of, has_moved)).collect();
            let order = cheap_first(&properties);
            *has_moved |= !order.is_sorted();
            let mut unplaced: Vec<_> = arguments.drain(..).map(Some).collect();
            arguments.extend(order.into_iter().filter_map(|i| unplaced[i].take()));
            properties.into_iter().collect()
        }
    }
}
