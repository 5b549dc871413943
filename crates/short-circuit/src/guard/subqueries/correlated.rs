//! Guards in and around a correlated subquery.
//!
//! DataFusion turns it into a join that computes for every inner row and every outer one. Three
//! things keep it to those that the query asks about:
//!
//! - the outer row's guards are copied into the subquery's WHERE, or into its key;
//! - a pinned conjunct there is made to read the outer row, so that it ends up in the join;
//! - what cannot go there, such as an aggregate's argument, gets [restricted](super::restrict) rows.
//!
//! ```text
//! x = 0 OR EXISTS (SELECT 1 FROM u WHERE u.k = t.k AND u.y > 10 / x)
//!    ->    EXISTS (SELECT 1 FROM u WHERE (x = 0) IS NOT TRUE AND u.k = t.k AND u.y > 10 / x)
//! ```

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion_expr::{Distinct, Expr, Filter, JoinType, LogicalPlan, Projection, Subquery, lit};
use recursive::recursive;

use super::restrict::{OuterRows, is_restricted};
use crate::classify::Classifier;
use crate::guard::seal::Sealer;
use crate::guard::seal::conjuncts::{Conjunct, guards_of, is_correlated_key, is_subquery};
use crate::guard::seal::masks::{is_tether, only_when, tether_for, tethered};
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::logical::{contains, is_async_call, subquery_of};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names};
use crate::rewrite::reach::paths_to;
use crate::rewrite::repeatable::can_be_repeated;
use crate::tree::{Context, Tree};

pub(crate) fn is_pinned_lateral(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let LogicalPlan::Join(join) = plan else { return false };
    let right = match join.right.as_ref() {
        LogicalPlan::SubqueryAlias(alias) => &alias.input,
        _ => &join.right,
    };
    matches!(right.as_ref(), LogicalPlan::Subquery(lateral) if classifier.subquery(&lateral.subquery).leaves_a_trace())
}

/// `plan` with guards in its own subqueries.
pub(crate) fn guard_subqueries(
    mut plan: LogicalPlan,
    sealer: &Sealer,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let Some(rows) = plan.inputs().first().map(|&rows| Arc::new(rows.clone())) else {
        return Ok(plan);
    };
    let outer = |conditions| OuterRows { rows: Arc::clone(&rows), conditions, config };
    if is_pinned_lateral(&plan, sealer.classifier)
        && let LogicalPlan::Join(join) = &mut plan
    {
        let mut right = Arc::make_mut(&mut join.right);
        if let LogicalPlan::SubqueryAlias(alias) = right {
            right = Arc::make_mut(&mut alias.input);
        }
        if let LogicalPlan::Subquery(lateral) = right {
            *lateral = sealer.guarded_subquery(lateral, &[], &outer(Vec::new()), true)?;
        }
    }
    if plan.inputs().len() > 1
        || !any_expression(&plan, |expr| contains(expr, |node| sealer.needs_its_guards(node)))
    {
        return Ok(plan);
    }
    let LogicalPlan::Filter(Filter { predicate, input, .. }) = plan else {
        return map_keeping_names(plan, |expr| {
            sealer.with_guarded_subqueries(expr, Context::Value, &outer(Vec::new()))
        });
    };
    // The other conjuncts will be filters below this one, and so guard it. They are passed on only
    // for a [restriction](super::restrict), whose copy of the outer rows lacks those filters.
    let written = sealer.filters().open(predicate.clone());
    let guarded = split_conjunction_owned(predicate).into_iter().map(|conjunct| {
        let position = written.iter().position(|other| other.expr == conjunct);
        let others = position.into_iter().flat_map(|i| guards_of(&written, i));
        let others: Vec<&Conjunct> = others.collect();
        let conjunct = sealer
            .with_exists(Tree::open(conjunct.clone(), Context::Truth), Context::Truth)
            .map(|tree| {
                if contains(&conjunct, is_subquery) {
                    tree.close(sealer.classifier, sealer.schema())
                } else {
                    conjunct
                }
            })?;
        sealer.with_guarded_subqueries(
            conjunct,
            Context::Truth,
            &outer(others.into_iter().map(|c| c.expr.clone()).collect()),
        )
    });
    let predicate = conjunction(guarded.collect::<Result<Vec<_>>>()?).unwrap_or(lit(true));
    Ok(LogicalPlan::Filter(Filter::new(predicate, input)))
}

/// What stands between a subquery's result and one of its operators.
#[derive(Clone, Copy, Default)]
struct Above {
    /// Something whose value is needed, so that a projection is more than decoration.
    needs_values: bool,
    /// An aggregate, below which DataFusion can decorrelate nothing but equalities.
    has_aggregate: bool,
    /// Anything but projections and the like.
    has_more_than_columns: bool,
    has_pinned_call: bool,
}

impl Sealer<'_> {
    fn needs_its_guards(&self, node: &Expr) -> bool {
        let has_a_pinned_operand = matches!(node, Expr::SetComparison(SetComparison { expr, .. }) | Expr::InSubquery(InSubquery { expr, .. })
            if self.properties(expr).leaves_a_trace());
        has_a_pinned_operand
            || (is_subquery(node)
                && self.classifier.logical_node(node, self.schema()).leaves_a_trace())
    }

    fn with_guarded_subqueries(
        &self,
        root: Expr,
        context: Context,
        outer: &OuterRows,
    ) -> Result<Expr> {
        let guarded = root.clone().transform_down(|mut node| {
            let (true, Some(subquery)) = (self.needs_its_guards(&node), subquery_of(&node)) else {
                return Ok(Transformed::no(node));
            };
            let guards = self.guards_of(&node, &root, context);
            let outer = OuterRows {
                conditions: [&outer.conditions[..], &guards].concat(),
                ..outer.clone()
            };
            let guarded =
                self.guarded_subquery(subquery, &guards, &outer, !matches!(node, Expr::Exists(_)))?;
            match &mut node {
                Expr::SetComparison(SetComparison { subquery, expr, .. }) => {
                    *subquery = guarded;
                    // The operand ends up in the subquery's WHERE.
                    if self.properties(expr).leaves_a_trace() {
                        **expr = only_when(
                            conjunction(self.repeatable(&guards).cloned()),
                            std::mem::take(expr),
                        );
                    }
                }
                Expr::InSubquery(InSubquery { subquery, expr, .. }) => {
                    *subquery = guarded;
                    // The operand becomes a join's key. A guard that leaves a trace is not called again for it.
                    if self.properties(expr).leaves_a_trace() {
                        let guards = self
                            .repeatable(&guards)
                            .take_while(|guard| self.properties(guard).is_traceless());
                        **expr = only_when(conjunction(guards.cloned()), std::mem::take(expr));
                    }
                }
                Expr::ScalarSubquery(subquery) | Expr::Exists(Exists { subquery, .. }) => {
                    *subquery = guarded
                }
                _ => {}
            }
            Ok(Transformed::yes(node))
        });
        guarded.data()
    }

    /// Conditions that are all true on exactly the rows that reach `node` in `root`.
    fn guards_of(&self, node: &Expr, root: &Expr, context: Context) -> Vec<Expr> {
        let close = |tree: Tree<Expr>| tree.close(self.classifier, self.schema());
        let paths = paths_to(node, root, context).into_iter();
        let paths: Vec<Vec<Expr>> = paths
            .map(|path| path.into_iter().map(|step| step.into_condition(close)).collect())
            .collect();
        match <[_; 1]>::try_from(paths) {
            Ok([only]) => only,
            Err(several) => {
                let each: Option<Vec<Expr>> = several.into_iter().map(conjunction).collect();
                each.into_iter().flatten().reduce(Expr::or).into_iter().collect()
            }
        }
    }

    /// Those of `guards` that can be copied. Once one cannot, a later one that leaves a trace would
    /// lack its guard, and is left out too.
    fn repeatable<'g>(&self, guards: &'g [Expr]) -> impl Iterator<Item = &'g Expr> {
        let mut is_complete = true;
        guards.iter().filter(move |guard| {
            let is_kept =
                can_be_copied(guard) && (is_complete || self.properties(guard).is_traceless());
            is_complete &= is_kept;
            is_kept
        })
    }

    fn guarded_subquery(
        &self,
        subquery: &Subquery,
        guards: &[Expr],
        outer: &OuterRows,
        needs_values: bool,
    ) -> Result<Subquery> {
        let above = Above { needs_values, ..Above::default() };
        Ok(with_plan(
            subquery,
            self.descend(subquery.subquery.as_ref().clone(), above, guards, outer)?,
        ))
    }

    /// Follows the correlation down to the filters that have it.
    #[recursive]
    fn descend(
        &self,
        mut plan: LogicalPlan,
        mut above: Above,
        guards: &[Expr],
        outer: &OuterRows,
    ) -> Result<LogicalPlan> {
        if !plan.exists(|node| Ok(node.contains_outer_reference()))? {
            return Ok(plan);
        }
        if let LogicalPlan::Join(join) = &mut plan
            && join.join_type == JoinType::Inner
            && let Some(on) = join.filter.take_if(|on| on.contains_outer())
        {
            plan = LogicalPlan::Filter(Filter::new(on, Arc::new(plan)));
        }
        let (here, schema) = (above, input_schema(&plan));
        let is_selection = matches!(
            plan,
            LogicalPlan::Projection(_) | LogicalPlan::Distinct(_) | LogicalPlan::Limit(_)
        );
        above.has_aggregate |=
            matches!(&plan, LogicalPlan::Aggregate(node) if !node.aggr_expr.is_empty());
        above.has_more_than_columns |= !is_selection;
        above.needs_values |= !is_selection;
        above.has_pinned_call |= above.needs_values
            && any_expression(&plan, |e| self.classifier.logical(e, &schema).leaves_a_trace());
        match plan
            .map_children(|input| self.descend(input, above, guards, outer).map(Transformed::yes))?
            .data
        {
            LogicalPlan::Filter(filter) if filter.predicate.contains_outer() => {
                self.correlated_filter(filter, here, guards, outer)
            }
            other => Ok(other),
        }
    }

    /// The subquery's `filter` that reads the outer row, with the outer row's `guards` built in
    /// where a pinned call needs them.
    fn correlated_filter(
        &self,
        filter: Filter,
        above: Above,
        guards: &[Expr],
        outer: &OuterRows,
    ) -> Result<LogicalPlan> {
        let Filter { predicate, mut input, .. } = filter;
        let schema = Arc::clone(input.schema());
        let is_traceless = |expr: &Expr| self.classifier.logical(expr, &schema).is_traceless();
        let mut conjuncts = split_conjunction_owned(predicate);
        if is_restricted(&input) || conjuncts.iter().any(is_tether) {
            return Ok(LogicalPlan::Filter(Filter::new(
                conjunction(conjuncts).unwrap_or(lit(true)),
                input,
            )));
        }
        let has_pinned_inner_part =
            conjuncts.iter().any(|conjunct| !conjunct.contains_outer() && !is_traceless(conjunct));
        let has_pinned_outer_part =
            conjuncts.iter().any(|conjunct| conjunct.contains_outer() && !is_traceless(conjunct));
        let stays_inside = |c: &Expr| {
            contains(c, is_subquery) || (!c.contains_outer() && contains(c, is_async_call))
        };
        let can_go_to_the_join =
            !above.has_more_than_columns && !conjuncts.iter().any(stays_inside);
        if above.has_pinned_call || (has_pinned_inner_part && !can_go_to_the_join) {
            input = outer.restrict(input, &conjuncts, self)?;
        }

        let copies: Vec<Expr> =
            self.repeatable(guards).map_while(|guard| self.seen_from(&schema, guard)).collect();
        if above.has_aggregate {
            for key in conjuncts.iter_mut().filter(|conjunct| is_correlated_key(conjunct)) {
                let guard = |operand: Expr| match operand.contains_outer()
                    && !is_traceless(&operand)
                {
                    true => Ok(Transformed::yes(only_when(conjunction(copies.clone()), operand))),
                    false => Ok(Transformed::no(operand)),
                };
                *key = std::mem::take(key).map_children(guard)?.data;
            }
        } else if has_pinned_outer_part || (has_pinned_inner_part && can_go_to_the_join) {
            let tether = conjuncts.iter().find_map(tether_for).filter(|_| can_go_to_the_join);
            // A later conjunct that can fail is tethered too. It then follows the pinned call up to
            // the join, and stays behind it.
            let later = conjuncts.iter_mut().skip_while(|conjunct| is_traceless(conjunct));
            for conjunct in later.filter(|c| !c.contains_outer() && is_traceless(c)) {
                if let Some(tether) = &tether
                    && (self.classifier.logical(conjunct, &schema).can_fail
                        || can_fail_below(conjunct, &input, self.classifier))
                {
                    *conjunct = tethered(std::mem::take(conjunct), tether);
                }
            }
            conjuncts.splice(0..0, tether.into_iter().chain(copies));
        }
        Ok(LogicalPlan::Filter(Filter::new(conjunction(conjuncts).unwrap_or(lit(true)), input)))
    }

    /// Applies [`Self::as_exists`] wherever only the truth of an IN matters.
    #[recursive]
    pub(super) fn with_exists(&self, tree: Tree<Expr>, context: Context) -> Result<Tree<Expr>> {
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
        let properties = self.classifier.logical(value, inner);
        let runs_in_join = |guard: &Expr| guard.contains_outer() && !is_correlated_key(guard);
        if properties.is_traceless()
            || test.negated
            || !can_be_copied(value)
            || !split_conjunction(&filter.predicate).into_iter().any(runs_in_join)
        {
            return Ok(None);
        }
        let Some(operand) = self.seen_from(inner, &test.expr) else { return Ok(None) };

        let is_equal = value.clone().unalias_nested().data.eq(operand);
        let filter = Filter::new(filter.predicate.clone().and(is_equal), Arc::clone(&filter.input));
        let select = Projection::try_new(vec![lit(1)], Arc::new(LogicalPlan::Filter(filter)))?;
        let subquery = with_plan(&test.subquery, LogicalPlan::Projection(select));
        Ok(Some(Expr::Exists(Exists::new(subquery, false))))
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

fn can_be_copied(expr: &Expr) -> bool {
    can_be_repeated(expr) && !contains(expr, is_subquery)
}

fn with_plan(subquery: &Subquery, plan: LogicalPlan) -> Subquery {
    Subquery { outer_ref_columns: plan.all_out_ref_exprs(), ..subquery.with_plan(Arc::new(plan)) }
}
