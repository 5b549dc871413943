//! A plan's scans and joins, and the conditions between them, in a form that can be compared.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::lit;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};

use super::shapes::{has, nodes};
use crate::{Excuse, Excuses};

#[derive(Debug)]
pub(super) struct Outline {
    /// Of the query and of each subquery, the operators that read, pair or merge rows, from the root down.
    places: Vec<Place>,
    /// How the scans and joins are run, which includes the side that each join builds on.
    physical: Vec<Operator>,
}

/// A scan, or a join with the nearest scans and joins below it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Operator {
    line: String,
    inputs: Vec<Vec<Operator>>,
    indexes_patterns: bool,
}

#[derive(Debug)]
struct Place {
    operator: String,
    keys: Vec<Condition>,
    /// Those of the operator itself, and of the filters above it.
    filters: Vec<Condition>,
}

/// A conjunct, known by what it reads. That leaves out the order of its parts, which is ours to choose.
#[derive(Debug)]
struct Condition {
    columns: BTreeSet<String>,
    literals: BTreeSet<String>,
    /// Whether it has a function of the extension, and so may stand for several of stock's.
    is_wrapped: bool,
    /// Whether it stays behind while a prefilter goes on to where stock has it.
    is_held: bool,
    /// Whether it compares something with a constant.
    is_a_bound: bool,
}

impl Outline {
    pub(super) async fn of(written: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let optimized = state.optimize(written)?;
        // DataFusion runs equal subqueries once, and in any order.
        let subqueries =
            nodes(&optimized).into_iter().filter(|node| matches!(node, LogicalPlan::Subquery(_)));
        let mut subqueries = Vec::from_iter(subqueries.map(|plan| places(&plan, Vec::new())));
        subqueries.sort_by_cached_key(|places| format!("{:?} {places:?}", operators(places)));
        subqueries.dedup_by_key(|places| format!("{places:?}"));
        let places =
            places(&optimized, Vec::new()).into_iter().chain(subqueries.into_iter().flatten());
        let physical = state.query_planner().create_physical_plan(&optimized, state).await?;
        Ok(Self { places: places.collect(), physical: scans_and_joins(&physical) })
    }

    /// The first way in which this differs from the outline of `stock`'s plan.
    pub(super) fn difference_to(&self, stock: &Self, excuses: &Excuses) -> Option<String> {
        if operators(&self.places) != operators(&stock.places) {
            return Some(format!(
                "{:?}, not {:?}",
                operators(&self.places),
                operators(&stock.places)
            ));
        }
        for (ours, stock) in self.places.iter().zip(&stock.places) {
            for (own, other) in [(&ours.keys, &stock.keys), (&ours.filters, &stock.filters)] {
                if !are_alike(own, other) {
                    let [own, other] = [own, other]
                        .map(|all| Vec::from_iter(all.iter().map(|c| (&c.columns, &c.literals))));
                    return Some(format!("at {}: {own:?}, not {other:?}", ours.operator));
                }
            }
        }
        (!run_alike(&self.physical, &stock.physical, excuses))
            .then(|| format!("{:?}, not {:?}", self.physical, stock.physical))
    }
}

fn operators(places: &[Place]) -> Vec<&str> {
    places.iter().map(|place| place.operator.as_str()).collect()
}

fn places(plan: &LogicalPlan, mut filters: Vec<Condition>) -> Vec<Place> {
    // A constant TRUE only keeps DataFusion from an estimate that may fail.
    let conditions = |predicate| {
        split_conjunction(predicate)
            .into_iter()
            .filter(|&part| *part != lit(true))
            .map(Condition::of)
    };
    let mut keys = Vec::new();
    let operator = match plan {
        LogicalPlan::Filter(filter) => {
            filters.extend(conditions(&filter.predicate));
            return places(&filter.input, filters);
        }
        LogicalPlan::Projection(projection) => {
            filters.iter_mut().for_each(|filter| filter.read_through(&projection.expr));
            return places(&projection.input, filters);
        }
        LogicalPlan::SubqueryAlias(alias) => return places(&alias.input, filters),
        LogicalPlan::Subquery(subquery) => return places(&subquery.subquery, filters),
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => return places(plan.inputs()[0], filters),
        LogicalPlan::TableScan(scan) => {
            filters.extend(scan.filters.iter().flat_map(conditions));
            format!("Scan {}", scan.table_name)
        }
        LogicalPlan::Join(join) => {
            filters.extend(join.filter.iter().flat_map(conditions));
            keys.extend(
                join.on.iter().map(|(left, right)| Condition::of(&left.clone().eq(right.clone()))),
            );
            format!("{} Join", join.join_type)
        }
        other => {
            other.display().to_string().chars().take_while(char::is_ascii_alphabetic).collect()
        }
    };
    let below = plan.inputs().into_iter().flat_map(|input| places(input, Vec::new()));
    [Place { operator, keys, filters }].into_iter().chain(below).collect()
}

fn scans_and_joins(plan: &Arc<dyn ExecutionPlan>) -> Vec<Operator> {
    let line = displayable(plan.as_ref()).one_line().to_string();
    let (ours, line) =
        line.trim_end().split_once(", in place of ").unwrap_or(("", line.trim_end()));
    let (name, details) = line.split_once(": ").unwrap_or((line, ""));
    let mut inputs = Vec::from_iter(plan.children().into_iter().map(scans_and_joins));
    if plan.is::<ScalarSubqueryExec>() {
        inputs[1..].sort();
    }
    if !name.contains("Join") && !inputs.is_empty() {
        return inputs.concat();
    }
    let settled = ["mode=", "join_type=", "file_type=", "partition_sizes="];
    let details =
        details.split(", ").filter(|detail| settled.iter().any(|key| detail.starts_with(key)));
    let line = Vec::from_iter([name].into_iter().chain(details)).join(" ");
    vec![Operator { line, inputs, indexes_patterns: ours.contains("patterns") }]
}

fn run_alike(ours: &[Operator], stock: &[Operator], excuses: &Excuses) -> bool {
    let is_alike = |(own, other): (&Operator, &Operator)| {
        let has_inputs = |inputs: Vec<&Vec<Operator>>| {
            own.inputs.len() == inputs.len()
                && own.inputs.iter().zip(inputs).all(|(a, b)| run_alike(a, b, excuses))
        };
        if own.line == other.line && has_inputs(other.inputs.iter().collect()) {
            return true;
        }
        let mirrored =
            other.line.replace("=Left", "=<").replace("=Right", "=Left").replace("=<", "=Right");
        let is_swapped = own.indexes_patterns
            && own.line == mirrored
            && has_inputs(other.inputs.iter().rev().collect());
        if is_swapped {
            excuses.note(Excuse::PatternsCollected);
        }
        is_swapped
    };
    ours.len() == stock.len() && ours.iter().zip(stock).all(is_alike)
}

impl Condition {
    fn of(expr: &Expr) -> Self {
        let is_call = |part: &Expr, prefix: &str| match part {
            Expr::ScalarFunction(call) => call.name().starts_with(prefix),
            Expr::HigherOrderFunction(call) => call.name().starts_with(prefix),
            _ => false,
        };
        let mut literals = BTreeSet::new();
        let _infallible = expr.apply(|part| {
            literals.extend(part.as_literal().map(ToString::to_string));
            Ok(TreeNodeRecursion::Continue)
        });
        Self {
            columns: expr.column_refs().iter().map(|column| column.name.clone()).collect(),
            literals,
            is_wrapped: has(expr, |part| is_call(part, "short_circuit")),
            is_held: is_call(expr, "short_circuit_held"),
            is_a_bound: matches!(expr, Expr::BinaryExpr(e) if e.right.as_literal().is_some()),
        }
    }

    /// Takes what the `items` of a projection read for the columns that they make.
    fn read_through(&mut self, items: &[Expr]) {
        let read = std::mem::take(&mut self.columns);
        for item in items.iter().filter(|item| read.contains(&item.qualified_name().1)) {
            let Self { columns, literals, is_wrapped, .. } = Self::of(item);
            self.columns.extend(columns);
            self.literals.extend(literals);
            self.is_wrapped |= is_wrapped;
        }
    }

    /// Each run of the optimizer numbers the columns that it adds anew, as in `__common_expr_7`.
    fn stable_columns(&self) -> BTreeSet<&str> {
        self.columns.iter().map(|name| if name.contains("__") { "__" } else { name }).collect()
    }

    /// Stock drops the looser of `12 / b > 2` and `12 / b > 3` once it has made a column of `12 / b`.
    fn is_a_bound_beside(&self, other: &Self) -> bool {
        self.is_a_bound && other.is_a_bound && self.stable_columns() == other.stable_columns()
    }

    fn stands_for(&self, other: &Self) -> bool {
        let added = BTreeSet::from(["__"]);
        match self.is_wrapped {
            // Stock has moved a part of it into a projection below the join.
            _ if other.stable_columns().contains("__") => {
                (&other.stable_columns() - &added).is_subset(&self.stable_columns())
            }
            true => other.stable_columns().is_subset(&self.stable_columns()),
            false => {
                self.stable_columns() == other.stable_columns() && self.literals == other.literals
            }
        }
    }
}

fn are_alike(ours: &[Condition], stock: &[Condition]) -> bool {
    stock.iter().all(|other| ours.iter().any(|own| own.stands_for(other)))
        && ours.iter().all(|own| {
            own.is_held
                || stock.iter().any(|other| own.stands_for(other) || own.is_a_bound_beside(other))
        })
}
