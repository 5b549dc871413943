//! The queries in which the docs' limits let a guard fail, or an error go unseen.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};

use super::shapes::{
    any_node, any_part, can_fail, cannot_be_read_twice, compares_two_tables, has, is_async_call,
    is_risky_key, reads_two_tables,
};
use crate::Excuse;

/// The limit under which `plan` may lack a guard.
pub(crate) fn on_guards(plan: &LogicalPlan) -> Option<Excuse> {
    let has_call = |expr: &Expr| has(expr, is_async_call);
    let has_only_async_keys = |node: &LogicalPlan| {
        let is_async_key = |part: &Expr| compares_two_tables(part) && has_call(part);
        let is_plain_key = |conjunct: &Expr| {
            matches!(conjunct, Expr::BinaryExpr(e) if e.op == Operator::Eq)
                && reads_two_tables(conjunct)
                && !can_fail(conjunct)
        };
        let conjuncts = conjuncts(node);
        conjuncts.iter().any(|c| has(c, is_async_key)) && !conjuncts.iter().any(is_plain_key)
    };
    let calls_before_an_outer_join = |node: &LogicalPlan| {
        let LogicalPlan::Join(join) = node else { return false };
        let kept = match join.join_type {
            JoinType::Inner => vec![],
            JoinType::Full => vec![&join.left, &join.right],
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => vec![&join.right],
            _ => vec![&join.left],
        };
        let reads_it = |part: &Expr| {
            let columns = part.column_refs();
            columns.iter().any(|column| kept.iter().any(|side| side.schema().has_column(column)))
        };
        let has_no_copy = kept.iter().any(|side| cannot_be_read_twice(side));
        let is_safe_on_both = |conjunct: &Expr| reads_two_tables(conjunct) && !can_fail(conjunct);
        let has_no_semi_join = has_no_copy || !conjuncts(node).iter().any(is_safe_on_both);
        let is_unguarded = |part: &Expr| {
            !kept.is_empty() && is_async_call(part) && (has_no_semi_join || reads_it(part))
        };
        join.filter.iter().any(|on| has(on, is_unguarded))
    };
    let has_uncopied_outer_rows = |node: &LogicalPlan| {
        let is_correlated_risk = |part: &Expr| {
            subquery_of(part).is_some_and(|subquery| {
                !subquery.all_out_ref_exprs().is_empty() && any_part(subquery, can_fail)
            })
        };
        let is_risky_lateral = matches!(node, LogicalPlan::Join(join)
            if any_part(&join.right, Expr::contains_outer) && any_part(&join.right, can_fail));
        (is_risky_lateral || node.expressions().iter().any(|expr| has(expr, is_correlated_risk)))
            && cannot_be_read_twice(node)
    };
    let limits: [(&dyn Fn(&LogicalPlan) -> bool, _); 3] = [
        (&has_only_async_keys, Excuse::AsyncKey),
        (&calls_before_an_outer_join, Excuse::AsyncInOuterJoin),
        (&has_uncopied_outer_rows, Excuse::UncopiedOuterRows),
    ];
    limits.into_iter().find_map(|(applies, excuse)| any_node(plan, applies).then_some(excuse))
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
