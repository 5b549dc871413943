//! Takes async calls out of the condition of an outer, semi or anti join, which cannot wait for one.
//!
//! The call becomes a column of the input that it reads, behind the guards on that input. If the join
//! needs no row of that input that lacks a partner, a semi join drops those first. For
//! `a LEFT JOIN b ON a.k = b.k AND b.n > 0 AND remote(b.s)`:
//!
//! ```text
//! Left Join: a.k = b.k AND b.n > 0 AND c
//!   TableScan: a
//!   Projection: b.*, CASE WHEN b.n > 0 THEN remote(b.s) END AS c
//!     LeftSemi Join: a.k = b.k AND b.n > 0
//!       TableScan: b
//!       TableScan: a
//! ```

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder};

use super::gather::take_pinned_keys;
use super::inputs::extracted_keys;
use crate::classify::Classifier;
use crate::guard::seal::conjuncts::{Conjunct, Conjuncts, Role, guards_of};
use crate::guard::seal::masks::{only_when, passing_where_it_fails};
use crate::guard::subqueries::restrict::can_be_read_twice;
use crate::rewrite::added::AddedColumns;
use crate::rewrite::logical::{contains, is_async_call, is_junction};
use crate::rewrite::plan::{join_scope, reads_only, refresh_schema, with_columns};

/// Does that to `plan`, which may gain columns by it. Any other operator stays as it is.
pub(crate) fn move_async_calls_below(
    plan: &mut LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<()> {
    let LogicalPlan::Join(join) = plan else { return Ok(()) };
    let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    if join.join_type == JoinType::Inner
        || !keys.chain(&join.filter).any(|expr| contains(expr, is_async_call))
    {
        return Ok(());
    }
    let on = conjunction(take_pinned_keys(join, classifier).into_iter().chain(join.filter.take()));
    let Some(on) = on else { return Ok(()) };
    let mut conjuncts = Conjuncts { classifier, schema: &join_scope(join) }.open(on);
    let mut mover = Mover { join, classifier, config, is_restricted: [false; 2] };
    for position in 0..conjuncts.len() {
        let conjunct = &conjuncts[position];
        if conjunct.is_async() && !conjunct.properties.is_volatile() {
            let guards: Vec<&Conjunct> = guards_of(&conjuncts, position).collect();
            conjuncts[position] = mover.without_calls(conjunct.expr.clone(), &guards)?;
        }
    }
    join.filter = conjunction(conjuncts.into_iter().map(|conjunct| conjunct.expr));
    Ok(())
}

struct Mover<'a> {
    join: &'a mut Join,
    classifier: Classifier<'a>,
    config: &'a dyn OptimizerConfig,
    is_restricted: [bool; 2],
}

impl Mover<'_> {
    /// Moves all of `condition`, or else the largest parts that it always needs and that read one input each.
    fn without_calls(&mut self, condition: Expr, guards: &[&Conjunct]) -> Result<Conjunct> {
        let moved = condition.transform_down(|part| {
            let is_lazy =
                is_junction(&part) || part.short_circuits() || matches!(part, Expr::Lambda(_));
            let moved = self.as_column(part, guards)?;
            let next = if is_lazy { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            Ok(Transformed::new(moved.data, moved.transformed, next))
        })?;
        let filters = Conjuncts { classifier: self.classifier, schema: &join_scope(self.join) };
        Ok(filters.conjunct(moved.data))
    }

    fn as_column(&mut self, value: Expr, guards: &[&Conjunct]) -> Result<Transformed<Expr>> {
        let inputs = [&self.join.left, &self.join.right].map(Arc::clone);
        let side = inputs.iter().position(|input| reads_only(&value, input.schema()));
        let is_movable = contains(&value, is_async_call) && !value.contains_outer();
        let Some(side) = side.filter(|_| is_movable) else { return Ok(Transformed::no(value)) };

        let scope = Arc::new(join_scope(self.join));
        let filters = Conjuncts { classifier: self.classifier, schema: &scope };
        let is_usable =
            |guard: &&Conjunct| guard.role != Role::Alone && !guard.properties.is_volatile();
        let guards: Vec<&Conjunct> = guards.iter().copied().filter(is_usable).collect();
        let local = guards.iter().filter(|guard| reads_only(&guard.expr, inputs[side].schema()));
        let value = only_when(passing_where_it_fails(local.copied(), filters), value);

        let mut added = AddedColumns::new(&scope, self.config);
        let column = added.column_for(value);
        let rows = self.rows_with_a_partner(side, &inputs, &guards, filters)?;
        *[&mut self.join.left, &mut self.join.right][side] = with_columns(rows, added.items)?;
        refresh_schema(self.join)?;
        Ok(Transformed::yes(column))
    }

    /// The input on `side`, with as few other rows as can be told without making a call.
    fn rows_with_a_partner(
        &mut self,
        side: usize,
        inputs: &[Arc<LogicalPlan>; 2],
        guards: &[&Conjunct],
        filters: Conjuncts,
    ) -> Result<Arc<LogicalPlan>> {
        let (rows, partners) = (Arc::clone(&inputs[side]), &inputs[1 - side]);
        let keys = extracted_keys(self.join).map(|key| filters.conjunct(key));
        let on = keys.chain(guards.iter().copied().cloned());
        let on = on.filter(|guard| guard.properties.is_traceless() && !guard.expr.contains_outer());
        let on: Vec<Expr> = on.map(|guard| guard.expr).collect();
        let reads_both = |expr: &Expr| !inputs.iter().any(|input| reads_only(expr, input.schema()));
        // In a NOT IN, a row with a NULL key has no partner and still changes the result.
        let may_drop_rows = <[bool; 2]>::from(self.join.join_type.on_lr_is_preserved())[side]
            && !self.join.null_aware;
        if !(may_drop_rows && on.iter().any(reads_both) && can_be_read_twice(partners))
            || std::mem::replace(&mut self.is_restricted[side], true)
        {
            return Ok(rows);
        }
        let semi_join = LogicalPlanBuilder::from(rows).join_on(
            LogicalPlan::clone(partners),
            JoinType::LeftSemi,
            on,
        )?;
        semi_join.build().map(Arc::new)
    }
}
