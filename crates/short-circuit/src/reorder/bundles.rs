//! Keeps DataFusion from making one deep chain of a WHERE with thousands of conjuncts.
//!
//! Its pushdown takes an AND apart and puts it together again, as deep as it is long. That takes quadratic time,
//! and overflows the stack at some 9,000. It does not look into `(a AND b AND ...) IS TRUE`, and our compiler does.
//!
//! The catch is that a scan cannot prune by what is in a bundle, so the first conjuncts stay outside.

use std::collections::BTreeSet;
use std::mem::take;

use datafusion::common::{DFSchema, TableReference};
use datafusion_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, LogicalPlan};

use crate::classify::Classifier;
use crate::guard::seal::conjuncts::is_subquery;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::input_schema;
use crate::tree::{MIN_BUNDLE, join_all};

/// Up to here a chain costs DataFusion under a second.
const MAX_CONJUNCTS: usize = 2000;

pub(super) fn has_too_many_conjuncts(plan: &LogicalPlan) -> bool {
    let condition = match plan {
        LogicalPlan::Filter(filter) => Some(&filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_ref(),
        _ => None,
    };
    condition.is_some_and(|condition| split_conjunction(condition).len() > MAX_CONJUNCTS)
}

pub(super) fn bundled(mut plan: LogicalPlan, classifier: Classifier) -> LogicalPlan {
    let schema = input_schema(&plan);
    let condition = match &mut plan {
        LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_mut(),
        _ => None,
    };
    let Some(condition) = condition else { return plan };
    let conjuncts = split_conjunction_owned(take(condition));
    let tables = conjuncts
        .iter()
        .enumerate()
        .map(|(i, conjunct)| only_table(conjunct, &schema, classifier).filter(|_| i >= MIN_BUNDLE));
    let (tables, mut conjuncts, mut parts) =
        (Vec::from_iter(tables), conjuncts.into_iter(), Vec::new());
    for run in tables.chunk_by(PartialEq::eq) {
        let own = Vec::from_iter(conjuncts.by_ref().take(run.len()));
        match run[0].is_some() && run.len() >= MIN_BUNDLE {
            true => parts.extend(join_all(own, Expr::and).map(Expr::is_true)),
            false => parts.extend(own),
        }
    }
    *condition = join_all(parts, Expr::and).unwrap_or_default();
    plan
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
