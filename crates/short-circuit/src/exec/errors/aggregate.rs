//! Aggregates. A group takes on the errors of its rows, through added aggregates:
//!
//! ```text
//! max(10 / x)    ->    max(v), first_error(e)      over    value(10 / x) AS v, error(10 / x) AS e
//! ```
//!
//! A marked row, or one whose key has failed, marks its group and puts all its values in doubt.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::optimizer::decorrelate::UN_MATCHED_ROW_INDICATOR;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, Literal};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, PhysicalSortExpr, split_conjunction};

use super::Pass;
use super::demand::{Demand, Use};
use super::picks::{self, picks_one_row};
use super::tracked::{Errors, Item, States, Tracked};
use crate::exec::columns::{column, error_name, named_columns};
use crate::exec::first_error;
use crate::rewrite::physical::contains;
use crate::rewrite::plan::COLUMN_PREFIX;

type Plan = Arc<dyn ExecutionPlan>;
type Call = Arc<AggregateFunctionExpr>;

/// What DataFusion calls the key that it makes of the argument of `count(DISTINCT x)`. Those groups are
/// its own device, and only the count depends on that key.
const DISTINCT_ARGUMENT: &str = "alias1";

impl Pass<'_> {
    pub(super) fn aggregate(
        self,
        plan: &Plan,
        aggregate: &AggregateExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        use AggregateMode::*;
        let (new, states) = match (aggregate.mode(), &demand.after_aggregate) {
            (Single | SinglePartitioned, _) => self.of_rows(plan, aggregate, demand)?,
            (Partial, Some(in_the_end)) => {
                let (new, states) = self.of_rows(plan, aggregate, in_the_end)?;
                let values = vec![Errors::new(); demand.columns.len()];
                return Ok(Tracked { values, states, ..Tracked::clean(new) });
            }
            (Final | FinalPartitioned, _) => self.of_states(plan, aggregate, demand)?,
            _ => return self.raising_below(plan),
        };
        let (groups, width) = (aggregate.group_expr(), demand.columns.len());
        let keys = (0..groups.expr().len()).filter(|&key| !is_constant_key(aggregate, key));
        let mut tracked =
            Tracked { unique: groups.is_single().then(|| keys.collect()), ..Tracked::clean(new) };
        tracked.values.truncate(width);
        if let Some(states) = states {
            let columns =
                |numbers: &Errors| numbers.iter().map(|number| width + number).collect::<Errors>();
            let (keys, calls) = tracked.values.split_at_mut(width - states.of_calls.len());
            keys.iter_mut().zip(&states.of_keys).for_each(|(key, own)| *key = columns(own));
            calls
                .iter_mut()
                .zip(&states.of_calls)
                .for_each(|(call, own)| *call = columns(&(own | &states.marks)));
            if !groups.is_true_no_grouping() {
                tracked.marks = columns(&states.marks);
            }
            if !states.twins.is_empty() {
                let (schema, first_call) = (tracked.plan.schema(), width - states.of_calls.len());
                let mut outputs = Vec::from_iter(named_columns(&schema));
                for &(call, twin) in &states.twins {
                    outputs[width + twin].0 =
                        picks::error_of(first_call + call, width + twin, &schema)?;
                }
                tracked.plan = self.compiled(outputs, tracked.plan, Some(&plan.schema()))?;
            }
        }
        Ok(tracked)
    }

    /// A final aggregate, which merges the states of a partial one. It gets the same added
    /// aggregates.
    fn of_states(
        self,
        plan: &Plan,
        aggregate: &AggregateExec,
        demand: &Demand,
    ) -> Result<(Plan, Option<Arc<States>>)> {
        let after_aggregate = Some(Box::new(demand.clone()));
        let below = Demand { after_aggregate, ..Demand::nothing(aggregate.input(), false) };
        let Tracked { plan: input, states, .. } = self.input(plan, 0, &below)?;
        let Some(States { added, input: schema, .. }) = states.as_deref() else {
            return Ok((replace_children_if_necessary(Arc::clone(plan), vec![input])?, None));
        };
        let calls = [aggregate.aggr_expr(), added].concat();
        let (groups, filters) = (aggregate.group_expr().clone(), vec![None; calls.len()]);
        let new = AggregateExec::try_new(
            *aggregate.mode(),
            groups,
            calls,
            filters,
            input,
            Arc::clone(schema),
        )?;
        Ok((Arc::new(new), states))
    }

    /// A join's dynamic filter that stands between a partial aggregate and its final one. It cannot
    /// judge a key that has failed, so it is dropped if it reads one that can. The join gives the
    /// same rows without it.
    pub(super) fn between_aggregates(
        self,
        plan: &Plan,
        filter: &FilterExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        let groups = self.input(plan, 0, demand)?;
        let of_keys = groups.states.as_ref().map_or(&[][..], |states| &states.of_keys);
        let can_fail = |key: &Column| of_keys.get(key.index()).is_some_and(|e| !e.is_empty());
        if collect_columns(filter.predicate()).iter().any(can_fail) {
            return Ok(groups);
        }
        let filter = FilterExecBuilder::from(filter).with_input(Arc::clone(&groups.plan));
        Ok(Tracked { plan: Arc::new(filter.build()?), ..groups })
    }

    /// An aggregate that reads rows. `demand` is that on its final results.
    fn of_rows(
        self,
        plan: &Plan,
        aggregate: &AggregateExec,
        demand: &Demand,
    ) -> Result<(Plan, Option<Arc<States>>)> {
        let groups = aggregate.group_expr();
        let uses = &demand.columns[demand.columns.len() - aggregate.aggr_expr().len()..];
        // Without GROUP BY there is one row whatever happens, and a mark goes to its values alone.
        let may_drop_rows = match groups.is_true_no_grouping() {
            true => uses.iter().all(|usage| !usage.is_certain),
            false => demand.may_drop_rows,
        };
        let mut below = Demand::nothing(aggregate.input(), may_drop_rows);
        let (mut operands, mut picked) = (Vec::new(), Vec::new());
        for ((key, name), usage) in groups.expr().iter().zip(&demand.columns) {
            let may_wait = may_drop_rows || (name == DISTINCT_ARGUMENT && !usage.is_certain);
            below.add(key, Use { is_certain: !may_wait, ..Use::TESTED });
            operands.push((Arc::clone(key), may_wait));
        }
        for ((call, filter), usage) in
            aggregate.aggr_expr().iter().zip(aggregate.filter_expr()).zip(uses)
        {
            let may_wait = !usage.is_certain || picks_one_row(call);
            picked.extend(picks_one_row(call).then_some(operands.len()));
            for operand in operands_of(call, filter) {
                let is_filtered =
                    filter.as_ref().is_some_and(|filter| !Arc::ptr_eq(filter, &operand));
                let is_key = call.order_bys().iter().any(|key| key.expr.eq(&operand));
                let is_certain = !may_wait && !is_filtered;
                below.add(&operand, Use { is_certain, is_key, ..Use::default() });
                operands.push((operand, may_wait));
            }
        }
        let input = self.input(plan, 0, &below)?;
        for position in picked {
            let (value, schema) = (&mut operands[position].0, input.plan.schema());
            if !input.errors_in(value).is_empty() || self.can_wait(value, &schema) {
                *value = picks::nullable(Arc::clone(value), &schema)?;
            }
        }
        let (input, mut operands) = self.with_operands(input, operands)?;
        if !input.has_error_columns() && input.values.len() == below.columns.len() {
            return Ok((replace_children_if_necessary(Arc::clone(plan), vec![input.plan])?, None));
        }

        let mut builder =
            Builder { input: &input, added: Vec::new(), filters: Vec::new(), twins: Vec::new() };
        let mut marks = builder.first_error(&input.marks, None)?;
        let (mut keys, mut of_keys) = (Vec::new(), Vec::new());
        for ((_, name), key) in groups.expr().iter().zip(operands.by_ref()) {
            let errors = builder.first_error(&input.errors_in(&key), None)?;
            marks.extend(errors.iter().filter(|_| name != DISTINCT_ARGUMENT));
            keys.push((key, name.clone()));
            of_keys.push(errors);
        }
        let (mut calls, mut filters, mut of_calls) = (Vec::new(), Vec::new(), Vec::new());
        for (call, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
            let arguments = Vec::from_iter(operands.by_ref().take(call.expressions().len()));
            let order = Vec::from_iter(operands.by_ref().take(call.order_bys().len()));
            let filter = filter.as_ref().and_then(|_| operands.next());
            let call = match call.expressions() == arguments
                && call.order_bys().iter().map(|key| &key.expr).eq(&order)
            {
                true => Arc::clone(call),
                false => with_operands(call, arguments, order, input.plan.schema())?,
            };
            of_calls.push(builder.errors_of(calls.len(), &call, filter.as_ref())?);
            calls.push(call);
            filters.push(filter);
        }
        let (nulls, sets) = (groups.null_expr().to_vec(), groups.groups().to_vec());
        let groups = PhysicalGroupBy::new(keys, nulls, sets, groups.has_grouping_set());
        let (Builder { added, filters: more, twins, .. }, schema) = (builder, input.plan.schema());
        let (calls, filters) = ([&calls[..], &added].concat(), [filters, more].concat());
        let new = AggregateExec::try_new(
            *aggregate.mode(),
            groups,
            calls,
            filters,
            input.plan,
            Arc::clone(&schema),
        )?;
        Ok((
            Arc::new(new),
            Some(Arc::new(States { added, input: schema, of_keys, of_calls, marks, twins })),
        ))
    }

    /// Makes a column of each operand that reads a failed value, or whose own errors may wait.
    fn with_operands(
        self,
        input: Tracked,
        operands: Vec<(PhysicalExprRef, bool)>,
    ) -> Result<(Tracked, std::vec::IntoIter<PhysicalExprRef>)> {
        let (schema, mut items) = (input.plan.schema(), input.items());
        let operands = operands.into_iter().map(|(expr, may_wait)| {
            if !(input.affects(&expr) || (may_wait && self.can_wait(&expr, &schema))) {
                return expr;
            }
            let is_same = |item: &Item| item.expr.eq(&expr) && !is_volatile(&expr);
            let position = items.iter().position(is_same).unwrap_or(items.len());
            if position == items.len() {
                items.push(Item {
                    expr,
                    name: format!("{COLUMN_PREFIX}_operand_{position}"),
                    may_wait: true,
                });
            }
            Arc::new(Column::new(&items[position].name, position)) as _
        });
        let operands = Vec::from_iter(operands).into_iter();
        match items.len() > input.values.len() {
            true => Ok((self.project(&input, items, None)?, operands)),
            false => Ok((input, operands)),
        }
    }
}

pub(super) fn is_only_dynamic(filter: &FilterExec) -> bool {
    let is_dynamic =
        |conjunct: &PhysicalExprRef| contains(conjunct, |e| e.is::<DynamicFilterPhysicalExpr>());
    filter.projection().is_none()
        && split_conjunction(filter.predicate()).into_iter().all(is_dynamic)
}

/// Adds the aggregates of errors.
struct Builder<'a> {
    input: &'a Tracked,
    added: Vec<Call>,
    filters: Vec<Option<PhysicalExprRef>>,
    twins: Vec<(usize, usize)>,
}

impl Builder<'_> {
    /// Adds the aggregates that collect the errors of `call`, which is at `number` among the
    /// operator's. Gives their positions.
    fn errors_of(
        &mut self,
        number: usize,
        call: &Call,
        filter: Option<&PhysicalExprRef>,
    ) -> Result<Errors> {
        let input = self.input;
        let mut errors =
            self.first_error(&filter.map(|f| input.errors_in(f)).unwrap_or_default(), None)?;
        let mut of_any_row: Errors =
            call.order_bys().iter().flat_map(|key| input.errors_in(&key.expr)).collect();
        let of_arguments: Errors =
            call.expressions().iter().flat_map(|e| input.errors_in(e)).collect();
        if !picks_one_row(call) {
            of_any_row.extend(of_arguments);
        } else if !of_arguments.is_empty() {
            let (twin, filter) = picks::twin(call, filter, &of_arguments, &input.plan.schema())?;
            let twin = self.add(twin, Some(&filter))?;
            self.twins.push((number, twin));
            errors.insert(twin);
        }
        Ok(&errors | &self.first_error(&of_any_row, filter)?)
    }

    fn first_error(&mut self, errors: &Errors, filter: Option<&PhysicalExprRef>) -> Result<Errors> {
        if errors.is_empty() {
            return Ok(Errors::new());
        }
        let columns = errors.iter().map(|&i| column(&self.input.plan.schema(), i)).collect();
        Ok([self.add(AggregateExprBuilder::new(first_error(), columns), filter)?].into())
    }

    fn add(
        &mut self,
        call: AggregateExprBuilder,
        filter: Option<&PhysicalExprRef>,
    ) -> Result<usize> {
        let number = self.added.len();
        self.added.push(Arc::new(
            call.schema(self.input.plan.schema()).alias(error_name(number)).build()?,
        ));
        self.filters.push(filter.cloned());
        Ok(number)
    }
}

/// `call` on other columns. Its own `with_new_expressions` would look for them in the old input.
fn with_operands(
    call: &Call,
    arguments: Vec<PhysicalExprRef>,
    keys: Vec<PhysicalExprRef>,
    input: SchemaRef,
) -> Result<Call> {
    let order = keys
        .into_iter()
        .zip(call.order_bys())
        .map(|(key, old)| PhysicalSortExpr::new(key, old.options));
    let builder = AggregateExprBuilder::new(Arc::new(call.fun().clone()), arguments)
        .order_by(order.collect())
        .with_distinct(call.is_distinct())
        .with_ignore_nulls(call.ignore_nulls())
        .with_reversed(call.is_reversed());
    Ok(Arc::new(builder.schema(input).alias(call.name()).build()?))
}

fn operands_of(call: &Call, filter: &Option<PhysicalExprRef>) -> Vec<PhysicalExprRef> {
    let keys = call.order_bys().iter().map(|key| Arc::clone(&key.expr));
    call.expressions().into_iter().chain(keys).chain(filter.clone()).collect()
}

fn is_constant_key(aggregate: &AggregateExec, key: usize) -> bool {
    let (expr, _) = &aggregate.group_expr().expr()[key];
    expr.is::<Literal>() || aggregate.group_expr().expr()[key].1 == UN_MATCHED_ROW_INDICATOR
}
