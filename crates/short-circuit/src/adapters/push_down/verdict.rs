//! Keeps a held call of an expensive function from running again for each of its row's partners.
//!
//! The function's table gets a column that says whether the condition is known to be true, and
//! `f` above the join becomes `verdict OR f`. So `f` runs there only on rows that it failed on.

use std::sync::Arc;

use datafusion::common::{Column, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, Projection};
use recursive::recursive;

use crate::functions::Carrier;
use crate::guard::conjuncts::{Conjunct, Role, is_subquery};
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{new_column_name, reads_only};
use crate::tree::{Context, Kind, Tree};

/// Adds the column for `conjunct` below an inner `join`, if it is worth one, and makes the
/// conjunct read it.
pub(super) fn add_below(
    join: &mut Join,
    conjunct: &mut Conjunct,
    config: &dyn OptimizerConfig,
) -> Result<()> {
    let Conjunct { expr, traits, role } = conjunct;
    let is_worth_it =
        *role == Role::Risky && traits.user_defined && traits.expensive && !traits.is_volatile();
    if !is_worth_it || expr.contains_outer() || contains(expr, is_subquery) {
        return Ok(());
    }
    let name = new_column_name(&join.schema, config);
    let verdict =
        Expr::Not(Box::new(Carrier::Prefilter.call([expr.clone().is_not_true()]))).alias(&name);
    if add_to_side(join, &verdict)? {
        let either = vec![
            Tree::Leaf(Column::from_name(name).into()),
            Tree::open(expr.clone(), Context::Truth),
        ];
        *expr = Carrier::Junction.seal(Tree::Junction(Kind::Or, either));
    }
    Ok(())
}

/// Returns whether one side has all that `verdict` reads.
#[recursive]
fn add_to_side(join: &mut Join, verdict: &Expr) -> Result<bool> {
    let side =
        if reads_only(verdict, join.left.schema()) { &mut join.left } else { &mut join.right };
    if join.join_type != JoinType::Inner || !reads_only(verdict, side.schema()) {
        return Ok(false);
    }
    add(side, verdict)?;
    let widened = LogicalPlan::Join(join.clone()).recompute_schema()?;
    join.schema = Arc::clone(widened.schema());
    Ok(true)
}

fn add(plan: &mut Arc<LogicalPlan>, verdict: &Expr) -> Result<()> {
    let is_added = match Arc::make_mut(plan) {
        LogicalPlan::Join(join) => add_to_side(join, verdict)?,
        LogicalPlan::Filter(filter) => add(&mut filter.input, verdict).map(|()| true)?,
        _ => false,
    };
    if !is_added {
        let columns = plan.schema().iter().map(Expr::from).chain([verdict.clone()]).collect();
        *plan = Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(plan))?));
    }
    Ok(())
}
