//! Pushdown through a join, which is a guard itself, and where others may read either table.
//!
//! For `FROM a JOIN b ON a.k = b.k WHERE b.is_number AND CAST(a.s AS INT) > 5`:
//!
//! ```text
//! Stock                               Ours
//!                                     Filter: held(CAST(a.s AS INT) > 5)
//! Join: a.k = b.k                       Join: a.k = b.k
//!   Filter: CAST(a.s AS INT) > 5          Filter: maybe(CAST(a.s AS INT) > 5)
//!   Filter: b.is_number                   Filter: b.is_number
//! ```

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{NullEquality, Result, internal_err};
use datafusion_expr::utils::{
    can_hash, conjunction, find_valid_equijoin_key_pair, split_conjunction_owned,
};
use datafusion_expr::{EmptyRelation, Expr, ExprSchemable, Join, JoinType, LogicalPlan, Operator};
use log::debug;

use super::sink::{Place, sides_of};
use super::{PushDown, Pushed, hold, remaining_of};
use crate::guard::conjuncts::{Conjunct, Conjuncts, Role};
use crate::guard::join_keys::free_keys;
use crate::rewrite::logical::{contains, is_ours};
use crate::rewrite::plan::{has_guard, join_scope, narrowed};

impl PushDown<'_> {
    pub(super) fn through_join(
        self,
        mut above: Vec<Conjunct>,
        mut join: Join,
    ) -> Result<Arc<LogicalPlan>> {
        let (output, schema) = (Arc::clone(&join.schema), join_scope(&join));
        let filters = self.filters(&schema);
        let is_inner = join.join_type == JoinType::Inner;

        let mut on = join.filter.take().map(|on| filters.open(on)).unwrap_or_default();
        if is_inner {
            on.append(&mut above);
            above = filters.deduplicated(std::mem::take(&mut on));
        }
        free_keys(&mut join, if is_inner { &mut above } else { &mut on }, filters, self.config)?;
        if is_inner && above.iter().any(Conjunct::is_risky) {
            take_column_keys(&mut join, &mut above);
        }
        let schema = join_scope(&join);
        let filters = self.filters(&schema);

        // An equality would become a key, and be computed ahead of the keys that guard it.
        let is_second_key = |c: &Conjunct| c.is_risky() && is_key(&c.expr, &join);
        let is_alone = !has_guard(&join.left)
            && !has_guard(&join.right)
            && !above.iter().any(is_second_key)
            && above.iter().filter(|c| c.role != Role::Free).count() == 1;
        let on_ahead = self.sink(&mut on, Place::On, &mut join, filters)?;
        let above_ahead = self.sink(&mut above, Place::Above, &mut join, filters)?;
        let schema = join_scope(&join);
        let filters = self.filters(&schema);

        let prefilters: HashSet<Expr> =
            on.iter().chain(&above).filter_map(|conjunct| filters.prefilter(conjunct)).collect();
        let prefilters: HashSet<Expr> =
            prefilters.into_iter().flat_map(split_conjunction_owned).collect();
        join.filter = conjunction(on_ahead.iter().cloned());
        let Some((kept, mut join)) = self.push_into(above_ahead.clone(), join)? else {
            let empty = EmptyRelation { produce_one_row: false, schema: output };
            return Ok(Arc::new(LogicalPlan::EmptyRelation(empty)));
        };

        let mut above = remaining_of(above, &above_ahead, &kept.into_iter().collect());
        let in_join = join.filter.take().into_iter().flat_map(split_conjunction_owned);
        if is_inner {
            // A prefilter that got no further than its original is of no use.
            let mut in_join: Vec<Expr> =
                in_join.filter(|expr| !prefilters.contains(expr)).collect();
            if let [only] = &above[..]
                && only.role == Role::Risky
                && can_stay_plain(&only.expr, is_alone, &join, filters)
            {
                in_join.extend(above.drain(..).map(|conjunct| conjunct.expr));
            }
            join.filter = conjunction(in_join);
        } else {
            let mut on = remaining_of(on, &on_ahead, &in_join.collect());
            if !matches!(&on[..], [only] if can_stay_plain(&only.expr, false, &join, filters)) {
                hold(&mut on);
            }
            join.filter = filters.close(on);
        }

        for conjunct in above.iter().filter(|conjunct| conjunct.role == Role::Risky) {
            debug!("declined to push {} below a join: a guard would stay behind", conjunct.expr);
        }
        hold(&mut above);
        let plan = filters.filter(above, Arc::new(LogicalPlan::Join(join)));
        Ok(Arc::new(narrowed(Arc::unwrap_or_clone(plan), output)))
    }

    /// Lets the stock rule push `conjuncts` and the join's own filter. Gives back those that
    /// stayed above, or nothing if it found that they contradict each other.
    fn push_into(self, conjuncts: Vec<Expr>, join: Join) -> Result<Option<(Vec<Expr>, Join)>> {
        let join = LogicalPlan::Join(join);
        let Pushed { kept, node } = match conjunction(conjuncts) {
            None => {
                let node = self.stock.rewrite(join, self.config)?.data;
                Pushed { kept: Vec::new(), node: Arc::new(node) }
            }
            predicate => self.push(predicate, Arc::new(join))?,
        };
        match Arc::unwrap_or_clone(node) {
            LogicalPlan::Join(join) => Ok(Some((kept, join))),
            LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, .. }) => Ok(None),
            other => internal_err!("filter pushdown replaced a join by {}", other.display()),
        }
    }
}

/// Makes keys of the equalities of two columns, as DataFusion's next pass would. A prefilter is copied
/// only across a key, and is offered only once.
fn take_column_keys(join: &mut Join, conjuncts: &mut Vec<Conjunct>) {
    if join.null_equality != NullEquality::NullEqualsNothing {
        return;
    }
    conjuncts.retain(|conjunct| {
        let (Role::Free, Expr::BinaryExpr(e)) = (conjunct.role, &conjunct.expr) else {
            return true;
        };
        let (Expr::Column(_), Operator::Eq, Expr::Column(_)) = (&*e.left, e.op, &*e.right) else {
            return true;
        };
        let (left, right) = (join.left.schema(), join.right.schema());
        let key = find_valid_equijoin_key_pair(&e.left, &e.right, left, right).ok().flatten();
        let Some(key) = key.filter(|key| key.0.get_type(left).is_ok_and(|t| can_hash(&t))) else {
            return true;
        };
        if !join.on.contains(&key) {
            join.on.push(key);
        }
        false
    });
}

fn is_key(expr: &Expr, join: &Join) -> bool {
    let Expr::BinaryExpr(e) = expr else { return false };
    let pair =
        find_valid_equijoin_key_pair(&e.left, &e.right, join.left.schema(), join.right.schema());
    e.op == Operator::Eq && matches!(pair, Ok(Some(_)))
}

/// Whether a join's only risky condition can stand in its filter as written, where other rules
/// can see it. It must read both sides, or it would be pushed. DataFusion also computes its
/// one-sided parts for every input row, so those must be safe, or have no guard to lose.
fn can_stay_plain(expr: &Expr, has_no_guard: bool, join: &Join, filters: Conjuncts) -> bool {
    let is_one_sided = |expr: &Expr| sides_of(expr, join) != [false; 2];
    let is_risky = |node: &Expr| !filters.classifier.logical_node(node, filters.schema).is_safe();
    let has_risky_side = contains(expr, |node| is_risky(node) && is_one_sided(node));
    !is_one_sided(expr)
        && !contains(expr, |node| is_ours(node) || matches!(node, Expr::ScalarSubquery(_)))
        && !expr.contains_outer()
        && (has_no_guard || !has_risky_side)
}
