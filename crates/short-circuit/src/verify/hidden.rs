//! Finds the error columns that are dropped unread.
//!
//! Each `value(e)` and each `verdict(e)` stands for something that may have failed, and so is a *debt*,
//! which the `error(e)` beside it pays. A column owes what it was computed from, and a row what it was
//! filtered or joined by. Reading the error under `checked` pays that debt or, inside another `value`,
//! exchanges it for that one's. A debt that reaches the result, or loses its error column, is a fault.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::iter::repeat_n;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{HashMap, JoinSide, JoinType, Result};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateOutputMode,
};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CastExpr, Column};
use recursive::recursive;

use crate::eval::ShortCircuitExpr;
use crate::exec::join_parts::{JoinParts, is_inner_side, is_padded};
use crate::exec::parquet::file_scan;
use crate::exec::rules::projection::is_limit;
use crate::exec::{JudgeOptions, JudgedJoinExec, MaskedCallExec};
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::bodies;

type Plan = Arc<dyn ExecutionPlan>;

/// Debts, each known by the position in `Audit::debts` of its description.
type Debts = BTreeSet<usize>;

#[derive(Clone, Default)]
struct Account {
    owes: Debts,
    /// For an error column, the debts whose errors it has.
    pays: Debts,
}

#[derive(Clone, Default)]
struct Flow {
    columns: Vec<Account>,
    /// What the existence of a row owes.
    rows: Debts,
}

#[derive(Default)]
struct Audit {
    debts: Vec<String>,
}

pub(super) fn errors(plan: &Plan) -> Result<Vec<String>> {
    let mut audit = Audit::default();
    let unpaid = audit.flow(plan)?.all_owed();
    Ok(unpaid
        .into_iter()
        .map(|debt| format!("the error of {} is never read", audit.debts[debt]))
        .collect())
}

impl Flow {
    fn all_owed(&self) -> Debts {
        self.columns.iter().flat_map(|column| &column.owes).chain(&self.rows).copied().collect()
    }

    /// What a value of `expr` owes, less what it pays by reading errors.
    #[recursive]
    fn account(&self, expr: &PhysicalExprRef) -> Result<Account> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(self.columns.get(column.index()).cloned().unwrap_or_default());
        }
        if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
            return self.account(&compiled.written()?.into_plain());
        }
        let mut all = Account::default();
        for child in expr.children() {
            let Account { owes, pays } = self.account(child)?;
            all.owes.extend(owes);
            all.pays.extend(pays);
        }
        if Marker::of_physical(expr) == Some(Marker::Checked) {
            all.owes = &all.owes - &all.pays;
        }
        Ok(all)
    }

    fn picked(&self, columns: impl Iterator<Item = usize>) -> Self {
        Self {
            columns: columns.map(|i| self.columns[i].clone()).collect(),
            rows: self.rows.clone(),
        }
    }

    /// Applies a filter. One that is nothing but a check leaves no row with those errors.
    fn filter(&mut self, predicate: &PhysicalExprRef) -> Result<()> {
        let Account { owes, pays } = self.account(predicate)?;
        self.rows.extend(owes);
        if Marker::of_physical(predicate) == Some(Marker::Stay) {
            for debts in
                self.columns.iter_mut().map(|column| &mut column.owes).chain([&mut self.rows])
            {
                debts.retain(|debt| !pays.contains(debt));
            }
        }
        Ok(())
    }
}

/// The calls of `carriers` in `expr`, each as its argument.
fn caught_in(
    expr: &PhysicalExprRef,
    carriers: &[Carrier],
    found: &mut Vec<PhysicalExprRef>,
) -> Result<()> {
    if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
        return compiled.written()?.leaves().try_for_each(|leaf| caught_in(leaf, carriers, found));
    }
    match Carrier::of_physical(expr).filter(|carrier| carriers.contains(carrier)) {
        Some(_) => found.extend(bodies(expr)),
        None => {
            expr.children().into_iter().try_for_each(|child| caught_in(child, carriers, found))?
        }
    }
    Ok(())
}

impl Audit {
    fn new_debt(&mut self, description: impl Display) -> usize {
        self.debts.push(description.to_string());
        self.debts.len() - 1
    }

    /// The accounts of `exprs`, which one operator computes from `input`.
    fn compute(&mut self, exprs: &[PhysicalExprRef], input: &Flow) -> Result<Vec<Account>> {
        let (mut known, mut accounts) = (HashMap::new(), Vec::new());
        for expr in exprs {
            let (mut account, mut values, mut errors) =
                (input.account(expr)?, Vec::new(), Vec::new());
            caught_in(expr, &[Carrier::Value, Carrier::Verdict], &mut values)?;
            caught_in(expr, &[Carrier::Error], &mut errors)?;
            for (caught, debts) in [(values, &mut account.owes), (errors, &mut account.pays)] {
                for body in caught {
                    debts.insert(
                        *known
                            .entry(Arc::clone(&body))
                            .or_insert_with(|| self.new_debt(fmt_sql(body.as_ref()))),
                    );
                }
            }
            let is_errors = account.pays.iter().any(|debt| known.values().any(|new| new == debt));
            // An error column may stand for others. A value that has read some stands for none.
            if is_errors {
                account.owes.clear()
            } else if !expr.is::<Column>() && !expr.is::<CastExpr>() {
                account.pays.clear()
            }
            accounts.push(account);
        }
        Ok(accounts)
    }

    #[recursive]
    fn flow(&mut self, plan: &Plan) -> Result<Flow> {
        let inputs = plan
            .children()
            .into_iter()
            .map(|input| self.flow(input))
            .collect::<Result<Vec<_>>>()?;
        let (width, mut first) =
            (plan.schema().fields().len(), inputs.first().cloned().unwrap_or_default());
        let judged = plan.downcast_ref::<JudgedJoinExec>();
        if let Some(items) =
            file_scan(plan.as_ref()).and_then(|scan| scan.file_source().projection())
        {
            first.columns = self.compute(&Vec::from_iter(items.expr_iter()), &first)?;
        } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let items = Vec::from_iter(projection.expr().iter().map(|item| Arc::clone(&item.expr)));
            first.columns = self.compute(&items, &first)?;
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            first.filter(filter.predicate())?;
            first = first.picked(
                filter
                    .projection()
                    .as_ref()
                    .map_or_else(|| Vec::from_iter(0..width), |p| p.to_vec())
                    .into_iter(),
            );
        } else if let Some(calls) = plan.downcast_ref::<MaskedCallExec>() {
            let mut accounts = self.compute(&calls.exprs(), &first)?.into_iter();
            first
                .rows
                .extend(calls.predicate().and_then(|_| accounts.next()).unwrap_or_default().owes);
            first.columns.extend(accounts);
        } else if let Some(join) = JoinParts::of(judged.map_or(plan, |judged| &judged.join)) {
            return self.join(&join, judged.map(|judged| judged.options.as_ref()), &inputs);
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            return self.aggregate(aggregate, first);
        } else if plan.is::<UnionExec>()
            || plan.is::<InterleaveExec>()
            || plan.is::<RecursiveQueryExec>()
        {
            for input in &inputs[1..] {
                first.rows.extend(&input.rows);
                for (all, column) in first.columns.iter_mut().zip(&input.columns) {
                    all.owes.extend(&column.owes);
                    all.pays.extend(&column.pays);
                }
            }
        } else if let Some(unnest) = plan.downcast_ref::<UnnestExec>() {
            let lists = unnest.list_column_indices().iter();
            first
                .rows
                .extend(lists.flat_map(|list| &first.columns[list.index_in_input_schema].owes));
            // Other columns keep their names.
            let before = unnest.input().schema();
            let column =
                |field: &FieldRef| before.index_of(field.name()).map(|i| first.columns[i].clone());
            first.columns = plan
                .schema()
                .fields()
                .iter()
                .map(|field| column(field).unwrap_or_default())
                .collect();
        } else {
            // A sort or a window may depend on all that it reads, and a subquery is a result.
            let mut read = Debts::from_iter(inputs.iter().skip(1).flat_map(Flow::all_owed));
            if is_limit(plan) || width > first.columns.len() {
                plan.apply_expressions(&mut |expr| {
                    read.extend(first.account(expr)?.owes);
                    Ok(TreeNodeRecursion::Continue)
                })?;
            }
            first.rows.extend(read);
            first.columns.resize(width, Account::default());
        }
        Ok(first)
    }

    fn join(
        &mut self,
        join: &JoinParts,
        options: Option<&JudgeOptions>,
        inputs: &[Flow],
    ) -> Result<Flow> {
        let (kind, side_of) =
            (join.join_type, |source: &ColumnIndex| usize::from(source.side == JoinSide::Right));
        let mut condition = Debts::new();
        for (side, input) in inputs.iter().enumerate() {
            let mut owed =
                if is_inner_side(kind, side) { input.rows.clone() } else { Debts::new() };
            join.keys(side)
                .try_for_each(|key| input.account(key).map(|key| owed.extend(key.owes)))?;
            let judged = options.iter().flat_map(|options| options.sources[side].errors());
            condition.extend(
                &owed - &judged.flat_map(|errors| input.columns[errors].pays.clone()).collect(),
            );
        }
        if let Some(filter) = join.filter {
            let columns =
                filter.column_indices().iter().map(|s| inputs[side_of(s)].columns[s.index].clone());
            condition.extend(
                Flow { columns: columns.collect(), rows: Debts::new() }
                    .account(filter.expression())?
                    .owes,
            );
        }
        let own = options
            .filter(|options| options.gives_errors(join))
            .map(|_| self.new_debt(format_args!("the condition of a {kind} join")));
        let is_unique =
            |side: usize| options.is_some_and(|options| options.sources[side].is_unique);
        let mut flow = Flow { columns: Vec::new(), rows: condition };
        for source in options.map_or(join.output(), |options| options.output.clone()) {
            let side = side_of(&source);
            let mut column = inputs[side]
                .columns
                .get(source.index)
                .filter(|_| source.side != JoinSide::None)
                .cloned()
                .unwrap_or_default();
            if column.pays.is_empty() && (source.side == JoinSide::None || is_padded(kind, side)) {
                column.owes.extend(
                    own.iter()
                        .chain(inputs[side].rows.iter().filter(|_| source.side != JoinSide::None)),
                );
            }
            flow.columns.push(column);
        }
        // Whether a padded side can add a row is not told here, so only its values owe for it.
        for side in (0..2).filter(|&side| !is_inner_side(kind, side) && !is_padded(kind, side)) {
            flow.rows.extend(&inputs[side].rows);
        }
        let is_a_value = is_unique(0)
            || is_unique(1)
            || matches!(kind, JoinType::LeftMark | JoinType::RightMark);
        flow.rows.extend(own.filter(|_| !is_a_value));
        flow.columns
            .extend(options.map(|_| Account { owes: Debts::new(), pays: Debts::from_iter(own) }));
        Ok(flow)
    }

    fn aggregate(&mut self, aggregate: &AggregateExec, input: Flow) -> Result<Flow> {
        let (groups, is_of_states) =
            (aggregate.group_expr(), aggregate.mode().input_mode() == AggregateInputMode::Partial);
        let keys = groups.expr().iter().map(|(key, _)| input.account(key));
        let mut columns = keys.collect::<Result<Vec<_>>>()?;
        columns.resize(groups.num_group_exprs(), Account::default());
        let mut position = columns.len();
        for (call, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
            let states = call.state_fields()?.len();
            let mut account =
                if is_of_states { input.columns[position].clone() } else { Account::default() };
            let operands = call
                .expressions()
                .into_iter()
                .chain(call.order_bys().iter().map(|key| Arc::clone(&key.expr)));
            for operand in operands.chain(filter.clone()).filter(|_| !is_of_states) {
                let Account { owes, pays } = input.account(&operand)?;
                account.owes.extend(owes.into_iter().chain(input.rows.clone()));
                account.pays.extend(pays);
            }
            if !account.pays.is_empty() {
                account.owes.clear();
            }
            let gives_states = aggregate.mode().output_mode() == AggregateOutputMode::Partial;
            columns.extend(repeat_n(account, if gives_states { states } else { 1 }));
            position += states;
        }
        Ok(Flow {
            columns,
            rows: if groups.is_true_no_grouping() { Debts::new() } else { input.rows },
        })
    }
}
