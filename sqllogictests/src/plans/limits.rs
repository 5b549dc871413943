//! The queries in which the docs' limits let a guard fail.

use datafusion::common::Column;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};

use super::shapes::{
    any_node, can_fail, cannot_be_read_twice, compares_two_tables, has, is_async_call,
    reads_two_tables,
};
use crate::Excuse;

/// The limit under which `plan` may lack a guard.
pub(crate) fn on_guards(plan: &LogicalPlan) -> Option<Excuse> {
    let under =
        |excuse, applies: fn(&LogicalPlan) -> bool| any_node(plan, applies).then_some(excuse);
    under(Excuse::AsyncKey, has_only_async_keys)
        .or_else(|| under(Excuse::AsyncInOuterJoin, calls_ahead_of_an_outer_join))
        .or_else(|| under(Excuse::AsyncInSubquery, calls_on_both_sides_of_a_correlation))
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

fn calls_on_both_sides_of_a_correlation(node: &LogicalPlan) -> bool {
    let calls_on = |is_outer: bool| {
        let is_such = |part: &Expr| is_async_call(part) && part.contains_outer() == is_outer;
        conjuncts(node).iter().any(|conjunct| has(conjunct, is_such))
    };
    calls_on(true) && calls_on(false)
}

fn is_safe_on_both(conjunct: &Expr) -> bool {
    reads_two_tables(conjunct) && !can_fail(conjunct)
}

/// Whether an async call has to run on both tables of an outer, semi or anti join.
pub(crate) fn has_async_call_on_both_sides(plan: &LogicalPlan) -> bool {
    let needs_both = |conjunct: &Expr| reads_two_tables(conjunct) && has(conjunct, is_async_call);
    any_node(plan, |node| {
        let is_such_a_join =
            matches!(node, LogicalPlan::Join(join) if join.join_type != JoinType::Inner);
        // A correlated subquery becomes one.
        conjuncts(node).iter().any(|c| needs_both(c) && (is_such_a_join || c.contains_outer()))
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
