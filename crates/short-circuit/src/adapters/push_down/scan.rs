//! Pushdown into a table, which may not know our functions.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion_expr::TableProviderFilterPushDown::{self as Support, Exact, Inexact, Unsupported};
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use log::debug;

use super::PushDown;
use crate::functions::Carrier;
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role, is_subquery};
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::unseal::unseal;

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
        let provider = source_as_provider(&scan.source).ok();
        let listing = provider.as_ref().and_then(|table| table.downcast_ref::<ListingTable>());
        // It prunes partitions with DataFusion's own evaluator, so it can run carriers and prefilters.
        if listing.is_some_and(|table| !table.options().table_partition_cols.is_empty()) {
            return self.through(conjuncts, Arc::new(LogicalPlan::TableScan(scan)), filters);
        }

        let offers = conjuncts.iter().map(offer).collect::<Result<Vec<_>>>()?;
        let offered: Vec<&Expr> = offers.iter().flatten().collect();
        let mut answers = scan.source.supports_filters_pushdown(&offered)?.into_iter();

        let mut kept = Vec::new();
        let mut weakest_guard = Exact;
        for (conjunct, offer) in conjuncts.into_iter().zip(offers) {
            let mut support = offer.as_ref().and_then(|_| answers.next()).unwrap_or(Unsupported);
            // The order in which the table applies what it accepts is its own affair. But it
            // gets nothing risky without the guards.
            if conjunct.is_risky() && strength(&support) > strength(&weakest_guard) {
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
        Ok(filters.filter(kept, Arc::new(LogicalPlan::TableScan(scan))))
    }
}

/// The conjunct as stock DataFusion would offer it to a table, if it would.
fn offer(conjunct: &Conjunct) -> Result<Option<Expr>> {
    let stays = |node: &Expr| {
        Carrier::of(node).is_some_and(Carrier::drops_errors)
            || is_subquery(node)
            || is_async_call(node)
    };
    if conjunct.traits.is_volatile() || contains(&conjunct.expr, stays) {
        return Ok(None);
    }
    unseal(conjunct.expr.clone()).map(Some)
}

fn strength(support: &Support) -> u8 {
    match support {
        Unsupported => 0,
        Inexact => 1,
        Exact => 2,
    }
}
