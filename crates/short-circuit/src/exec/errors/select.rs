//! Projections and filters, where errors arise.
//!
//! An item that fails has its error beside it. A filter keeps a row that it cannot judge, and marks it.
//! Value and error are two outputs of one program, so the work is done once.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CastExpr, Column, binary, is_null, lit};
use datafusion_physical_expr::utils::collect_columns;

use super::aggregate::is_only_dynamic;
use super::demand::{Demand, Use};
use super::tracked::{Errors, Item, Tracked};
use super::union::first_of;
use super::{Pass, Stage};
use crate::compile::{Compiler, Root};
use crate::exec::MaskedCallExec;
use crate::exec::columns::{
    VERDICT, column, error_field, error_name, extended, is_error_column, named_columns, picking,
};
use crate::exec::parquet::stages::without_page_filters;
use crate::exec::rules::hand_over::{is_handed_over, kept_columns};
use crate::functions::Carrier;
use crate::rewrite::physical::{contains, is_async_call};
use crate::tree::{Context, Kind, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// More columns of marks than this are merged into one, or a chain of joins would carry one for each join.
const MAX_MARKS: usize = 3;

impl Pass<'_> {
    pub(super) fn projection(
        self,
        plan: &Plan,
        projection: &ProjectionExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        let mut below = Demand::nothing(projection.input(), demand.may_drop_rows);
        let items = projection.expr().iter().zip(&demand.columns).map(|(item, &usage)| {
            below.add(&item.expr, usage);
            Item {
                expr: Arc::clone(&item.expr),
                name: item.alias.clone(),
                may_wait: !usage.is_certain,
            }
        });
        let items: Vec<Item> = items.collect();
        let input = self.input(plan, 0, &below)?;
        let schema = input.plan.schema();
        let may_fail_later = |item: &Item| item.may_wait && self.can_wait(&item.expr, &schema);
        if input.has_error_columns() || items.iter().any(may_fail_later) {
            return self.project(&input, items, Some(&projection.schema()));
        }
        let unique = unique_among(&input, &items);
        let plan = replace_children_if_necessary(Arc::clone(plan), vec![input.plan])?;
        Ok(Tracked { unique, ..Tracked::clean(plan) })
    }

    /// Whether `expr` can fail, and can have its errors put into a column. A volatile one cannot:
    /// its value and its error would come from two different calls.
    pub(super) fn can_wait(self, expr: &PhysicalExprRef, schema: &Schema) -> bool {
        !expr.is::<Column>() && self.may_wait(&Tree::Leaf(Arc::clone(expr)), schema)
    }

    pub(super) fn may_wait(self, tree: &Tree<PhysicalExprRef>, schema: &Schema) -> bool {
        let compiler = Compiler::new(self.config, schema);
        let properties = compiler.properties(tree);
        // An async call fails for all its rows at once. With nothing else to wait for, the query ends there.
        let fails_by_rows = |node: &PhysicalExprRef| {
            !is_async_call(node) && compiler.classifier().physical_node(node, schema).can_fail
        };
        properties.can_fail
            && !properties.is_volatile()
            && (!properties.is_paid || tree.leaves().any(|leaf| contains(leaf, fails_by_rows)))
    }

    /// A projection of `input` to `items`, with the metadata of `like`.
    pub(super) fn project(
        self,
        input: &Tracked,
        items: Vec<Item>,
        like: Option<&SchemaRef>,
    ) -> Result<Tracked> {
        let (schema, unique) = (input.plan.schema(), unique_among(input, &items));
        let (mut outputs, mut values, mut caught) = (Vec::new(), Vec::new(), Vec::new());
        for Item { expr, name, may_wait } in items {
            let (mut value, mut errors) = (Arc::clone(&expr), Errors::new());
            if let Some(column) = expr.downcast_ref::<Column>() {
                errors = input.values[column.index()].clone();
            } else {
                let tree = input.reading(&expr, Context::Value)?;
                if may_wait && self.may_wait(&tree, &schema) {
                    errors.insert(schema.fields().len() + caught.len());
                    caught.push(Carrier::Error.around(tree.clone(), &schema)?);
                    value = Carrier::Value.around(tree, &schema)?;
                } else if input.affects(&expr) {
                    value = as_expression(tree, &schema)?;
                }
            }
            outputs.push((value, name));
            values.push(errors);
        }
        let mut tracked = Tracked { values, unique, ..input.clone() };
        if tracked.marks.len() > MAX_MARKS {
            tracked.marks = [schema.fields().len() + caught.len()].into();
            caught.push(first_of(&input.marks, &schema)?);
        }
        let errors = Vec::from_iter(tracked.all_errors());
        for &source in &errors {
            let value =
                source.checked_sub(schema.fields().len()).map(|new| Arc::clone(&caught[new]));
            outputs.push((
                value.unwrap_or_else(|| column(&schema, source)),
                error_name(outputs.len()),
            ));
        }
        Ok(tracked.renumbered(self.compiled(outputs, Arc::clone(&input.plan), like)?, &errors))
    }

    /// A projection whose `outputs` are one program. The first have the metadata of `like`.
    pub(super) fn compiled(
        self,
        mut outputs: Vec<(PhysicalExprRef, String)>,
        input: Plan,
        like: Option<&SchemaRef>,
    ) -> Result<Plan> {
        let schema = input.schema();
        for (expr, name) in &mut outputs {
            if self.stage == Stage::First
                && is_dictionary_of_errors(&Field::new(&*name, expr.data_type(&schema)?, true))
            {
                *expr = Arc::new(CastExpr::new(Arc::clone(expr), DataType::Utf8, None));
            }
        }
        let exprs = Vec::from_iter(outputs.iter().map(|(expr, _)| expr));
        let exprs = Compiler::new(self.config, &schema).compile_all(&exprs, Context::Value)?;
        let items =
            exprs.into_iter().zip(outputs).map(|(expr, (_, name))| ProjectionExpr::new(expr, name));
        let projection = ProjectionExec::try_new(items, Arc::clone(&input))?;
        let Some(like) = like else { return Ok(Arc::new(projection)) };
        let like = extended(like, &projection.schema().fields()[like.fields().len()..]);
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(
            projection.expr().to_vec(),
            input,
            &like,
        )?))
    }

    /// `rows` with plain strings for their errors, if they may go to another process. Arrow Flight
    /// would make that of a dictionary, whatever the plan says.
    pub(super) fn fit_to_travel(self, rows: Tracked) -> Result<Tracked> {
        let schema = rows.plan.schema();
        if self.stage == Stage::Last || !schema.fields().iter().any(|f| is_dictionary_of_errors(f))
        {
            return Ok(rows);
        }
        let columns = named_columns(&schema).collect();
        let own = Arc::new(schema.project(&Vec::from_iter(0..rows.values.len()))?);
        Ok(Tracked { plan: self.compiled(columns, Arc::clone(&rows.plan), Some(&own))?, ..rows })
    }

    pub(super) fn filter(
        self,
        plan: &Plan,
        filter: &FilterExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        if demand.after_aggregate.is_some() && is_only_dynamic(filter) {
            return self.between_aggregates(plan, filter, demand);
        }
        let (kept, mut below) = (kept_columns(filter), Demand::nothing(filter.input(), true));
        below.add(filter.predicate(), Use::TESTED);
        kept.iter().zip(&demand.columns).for_each(|(&i, &usage)| below.add_column(i, usage));
        // What a filter hands over is computed only for the rows that it passes.
        for (i, _) in
            filter.input().schema().fields().iter().enumerate().filter(|(_, f)| is_handed_over(f))
        {
            let usage = kept.iter().position(|&kept| kept == i).map(|i| demand.columns[i]);
            below.columns[i].is_certain =
                usage.map_or(!demand.may_drop_rows, |usage| usage.is_certain);
        }
        let mut input = self.input(plan, 0, &below)?;
        let (mut predicate, schema) = (Arc::clone(filter.predicate()), input.plan.schema());
        let may_wait = demand.may_drop_rows && self.can_wait(&predicate, &schema);
        if !may_wait && !input.has_error_columns() {
            return input.narrowed(&kept, |_| {
                replace_children_if_necessary(Arc::clone(plan), vec![Arc::clone(&input.plan)])
            });
        }
        let tree = input.reading(&without_page_filters(&predicate), Context::Truth)?;
        if demand.may_drop_rows && self.may_wait(&tree, &schema) {
            let [verdict, error] = verdict_and_error(tree, &schema)?;
            let width = schema.fields().len();
            let added = [(verdict, VERDICT.to_owned()), (error, error_name(width + 1))];
            let outputs = named_columns(&schema).chain(added).collect();
            input.plan = self.compiled(outputs, input.plan, Some(&schema))?;
            input.marks.insert(width + 1);
            // Arrow compares booleans a bit at a time, so IS NOT FALSE would take as long as a cheap condition.
            let schema = input.plan.schema();
            let verdict = column(&schema, width);
            predicate = binary(is_null(Arc::clone(&verdict))?, Operator::Or, verdict, &schema)?;
        } else if input.affects(&predicate) || !input.errors_in(&predicate).is_empty() {
            predicate = as_expression(tree, &schema)?;
        }
        input.narrowed(&kept, |kept| {
            let filter = FilterExecBuilder::from(filter).with_input(Arc::clone(&input.plan));
            let filter = filter.with_predicate(predicate).apply_projection(None)?;
            Ok(Arc::new(filter.apply_projection(Some(kept))?.build()?))
        })
    }

    /// `tree` in a form that a carrier can hold. DataFusion refuses an async call in a lambda, but
    /// does not see one within a compiled expression.
    fn fit_for_a_lambda(
        self,
        tree: Tree<PhysicalExprRef>,
        context: Context,
        schema: &Schema,
    ) -> Result<Tree<PhysicalExprRef>> {
        if !tree.leaves().any(|leaf| contains(leaf, is_async_call)) {
            return Ok(tree);
        }
        let mut outputs =
            Compiler::new(self.config, schema).program(vec![Root { tree, context }])?;
        Ok(Tree::Leaf(Arc::new(outputs.swap_remove(0))))
    }

    /// A [`MaskedCallExec`] is treated as a filter followed by a projection that keeps its input's
    /// columns.
    pub(super) fn calls(
        self,
        plan: &Plan,
        calls: &MaskedCallExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        let may_drop_rows = demand.may_drop_rows || calls.predicate().is_some();
        let mut below = Demand::nothing(plan.children()[0], may_drop_rows);
        let width = below.columns.len();
        (0..width).for_each(|i| below.add_column(i, demand.columns[i]));
        calls.exprs().iter().for_each(|expr| below.add(expr, Use::TESTED));
        let mut input = self.input(plan, 0, &below)?;
        let schema = input.plan.schema();
        let mut trees = calls.exprs().into_iter();
        let predicate = calls.predicate().and_then(|_| trees.next());
        let mut predicate = predicate.map(|p| input.reading(&p, Context::Truth)).transpose()?;
        let columns = trees.map(|value| input.reading(&value, Context::Value));
        let fields = calls.added.iter().map(|field| Field::clone(field));
        let mut columns: Vec<_> =
            columns.collect::<Result<Vec<_>>>()?.into_iter().zip(fields).collect();

        let (first_error, mut errors) = (schema.fields().len() + columns.len(), Vec::new());
        let mut add_error = |error: PhysicalExprRef| {
            let position = first_error + errors.len();
            errors.push((Tree::Leaf(error), Field::clone(&error_field(position))));
            position
        };
        if let Some(tree) = predicate.take_if(|p| demand.may_drop_rows && self.may_wait(p, &schema))
        {
            let tree = self.fit_for_a_lambda(tree, Context::Truth, &schema)?;
            let [verdict, error] = verdict_and_error(tree, &schema)?;
            input.marks.insert(add_error(error));
            // This verdict is no column, so the filter's `IS NULL OR` would write its paid calls twice.
            let is_not_false = binary(verdict, Operator::IsDistinctFrom, lit(false), &schema)?;
            predicate = Some(Tree::Leaf(is_not_false));
        }
        input.values.resize(schema.fields().len(), Errors::new());
        for ((tree, _), usage) in columns.iter_mut().zip(&demand.columns[width..]) {
            let mut own = Errors::new();
            if !usage.is_certain && self.may_wait(tree, &schema) {
                let value = self.fit_for_a_lambda(tree.clone(), Context::Value, &schema)?;
                own.insert(add_error(Carrier::Error.around(value.clone(), &schema)?));
                *tree = Tree::Leaf(Carrier::Value.around(value, &schema)?);
            }
            input.values.push(own);
        }
        let kept = Vec::from_iter((0..width).chain(schema.fields().len()..first_error));
        input.narrowed(&kept, |kept| {
            let rows = Arc::clone(&input.plan);
            if schema.fields().len() == width && errors.is_empty() {
                return replace_children_if_necessary(Arc::clone(plan), vec![rows]);
            }
            let new =
                MaskedCallExec::try_new(rows, predicate, [columns, errors].concat(), self.config)?;
            picking(Arc::new(new.limited_to(calls.fetch())), &kept)
        })
    }
}

fn is_dictionary_of_errors(field: &Field) -> bool {
    is_error_column(field) && matches!(field.data_type(), DataType::Dictionary(..))
}

/// The two columns by which a filter defers its errors: what `condition` says of each row, and
/// where it fails.
fn verdict_and_error(
    condition: Tree<PhysicalExprRef>,
    schema: &Schema,
) -> Result<[PhysicalExprRef; 2]> {
    let condition = Tree::Junction(Kind::Where, condition.into_conjuncts());
    Ok([
        Carrier::Verdict.around(condition.clone(), schema)?,
        Carrier::Error.around(condition, schema)?,
    ])
}

/// `tree` as one expression, which keeps its order and where a NULL decides it.
pub(super) fn as_expression(
    tree: Tree<PhysicalExprRef>,
    schema: &Schema,
) -> Result<PhysicalExprRef> {
    match tree {
        Tree::Leaf(leaf) => Ok(leaf),
        tree => Carrier::Junction.around(tree, schema),
    }
}

/// The items that stand for the unique columns of `input`. A cast of one counts, since DataFusion takes
/// it for unique when it makes a join of a scalar subquery.
fn unique_among(input: &Tracked, items: &[Item]) -> Option<Vec<usize>> {
    let stands_for = |item: &Item, &unique: &usize| {
        let columns = collect_columns(&item.expr);
        columns.len() == 1 && columns.iter().all(|column| column.index() == unique)
    };
    input
        .unique
        .as_ref()?
        .iter()
        .map(|unique| items.iter().rposition(|item| stands_for(item, unique)))
        .collect()
}
