//! The exceptions to "Nothing is lost" in `docs/contract.md`.
//!
//! That a query has the shape of one excuses nothing yet. The exception must be for that kind of loss, and be
//! its cause: once the conditions that it names are taken out of the query, stock must lose the same.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use datafusion_short_circuit::{Reorder, ShortCircuitOptions};

use super::merits::{Loss, Merits, filtered};
use super::shapes::{
    any_node, any_part, can_fail, cannot_be_read_twice, compares_two_tables, has, is_async_call,
    is_own, is_risky_key, nodes,
};
use crate::{Excuse, Excuses};

/// Those that are about one condition.
const OF_A_CONDITION: [Excuse; 9] = [
    Excuse::PaidCall,
    Excuse::HeldCall,
    Excuse::Panic,
    Excuse::Conditional,
    Excuse::CheckedKey,
    Excuse::UncheckedKey,
    Excuse::KeyOutOfReach,
    Excuse::SealedOr,
    Excuse::WrittenOrder,
];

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
        let stock = Merits::of(self.written, self.disabled).await?;
        let uncopied = self.uncopied(self.written).await?;
        excuse(&mut losses, &[Excuse::CopiedOuterRows], uncopied.losses_to(&stock));

        // These change the shape of the plan, so ours has to do without the conditions too.
        let tables =
            nodes(self.written).iter().filter(|n| matches!(n, LogicalPlan::TableScan(_))).count();
        let is_async = |conjunct: &Expr| has(conjunct, is_async_call);
        for (exception, applies, is_its_cause) in [
            (
                Excuse::PartnersCopied,
                becomes_outer_or_semi_join(self.written),
                is_async as fn(&Expr) -> bool,
            ),
            (Excuse::Contradiction, stock.scans < tables, can_fail),
        ] {
            if applies && losses.contains(&Loss::MoreScans) {
                let rest = without(self.written, is_its_cause)?;
                let (ours, stock) =
                    (self.uncopied(&rest).await?, Merits::of(&rest, self.disabled).await?);
                let left = ours.losses_to(&stock);
                if !left.contains(&Loss::MoreScans) {
                    excuse(&mut losses, &[exception], left);
                }
            }
        }

        let found = OF_A_CONDITION.into_iter().filter(|&exception| {
            without(self.written, |c| self.names(exception, c)).is_ok_and(|p| p != *self.written)
        });
        let found: Vec<Excuse> = found.collect();
        // Two conditions on one column may each have an exception of its own.
        for used in found.chunks(1).chain([&found[..]]) {
            if !losses.is_empty() && !used.is_empty() {
                let rest = without(self.written, |c| used.iter().any(|&e| self.names(e, c)))?;
                let stock = Merits::of(&rest, self.disabled).await?;
                excuse(&mut losses, used, uncopied.losses_to(&stock));
            }
        }
        self.with_copies_told_apart(losses).await
    }

    /// Tells the filters that stock has only as the copy of a risky condition on the other side of a key.
    async fn with_copies_told_apart(&self, mut losses: Vec<Loss>) -> Result<Vec<Loss>> {
        let is_key =
            |c: &Expr| has(c, |e| compares_two_tables(e) || matches!(e, Expr::InSubquery(_)));
        for loss in &mut losses {
            if let Loss::NoFilterOn(column) = loss {
                let has_it = |written: LogicalPlan| {
                    self.disabled.optimize(&written).map(|stock| filtered(&stock).contains(column))
                };
                let is_risky = |c: &Expr| can_fail(c) && !is_key(c);
                if !has_it(without(self.written, is_key)?)?
                    && !has_it(without(self.written, is_risky)?)?
                {
                    *loss = Loss::NoCopyOn(std::mem::take(column));
                }
            }
        }
        Ok(losses)
    }

    async fn uncopied(&self, written: &LogicalPlan) -> Result<Merits> {
        let ours = without_copied_outer_rows(&self.state.optimize(written)?)?;
        Merits::of_optimized(ours, self.state).await
    }

    /// Whether the row of `exception` is about this conjunct of the query.
    fn names(&self, exception: Excuse, conjunct: &Expr) -> bool {
        let calls = |is_wanted: &dyn Fn(&str) -> bool| {
            has(
                conjunct,
                |part| matches!(part, Expr::ScalarFunction(call) if is_own(&call.func) && is_wanted(call.name())),
            )
        };
        let has_risky_key = || has(conjunct, is_risky_key);
        match exception {
            Excuse::PaidCall => {
                has(conjunct, is_async_call) || calls(&|name| self.has_a_price(name))
            }
            Excuse::WrittenOrder => {
                let options = self.state.config_options().extensions.get::<ShortCircuitOptions>();
                options.is_some_and(|options| options.reorder == Reorder::Off)
                    && any_part(self.written, |part| self.names(Excuse::PaidCall, part))
            }
            Excuse::HeldCall => calls(&|name| {
                self.holds(|part| matches!(part, Expr::ScalarFunction(call) if call.name() == name))
            }),
            Excuse::Panic => has(conjunct, can_panic),
            Excuse::Conditional => any_argument(conjunct, &|a| is_conditional(a) && can_fail(a)),
            Excuse::CheckedKey => self.ours.has_key_check && has_risky_key(),
            Excuse::UncheckedKey => has_risky_key() && cannot_be_read_twice(self.written),
            Excuse::KeyOutOfReach => {
                has_risky_key()
                    && has_join_out_of_reach(self.written)
                    && self.holds(compares_two_tables)
            }
            Excuse::SealedOr => {
                cfg!(feature = "datafusion-56")
                    && matches!(conjunct, Expr::BinaryExpr(e) if e.op == Operator::Or)
                    && can_fail(conjunct)
                    && self.loses_a_branch()
            }
            _ => false,
        }
    }

    fn has_a_price(&self, function: &str) -> bool {
        let key = format!("short_circuit.function.{function}");
        let hints =
            self.state.config_options().entries().into_iter().filter(|e| key.ends_with(&e.key));
        hints.filter_map(|entry| entry.value).any(|hint| hint.contains("cost="))
    }

    /// Whether our plan keeps such a part from running where stock would run it.
    fn holds(&self, is_wanted: impl Fn(&Expr) -> bool) -> bool {
        let carriers = ["short_circuit_held", "short_circuit_maybe", "short_circuit_verdict"];
        any_part(&self.ours.optimized, |part| {
            matches!(part, Expr::HigherOrderFunction(call) if carriers.contains(&call.name()))
                && has(part, &is_wanted)
        })
    }

    /// Whether stock's plan has fewer ORs than are written.
    fn loses_a_branch(&self) -> bool {
        let ors = |plan: &LogicalPlan| plan.display_indent().to_string().matches(" OR ").count();
        self.disabled.optimize(self.written).is_ok_and(|stock| ors(&stock) < ors(self.written))
    }
}

/// The column "What is lost".
fn covers(exception: Excuse, loss: &Loss) -> bool {
    let is_pushdown = matches!(loss, Loss::NoFilterOn(_) | Loss::MoreFiles | Loss::MoreRowGroups);
    match exception {
        Excuse::CopiedOuterRows | Excuse::PartnersCopied | Excuse::Contradiction => true,
        Excuse::PaidCall | Excuse::UncheckedKey => is_pushdown || *loss == Loss::FewerKeys,
        Excuse::WrittenOrder => *loss == Loss::MoreRowGroups,
        Excuse::KeyOutOfReach => *loss != Loss::MoreScans,
        _ => is_pushdown,
    }
}

/// `plan` with TRUE for these conjuncts of its filters and joins, and for those that read such a column of a view.
fn without(plan: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> Result<LogicalPlan> {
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
    let is_dropped = |conjunct: &Expr| is_wanted(conjunct) || reads(conjunct, &columns);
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

/// Our plan less the semi joins that keep a subquery to the rows that are asked about.
fn without_copied_outer_rows(plan: &LogicalPlan) -> Result<LogicalPlan> {
    // Pushdown may leave a copy with no column at all, like an EXISTS.
    let is_a_copy = |rows: &LogicalPlan| {
        !matches!(rows, LogicalPlan::SubqueryAlias(a) if a.alias.table().starts_with("__correlated"))
            && rows
                .schema()
                .fields()
                .iter()
                .all(|field| field.name().starts_with("__short_circuit"))
    };
    let rewritten = plan.clone().transform_down_with_subqueries(|node| match node {
        LogicalPlan::Join(join)
            if join.join_type == JoinType::LeftSemi && is_a_copy(&join.right) =>
        {
            Ok(Transformed::yes(join.left.as_ref().clone()))
        }
        other => Ok(Transformed::no(other)),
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

/// Whether a join may have guards that are not among the conditions of its own run of inner joins.
fn has_join_out_of_reach(plan: &LogicalPlan) -> bool {
    let has_join = |plan: &LogicalPlan| any_node(plan, |node| matches!(node, LogicalPlan::Join(_)));
    let joins = plan.display_indent().to_string().matches(" Join:").count();
    any_node(plan, |node| match node {
        LogicalPlan::SubqueryAlias(_) => has_join(node),
        LogicalPlan::Join(join) => join.join_type != JoinType::Inner && joins > 1,
        _ => false,
    })
}

/// Whether `condition` has such an argument among its ANDs, ORs and NOTs.
fn any_argument(condition: &Expr, is_wanted: &dyn Fn(&Expr) -> bool) -> bool {
    match condition {
        Expr::Not(inner) => any_argument(inner, is_wanted),
        Expr::BinaryExpr(e) if matches!(e.op, Operator::And | Operator::Or) => {
            any_argument(&e.left, is_wanted) || any_argument(&e.right, is_wanted)
        }
        argument => is_wanted(argument),
    }
}

fn is_conditional(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(_))
        || matches!(expr, Expr::ScalarFunction(call) if call.func.short_circuits())
}

fn can_panic(part: &Expr) -> bool {
    matches!(part, Expr::ScalarFunction(call)
        if matches!((call.name(), call.args.len()), ("array_length", 2) | ("array_position", 3)))
}
