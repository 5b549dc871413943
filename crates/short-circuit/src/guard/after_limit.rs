//! Computes a SELECT list only for the rows that its LIMIT and OFFSET leave.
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

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, HashMap, HashSet, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::{
    Distinct, DistinctOn, Expr, ExprSchemable, FetchType, Limit, LogicalPlan, Projection, SkipType,
    Sort, SortExpr, SubqueryAlias,
};
use recursive::recursive;

use super::conjuncts::is_subquery;
use crate::classify::{Classifier, outweighs_a_copy};
use crate::rewrite::descent::in_input;
use crate::rewrite::logical::{contains, is_constant, is_leaf_call, is_match};
use crate::rewrite::plan::{new_column_name, where_needed};
use crate::rewrite::reach::Reach;
use crate::tree::{Context, Tree};

/// A sort that keeps more rows than these may keep most of a table, and then a built-in saves
/// less by waiting than its inputs cost to carry.
const FEW_ROWS: usize = 10_000;

/// The operators that choose the rows, on their way down the plan.
#[derive(Clone, Default)]
struct Cut<'p> {
    limit: Option<&'p Limit>,
    /// The keys, in terms of the operator that the cut has reached, and the sort's own limit.
    sort: Option<(Vec<SortExpr>, Option<usize>)>,
}

impl Cut<'_> {
    fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.sort.iter().flat_map(|(keys, _)| keys).map(|key| &key.expr)
    }

    fn with_keys(&self, rewrite: impl Fn(&Expr) -> Option<Expr>) -> Option<Self> {
        let mut cut = self.clone();
        for key in cut.sort.iter_mut().flat_map(|(keys, _)| keys) {
            key.expr = rewrite(&key.expr)?;
        }
        Some(cut)
    }

    fn keeps_few_rows(&self) -> bool {
        let of_limit = self.limit.and_then(|limit| {
            match (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => fetch?.checked_add(skip),
                _ => None,
            }
        });
        let of_sort = self.sort.as_ref().and_then(|(_, fetch)| *fetch);
        of_limit.or(of_sort).is_some_and(|rows| rows <= FEW_ROWS)
    }

    fn over(self, mut input: Arc<LogicalPlan>) -> Arc<LogicalPlan> {
        if let Some((expr, fetch)) = self.sort {
            input = Arc::new(LogicalPlan::Sort(Sort { expr, input, fetch }));
        }
        match self.limit {
            Some(limit) => Arc::new(LogicalPlan::Limit(Limit { input, ..limit.clone() })),
            None => input,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    /// Before the sort, which reads it or would have to carry something wider in its place.
    Early,
    Either,
    Late,
}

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
                let timings = self.timings(expr, input.schema(), schema, &cut);
                let waits = timings.contains(&Timing::Late);
                if timings.contains(&Timing::Early) {
                    return if waits { self.split(plan, expr, &timings, &cut) } else { Ok(None) };
                }
                let Some(cut) = cut.with_keys(key_in_input) else { return Ok(None) };
                let rows = match self.sink(cut.clone(), input)? {
                    Some(sunk) => Arc::new(sunk),
                    None if waits => cut.over(Arc::clone(input)),
                    None => return Ok(None),
                };
                projection(expr.clone(), rows, schema).map(Some)
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) if cut.sort.is_none() => {
                self.after_distinct(distinct, cut)
            }
            _ => Ok(None),
        }
    }

    fn timings(
        self,
        items: &[Expr],
        input: &DFSchema,
        output: &DFSchema,
        cut: &Cut,
    ) -> Vec<Timing> {
        let read = cut.keys().flat_map(Expr::column_refs);
        let read: HashSet<usize> = read.filter_map(|c| output.maybe_index_of_column(c)).collect();
        let timing = |(position, item): (usize, &Expr)| match without_alias(item) {
            Expr::Column(_) | Expr::Literal(..) => Timing::Either,
            _ if read.contains(&position) => Timing::Early,
            item => self.timing(item, input, cut),
        };
        let mut timings: Vec<Timing> = items.iter().enumerate().map(timing).collect();
        let computed = self.computed_early(items, &timings, input);
        for (item, timing) in items.iter().zip(&mut timings) {
            if *timing == Timing::Late && computed.contains(without_alias(item)) {
                *timing = Timing::Early;
            }
        }
        timings
    }

    /// Of an item that the sort does not read.
    fn timing(self, item: &Expr, input: &DFSchema, cut: &Cut) -> Timing {
        // Only a scan can answer `input_file_name()`.
        if contains(item, |node| is_leaf_call(node) && !node.any_column_refs()) {
            return Timing::Early;
        }
        let traits = self.classifier.logical(item, input);
        if is_constant(item) && !traits.user_defined {
            return Timing::Either;
        }
        if traits.can_fail || (traits.expensive && traits.user_defined) {
            return Timing::Late;
        }
        let columns = item.column_refs();
        let is_narrow = |&column: &&Column| {
            Expr::from(column.clone()).get_type(input).is_ok_and(|t| t.is_primitive())
        };
        let has_narrow_inputs = columns.iter().all(is_narrow);
        let is_worth_its_inputs = has_narrow_inputs || contains(item, is_slower_than_a_copy);
        if traits.expensive && is_worth_its_inputs && cut.keeps_few_rows() {
            Timing::Late
        } else if (cut.sort.is_none() || (has_narrow_inputs && columns.len() <= 1))
            && !contains(item, is_subquery)
        {
            Timing::Either
        } else {
            Timing::Early
        }
    }

    /// The projection `plan` as two, with `cut` in between.
    fn split(
        self,
        plan: &LogicalPlan,
        items: &[Expr],
        timings: &[Timing],
        cut: &Cut,
    ) -> Result<Option<LogicalPlan>> {
        let input = plan.inputs()[0];
        let mut carried = Carried::new(input.schema(), self.config);
        let computed = self.computed_early(items, timings, input.schema());
        let mut upper = Vec::new();
        for ((item, timing), column) in items.iter().zip(timings).zip(plan.schema().columns()) {
            let item = match timing {
                Timing::Early => carried.in_place_of(item)?,
                _ => carried.reading(item, |part| computed.contains(part))?,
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
        let Some(cut) = cut.with_keys(in_lower) else { return Ok(None) };
        let lower = input.schema().iter().map(Expr::from).chain(carried.added).collect();
        let lower = LogicalPlan::Projection(Projection::try_new(lower, Arc::new(input.clone()))?);
        projection(upper, cut.over(Arc::new(lower)), plan.schema()).map(Some)
    }

    /// The costly parts of the early items that every row needs. No late item computes them again.
    fn computed_early(
        self,
        items: &[Expr],
        timings: &[Timing],
        schema: &DFSchema,
    ) -> HashSet<Expr> {
        let mut parts = HashSet::new();
        let mut reach = Reach {
            is_on_the_way: &|part: &Expr| !matches!(part, Expr::Lambda(_)),
            open: &Tree::open,
            visit: &mut |part, path| {
                if path.is_empty()
                    && self.classifier.logical_node(part, schema).expensive
                    && !part.is_volatile()
                {
                    parts.insert(part.clone());
                }
            },
        };
        let early = items.iter().zip(timings).filter(|(_, timing)| **timing == Timing::Early);
        early.for_each(|(item, _)| reach.walk(item.clone(), Context::Value));
        parts
    }

    /// `DISTINCT ON` takes each item from the first row of a group, so it can take the item's columns.
    fn after_distinct(self, distinct: &DistinctOn, cut: Cut) -> Result<Option<LogicalPlan>> {
        let DistinctOn { on_expr, select_expr, sort_expr, input, schema } = distinct;
        let keys = sort_expr.iter().flatten().map(|key| &key.expr).chain(on_expr);
        let keys: HashSet<&Expr> = keys.map(without_alias).collect();
        let waits = |item: &Expr| {
            let (item, traits) =
                (without_alias(item), self.classifier.logical(item, input.schema()));
            !keys.contains(item)
                && !traits.is_safe()
                && !contains(item, is_subquery)
                && self.timing(item, input.schema(), &cut) == Timing::Late
        };
        if !select_expr.iter().any(waits) {
            return Ok(None);
        }
        let mut carried = Carried::new(input.schema(), self.config);
        let mut upper = Vec::new();
        for (item, column) in select_expr.iter().zip(schema.columns()) {
            let is_carried = |part: &Expr| matches!(part, Expr::Column(_)) || keys.contains(part);
            let item = match waits(item) {
                true => carried.reading(item, is_carried)?,
                false => carried.in_place_of(item)?,
            };
            upper.push(named(item, column));
        }
        if carried.added.is_empty() {
            return Ok(None);
        }
        let lower = DistinctOn::try_new(
            on_expr.clone(),
            carried.added,
            sort_expr.clone(),
            Arc::clone(input),
        )?;
        let rows = cut.over(Arc::new(LogicalPlan::Distinct(Distinct::On(lower))));
        projection(upper, rows, schema).map(Some)
    }
}

/// The values that are computed below the cut, and travel through it as columns.
struct Carried<'a> {
    schema: &'a DFSchema,
    config: &'a dyn OptimizerConfig,
    added: Vec<Expr>,
    names: HashMap<Expr, String>,
}

impl<'a> Carried<'a> {
    fn new(schema: &'a DFSchema, config: &'a dyn OptimizerConfig) -> Self {
        Self { schema, config, added: Vec::new(), names: HashMap::new() }
    }

    fn column_for(&mut self, value: Expr) -> Expr {
        let known = self.names.get(&value).filter(|_| !value.is_volatile()).cloned();
        let name = known.unwrap_or_else(|| {
            let name = new_column_name(self.schema, self.config);
            self.added.push(value.clone().alias(&name));
            self.names.insert(value, name.clone());
            name
        });
        Column::from_name(name).into()
    }

    /// A column for all of `item`, under its alias, which may hold metadata.
    fn in_place_of(&mut self, item: &Expr) -> Result<Expr> {
        self.reading(item, |part| !matches!(part, Expr::Alias(_)))
    }

    /// `item` with a column in place of each part that `is_carried`.
    fn reading(&mut self, item: &Expr, is_carried: impl Fn(&Expr) -> bool) -> Result<Expr> {
        let replaced = item.clone().transform_down(|part| {
            Ok(match is_carried(&part) {
                true => Transformed::new(self.column_for(part), true, TreeNodeRecursion::Jump),
                false => Transformed::no(part),
            })
        });
        replaced.data()
    }
}

fn drops_rows(limit: &Limit) -> bool {
    !matches!(
        (limit.get_skip_type(), limit.get_fetch_type()),
        (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(None)))
    )
}

fn is_slower_than_a_copy(node: &Expr) -> bool {
    match node {
        Expr::ScalarFunction(call) => outweighs_a_copy(call.name()),
        Expr::BinaryExpr(e) => is_match(e.op),
        _ => false,
    }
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
