//! Keeps DataFusion from making one deep chain of a WHERE with thousands of conjuncts.
//!
//! Its pushdown takes an AND apart and puts it together again, as deep as it is long. That takes quadratic time,
//! and overflows the stack at some 9,000. It does not look into `(a AND b AND ...) IS TRUE`, and our compiler does.
//! A very long OR gets bundles too, since type coercion and the simplifier look at all that is below each operator.
//!
//! The catch is that a scan cannot prune by what is in a bundle, so the first conjuncts stay outside.

use std::collections::BTreeSet;
use std::mem::take;

use datafusion::common::{DFSchema, TableReference};
use datafusion_expr::utils::{
    split_binary, split_binary_owned, split_conjunction, split_conjunction_owned,
};
use datafusion_expr::{Expr, LogicalPlan, Operator};

use crate::classify::Classifier;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::input_schema;
use crate::tree::join_all;

const TERMS_PER_BUNDLE: usize = 200;
/// Up to here a chain costs DataFusion under a second.
const MAX_CONJUNCTS: usize = 2000;

/// Stock cannot plan a longer OR, and so does not prune by one.
const MAX_DISJUNCTS: usize = 8000;

pub(super) fn needs_bundles(plan: &LogicalPlan) -> bool {
    let condition = match plan {
        LogicalPlan::Filter(filter) => Some(&filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_ref(),
        _ => None,
    };
    let conjuncts = condition.map_or(Vec::new(), split_conjunction);
    conjuncts.len() > MAX_CONJUNCTS || conjuncts.into_iter().any(is_a_very_long_or)
}

fn is_a_very_long_or(conjunct: &Expr) -> bool {
    split_binary(conjunct, Operator::Or).len() > MAX_DISJUNCTS
}

pub(super) fn bundled(mut plan: LogicalPlan, classifier: Classifier) -> LogicalPlan {
    let schema = input_schema(&plan);
    let condition = match &mut plan {
        LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_mut(),
        _ => None,
    };
    let Some(condition) = condition else { return plan };
    let conjuncts =
        split_conjunction_owned(take(condition)).into_iter().map(
            |conjunct| match is_a_very_long_or(&conjunct)
                && only_table(&conjunct, &schema, classifier).is_some()
            {
                true => join_all(
                    in_bundles(split_binary_owned(conjunct, Operator::Or), Expr::or),
                    Expr::or,
                )
                .unwrap_or_default(),
                false => conjunct,
            },
        );
    let conjuncts = Vec::from_iter(conjuncts);
    let first = if conjuncts.len() > MAX_CONJUNCTS { TERMS_PER_BUNDLE } else { usize::MAX };
    let tables = conjuncts
        .iter()
        .enumerate()
        .map(|(i, conjunct)| (i >= first).then(|| only_table(conjunct, &schema, classifier))?);
    let (tables, mut conjuncts, mut parts) =
        (Vec::from_iter(tables), conjuncts.into_iter(), Vec::new());
    for run in tables.chunk_by(PartialEq::eq) {
        let own = Vec::from_iter(conjuncts.by_ref().take(run.len()));
        parts.extend(if run[0].is_some() { in_bundles(own, Expr::and) } else { own });
    }
    *condition = join_all(parts, Expr::and).unwrap_or_default();
    plan
}

/// The last few of `terms` stay as they are.
fn in_bundles(terms: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Vec<Expr> {
    let (count, mut terms) = (terms.len() / TERMS_PER_BUNDLE, terms.into_iter());
    let bundles =
        (0..count).filter_map(|_| join_all(terms.by_ref().take(TERMS_PER_BUNDLE).collect(), join));
    let bundles = Vec::from_iter(bundles.map(Expr::is_true));
    bundles.into_iter().chain(terms).collect()
}

/// The table that `conjunct` reads, if it may go wherever that table's other conjuncts do.
fn only_table(
    conjunct: &Expr,
    schema: &DFSchema,
    classifier: Classifier,
) -> Option<Option<TableReference>> {
    let mut tables =
        BTreeSet::from_iter(conjunct.column_refs().into_iter().map(|column| &column.relation));
    let properties = classifier.logical(conjunct, schema);
    let stays_apart = properties.user_defined
        || properties.is_volatile()
        || conjunct.contains_outer()
        || contains(conjunct, is_subquery);
    tables.pop_first().filter(|_| tables.is_empty() && !stays_apart).cloned()
}
