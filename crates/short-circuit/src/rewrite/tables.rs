//! What the tables of a plan would do with a condition that reached them.

use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion_expr::TableProviderFilterPushDown::{self as Support, Exact, Unsupported};
use datafusion_expr::{Expr, LogicalPlan, TableScan};

use super::descent::reaches_table;
use super::plan::is_listing;
use super::unseal::unseal;

pub(crate) fn is_partitioned(scan: &TableScan) -> bool {
    let provider = source_as_provider(&scan.source).ok();
    let listing = provider.as_ref().and_then(|table| table.downcast_ref::<ListingTable>());
    listing.is_some_and(|table| !table.options().table_partition_cols.is_empty())
}

/// Whether a listing in `plan` would choose its files by `condition`.
pub(crate) fn prunes_partitions(condition: &Expr, plan: &LogicalPlan) -> bool {
    reaches_table(condition, plan, &|scan, condition| {
        is_listing(scan) && support_for(scan, condition) == Exact
    })
}

/// Whether a table in `plan` that knows no prefilter accepts `condition`.
pub(crate) fn is_for_a_provider(condition: &Expr, plan: &LogicalPlan) -> bool {
    reaches_table(condition, plan, &|scan, condition| {
        !is_listing(scan) && support_for(scan, condition) != Unsupported
    })
}

fn support_for(scan: &TableScan, condition: &Expr) -> Support {
    let answers =
        unseal(condition.clone()).and_then(|c| scan.source.supports_filters_pushdown(&[&c]));
    answers.ok().and_then(|mut answers| answers.pop()).unwrap_or(Unsupported)
}
