//! Helpers for the columns that we add to physical operators.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExprRef, PhysicalSortExpr,
};

type Plan = Arc<dyn ExecutionPlan>;

const ERROR_PREFIX: &str = "__short_circuit_error_";
pub(crate) const VERDICT: &str = "__short_circuit_verdict";
pub(crate) const HANDED_VERDICT: &str = "__short_circuit_handed_passes";

pub(crate) fn column(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}

/// Each column of `schema` with its name, for a projection that keeps them all.
pub(crate) fn named_columns(schema: &Schema) -> impl Iterator<Item = (PhysicalExprRef, String)> {
    schema.fields().iter().enumerate().map(|(i, field)| (column(schema, i), field.name().clone()))
}

pub(crate) fn error_name(number: usize) -> String {
    format!("{ERROR_PREFIX}{number}")
}

pub(crate) fn error_field(number: usize) -> FieldRef {
    Arc::new(Field::new(error_name(number), crate::eval::column::data_type(), true))
}

pub(crate) fn is_error_column(field: &Field) -> bool {
    is_error_name(field.name())
}

pub(crate) fn is_error_name(name: &str) -> bool {
    name.starts_with(ERROR_PREFIX)
}

/// Whether the column of this `name` has a filter's condition, which a projection computes for it.
pub(crate) fn holds_a_verdict(name: &str) -> bool {
    name == VERDICT || name == HANDED_VERDICT
}

/// `schema` with the columns `added` after its own.
pub(crate) fn extended(schema: &Schema, added: &[FieldRef]) -> SchemaRef {
    Arc::new(Schema::new_with_metadata(
        [&schema.fields()[..], added].concat(),
        schema.metadata().clone(),
    ))
}

/// The same `properties` for an operator that has more columns after those.
pub(crate) fn with_schema(
    properties: &PlanProperties,
    schema: SchemaRef,
) -> Result<Arc<PlanProperties>> {
    let known =
        EquivalenceProperties::new(schema).extend(properties.equivalence_properties().clone())?;
    Ok(Arc::new(properties.clone().with_eq_properties(known)))
}

/// The columns of `plan` at `positions`.
pub(crate) fn picking(plan: Plan, positions: &[usize]) -> Result<Plan> {
    let schema = plan.schema();
    if positions.iter().copied().eq(0..schema.fields().len()) {
        return Ok(plan);
    }
    let items =
        positions.iter().map(|&i| ProjectionExpr::new(column(&schema, i), schema.field(i).name()));
    Ok(Arc::new(ProjectionExec::try_new(items, plan)?))
}

/// Whether DataFusion can tell as much of the order and the partitions of `new` as of `old`'s, whose
/// columns it begins with.
pub(crate) fn keeps_order_and_partitions(new: &PlanProperties, old: &PlanProperties) -> bool {
    let (known, was_known) = (new.equivalence_properties(), old.equivalence_properties());
    known.oeq_class() == was_known.oeq_class()
        && known.constants().len() >= was_known.constants().len()
        && (matches!(
            old.output_partitioning(),
            Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_)
        ) || new.output_partitioning().to_string() == old.output_partitioning().to_string())
}

/// The same for which of its columns are equal.
pub(crate) fn keeps_equalities(new: &PlanProperties, old: &PlanProperties) -> bool {
    let known = new.equivalence_properties().eq_group();
    old.equivalence_properties().eq_group().iter().all(|class| {
        class.iter().zip(class.iter().skip(1)).all(|(one, next)| known.exprs_equal(one, next))
    })
}

/// The order to sort the `input` of `plan` at `position` into again: the keys that `plan` insists on, and then the
/// rest of those that it has. DataFusion may word the first as other expressions, which are equal only on sound rows.
pub(crate) fn order_to_restore(plan: &Plan, position: usize, input: &Plan) -> Option<LexOrdering> {
    let own = input.output_ordering()?;
    let required = match plan.required_input_ordering().swap_remove(position) {
        Some(OrderingRequirements::Hard(choices)) if choices.len() == 1 => (choices[0].iter())
            .map(|key| Some(PhysicalSortExpr::new(Arc::clone(&key.expr), key.options?)))
            .collect::<Option<Vec<_>>>(),
        _ => None,
    };
    let required = required.unwrap_or_default();
    let covered = required.len();
    let rest = own.iter().enumerate().filter(|(i, key)| *i >= covered || key.expr.is::<Column>());
    LexOrdering::new(required.into_iter().chain(rest.map(|(_, key)| key.clone())))
}

pub(crate) fn batch_of(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    len: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(len));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
