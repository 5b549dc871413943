//! The differences to stock's plan that are listed in `docs/contract.md`.
//!
//! That a query has the shape of one excuses nothing yet. The exception must be for that kind of loss, and be
//! its cause: once the conditions that it names are taken out of the query, stock must lose the same.

use std::collections::HashSet;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::{strip_outer_reference, unnormalize_col};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, split_binary, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, JoinType, LogicalPlan, Operator, binary_expr, col, lit,
};
use datafusion::optimizer::simplify_expressions::{ExprSimplifier, simplify_predicates};
use datafusion_short_circuit::{Reorder, ShortCircuitOptions};

use super::merits::{Loss, Merits};
use super::shapes::{any_node, any_part, can_fail, has, is_async_call, is_own, nodes};
use crate::{Excuse, Excuses};

/// Those that are about one condition.
const OF_A_CONDITION: [Excuse; 10] = [
    Excuse::Implied,
    Excuse::CastKept,
    Excuse::Unsound,
    Excuse::KeyHeld,
    Excuse::PaidCall,
    Excuse::OwnCall,
    Excuse::PinnedBuiltIn,
    Excuse::Conditional,
    Excuse::Repeated,
    Excuse::WrittenOrder,
];

/// Those under which a query of built-ins may have another plan than stock's.
const OF_BUILT_INS: [Excuse; 10] = [
    Excuse::FieldKept,
    Excuse::Unsound,
    Excuse::Implied,
    Excuse::NeverTrue,
    Excuse::KeyHeld,
    Excuse::Repeated,
    Excuse::PinnedBuiltIn,
    Excuse::Conditional,
    Excuse::CastKept,
    Excuse::TrySeen,
];

/// `written` less the conditions of each such exception that it meets, and less those of all.
pub(super) fn without_causes_of_differences(
    written: &LogicalPlan,
) -> Result<Vec<(Vec<Excuse>, LogicalPlan)>> {
    let less = |used: &[Excuse]| {
        without(written, |c| used.iter().any(|&e| names_a_built_in(e, c, written)))
    };
    let found = Vec::from_iter(
        OF_BUILT_INS.into_iter().filter(|&e| less(&[e]).is_ok_and(|p| p != *written)),
    );
    let all = (found.len() > 1).then_some(&found[..]);
    found.chunks(1).chain(all).map(|used| Ok((used.to_vec(), less(used)?))).collect()
}

fn names_a_built_in(exception: Excuse, conjunct: &Expr, written: &LogicalPlan) -> bool {
    match exception {
        Excuse::Repeated => {
            has_a_repeated_part(conjunct, written)
                && !has(conjunct, |part| matches!(part, Expr::InSubquery(_)))
        }
        Excuse::Implied => is_implied(conjunct, written),
        Excuse::NeverTrue => {
            let reads_rows = |part: &Expr| {
                matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..))
                    || is_subquery(part)
            };
            let is_constant = |part: &Expr| !has(part, reads_rows);
            is_constant(conjunct)
                || has(conjunct, |part| is_constant(part) && folds_to_null(part))
                || folds_to_no_rows(conjunct, written)
                || is_contradicted(conjunct, written)
        }
        Excuse::Unsound => has_an_unsound_rewrite(conjunct),
        Excuse::KeyHeld => is_a_key_above_a_grouping(conjunct, written),
        Excuse::PinnedBuiltIn => has(conjunct, is_pinned),
        Excuse::Conditional => has(conjunct, |part| is_conditional(part) && can_fail(part)),
        Excuse::CastKept => has(conjunct, |part| match part {
            Expr::Cast(cast) => matches!(cast.field.data_type(), DataType::Timestamp(_, Some(_))),
            Expr::Like(like) => {
                like.pattern.any_column_refs() && is_a_dictionary(&like.expr, written)
            }
            other => matches!(other, Expr::TryCast(_)),
        }),
        Excuse::FieldKept => has(conjunct, |part| {
            let is_a_field =
                |e: &Expr| matches!(e, Expr::ScalarFunction(call) if call.name() == "get_field");
            // A comparison with a dictionary casts to its type, and the keys may overflow.
            let can_fail = matches!(part, Expr::BinaryExpr(e) if matches!(e.op, Operator::Divide | Operator::Modulo)
                || is_a_dictionary(&e.left, written) || is_a_dictionary(&e.right, written));
            cfg!(feature = "datafusion-55") && can_fail && has(part, is_a_field)
        }),
        Excuse::TrySeen => {
            has(conjunct, |part| matches!(part, Expr::ScalarFunction(call) if call.name() == "try"))
        }
        _ => false,
    }
}

/// A NULL need not be written as one: `nullif(1, 1)`.
fn folds_to_null(constant: &Expr) -> bool {
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    let coerced = simplifier.coerce(constant.clone(), &DFSchema::empty());
    let folded = coerced.and_then(|constant| simplifier.simplify(constant));
    folded.is_ok_and(|folded| folded.as_literal().is_some_and(ScalarValue::is_null))
}

/// Whether the simplifier finds that no row passes, as for `NOT (f = f)`, or IS NULL on a column that has none.
fn folds_to_no_rows(conjunct: &Expr, written: &LogicalPlan) -> bool {
    let is_never_true =
        |part: &Expr| part.as_literal().is_some_and(ScalarValue::is_null) || *part == lit(false);
    any_node(written, |node| {
        let context = SimplifyContext::builder().with_schema(Arc::clone(node.schema())).build();
        let folded = ExprSimplifier::new(context).simplify(conjunct.clone());
        folded.is_ok_and(|folded| split_conjunction(&folded).into_iter().any(is_never_true))
    })
}

/// Whether `conjunct` and another of `written` cannot both be true of one computed value.
fn is_contradicted(conjunct: &Expr, written: &LogicalPlan) -> bool {
    let on_a_column = |conjunct: &Expr| match bare(conjunct.clone()) {
        Expr::BinaryExpr(e) if e.right.as_literal().is_some() && e.left.try_as_col().is_none() => {
            Some((*e.left, binary_expr(col("value"), e.op, *e.right)))
        }
        _ => None,
    };
    let Some((value, own)) = on_a_column(conjunct) else { return false };
    let exprs = Vec::from_iter(nodes(written).iter().flat_map(LogicalPlan::expressions));
    let others = exprs.iter().flat_map(split_conjunction).filter_map(on_a_column);
    others.filter(|(other, _)| *other == value).any(|(_, other)| {
        simplify_predicates(vec![own.clone(), other]).is_ok_and(|left| left.contains(&lit(false)))
    })
}

fn is_a_dictionary(value: &Expr, written: &LogicalPlan) -> bool {
    any_node(written, |node| matches!(value.get_type(node.schema()), Ok(DataType::Dictionary(..))))
}

/// Whether `conjunct` has a part that can fail, and that `written` has more than once below its SELECT list. A
/// column counts if it is a view's item that can fail.
fn has_a_repeated_part(conjunct: &Expr, written: &LogicalPlan) -> bool {
    let is_select_list = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Limit(_))
    };
    let below = Vec::from_iter(nodes(written).into_iter().skip_while(is_select_list));
    let exprs = Vec::from_iter(below.iter().flat_map(LogicalPlan::expressions).map(bare));
    let is_an_item = |part: &Expr| {
        let makes_it = |item: &Expr| {
            matches!((item, part), (Expr::Alias(item), Expr::Column(column))
            if item.name == column.name && can_fail(&item.expr))
        };
        exprs.iter().any(makes_it)
    };
    let conjunct = bare(conjunct.clone());
    has(&conjunct, |part| match is_an_item(part) {
        true => occurrences(part, slice::from_ref(&conjunct)) > 1,
        false => can_fail(part) && occurrences(part, &exprs) > 1,
    })
}

fn occurrences(part: &Expr, exprs: &[Expr]) -> usize {
    let mut count = 0;
    for expr in exprs {
        let _infallible = expr.apply(|other| {
            count += usize::from(other == part);
            Ok(TreeNodeRecursion::Continue)
        });
    }
    count
}

/// `expr` as it reads wherever it is pushed. A view gives its columns another qualifier.
fn bare(expr: Expr) -> Expr {
    unnormalize_col(strip_outer_reference(expr))
}

/// Whether `conjunct` is an OR, and one of its branches is a conjunct of `written` or of another branch too. Or
/// whether it is a `<>`, and `written` equates its operand with a constant, perhaps across a key. Or a list, of which `written` has another.
fn is_implied(conjunct: &Expr, written: &LogicalPlan) -> bool {
    let exprs = Vec::from_iter(nodes(written).iter().flat_map(LogicalPlan::expressions));
    let branches =
        Vec::from_iter(split_binary(conjunct, Operator::Or).into_iter().cloned().map(bare));
    let longer = branches.iter().map(split_conjunction).filter(|parts| parts.len() > 1).flatten();
    let mut others = exprs.iter().flat_map(split_conjunction).chain(longer);
    if let Some(operand) = compared_with_a_constant(conjunct, Operator::NotEq) {
        let others = Vec::from_iter(others);
        let is_equal = |value: Expr| {
            let keys = [value.clone().eq(operand.clone()), operand.clone().eq(value.clone())];
            value == operand || others.iter().any(|&other| keys.contains(&bare(other.clone())))
        };
        let fixed = others.iter().filter_map(|other| match other {
            Expr::Not(inner) => compared_with_a_constant(inner, Operator::NotEq),
            _ => compared_with_a_constant(other, Operator::Eq),
        });
        return fixed.into_iter().any(is_equal);
    }
    if let Expr::InList(list) = conjunct {
        return others.any(|other| matches!(other, Expr::InList(other) if other != list && other.expr == list.expr));
    }
    branches.len() > 1 && others.any(|other| branches.contains(&bare(other.clone())))
}

fn compared_with_a_constant(conjunct: &Expr, op: Operator) -> Option<Expr> {
    let Expr::BinaryExpr(e) = conjunct else { return None };
    (e.op == op && e.right.as_literal().is_some()).then(|| bare(*e.left.clone()))
}

fn is_a_key_above_a_grouping(conjunct: &Expr, written: &LogicalPlan) -> bool {
    let groups_a_join = |node: &LogicalPlan| {
        matches!(
            node,
            LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_)
        ) && any_node(node, |below| matches!(below, LogicalPlan::Join(_)))
    };
    let is_its_filter = |node: &LogicalPlan| {
        node.expressions().iter().flat_map(split_conjunction).any(|c| c == conjunct)
            && any_node(node, groups_a_join)
    };
    matches!(conjunct, Expr::BinaryExpr(e) if e.op == Operator::Eq && e.left.any_column_refs() && e.right.any_column_refs())
        && can_fail(conjunct)
        && any_node(written, is_its_filter)
}

pub(super) struct Comparison<'a> {
    pub written: &'a LogicalPlan,
    pub ours: &'a Merits,
    pub state: &'a SessionState,
    pub disabled: &'a SessionState,
}

impl Comparison<'_> {
    pub(super) async fn unexcused(
        &self,
        mut losses: Vec<Loss>,
        excuses: &Excuses,
    ) -> Result<Vec<Loss>> {
        if losses.is_empty() {
            return Ok(losses);
        }
        let excuse = |losses: &mut Vec<Loss>, used: &[Excuse], left: Vec<Loss>| {
            let before = losses.len();
            losses.retain(|loss| left.contains(loss) || !used.iter().any(|&e| covers(e, loss)));
            used.iter().filter(|_| losses.len() < before).for_each(|&e| excuses.note(e));
        };

        // These change the shape of the plan, so ours has to do without the conditions too.
        let has_an_outer_join = becomes_outer_or_semi_join(self.written);
        for used in [
            &[Excuse::PartnersCopied][..],
            &[Excuse::PartnersCopied, Excuse::Repeated],
            &[Excuse::JoinKept],
        ] {
            let applies = match used[0] {
                Excuse::JoinKept => cfg!(feature = "datafusion-56") && self.ours.has_a_held_call(),
                _ => any_part(self.written, is_async_call),
            };
            if has_an_outer_join && applies && losses.contains(&Loss::MoreScans) {
                let rest = without(self.written, |c| used.iter().any(|&e| self.names(e, c)))?;
                let (ours, stock) =
                    (Merits::of(&rest, self.state).await?, Merits::of(&rest, self.disabled).await);
                let left = stock.map_or(Vec::new(), |stock| ours.losses_to(&stock));
                if !left.contains(&Loss::MoreScans) {
                    excuse(&mut losses, used, left);
                }
            }
        }

        let found = OF_A_CONDITION.into_iter().filter(|&exception| {
            without(self.written, |c| self.names(exception, c)).is_ok_and(|p| p != *self.written)
        });
        let found: Vec<Excuse> = found.collect();
        // Two conditions on one column may each have an exception of its own.
        let choices = found.chunks(1).chain([&found[..]]);
        // Without its subquery a query has fewer files to read, whatever the exception says.
        for (used, keeps_subqueries) in choices.flat_map(|used| [(used, false), (used, true)]) {
            if !losses.is_empty() && !used.is_empty() {
                let is_named = |c: &Expr| used.iter().any(|&e| self.names(e, c));
                let rest = without_unless(self.written, is_named, |c| {
                    keeps_subqueries && has(c, is_subquery)
                })?;
                // No plan is worse than none.
                let stock = Merits::of(&rest, self.disabled).await.map(Merits::reading_every_table);
                excuse(
                    &mut losses,
                    used,
                    stock.map_or(Vec::new(), |stock| self.ours.losses_to(&stock)),
                );
            }
        }
        Ok(losses)
    }

    /// Whether the row of `exception` is about this conjunct of the query.
    fn names(&self, exception: Excuse, conjunct: &Expr) -> bool {
        let calls = |is_wanted: &dyn Fn(&str) -> bool| {
            has(
                conjunct,
                |part| matches!(part, Expr::ScalarFunction(call) if is_own(&call.func) && is_wanted(call.name())),
            )
        };
        match exception {
            Excuse::PaidCall => {
                has(conjunct, is_async_call) || calls(&|name| self.has_a_price(name))
            }
            Excuse::WrittenOrder => {
                let options = self.state.config_options().extensions.get::<ShortCircuitOptions>();
                options.is_some_and(|options| options.reorder == Reorder::Off)
                    && any_part(self.written, |part| self.names(Excuse::PaidCall, part))
            }
            Excuse::PartnersCopied => has(conjunct, is_async_call),
            Excuse::OwnCall | Excuse::JoinKept => calls(&|_| true),
            other => names_a_built_in(other, conjunct, self.written),
        }
    }

    fn has_a_price(&self, function: &str) -> bool {
        let key = format!("short_circuit.function.{function}");
        let hints =
            self.state.config_options().entries().into_iter().filter(|e| key.ends_with(&e.key));
        hints.filter_map(|entry| entry.value).any(|hint| hint.contains("cost="))
    }
}

/// The column "Difference".
fn covers(exception: Excuse, loss: &Loss) -> bool {
    let is_pushdown = matches!(loss, Loss::NoFilterOn(_) | Loss::MoreFiles | Loss::MoreRowGroups);
    match exception {
        Excuse::PartnersCopied | Excuse::Repeated => true,
        Excuse::JoinKept => {
            matches!(loss, Loss::MoreScans | Loss::MoreFiles | Loss::JoinWithoutKeys)
        }
        Excuse::Unsound => is_pushdown || *loss == Loss::MoreScans,
        Excuse::Conditional => {
            is_pushdown || matches!(loss, Loss::MoreScans | Loss::JoinWithoutKeys)
        }
        Excuse::PaidCall => is_pushdown || *loss == Loss::FewerKeys,
        Excuse::KeyHeld => matches!(loss, Loss::FewerKeys | Loss::JoinWithoutKeys),
        Excuse::WrittenOrder => *loss == Loss::MoreRowGroups,
        _ => is_pushdown,
    }
}

/// `plan` with TRUE for these conjuncts of its filters and joins, and for those that read such a column of a view.
fn without(plan: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> Result<LogicalPlan> {
    without_unless(plan, is_wanted, |_| false)
}

fn without_unless(
    plan: &LogicalPlan,
    is_wanted: impl Fn(&Expr) -> bool,
    stays: impl Fn(&Expr) -> bool,
) -> Result<LogicalPlan> {
    let mut columns = HashSet::new();
    let reads = |expr: &Expr, columns: &HashSet<String>| {
        expr.column_refs().iter().any(|column| columns.contains(&column.name))
    };
    for item in nodes(plan).iter().rev().flat_map(LogicalPlan::expressions) {
        if let Expr::Alias(item) = item
            && (is_wanted(&item.expr) || reads(&item.expr, &columns))
        {
            columns.insert(item.name);
        }
    }
    let is_dropped = |c: &Expr| (is_wanted(c) || reads(c, &columns)) && !stays(c);
    let rewritten = plan.clone().transform_up_with_subqueries(|mut node| {
        let condition = match &mut node {
            LogicalPlan::Filter(filter) => Some(&mut filter.predicate),
            LogicalPlan::Join(join) => join.filter.as_mut(),
            _ => None,
        };
        let Some(condition) =
            condition.filter(|c| split_conjunction(c).into_iter().any(&is_dropped))
        else {
            return Ok(Transformed::no(node));
        };
        let kept = split_conjunction(condition).into_iter().filter(|c| !is_dropped(c));
        *condition = conjunction(kept.cloned()).unwrap_or(lit(true));
        Ok(Transformed::yes(node))
    });
    rewritten.data()
}

fn becomes_outer_or_semi_join(plan: &LogicalPlan) -> bool {
    any_part(plan, Expr::contains_outer)
        || any_node(
            plan,
            |node| matches!(node, LogicalPlan::Join(join) if join.join_type != JoinType::Inner),
        )
}

/// Whether `conjunct` has a far year, `.*`, two lists in an OR, or a list that may hold a zero of either sign.
fn has_an_unsound_rewrite(conjunct: &Expr) -> bool {
    let has_literal = |is_wanted: fn(&ScalarValue) -> bool| {
        has(conjunct, |part| part.as_literal().is_some_and(is_wanted))
    };
    let has_a_year = has(
        conjunct,
        |part| matches!(part, Expr::ScalarFunction(call) if call.name() == "date_part"),
    );
    let may_be_zero =
        |item: &Expr| item.any_column_refs() || item.as_literal() == Some(&ScalarValue::from(0.0));
    (has_a_year && !has_literal(|year| matches!(year, ScalarValue::Int64(Some(1678..2262)))))
        || has_literal(|text| text.try_as_str() == Some(Some(".*")))
        || split_binary(conjunct, Operator::Or)
            .iter()
            .filter(|part| matches!(part, Expr::InList(list) if list.negated))
            .count()
            > 1
        || has(
            conjunct,
            |part| matches!(part, Expr::InList(list) if list.list.iter().any(may_be_zero)),
        )
}

fn is_subquery(part: &Expr) -> bool {
    matches!(
        part,
        Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_)
    )
}

fn is_conditional(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(_))
        || matches!(expr, Expr::ScalarFunction(call) if call.func.short_circuits())
}

/// Whether this is volatile, or a built-in whose result may be huge or that may panic.
fn is_pinned(part: &Expr) -> bool {
    let names = [
        "repeat",
        "lpad",
        "rpad",
        "range",
        "generate_series",
        "array_repeat",
        "array_resize",
        "date_trunc",
        "date_bin",
        "array_length",
        "array_position",
    ];
    part.is_volatile_node()
        || matches!(part, Expr::ScalarFunction(call) if names.contains(&call.name()))
}
