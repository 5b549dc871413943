//! The conditions that a listing chooses its files by.
//!
//! It runs them while the query is planned, where an error could not wait for a guard above. So one that can
//! fail stays in its filter, and the listing gets a prefilter. Once the files are known, a
//! [physical rule](crate::exec::rules::folders) drops the condition again, unless a folder's name has failed.
//!
//! ```text
//! Stock                                     Ours
//!                                           Filter: CAST(year AS INT) > 2020
//! TableScan: [CAST(year AS INT) > 2020]       TableScan: [maybe(CAST(year AS INT) > 2020)]
//! ```

use datafusion_expr::TableProviderFilterPushDown::Exact;
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Expr, TableScan};

use crate::guard::seal::conjuncts::{
    Conjunct, Conjuncts, Role, guards_first, is_prefilter, is_subquery,
};
use crate::rewrite::logical::contains;

/// The conditions by which the listing of `scan` may choose its files. They may have our functions
/// in them. A conjunct that the listing settles for good is taken out of `conjuncts`.
pub(super) fn for_partitions(
    conjuncts: &mut Vec<Conjunct>,
    scan: &TableScan,
    is_limited: bool,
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
    // An earlier pass may have sealed a prefilter behind guards that the listing has taken since.
    let is_new = |prefilter: &Conjunct| {
        !prefilter.properties.leaves_a_trace()
            || !scan.filters.iter().any(|old| contains(old, |part| *part == prefilter.expr))
    };
    let prefilters = |conjunct: &Conjunct| {
        let parts = filters.prefilter_of(conjunct, |_| true).into_iter();
        parts.flat_map(split_conjunction_owned).map(|part| filters.conjunct(part)).filter(is_new)
    };
    if !conjuncts.iter().all(is_exact) {
        pruning.extend(conjuncts.iter().flat_map(prefilters).filter(is_exact).map(|c| c.expr));
        return pruning;
    }
    // The listing settles the conjuncts up to this one, errors and all. A user's function must not
    // be called again in the filter, and below a LIMIT no error could wait anyway.
    let last_word = conjuncts.iter().rposition(|c| is_limited || c.properties.has_a_pinned_udf());
    // A listing evaluates strictly from left to right, so what can fail is sealed with its guards.
    let sealing = Conjuncts { classifier: filters.classifier.pinning_errors(), ..filters };
    let mut handed = Vec::new();
    for (position, conjunct) in std::mem::take(conjuncts).into_iter().enumerate() {
        if Some(position) <= last_word || !conjunct.properties.can_fail {
            handed.extend(sealing.open(conjunct.expr));
        } else {
            handed.extend(prefilters(&conjunct).map(in_its_place));
            conjuncts.push(conjunct);
        }
    }
    pruning
        .extend(sealing.close(guards_first(handed)).into_iter().flat_map(split_conjunction_owned));
    pruning
}

/// A `prefilter` that guards and is guarded as its original is.
fn in_its_place(prefilter: Conjunct) -> Conjunct {
    let role = if prefilter.properties.is_traceless() { Role::Guard } else { Role::Pinned };
    Conjunct { role, ..prefilter }
}
