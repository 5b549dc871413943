//! Calls a held function of the user's once a row, where a prefilter would make it twice.
//!
//! The call's *verdict* is computed where DataFusion would have filtered by it, and travels up as a
//! column. It is NULL where the call failed, and only there is the call made again, to raise.
//! For `FROM a JOIN b ON a.k = b.k WHERE b.is_valid AND f(a.x)`:
//!
//! ```text
//! Filter: held(v OR f(a.x))
//!   Join: a.k = b.k
//!     Filter: stay(v IS NOT FALSE)
//!       Projection: a.k, a.x, stay(verdict(f(a.x))) AS v
//!     Filter: b.is_valid
//! ```

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Expr, Join, LogicalPlan, Projection};
use recursive::recursive;

use super::scan::is_for_a_table;
use crate::functions::{Carrier, Marker};
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role, is_subquery};
use crate::rewrite::descent::in_input;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{filter, new_column_name, reads_only, refresh_schema, with_columns};
use crate::tree::{Context, Kind, Tree};

/// Whether a prefilter would cost `conjunct` a second call that someone could count.
pub(super) fn must_run_once(conjunct: &Conjunct) -> bool {
    let Conjunct { expr, traits, role } = conjunct;
    *role == Role::Risky
        && traits.user_defined
        && !traits.is_volatile()
        && !traits.can_panic
        && expr.any_column_refs()
        && !expr.contains_outer()
        && !contains(expr, is_subquery)
}

/// Gives a verdict to each of `conjuncts` that needs one and reads one of the `open` sides of
/// `join`, and holds it. Returns what else of them may go ahead.
pub(super) fn add_below(
    join: &mut Join,
    open: [bool; 2],
    conjuncts: &mut [Conjunct],
    filters: Conjuncts,
    config: &dyn OptimizerConfig,
) -> Result<Vec<Expr>> {
    // Those that go to one place share a verdict, so that their order can still be learned.
    let mut places: Vec<(Vec<usize>, Vec<_>)> = Vec::new();
    for (position, conjunct) in conjuncts.iter().enumerate().filter(|(_, c)| must_run_once(c)) {
        let sides = [&join.left, &join.right];
        let side = (0..2).find(|&i| open[i] && reads_only(&conjunct.expr, sides[i].schema()));
        let Some(side) =
            side.filter(|&i| !is_for_a_table(&conjunct.expr, sides[i], filters.classifier))
        else {
            continue;
        };
        let mut path = vec![side];
        let member = (position, lowest_place(conjunct.expr.clone(), sides[side], &mut path));
        match places.iter_mut().find(|(other, _)| *other == path) {
            Some((_, members)) => members.push(member),
            None => places.push((path, vec![member])),
        }
    }

    // A verdict adds operators, which would change the way to those below it.
    places.sort_by_key(|(path, _)| Reverse(path.len()));
    let mut ahead = Vec::new();
    for (path, members) in places {
        let (positions, conditions): (Vec<_>, Vec<_>) = members.into_iter().unzip();
        let all = Tree::Junction(Kind::Where, conditions.into_iter().map(Tree::Leaf).collect());
        let name = new_column_name(filters.schema, config);
        let verdict = Carrier::Verdict.call([Carrier::Junction.seal(all.flatten(Context::Truth))]);
        let side = if path[0] == 0 { &mut join.left } else { &mut join.right };
        *side = with_verdict(Arc::clone(side), &path[1..], verdict, &name)?;
        let column = Expr::from(side.schema().qualified_field_with_unqualified_name(&name)?);
        for position in positions {
            let conjunct = &mut conjuncts[position];
            ahead.extend(filters.safe_part(conjunct));
            let call = Tree::open(std::mem::take(&mut conjunct.expr), Context::Truth);
            let either = Tree::Junction(Kind::Or, vec![Tree::Leaf(column.clone()), call]);
            (conjunct.expr, conjunct.role) = (Carrier::Junction.seal(either), Role::Held);
        }
        refresh_schema(join)?;
    }
    Ok(ahead)
}

/// Takes `condition` below the joins of `plan`, noting the inputs on the way in `path`.
#[recursive]
fn lowest_place(condition: Expr, plan: &LogicalPlan, path: &mut Vec<usize>) -> Expr {
    use LogicalPlan::*;
    if matches!(plan, Join(_) | Filter(_) | Projection(_) | SubqueryAlias(_))
        && plan.exists(|node| Ok(matches!(node, Join(_)))).unwrap_or_default()
    {
        for (position, input) in plan.inputs().into_iter().enumerate() {
            if let Some(lower) = in_input(&condition, plan, position) {
                path.push(position);
                return lowest_place(lower, input, path);
            }
        }
    }
    condition
}

/// `plan` with a column for `verdict`, which is computed at the end of `path`.
#[recursive]
fn with_verdict(
    plan: Arc<LogicalPlan>,
    path: &[usize],
    verdict: Expr,
    name: &str,
) -> Result<Arc<LogicalPlan>> {
    let Some((&next, rest)) = path.split_first() else {
        let passes = Marker::Stay.call(Expr::from(Column::from_name(name)).is_not_false());
        return Ok(filter(
            Some(passes),
            with_columns(plan, vec![Marker::Stay.call(verdict).alias(name)])?,
        ));
    };
    let widened = with_verdict(Arc::new(plan.inputs()[next].clone()), rest, verdict, name)?;
    let mut positions = 0..;
    let replace = |input| {
        let is_next = positions.next() == Some(next);
        Ok(Transformed::yes(if is_next { widened.as_ref().clone() } else { input }))
    };
    Ok(Arc::new(match Arc::unwrap_or_clone(plan).map_children(replace)?.data {
        LogicalPlan::Projection(Projection { mut expr, input, .. }) => {
            expr.push(input.schema().qualified_field_with_unqualified_name(name)?.into());
            LogicalPlan::Projection(Projection::try_new(expr, input)?)
        }
        other => other.recompute_schema()?,
    }))
}
