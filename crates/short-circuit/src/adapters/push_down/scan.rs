//! Pushdown into a table, which may not know our functions.
//!
//! For `WHERE s LIKE '1%' AND CAST(s AS INT) > 5 AND x > 1`, on a table that refuses LIKE:
//!
//! ```text
//! Stock                                         Ours
//! Filter: s LIKE '1%'                           Filter: s LIKE '1%' AND CAST(s AS INT) > 5
//!   TableScan: [CAST(s AS INT) > 5, x > 1]        TableScan: [x > 1]
//! ```

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::common::Result;
use datafusion_expr::TableProviderFilterPushDown::{self as Support, Exact, Inexact, Unsupported};
use datafusion_expr::utils::split_binary;
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use log::debug;
use recursive::recursive;

use super::PushDown;
use super::partitions::for_partitions;
use crate::config::Providers;
use crate::functions::{Carrier, Marker};
use crate::guard::seal::conjuncts::{Conjunct, Conjuncts, Role, is_subquery};
use crate::guard::simplify::constants::may_be_refused;
use crate::rewrite::logical::{contains, is_async_call, is_junction, is_ours};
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
            pruning = for_partitions(&mut conjuncts, &scan, self.is_limited, filters);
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
        let offered = Vec::from_iter(offers.iter().flatten().map(Cow::as_ref));
        let mut answers = scan.source.supports_filters_pushdown(&offered)?.into_iter();
        let accepted = offers.into_iter().map(|offer| {
            let (offer, support) = (offer?, answers.next()?);
            (support != Unsupported).then(|| (offer.into_owned(), support))
        });
        let accepted = Vec::from_iter(accepted);

        let mut kept = Vec::new();
        let mut weakest_guard = Exact;
        for (conjunct, accepted) in conjuncts.into_iter().zip(accepted) {
            let (offer, support) = accepted.unzip();
            let mut support = support.unwrap_or(Unsupported);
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
            let is_new = |offer: &Expr| match support {
                Unsupported => false,
                // An inexact filter also stays above the scan, so each pass offers it again,
                // perhaps with its arguments sorted cheap first.
                Inexact if is_junction(offer) && !scan.filters.is_empty() => {
                    let hash = hash_in_any_order(offer);
                    !scan.filters.iter().any(|old| hash_in_any_order(old) == hash)
                }
                Inexact | Exact => !scan.filters.contains(offer),
            };
            if let Some(offer) = offer.filter(is_new) {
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

/// The conjunct as stock DataFusion would offer it to a table, if it would. A prefilter is offered
/// only to a table that `gets_all`, as the condition that it was made from.
fn offer(conjunct: &Conjunct, gets_all: bool) -> Result<Option<Cow<'_, Expr>>> {
    let mut expr = Cow::Borrowed(&conjunct.expr);
    let is_plain = !contains(&expr, is_ours);
    if gets_all && !is_plain {
        expr = Cow::Owned(with_originals(expr.into_owned())?);
    }
    let stays = |node: &Expr| {
        Carrier::of(node).is_some_and(Carrier::drops_errors)
            || Marker::of_call(node) == Some(Marker::Late)
            || is_subquery(node)
            || is_async_call(node)
    };
    if conjunct.properties.is_volatile() || contains(&expr, stays) {
        return Ok(None);
    }
    Ok(Some(if is_plain { expr } else { Cow::Owned(unseal(expr.into_owned())?) }))
}

/// A hash that the order of the arguments of an AND or OR has no say in.
#[recursive]
fn hash_in_any_order(expr: &Expr) -> u64 {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    match expr {
        Expr::BinaryExpr(e) if e.op.is_logic_operator() => {
            let arguments = split_binary(expr, e.op).into_iter().map(hash_in_any_order);
            hasher.hash_one((e.op, arguments.fold(0, u64::wrapping_add)))
        }
        Expr::Not(inner) => hasher.hash_one(hash_in_any_order(inner)),
        other => hasher.hash_one(other),
    }
}

fn strength(support: &Support) -> u8 {
    match support {
        Unsupported => 0,
        Inexact => 1,
        Exact => 2,
    }
}
