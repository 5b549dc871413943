//! Keeps DataFusion 55 from merging two lists where a NULL would come out as true or false.
//!
//! It takes `a IN (1, 2) AND a NOT IN (2, NULL)` for `a IN (1)` (<https://github.com/apache/datafusion/pull/24258>), and two lists
//! with nothing in common for false, even where `a` is NULL. In a WHERE, with plain constants, that is still right.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{HashMap, Result};
use datafusion_expr::simplify::SimplifyContext;
use datafusion_expr::{Expr, Operator};
use recursive::recursive;

use super::simplifier::{is_hidden, value_of, with_hidden};
use crate::rewrite::logical::is_constant;
use crate::tree::Context;

/// What lists a condition has on one operand, once its NOTs have been pushed down.
#[derive(Default, Clone, Copy)]
struct Lists {
    any_in: bool,
    any_not_in: bool,
}

pub(super) fn kept_apart(
    expr: &Expr,
    context: Context,
    scope: &SimplifyContext,
) -> Result<Option<Expr>> {
    let (mut meetings, mut roots) = (Vec::new(), vec![(expr, context)]);
    while let Some((root, context)) = roots.pop() {
        let mut leaves = Vec::new();
        lists_of(
            root,
            false,
            &mut |operand, will_do| meetings.push((operand, will_do && context == Context::Truth)),
            &mut leaves,
        );
        for leaf in leaves.into_iter().filter(|leaf| !is_hidden(leaf)) {
            leaf.apply_children(|child| {
                roots.push((child, Context::Value));
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
    }
    let is_odd = |item: &Expr| {
        value_of(item, scope).is_none_or(|value| value.is_null() || value.data_type().is_floating())
    };
    let has_odd_items = |operand: &Expr| {
        let is_such = |node: &Expr| {
            as_list(node, root_of)
                .is_some_and(|(own, items, _)| own == operand && items.into_iter().any(is_odd))
        };
        expr.exists(|node| Ok(is_such(node))).unwrap_or(true)
    };
    meetings.dedup();
    meetings.retain(|&(operand, may_be_false)| {
        !may_be_false || operand.is_volatile() || has_odd_items(operand)
    });
    let is_at_risk = |node: &Expr| {
        as_list(node, root_of)
            .is_some_and(|(own, ..)| meetings.iter().any(|(operand, _)| *operand == own))
    };
    Ok(if meetings.is_empty() { None } else { with_hidden(expr, is_at_risk) })
}

/// Reports to `meet` each operand whose lists could be intersected, and whether false would then do for NULL.
#[recursive]
fn lists_of<'e>(
    node: &'e Expr,
    is_negated: bool,
    meet: &mut dyn FnMut(&'e Expr, bool),
    leaves: &mut Vec<&'e Expr>,
) -> HashMap<&'e Expr, Lists> {
    if let Some((operand, _, is_not_in)) = as_list(node, root_of) {
        leaves.push(node);
        return HashMap::from_iter([(
            operand,
            Lists { any_in: is_not_in == is_negated, any_not_in: is_not_in != is_negated },
        )]);
    }
    let is_a_literal = |value: &Expr| value.as_literal().is_some();
    // Whether an AND joins the parts. `None` for what DataFusion may make any junction of.
    let (parts, is_an_and): (Vec<&Expr>, _) = match node {
        Expr::Not(inner) => return lists_of(inner, !is_negated, meet, leaves),
        Expr::BinaryExpr(e) if e.op.is_logic_operator() => {
            (vec![&e.left, &e.right], Some((e.op == Operator::And) != is_negated))
        }
        Expr::BinaryExpr(e) if matches!(e.op, Operator::Eq | Operator::NotEq) => {
            (vec![&e.left, &e.right], None)
        }
        Expr::Case(case)
            if case.when_then_expr.len() < 3
                || case.when_then_expr.iter().all(|(_, then)| is_a_literal(then)) =>
        {
            let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
            (
                case.expr
                    .iter()
                    .chain(branches)
                    .chain(&case.else_expr)
                    .map(AsRef::as_ref)
                    .collect(),
                None,
            )
        }
        leaf => {
            leaves.push(leaf);
            return HashMap::new();
        }
    };
    let mut all: HashMap<&Expr, Lists> = HashMap::new();
    for part in parts {
        let found = lists_of(
            part,
            is_negated,
            &mut |operand, will_do| meet(operand, will_do && is_an_and.is_some()),
            leaves,
        );
        for (operand, new) in found {
            let is_second = all.contains_key(operand);
            let lists = all.entry(operand).or_default();
            let are_both_not_in = lists.any_not_in && new.any_not_in;
            lists.any_in |= new.any_in || is_an_and.is_none();
            lists.any_not_in |= new.any_not_in || is_an_and.is_none();
            match is_an_and {
                _ if !is_second => {}
                Some(true) if lists.any_in => meet(operand, !is_negated),
                Some(false) if lists.any_not_in => meet(operand, !is_negated && !are_both_not_in),
                Some(_) => {}
                None => meet(operand, false),
            }
        }
    }
    all
}

/// The operand and the items of a list, and whether it is a NOT IN. DataFusion makes one of `a = 1 OR a = 2`.
/// Two operands are the same if they have one `root`.
pub(super) fn as_list(node: &Expr, root: fn(&Expr) -> &Expr) -> Option<(&Expr, Vec<&Expr>, bool)> {
    let (mut waiting, mut operand, mut items) = (vec![node], None, Vec::new());
    while let Some(part) = waiting.pop() {
        let is_whole = std::ptr::eq(part, node);
        let own = match part {
            Expr::InList(list) if is_whole => {
                return Some((root(&list.expr), list.list.iter().collect(), list.negated));
            }
            Expr::InList(list) if !list.negated => {
                items.extend(&list.list);
                &list.expr
            }
            Expr::BinaryExpr(e) if e.op == Operator::Or => {
                waiting.extend([e.left.as_ref(), &e.right]);
                continue;
            }
            Expr::BinaryExpr(e) if e.op == Operator::Eq && !is_whole => {
                let (own, item) = if root(&e.left).try_as_col().is_some() {
                    (&e.left, &e.right)
                } else {
                    (&e.right, &e.left)
                };
                items.push(item);
                own
            }
            _ => {
                let (subject, pattern, is_negated) = as_whole_match(part)?;
                if is_whole || is_negated {
                    return is_whole.then(|| (root(subject), vec![pattern], is_negated));
                }
                items.push(pattern);
                subject
            }
        };
        (*operand.get_or_insert(root(own)) == root(own)).then_some(())?;
    }
    Some((operand?, items, false))
}

/// The subject and the pattern of what DataFusion may make an equality or a list of, and whether it is negated.
fn as_whole_match(node: &Expr) -> Option<(&Expr, &Expr, bool)> {
    let (subject, pattern, is_negated): (&Expr, &Expr, _) = match node {
        Expr::Like(like) if !like.case_insensitive => (&like.expr, &like.pattern, like.negated),
        Expr::BinaryExpr(e) if matches!(e.op, Operator::RegexMatch | Operator::RegexNotMatch) => {
            (&e.left, &e.right, e.op == Operator::RegexNotMatch)
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => {
            (call.args.first()?, call.args.get(1)?, false)
        }
        _ => return None,
    };
    let text = root_of(pattern).as_literal()?.try_as_str()??;
    let is_whole = match node {
        Expr::Like(_) => !text.contains(['%', '_']),
        _ => text.starts_with('^') && text.ends_with('$') && !text.contains(['*', '+', '?']),
    };
    is_whole.then_some((subject, pattern, is_negated))
}

/// What the simplifier may leave of `operand`, as of a cast or of `a * 1`.
fn root_of(mut operand: &Expr) -> &Expr {
    loop {
        operand = match operand {
            Expr::Cast(cast) => &cast.expr,
            Expr::Negative(inner) => inner,
            Expr::BinaryExpr(e)
                if e.op.negate().is_none() && (e.left == e.right || is_constant(&e.right)) =>
            {
                &e.left
            }
            Expr::BinaryExpr(e) if e.op.negate().is_none() && is_constant(&e.left) => &e.right,
            Expr::ScalarFunction(call)
                if matches!(
                    call.name(),
                    "concat" | "concat_ws" | "power" | "log" | "coalesce" | "nvl"
                ) && let Some(variable) =
                    call.args.iter().find(|argument| !is_constant(argument)) =>
            {
                variable
            }
            _ => return operand,
        };
    }
}
