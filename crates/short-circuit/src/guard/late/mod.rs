//! Makes the costly calls of a SELECT list only for the rows that its LIMIT and OFFSET leave.
//!
//! For `SELECT summarise(body) FROM t ORDER BY ts LIMIT 10`:
//!
//! ```text
//! Limit: 10                                 Sort: ts
//!   Sort: ts                          ->      Projection: summarise(body), ts
//!     Projection: summarise(body), ts           Limit: 10
//!                                                 Sort: ts
//! ```
//!
//! The upper sort keeps the physical planner from spreading the rows over partitions and losing
//! their order. It is dropped where they are in order anyway.

mod carried;
mod cut;
mod narrowing;
mod timing;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchemaRef, HashMap, HashSet, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{Distinct, DistinctOn, Expr, LogicalPlan, Projection, Sort, SubqueryAlias};
use recursive::recursive;

use self::carried::Ahead;
use self::cut::{Cut, drops_rows};
use self::timing::Timing;
use super::seal::conjuncts::is_subquery;
use crate::classify::Classifier;
use crate::rewrite::added::AddedColumns;
use crate::rewrite::descent::in_input;
use crate::rewrite::logical::{contains, is_constant};
use crate::rewrite::plan::{where_needed, with_columns};

#[derive(Clone, Copy)]
pub(super) struct AfterLimit<'a> {
    pub classifier: Classifier<'a>,
    pub config: &'a dyn OptimizerConfig,
}

impl AfterLimit<'_> {
    /// Rewrites each limit in `plan`, apart from those that another database runs.
    pub(super) fn rewrite(
        self,
        plan: LogicalPlan,
        is_remote: &dyn Fn(&LogicalPlan) -> bool,
    ) -> Result<Transformed<LogicalPlan>> {
        let is_needed =
            |node: &LogicalPlan| matches!(self.rewritten(node), Ok(Some(_))) && !is_remote(node);
        where_needed(plan, &is_needed, &|node| Ok(self.rewritten(&node)?.unwrap_or(node)))
    }

    /// `plan` in its new form, if it is a limit with something below it that should wait.
    fn rewritten(self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let (cut, below) = match plan {
            LogicalPlan::Limit(limit) if drops_rows(limit) => {
                (Cut { limit: Some(limit), sort: None }, limit.input.as_ref())
            }
            LogicalPlan::Sort(Sort { fetch: Some(_), .. }) => (Cut::default(), plan),
            _ => return Ok(None),
        };
        let Some(new) = self.sink(cut, below)? else { return Ok(None) };
        // DataFusion decorrelates only the shapes that it knows.
        let is_correlated = plan.exists(|node| Ok(node.contains_outer_reference()))?;
        Ok((!is_correlated).then_some(new))
    }

    /// `plan` with `cut` below all that should wait for it. `None` if nothing should.
    #[recursive]
    fn sink(self, cut: Cut, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let key_in_input = |key: &Expr| in_input(key, plan, 0);
        match plan {
            LogicalPlan::Sort(Sort { expr, input, fetch }) if cut.sort.is_none() => {
                let sunk = self.sink(Cut { sort: Some((expr.clone(), *fetch)), ..cut }, input)?;
                Ok(sunk.map(|input| {
                    LogicalPlan::Sort(Sort { expr: expr.clone(), input: input.into(), fetch: None })
                }))
            }
            LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. }) => {
                let Some(cut) = cut.with_keys(key_in_input) else { return Ok(None) };
                let sunk = self.sink(cut, input)?;
                let aliased = sunk.map(|input| SubqueryAlias::try_new(input.into(), alias.clone()));
                Ok(aliased.transpose()?.map(LogicalPlan::SubqueryAlias))
            }
            LogicalPlan::Projection(Projection { expr, input, schema, .. }) => {
                let expr = &expr
                    .iter()
                    .zip(schema.columns())
                    .map(|(item, name)| with_constants(item, name, input))
                    .collect::<Result<Vec<_>>>()?;
                let timings = self.timings(expr, input.schema(), schema, &cut);
                if !timings.contains(&Timing::Early)
                    && let Some(cut) = cut.with_keys(key_in_input)
                    && let Some(rows) = self.sink(cut, input)?
                {
                    return projection(expr.clone(), Arc::new(rows), schema).map(Some);
                }
                match timings.contains(&Timing::Late) {
                    true => self.split(plan, expr, &timings, &cut, cut.copies_many_rows()),
                    false => Ok(None),
                }
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) if cut.sort.is_none() => {
                self.after_distinct(distinct, cut)
            }
            _ => Ok(None),
        }
    }

    /// The projection `plan` above `cut`, with what goes ahead in another below it.
    fn split(
        self,
        plan: &LogicalPlan,
        items: &[Expr],
        timings: &[Timing],
        cut: &Cut,
        narrows: bool,
    ) -> Result<Option<LogicalPlan>> {
        let input = plan.inputs()[0];
        let mut carried = AddedColumns::new(input.schema(), self.config);
        let computed = self.computed_early(items, timings, input.schema());
        let mut upper = Vec::new();
        for ((item, timing), column) in items.iter().zip(timings).zip(plan.schema().columns()) {
            let item = match timing {
                Timing::Early => carried.in_place_of(item)?,
                _ => {
                    let narrow = match narrows {
                        true => self.narrow_parts(item, input.schema(), cut),
                        false => HashMap::new(),
                    };
                    carried.reading(item, &|part| {
                        let way = computed.contains(part).then_some(Ahead::Always);
                        let way = way.or_else(|| narrow.get(part).cloned());
                        way.filter(|_| !self.is_tried(part, item, input.schema()))
                    })?
                }
            };
            upper.push(named(item, column));
        }
        let in_lower = |key: &Expr| {
            let replaced = key.clone().transform_up(|node| match node {
                Expr::Column(column) => {
                    let item = &upper[plan.schema().index_of_column(&column)?];
                    Ok(Transformed::yes(without_alias(item).clone()))
                }
                other => Ok(Transformed::no(other)),
            });
            replaced.data().ok()
        };
        let Some(lower_cut) = cut.with_keys(in_lower) else { return Ok(None) };
        let has_items = !carried.items.is_empty();
        let lower = with_columns(Arc::new(input.clone()), carried.items)?;
        // If what went ahead should wait in turn, as a part in the CASE of its condition may, the
        // next pass would split it again, without end.
        if let (true, LogicalPlan::Projection(ahead)) = (has_items, lower.as_ref())
            && self
                .timings(&ahead.expr, input.schema(), &ahead.schema, &lower_cut)
                .contains(&Timing::Late)
        {
            return if narrows { self.split(plan, items, timings, cut, false) } else { Ok(None) };
        }
        projection(upper, lower_cut.over(lower), plan.schema()).map(Some)
    }

    /// `DISTINCT ON` takes each item from the first row of a group, so it can take the item's columns.
    fn after_distinct(self, distinct: &DistinctOn, cut: Cut) -> Result<Option<LogicalPlan>> {
        let DistinctOn { on_expr, select_expr, sort_expr, input, schema } = distinct;
        let keys = sort_expr.iter().flatten().map(|key| &key.expr).chain(on_expr);
        let keys: HashSet<&Expr> = keys.map(without_alias).collect();
        let waits = |item: &Expr| {
            let (item, properties) =
                (without_alias(item), self.classifier.logical(item, input.schema()));
            !keys.contains(item)
                && (properties.leaves_a_trace() || (properties.user_defined && properties.can_fail))
                && !contains(item, is_subquery)
                && self.timing(item, input.schema(), &cut) == Timing::Late
        };
        if !select_expr.iter().any(waits) {
            return Ok(None);
        }
        let mut carried = AddedColumns::new(input.schema(), self.config);
        let mut upper = Vec::new();
        for (item, column) in select_expr.iter().zip(schema.columns()) {
            let item = if waits(item) {
                let narrow = self.narrow_parts(item, input.schema(), &cut);
                carried.reading(item, &|part| {
                    let is_carried = matches!(part, Expr::Column(_)) || keys.contains(part);
                    let way =
                        is_carried.then_some(Ahead::Always).or_else(|| narrow.get(part).cloned());
                    way.filter(|_| !self.is_tried(part, item, input.schema()))
                })?
            } else {
                carried.in_place_of(item)?
            };
            upper.push(named(item, column));
        }
        // DISTINCT ON gives its rows in the order of these keys, and so must the new plan.
        let order = sort_expr.iter().flatten().take(on_expr.len());
        let order =
            order.map(|key| Ok(key.with_expr(carried.in_place_of(without_alias(&key.expr))?)));
        let order = order.collect::<Result<Vec<_>>>()?;
        if carried.items.is_empty() {
            return Ok(None);
        }
        let lower = DistinctOn::try_new(
            on_expr.clone(),
            carried.items,
            sort_expr.clone(),
            Arc::clone(input),
        )?;
        let rows = cut.over(Arc::new(LogicalPlan::Distinct(Distinct::On(lower))));
        if order.is_empty() {
            return projection(upper, rows, schema).map(Some);
        }
        for key in &order {
            if !upper.contains(&key.expr) {
                upper.push(key.expr.clone());
            }
        }
        let computed = LogicalPlan::Projection(Projection::try_new(upper, rows)?);
        let sorted = LogicalPlan::Sort(Sort { expr: order, input: computed.into(), fetch: None });
        let items = schema.columns().into_iter().map(Expr::from).collect();
        projection(items, sorted.into(), schema).map(Some)
    }
}

/// `item` with the value of each column that is a constant in `input`. Past the cut, DataFusion would no
/// longer put it there, and some functions insist on a constant.
fn with_constants(item: &Expr, name: Column, input: &LogicalPlan) -> Result<Expr> {
    let inlined = item.clone().transform_up(|node| {
        let constant = matches!(node, Expr::Column(_)).then(|| constant_in(&node, input)).flatten();
        Ok(constant.map_or(Transformed::no(node), Transformed::yes))
    })?;
    let is_computed = inlined.transformed && !matches!(without_alias(item), Expr::Column(_));
    Ok(if is_computed { named(inlined.data, name) } else { item.clone() })
}

#[recursive]
fn constant_in(value: &Expr, plan: &LogicalPlan) -> Option<Expr> {
    if is_constant(value) {
        return Some(value.clone());
    }
    let only_passes_it_on = matches!(
        plan,
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_)
    );
    constant_in(&in_input(value, plan, 0).filter(|_| only_passes_it_on)?, plan.inputs()[0])
}

fn without_alias(mut item: &Expr) -> &Expr {
    while let Expr::Alias(alias) = item {
        item = &alias.expr;
    }
    item
}

fn named(item: Expr, Column { relation, name, .. }: Column) -> Expr {
    match item.qualified_name() == (relation.clone(), name.clone()) {
        true => item,
        false => item.alias_qualified(relation, name),
    }
}

fn projection(
    items: Vec<Expr>,
    rows: Arc<LogicalPlan>,
    schema: &DFSchemaRef,
) -> Result<LogicalPlan> {
    Projection::try_new_with_schema(items, rows, Arc::clone(schema)).map(LogicalPlan::Projection)
}
