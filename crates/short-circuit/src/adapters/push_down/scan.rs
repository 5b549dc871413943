//! Pushdown into a table, which may not know our functions.
//!
//! For `WHERE s LIKE '1%' AND CAST(s AS INT) > 5 AND x > 1`, on a table that refuses LIKE:
//!
//! ```text
//! Stock                                         Ours
//! Filter: s LIKE '1%'                           Filter: s LIKE '1%' AND CAST(s AS INT) > 5
//!   TableScan: [CAST(s AS INT) > 5, x > 1]        TableScan: [x > 1]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion_expr::TableProviderFilterPushDown::{self as Support, Exact, Inexact, Unsupported};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use log::debug;

use super::PushDown;
use crate::config::Providers;
use crate::functions::{Carrier, Marker};
use crate::guard::seal::conjuncts::{
    Conjunct, Conjuncts, Role, guards_first, is_prefilter, is_subquery,
};
use crate::guard::simplify::constants::may_be_refused;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::plan::is_listing;
use crate::rewrite::tables::is_partitioned;
use crate::rewrite::unseal::{unseal, with_originals};

impl PushDown<'_> {
    pub(super) fn into_scan(
        self,
        conjuncts: Vec<Conjunct>,
        mut scan: TableScan,
        filters: Conjuncts,
    ) -> Result<Arc<LogicalPlan>> {
        // A table applies its filters before its limit.
        if scan.fetch.is_some() {
            return Ok(filters.filter(conjuncts, Arc::new(LogicalPlan::TableScan(scan))));
        }
        // A column that was inlined on the way here may be a constant that fails. In a table's filter
        // it would fail the query, so the simplifier has to see it first.
        let has_bad_constant = |conjunct: &Conjunct| {
            contains(&conjunct.expr, |node| may_be_refused(node, self.classifier, filters.schema))
        };
        let gets_all = self.classifier.options.providers == Providers::All && !is_listing(&scan);
        let is_partitioned = is_partitioned(&scan);
        let (mut conjuncts, mut pruning) = (conjuncts, Vec::new());
        if is_partitioned && !conjuncts.iter().any(has_bad_constant) {
            pruning = for_partitions(&mut conjuncts, &scan, filters);
        }
        let offers = conjuncts.iter().map(|conjunct| match conjunct {
            _ if has_bad_constant(conjunct)
                || (is_partitioned && !conjunct.properties.is_infallible()) =>
            {
                Ok(None)
            }
            _ => offer(conjunct, gets_all),
        });
        let offers = offers.collect::<Result<Vec<_>>>()?;
        let offered: Vec<&Expr> = offers.iter().flatten().collect();
        let mut answers = scan.source.supports_filters_pushdown(&offered)?.into_iter();

        let mut kept = Vec::new();
        let mut weakest_guard = Exact;
        for (conjunct, offer) in conjuncts.into_iter().zip(offers) {
            let mut support = offer.as_ref().and_then(|_| answers.next()).unwrap_or(Unsupported);
            // The order in which the table applies what it accepts is its own affair. But it
            // gets nothing that can fail without the guards.
            if !conjunct.properties.is_infallible()
                && !gets_all
                && strength(&support) > strength(&weakest_guard)
            {
                debug!(
                    "declined to push {} into {}: the table does not take its guards",
                    conjunct.expr, scan.table_name
                );
                support = Unsupported;
            }
            if conjunct.role != Role::Free && strength(&support) < strength(&weakest_guard) {
                weakest_guard = support.clone();
            }
            if let Some(offer) =
                offer.filter(|offer| support != Unsupported && !scan.filters.contains(offer))
            {
                scan.filters.push(offer);
            }
            if support != Exact {
                kept.push(conjunct);
            }
        }
        pruning.retain(|condition| !scan.filters.contains(condition));
        scan.filters.extend(pruning);
        Ok(filters.filter(kept, Arc::new(LogicalPlan::TableScan(scan))))
    }
}

/// The conditions with our functions in them that a listing may prune its partitions by. It does that
/// with DataFusion's own evaluator, ahead of all else, so what can fail goes either with all its guards
/// or as a prefilter. Takes those out of `conjuncts` that need no second look.
fn for_partitions(
    conjuncts: &mut Vec<Conjunct>,
    scan: &TableScan,
    filters: Conjuncts,
) -> Vec<Expr> {
    let is_exact = |c: &Conjunct| {
        !c.properties.is_volatile()
            && c.role != Role::Alone
            && !contains(&c.expr, is_subquery)
            && matches!(scan.source.supports_filters_pushdown(&[&c.expr]).as_deref(), Ok([Exact]))
    };
    let mut pruning = Vec::from_iter(
        conjuncts
            .extract_if(.., |c| is_prefilter(&c.expr) && c.role == Role::Free && is_exact(c))
            .map(|c| c.expr),
    );
    if conjuncts.iter().all(is_exact) {
        let filters = Conjuncts { classifier: filters.classifier.pinning_errors(), ..filters };
        let all = conjuncts.drain(..).flat_map(|conjunct| filters.open(conjunct.expr));
        let all = filters.close(guards_first(all.collect()));
        pruning.extend(all.into_iter().flat_map(split_conjunction_owned));
    } else {
        let prefilters = conjuncts.iter().filter_map(|c| filters.prefilter_of(c, |_| true));
        let prefilters = prefilters.flat_map(split_conjunction_owned).map(|e| filters.conjunct(e));
        pruning.extend(prefilters.filter(is_exact).map(|prefilter| prefilter.expr));
    }
    pruning
}

/// The conjunct as stock DataFusion would offer it to a table, if it would. A prefilter is offered
/// only to a table that `gets_all`, as the condition that it was made from.
fn offer(conjunct: &Conjunct, gets_all: bool) -> Result<Option<Expr>> {
    let expr =
        if gets_all { with_originals(conjunct.expr.clone())? } else { conjunct.expr.clone() };
    let stays = |node: &Expr| {
        Carrier::of(node).is_some_and(Carrier::drops_errors)
            || Marker::of_call(node) == Some(Marker::Late)
            || is_subquery(node)
            || is_async_call(node)
    };
    if conjunct.properties.is_volatile() || contains(&expr, stays) {
        return Ok(None);
    }
    unseal(expr).map(Some)
}

fn strength(support: &Support) -> u8 {
    match support {
        Unsupported => 0,
        Inexact => 1,
        Exact => 2,
    }
}
