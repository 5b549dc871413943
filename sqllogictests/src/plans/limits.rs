//! The queries in which the docs' limits let a guard fail, or an error go unseen.

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};

use super::shapes::{
    any_node, any_part, can_fail, cannot_be_read_twice, compares_two_tables, has, is_async_call,
    is_risky_key, reads_two_tables,
};
use crate::Excuse;

/// The limit under which `plan` may lack a guard.
pub(crate) fn on_guards(plan: &LogicalPlan) -> Option<Excuse> {
    let under =
        |excuse, applies: fn(&LogicalPlan) -> bool| any_node(plan, applies).then_some(excuse);
    under(Excuse::AsyncKey, has_only_async_keys)
        .or_else(|| under(Excuse::AsyncInOuterJoin, calls_ahead_of_an_outer_join))
        .or_else(|| under(Excuse::UncopiedOuterRows, has_uncopied_outer_rows))
}

fn has_only_async_keys(node: &LogicalPlan) -> bool {
    let is_async_key = |part: &Expr| compares_two_tables(part) && has(part, is_async_call);
    let is_safe_key = |conjunct: &Expr| {
        matches!(conjunct, Expr::BinaryExpr(e) if e.op == Operator::Eq) && is_safe_on_both(conjunct)
    };
    let conjuncts = conjuncts(node);
    conjuncts.iter().any(|c| has(c, is_async_key)) && !conjuncts.iter().any(is_safe_key)
}

fn calls_ahead_of_an_outer_join(node: &LogicalPlan) -> bool {
    let LogicalPlan::Join(join) = node else { return false };
    let kept = match join.join_type {
        JoinType::Inner => return false,
        JoinType::Full => vec![&join.left, &join.right],
        JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => vec![&join.right],
        _ => vec![&join.left],
    };
    let is_kept = |column: &Column| kept.iter().any(|side| side.schema().has_column(column));
    let conjuncts = conjuncts(node);
    let can_find_partners = conjuncts.iter().any(is_safe_on_both)
        && !kept.iter().any(|side| cannot_be_read_twice(side));
    let is_unguarded = |part: &Expr| {
        is_async_call(part) && (!can_find_partners || part.column_refs().into_iter().any(is_kept))
    };
    conjuncts.iter().any(|conjunct| has(conjunct, is_unguarded))
}

fn has_uncopied_outer_rows(node: &LogicalPlan) -> bool {
    let is_correlated_risk =
        |inner: &LogicalPlan| any_part(inner, Expr::contains_outer) && any_part(inner, can_fail);
    let holds_one =
        |expr: &Expr| has(expr, |part| subquery_of(part).is_some_and(is_correlated_risk));
    let is_lateral = matches!(node, LogicalPlan::Join(join) if is_correlated_risk(&join.right));
    (is_lateral || node.expressions().iter().any(holds_one)) && cannot_be_read_twice(node)
}

fn is_safe_on_both(conjunct: &Expr) -> bool {
    reads_two_tables(conjunct) && !can_fail(conjunct)
}

/// Whether an async call has to run on both tables of an outer, semi or anti join.
pub(crate) fn has_async_call_on_both_sides(plan: &LogicalPlan) -> bool {
    let needs_both = |conjunct: &Expr| reads_two_tables(conjunct) && has(conjunct, is_async_call);
    any_node(plan, |node| {
        matches!(node, LogicalPlan::Join(join) if join.join_type != JoinType::Inner)
            && conjuncts(node).iter().any(needs_both)
    })
}

/// Whether a key that can fail is written after a guard on both its tables.
pub(crate) fn may_drop_key_errors(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| {
        let conjuncts = conjuncts(node);
        let mut after_a_guard = conjuncts.iter().skip_while(|c| !reads_two_tables(c)).skip(1);
        after_a_guard.any(|conjunct| has(conjunct, is_risky_key))
    })
}

fn conjuncts(node: &LogicalPlan) -> Vec<Expr> {
    let condition = match node {
        LogicalPlan::Filter(filter) => Some(&filter.predicate),
        LogicalPlan::Join(join) => join.filter.as_ref(),
        _ => None,
    };
    condition.into_iter().flat_map(split_conjunction).cloned().collect()
}

fn subquery_of(part: &Expr) -> Option<&LogicalPlan> {
    match part {
        Expr::ScalarSubquery(subquery) => Some(&subquery.subquery),
        Expr::Exists(test) => Some(&test.subquery.subquery),
        Expr::InSubquery(test) => Some(&test.subquery.subquery),
        Expr::SetComparison(test) => Some(&test.subquery.subquery),
        _ => None,
    }
}
