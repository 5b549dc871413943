//! UNION ALL and recursive queries, whose inputs have to agree on their error columns.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::work_table::WorkTableExec;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::lit;

use super::Pass;
use super::demand::Demand;
use super::tracked::{Errors, Tracked, checked};
use crate::exec::columns::{column, error_field, error_name, extended};
use crate::functions::Carrier;
use crate::tree::Tree;

type Plan = Arc<dyn ExecutionPlan>;

/// A *layout*: for each column, whether any of the `inputs` has errors for it, and last whether any
/// has marks. Each `true` stands for one error column.
fn common_layout(inputs: &[&Tracked]) -> Vec<bool> {
    let has_errors =
        |i: usize| inputs.iter().any(|rows| !rows.values.get(i).unwrap_or(&rows.marks).is_empty());
    (0..=inputs[0].values.len()).map(has_errors).collect()
}

/// Tracks a `plan` that has the error columns of `layout`.
fn laid_out(plan: Plan, layout: &[bool]) -> Tracked {
    let mut positions = layout.len() - 1..;
    let errors = layout
        .iter()
        .map(|&has_one| has_one.then(|| positions.next()).flatten().into_iter().collect());
    let mut values: Vec<Errors> = errors.collect();
    Tracked { marks: values.pop().unwrap_or_default(), values, plan, unique: None, states: None }
}

impl Pass<'_> {
    pub(super) fn union(self, plan: &Plan, demand: &Demand) -> Result<Tracked> {
        let below = Demand { after_aggregate: None, ..demand.clone() };
        let inputs = (0..plan.children().len()).map(|position| self.input(plan, position, &below));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let layout = common_layout(&inputs.iter().collect::<Vec<_>>());
        let inputs =
            inputs.iter().map(|input| self.in_layout(input, &layout)).collect::<Result<_>>()?;
        Ok(laid_out(replace_children_if_necessary(Arc::clone(plan), inputs)?, &layout))
    }

    /// A marked row is raised at once, since it may be the one that should have ended the recursion.
    pub(super) fn recursion(
        self,
        plan: &Plan,
        query: &RecursiveQueryExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        let below = match query.is_distinct() {
            true => Demand::everything(plan),
            false => Demand { may_drop_rows: false, after_aggregate: None, ..demand.clone() },
        };
        let first = self.input(plan, 0, &below)?;
        let mut layout = common_layout(&[&first]);
        // A column may get errors from another one of the iteration before, so the layout is
        // widened until it no longer changes.
        let (first, next) = loop {
            let first = laid_out(self.in_layout(&first, &layout)?, &layout);
            let errors = first.plan.schema().fields()[first.values.len()..].to_vec();
            let table = Arc::new(EmptyExec::new(extended(&plan.schema(), &errors)));
            let table = Tracked { plan: table, ..first.clone() };
            let next = Pass { work_table: Some(&table), ..self }.input(plan, 1, &below)?;
            match common_layout(&[&first, &next]) {
                same if same == layout => {
                    break ((first.plan, table.plan.schema()), self.in_layout(&next, &layout)?);
                }
                wider => layout = wider,
            }
        };
        let (first, schema) = first;
        if !layout.contains(&true) {
            return Ok(Tracked::clean(replace_children_if_necessary(
                Arc::clone(plan),
                vec![first, next],
            )?));
        }
        let query =
            RecursiveQueryExec::try_new(query.name().to_owned(), schema, first, next, false)?;
        Ok(laid_out(Arc::new(query), &layout))
    }

    pub(super) fn work_table(self, plan: &Plan, reader: &WorkTableExec) -> Result<Tracked> {
        let Some(table) = self.work_table.filter(|table| table.has_error_columns()) else {
            return Ok(Tracked::clean(Arc::clone(plan)));
        };
        let schema = table.plan.schema();
        let read = plan
            .schema()
            .fields()
            .iter()
            .map(|field| schema.index_of(field.name()))
            .collect::<Result<Vec<_>, _>>()?;
        table.narrowed(&read, |read| {
            Ok(Arc::new(WorkTableExec::new(reader.name().to_owned(), schema, Some(read))?))
        })
    }

    /// `rows` with exactly the error columns of `layout`.
    fn in_layout(self, rows: &Tracked, layout: &[bool]) -> Result<Plan> {
        if !layout.contains(&true) {
            return Ok(Arc::clone(&rows.plan));
        }
        let schema = rows.plan.schema();
        let mut outputs =
            Vec::from_iter(rows.items().into_iter().map(|item| (item.expr, item.name)));
        for (errors, _) in
            rows.values.iter().chain([&rows.marks]).zip(layout).filter(|(_, has_one)| **has_one)
        {
            outputs.push((first_of(errors, &schema)?, error_name(outputs.len())));
        }
        let own = Arc::new(schema.project(&Vec::from_iter(0..rows.values.len()))?);
        self.compiled(outputs, Arc::clone(&rows.plan), Some(&own))
    }
}

/// Any number of error columns as one.
pub(super) fn first_of(errors: &Errors, schema: &Schema) -> Result<PhysicalExprRef> {
    match Vec::from_iter(errors)[..] {
        [&only] if *schema.field(only).data_type() == *error_field(only).data_type() => {
            Ok(column(schema, only))
        }
        _ => Carrier::Error.around(Tree::Leaf(checked(errors, lit(true), schema)?), schema),
    }
}
