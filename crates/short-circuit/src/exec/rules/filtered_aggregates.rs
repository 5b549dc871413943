//! Runs an aggregate with many FILTERs in time that follows the rows that they pass.
//!
//! Without GROUP BY, DataFusion filters every column of its input for each FILTER, and each hoisted
//! condition is such a column: a thousand FILTERs make a million columns a batch. With GROUP BY,
//! each accumulator visits every row. So `f(x) FILTER (WHERE c)` runs as `filtered_f(x, c)`, which
//! shows `f` only the rows that pass.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, prep_null_mask_filter};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::expressions::{CaseExpr, Column, Literal};

use crate::classify::Classifier;
use crate::exec::operators::compiled::CompiledExec;

type Plan = Arc<dyn ExecutionPlan>;
type Call = Arc<AggregateFunctionExpr>;

/// With fewer, DataFusion's own way costs no more than the conditions do.
const MIN_FILTERS: usize = 8;

pub(crate) fn compile(
    plan: &Plan,
    aggregate: &AggregateExec,
    config: &ConfigOptions,
) -> Result<Option<Plan>> {
    use AggregateMode::*;
    if !matches!(aggregate.mode(), Partial | Single | SinglePartitioned)
        || aggregate.filter_expr().iter().flatten().count() < MIN_FILTERS
    {
        return Ok(None);
    }
    let (schema, is_grouped) =
        (aggregate.input().schema(), !aggregate.group_expr().is_true_no_grouping());
    let (mut calls, mut filters) = (Vec::new(), Vec::new());
    for (call, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
        let fits =
            call.order_bys().is_empty() && (!is_grouped || call.groups_accumulator_supported());
        let filtered =
            filter.as_ref().filter(|_| fits).map(|filter| filtered(call, filter, &schema, config));
        let filtered = filtered.transpose()?.flatten();
        filters.push(filter.clone().filter(|_| filtered.is_none()));
        calls.push(filtered.unwrap_or_else(|| Arc::clone(call)));
    }
    let (mode, groups, input) =
        (*aggregate.mode(), aggregate.group_expr().clone(), Arc::clone(aggregate.input()));
    let running =
        AggregateExec::try_new(mode, groups, calls, filters, input, aggregate.input_schema())?;
    let is_alike = running.schema() == plan.schema();
    Ok(is_alike.then(|| Arc::new(CompiledExec::unseen(Arc::clone(plan), Arc::new(running))) as _))
}

/// `call` with `condition` for its last argument, if it can do without its FILTER.
fn filtered(
    call: &Call,
    condition: &PhysicalExprRef,
    schema: &SchemaRef,
    config: &ConfigOptions,
) -> Result<Option<Call>> {
    let (mut constants, mut arguments) = (Vec::new(), Vec::new());
    for argument in call.expressions() {
        let constant = argument.downcast_ref::<Literal>().map(|literal| literal.value().clone());
        if constant.is_none() {
            arguments.push(match Classifier::of(config).physical(&argument, schema).is_trivial() {
                true => argument,
                // It must not run on the other rows, and the condition must not run twice.
                false if condition.is::<Column>() => Arc::new(CaseExpr::try_new(
                    None,
                    vec![(Arc::clone(condition), argument)],
                    None,
                )?),
                false => return Ok(None),
            });
        }
        constants.push(constant);
    }
    if condition.data_type(schema)? != DataType::Boolean {
        return Ok(None);
    }
    arguments.push(Arc::clone(condition));
    let signature = Signature::variadic_any(Volatility::Immutable);
    let function =
        Filtered { call: Arc::clone(call), constants: Constants(constants.into()), signature };
    let builder = AggregateExprBuilder::new(Arc::new(AggregateUDF::from(function)), arguments);
    Ok(Some(Arc::new(builder.schema(Arc::clone(schema)).alias(call.name()).build()?)))
}

/// For each argument of the call, its value if that is constant. As an argument of ours, the `1` of
/// `count(1)` would be written out for every row.
#[derive(Debug, Clone)]
struct Constants(Arc<[Option<ScalarValue>]>);

impl Constants {
    /// The call's own arguments on the rows that `mask` picks from `columns`.
    fn arguments(&self, columns: &[ArrayRef], mask: &BooleanArray) -> Result<Vec<ArrayRef>> {
        let (mut columns, count) = (columns.iter(), mask.true_count());
        let argument = |constant: &Option<ScalarValue>| match constant {
            Some(constant) => constant.to_array_of_size(count),
            None => columns
                .next()
                .map_or_else(|| internal_err!("an argument is missing"), |c| Ok(filter(c, mask)?)),
        };
        self.0.iter().map(argument).collect()
    }
}

/// The condition, with FALSE for NULL, and the columns before it.
fn split(values: &[ArrayRef]) -> Result<(BooleanArray, &[ArrayRef])> {
    match values.split_last().and_then(|(last, rest)| Some((last.as_boolean_opt()?, rest))) {
        Some((mask, columns)) if arrow::array::Array::nulls(mask).is_some() => {
            Ok((prep_null_mask_filter(mask), columns))
        }
        Some((mask, columns)) => Ok((mask.clone(), columns)),
        None => internal_err!("a filtered aggregate lacks its condition"),
    }
}

#[derive(Debug)]
struct Filtered {
    call: Call,
    constants: Constants,
    signature: Signature,
}

impl PartialEq for Filtered {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Eq for Filtered {}

impl Hash for Filtered {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.name().hash(state);
    }
}

impl AggregateUDFImpl for Filtered {
    fn name(&self) -> &str {
        "short_circuit_filtered"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.call.field().data_type().clone())
    }

    fn return_field(&self, _: &[FieldRef]) -> Result<FieldRef> {
        Ok(self.call.field())
    }

    fn is_nullable(&self) -> bool {
        self.call.is_nullable()
    }

    fn state_fields(&self, _: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.call.state_fields()
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Passing(self.call.create_accumulator()?, self.constants.clone())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        self.call.groups_accumulator_supported()
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Passing(self.call.create_groups_accumulator()?, self.constants.clone())))
    }
}

/// An accumulator that is shown only the rows that pass.
#[derive(Debug)]
struct Passing<A>(A, Constants);

impl Accumulator for Passing<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (mask, columns) = split(values)?;
        if mask.has_true() {
            self.0.update_batch(&self.1.arguments(columns, &mask)?)
        } else {
            Ok(())
        }
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.0.evaluate()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl GroupsAccumulator for Passing<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        let (mask, columns) = split(values)?;
        let groups: Vec<usize> = mask.values().set_indices().map(|row| groups[row]).collect();
        // Without a filter, an accumulator takes it that every group has had a row.
        let all = BooleanArray::new(BooleanBuffer::new_set(groups.len()), None);
        self.0.update_batch(&self.1.arguments(columns, &mask)?, &groups, Some(&all), total_groups)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        _: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (mask, columns) = split(values)?;
        let all = BooleanArray::new(BooleanBuffer::new_set(mask.len()), None);
        self.0.convert_to_state(&self.1.arguments(columns, &all)?, Some(&mask))
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        self.0.merge_batch(states, groups, total_groups)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.0.state(emit_to)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.0.evaluate(emit_to)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
