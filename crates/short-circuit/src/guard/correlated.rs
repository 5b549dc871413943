//! Guards in and around a correlated IN or EXISTS. The subquery becomes a join, which keeps no
//! order but that of its WHERE, so both the guard and the guarded have to be there.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion_expr::expr::{Exists, InSubquery};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Distinct, Expr, Filter, LogicalPlan, Projection, Subquery, lit};
use recursive::recursive;

use super::conjuncts::{is_correlated_key, is_subquery};
use super::sealer::Sealer;
use crate::functions::Carrier;
use crate::rewrite::logical::{contains, is_async_call};
use crate::rewrite::reach::paths_to;
use crate::tree::{Context, Kind, Tree};

impl Sealer<'_> {
    pub(crate) fn with_guarded_subqueries(
        &self,
        tree: Tree<Expr>,
        context: Context,
    ) -> Result<Tree<Expr>> {
        match tree {
            _ if !tree.leaves().any(|leaf| contains(leaf, is_correlated_test)) => Ok(tree),
            // Each of these gets a filter of its own, above the ones before it.
            Tree::Junction(Kind::Where, conjuncts) => {
                let each = conjuncts.into_iter().map(|c| self.with_guarded_subqueries(c, context));
                Ok(Tree::Junction(Kind::Where, each.collect::<Result<_>>()?))
            }
            other => {
                let other = self.with_exists(other, context)?;
                let root = Carrier::Junction.seal(other.clone());
                other.try_map(&mut |leaf| {
                    leaf.transform_up(|node| self.under_guards(node, &root, context)).data()
                })
            }
        }
    }

    /// `node` with the guards that it has in `root`, if it is a subquery that needs them.
    fn under_guards(
        &self,
        mut node: Expr,
        root: &Expr,
        context: Context,
    ) -> Result<Transformed<Expr>> {
        if !is_correlated_test(&node) || !self.traits(&node).can_fail {
            return Ok(Transformed::no(node));
        }
        let Ok([path]) = <[_; 1]>::try_from(paths_to(&node, root, context)) else {
            return Ok(Transformed::no(node));
        };
        let close = |tree: Tree<Expr>| tree.close(self.classifier, self.schema());
        let guards: Vec<Expr> = path.into_iter().map(|step| step.into_condition(close)).collect();
        if let Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. }) = &mut node
        {
            let plan = self.filtered_first(subquery.subquery.as_ref().clone(), &guards)?;
            *subquery = with_plan(subquery, plan);
        }
        Ok(Transformed::yes(node))
    }

    /// Applies [`Self::as_exists`] wherever only the truth of an IN matters.
    #[recursive]
    fn with_exists(&self, tree: Tree<Expr>, context: Context) -> Result<Tree<Expr>> {
        Ok(match tree {
            Tree::Junction(kind, arguments) => {
                let each =
                    arguments.into_iter().map(|a| self.with_exists(a, kind.inner_context(context)));
                Tree::Junction(kind, each.collect::<Result<_>>()?)
            }
            Tree::Leaf(Expr::InSubquery(test)) if context == Context::Truth => {
                Tree::Leaf(self.as_exists(&test)?.unwrap_or(Expr::InSubquery(test)))
            }
            other => other,
        })
    }

    /// `v IN (SELECT f WHERE g)` as `EXISTS (WHERE g AND f = v)`, if `g` would otherwise run after
    /// an `f` that can fail. The two are TRUE on the same rows.
    fn as_exists(&self, test: &InSubquery) -> Result<Option<Expr>> {
        let rows = match test.subquery.subquery.as_ref() {
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            other => other,
        };
        let LogicalPlan::Projection(select) = rows else { return Ok(None) };
        let ([value], LogicalPlan::Filter(filter)) = (&select.expr[..], select.input.as_ref())
        else {
            return Ok(None);
        };
        let inner = filter.input.schema();
        let traits = self.classifier.logical(value, inner);
        let runs_in_join = |guard: &Expr| guard.contains_outer() && !is_correlated_key(guard);
        if traits.is_safe()
            || !can_be_copied(value)
            || !split_conjunction(&filter.predicate).into_iter().any(runs_in_join)
        {
            return Ok(None);
        }
        let Some(operand) = self.seen_from(inner, &test.expr) else { return Ok(None) };

        let is_equal = value.clone().unalias_nested().data.eq(operand);
        let matches = if test.negated { is_equal.is_not_false() } else { is_equal };
        let filter = Filter::new(filter.predicate.clone().and(matches), Arc::clone(&filter.input));
        let select = Projection::try_new(vec![lit(1)], Arc::new(LogicalPlan::Filter(filter)))?;
        let subquery = with_plan(&test.subquery, LogicalPlan::Projection(select));
        Ok(Some(Expr::Exists(Exists::new(subquery, test.negated))))
    }

    /// Starts the WHERE of a subquery with the outer query's `guards`.
    #[recursive]
    fn filtered_first(&self, plan: LogicalPlan, guards: &[Expr]) -> Result<LogicalPlan> {
        match plan {
            LogicalPlan::Filter(Filter { predicate, input, .. }) if predicate.contains_outer() => {
                let (mut conjuncts, mut is_complete) = (Vec::new(), true);
                for guard in guards {
                    match self.seen_from(input.schema(), guard) {
                        Some(copy) if is_complete || self.traits(guard).is_safe() => {
                            conjuncts.push(copy);
                        }
                        _ => is_complete = false,
                    }
                }
                let predicate =
                    conjuncts.into_iter().rfold(predicate, |rest, guard| guard.and(rest));
                Ok(LogicalPlan::Filter(Filter::new(predicate, input)))
            }
            // Below an aggregate, DataFusion can decorrelate nothing but equalities.
            LogicalPlan::Projection(_) | LogicalPlan::Distinct(_) | LogicalPlan::Limit(_) => plan
                .map_children(|input| self.filtered_first(input, guards).map(Transformed::yes))
                .data(),
            other => Ok(other),
        }
    }

    /// An expression of the outer query as a subquery over `inner` would write it, if it can.
    fn seen_from(&self, inner: &DFSchema, expr: &Expr) -> Option<Expr> {
        // Decorrelation takes a name that both queries have for the inner one's.
        if !can_be_copied(expr) || expr.column_refs().iter().any(|column| inner.has_column(column))
        {
            return None;
        }
        let copy = expr.clone().transform_up(|node| {
            let Expr::Column(column) = node else { return Ok(Transformed::no(node)) };
            let field = Arc::clone(self.schema().field_from_column(&column)?);
            Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
        });
        copy.data().ok()
    }
}

fn is_correlated_test(leaf: &Expr) -> bool {
    matches!(leaf, Expr::Exists(Exists { subquery, .. }) | Expr::InSubquery(InSubquery { subquery, .. })
        if !subquery.outer_ref_columns.is_empty())
}

fn can_be_copied(expr: &Expr) -> bool {
    !expr.is_volatile()
        && !expr.contains_outer()
        && !contains(expr, |node| is_subquery(node) || is_async_call(node))
}

fn with_plan(subquery: &Subquery, plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), ..subquery.with_plan(Arc::new(plan)) }
}
