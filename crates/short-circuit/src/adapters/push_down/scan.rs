//! Pushdown into a table, which may not know our functions.
//!
//! For `WHERE s LIKE '1%' AND CAST(s AS INT) > 5 AND x > 1`, on a table that refuses LIKE:
//!
//! ```text
//! Stock                                         Ours
//! Filter: s LIKE '1%'                           Filter: short_circuit(s LIKE '1%', CAST(s AS INT) > 5)
//!   TableScan: [CAST(s AS INT) > 5, x > 1]        TableScan: [x > 1]
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion_expr::TableProviderFilterPushDown::{self as Support, Exact, Inexact, Unsupported};
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use log::debug;

use super::PushDown;
use crate::classify::Classifier;
use crate::config::Providers;
use crate::functions::{Carrier, Marker};
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role, is_subquery, safe_first};
use crate::guard::constants::may_be_refused;
use crate::rewrite::descent::reaches_table;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::plan::is_listing;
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
        let provider = source_as_provider(&scan.source).ok();
        let listing = provider.as_ref().and_then(|table| table.downcast_ref::<ListingTable>());
        // It prunes partitions with DataFusion's own evaluator, so it can run carriers and prefilters.
        let is_partitioned =
            listing.is_some_and(|table| !table.options().table_partition_cols.is_empty());
        if is_partitioned && !conjuncts.iter().any(has_bad_constant) {
            return self.through(
                safe_first(conjuncts),
                Arc::new(LogicalPlan::TableScan(scan)),
                filters,
            );
        }

        let gets_all = self.classifier.options.providers == Providers::All && listing.is_none();
        let offers = conjuncts.iter().map(|conjunct| match conjunct {
            _ if has_bad_constant(conjunct) || (is_partitioned && conjunct.is_risky()) => Ok(None),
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
            // gets nothing risky without the guards.
            if conjunct.is_risky() && !gets_all && strength(&support) > strength(&weakest_guard) {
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

/// Whether a table in `plan` would make better use of a prefilter than a filter on its rows does.
pub(super) fn is_for_a_table(condition: &Expr, plan: &LogicalPlan, classifier: Classifier) -> bool {
    (classifier.options.providers == Providers::All && is_for_a_provider(condition, plan))
        || reaches_table(condition, plan, &|scan, condition| {
            is_listing(scan) && support_for(scan, condition) == Exact
        })
}

/// Whether a table in `plan` that knows no prefilter accepts `condition`.
pub(super) fn is_for_a_provider(condition: &Expr, plan: &LogicalPlan) -> bool {
    reaches_table(condition, plan, &|scan, condition| {
        !is_listing(scan) && support_for(scan, condition) != Unsupported
    })
}

fn support_for(scan: &TableScan, condition: &Expr) -> Support {
    let answers =
        unseal(condition.clone()).and_then(|c| scan.source.supports_filters_pushdown(&[&c]));
    answers.ok().and_then(|mut answers| answers.pop()).unwrap_or(Unsupported)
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
    if conjunct.traits.is_volatile() || contains(&expr, stays) {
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
