//! Decides which risky conjuncts may go below a join as they are.
//!
//! Few may, since a row without a partner reaches no condition. One does go below a LEFT JOIN that
//! keeps all its rows, and one goes to a provider that accepts it: a table can use no prefilter.
//!
//! ```text
//! Filter: a.x <> 0 AND 10 / a.x > 1         Left Join: a.k = b.k
//!   Left Join: a.k = b.k               ->     Filter: short_circuit(a.x <> 0, 10 / a.x > 1)
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Operator};
use recursive::recursive;

use super::scan::{is_for_a_provider, is_for_a_table};
use super::{PushDown, safe_and_prefilters, verdict};
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role, is_prefilter};
use crate::rewrite::descent::{filterable_sides, in_input};
use crate::rewrite::plan::{filter, has_filter, has_guard, reads_only};

/// One flag for the left input, one for the right.
type Sides = [bool; 2];

/// Where a join's conjuncts stand. Those of an inner join are all above it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    On,
    Above,
}

pub(super) fn sides_of(expr: &Expr, join: &Join) -> Sides {
    [&join.left, &join.right].map(|side| reads_only(expr, side.schema()))
}

impl PushDown<'_> {
    /// Moves to each side the risky conjuncts whose guards all read that side alone, and returns what
    /// DataFusion may push on top of that. Prefilters of the moved ones are among it, since DataFusion
    /// may copy them across an equality.
    pub(super) fn sink(
        self,
        conjuncts: &mut Vec<Conjunct>,
        place: Place,
        join: &mut Join,
        filters: Conjuncts,
    ) -> Result<Vec<Expr>> {
        let filterable: Sides = match place {
            Place::On => join.join_type.on_lr_is_preserved().into(),
            Place::Above => filterable_sides(join.join_type),
        };
        let keeps_all_rows = place == Place::Above
            && matches!(
                join.join_type,
                JoinType::Left | JoinType::LeftMark | JoinType::Right | JoinType::RightMark
            );
        let inputs = [&join.left, &join.right];
        let is_semi_or_anti =
            place == Place::Above && join.join_type != JoinType::Inner && !keeps_all_rows;
        // No filter on the other input, and no earlier conjunct, has been left behind so far.
        let mut open = [0, 1].map(|i| {
            filterable[i] && !is_semi_or_anti && (keeps_all_rows || !has_filter(inputs[1 - i]))
        });
        // Nor would a key be, or a later conjunct.
        let is_unguarded = [0, 1].map(|i| {
            let stays = |c: &Conjunct| {
                (c.role == Role::Free || c.traits.is_safe())
                    && !is_prefilter(&c.expr)
                    && !sides_of(&c.expr, join)[i]
            };
            open[i]
                && (keeps_all_rows || (join.on.is_empty() && !has_guard(inputs[1 - i])))
                && !conjuncts.iter().any(stays)
        });

        let (mut ahead, mut sunk) = (Vec::new(), [Vec::new(), Vec::new()]);
        conjuncts.retain(|conjunct| {
            let mut side = None;
            if conjunct.role != Role::Free {
                let (expr, sides) = (&conjunct.expr, sides_of(&conjunct.expr, join));
                let can_move = |i: usize| match conjunct.role {
                    Role::Held => false,
                    _ if !conjunct.is_risky() => true,
                    // Above the join it is called for the values that are left, and once for each.
                    _ if conjunct.traits.is_paid && place == Place::Above => {
                        conjunct.role == Role::Risky && is_for_a_provider(expr, inputs[i])
                    }
                    _ => {
                        !conjunct.traits.is_volatile()
                            && (is_unguarded[i]
                                || is_for_a_provider(expr, inputs[i])
                                || is_key_within(expr, inputs[i]))
                    }
                };
                open = [0, 1].map(|i| open[i] && sides[i] && can_move(i));
                (0..2).filter(|&i| open[i]).for_each(|i| sunk[i].push(conjunct.clone()));
                side = open.iter().position(|&is_open| is_open).filter(|_| conjunct.is_risky());
            }
            // One that reads no column could go to either side, and goes to the first.
            if side == Some(0) && std::mem::take(&mut open[1]) {
                sunk[1].pop();
            }
            if side.is_some() {
                ahead.extend(if verdict::must_run_once(conjunct) {
                    filters.safe_part(conjunct)
                } else {
                    filters.prefilter(conjunct)
                });
            }
            side.is_none()
        });

        for (input, mut conjuncts) in [&mut join.left, &mut join.right].into_iter().zip(sunk) {
            conjuncts.truncate(
                conjuncts.iter().rposition(Conjunct::is_risky).map_or(0, |last| last + 1),
            );
            *input = filter(filters.close(conjuncts), Arc::clone(input));
        }
        // A paid call gets no prefilter. In an ON it may get a verdict: a join has no cache.
        if place == Place::On {
            ahead.extend(verdict::add_below(join, filterable, conjuncts, filters, self.config)?);
        }
        for conjunct in conjuncts.iter_mut().filter(|c| c.role == Role::Risky && c.traits.is_paid) {
            if !goes_to_a_table(conjunct, join, filters) {
                ahead.extend(filters.safe_part(conjunct));
                conjunct.role = Role::Held;
            }
        }
        if place == Place::Above {
            ahead.extend(verdict::add_below(join, filterable, conjuncts, filters, self.config)?);
        }
        Ok([safe_and_prefilters(conjuncts, filters), ahead].concat())
    }
}

fn goes_to_a_table(conjunct: &Conjunct, join: &Join, filters: Conjuncts) -> bool {
    [&join.left, &join.right].iter().any(|input| {
        reads_only(&conjunct.expr, input.schema())
            && is_for_a_table(&conjunct.expr, input, filters.classifier)
    })
}

/// Whether `condition` would be the only key of a join in `plan`, which a prefilter cannot be.
#[recursive]
fn is_key_within(condition: &Expr, plan: &LogicalPlan) -> bool {
    let Expr::BinaryExpr(equality) = condition else { return false };
    if equality.op != Operator::Eq {
        return false;
    }
    if let LogicalPlan::Join(join) = plan {
        let (left, right) = (sides_of(&equality.left, join), sides_of(&equality.right, join));
        if left[0] != left[1] && left == [right[1], right[0]] {
            return join.on.is_empty();
        }
    }
    plan.inputs().into_iter().enumerate().any(|(position, input)| {
        in_input(condition, plan, position).is_some_and(|lower| is_key_within(&lower, input))
    })
}
