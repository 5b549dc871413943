//! Operators that pass rows on: those that only move them, windows and UNNEST.

use std::iter::{once, repeat_n};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::partial_sort::PartialSortExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_physical_expr::expressions::{CaseExpr, Column, is_not_null, lit};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};

use super::Pass;
use super::demand::{Demand, Use};
use super::tracked::{Errors, Tracked};
use crate::exec::OutcomeExec;
use crate::exec::columns::{column, extended, named_columns, picking};
use crate::exec::rules::projection::is_limit;
use crate::rewrite::physical::has_lambda_variables;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether each row that leaves `plan` is one of its first input.
pub(super) fn only_moves_rows(plan: &Plan) -> bool {
    sorts(plan)
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<BufferExec>()
        || plan.is::<ScalarSubqueryExec>()
}

fn sorts(plan: &Plan) -> bool {
    plan.is::<SortExec>() || plan.is::<SortPreservingMergeExec>() || plan.is::<PartialSortExec>()
}

/// The sort `plan` by the columns that were asked for. DataFusion may have put an equal expression in the place
/// of one, such as `12 / a` for `b` above a filter `12 / a = b`. On a failed row the two are not equal.
fn sorting_by_columns(plan: &Plan, demand: &Demand) -> Option<Plan> {
    let (input, written) = (plan.children().first().copied()?, keys_of(plan)?);
    let classes = input.equivalence_properties().eq_group();
    let keys = written.iter().map(|key| {
        let equal = classes.get_equivalence_class(&key.expr).into_iter().flat_map(|c| c.iter());
        let columns = once(&key.expr).chain(equal).filter_map(|expr| expr.downcast_ref::<Column>());
        let asked_for = columns.min_by_key(|column| !demand.columns[column.index()].is_key);
        let expr = asked_for.map_or_else(|| Arc::clone(&key.expr), |c| Arc::new(c.clone()));
        PhysicalSortExpr::new(expr, key.options)
    });
    let keys = LexOrdering::new(keys).filter(|keys| keys != written)?;
    Some(match plan.downcast_ref::<SortExec>() {
        Some(sort) => Arc::new(
            SortExec::new(keys, Arc::clone(input))
                .with_preserve_partitioning(sort.preserve_partitioning()),
        ),
        None => Arc::new(SortPreservingMergeExec::new(keys, Arc::clone(input))),
    })
}

/// The keys of a sort or a merge that has no limit. One with a limit gets no marked rows.
fn keys_of(plan: &Plan) -> Option<&LexOrdering> {
    let keys = plan.downcast_ref().map(SortExec::expr);
    keys.or_else(|| plan.downcast_ref().map(SortPreservingMergeExec::expr))
        .filter(|_| !is_limit(plan))
}

fn expressions(plan: &Plan) -> Result<Vec<PhysicalExprRef>> {
    let mut exprs = Vec::new();
    plan.apply_expressions(&mut |expr| {
        exprs.push(Arc::clone(expr));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(exprs)
}

impl Pass<'_> {
    /// A row whose sort key has failed has no place in the order, so it is marked. That is left out
    /// where the sort serves a merge join or an aggregate, which judges the key itself.
    pub(super) fn moving_rows(self, plan: &Plan, demand: &Demand) -> Result<Tracked> {
        let plan = &sorting_by_columns(plan, demand).unwrap_or_else(|| Arc::clone(plan));
        let (exprs, mut below) = (expressions(plan)?, demand.clone());
        if exprs.iter().any(has_lambda_variables) {
            return self.raising_below(plan);
        }
        let keys =
            exprs.iter().filter(|_| sorts(plan)).flat_map(collect_columns).map(|c| c.index());
        let keys: Vec<usize> =
            keys.filter(|&i| is_limit(plan) || !demand.columns[i].is_key).collect();
        keys.iter().for_each(|&key| below.add_column(key, Use::CERTAIN));
        let mut rows = self.input(plan, 0, &below)?;
        let mut inputs = vec![Arc::clone(&rows.plan)];
        for subquery in &plan.children()[1..] {
            let subquery = self.carry(subquery, &Demand::everything(subquery))?.plan;
            inputs.push(OutcomeExec::around(subquery));
        }
        rows.marks.extend(keys.iter().flat_map(|&key| &rows.values[key]));
        Ok(Tracked { plan: replace_children_if_necessary(Arc::clone(plan), inputs)?, ..rows })
    }

    /// One row has a say in the values of others, so marks are raised, and so are the errors of what the
    /// window reads. Those of the other columns pass.
    pub(super) fn window(self, plan: &Plan, demand: &Demand) -> Result<Tracked> {
        let calls = match plan.downcast_ref::<WindowAggExec>() {
            Some(window) => window.window_expr(),
            None => plan.downcast_ref().map_or(&[][..], BoundedWindowAggExec::window_expr),
        };
        let (mut exprs, mut below) =
            (expressions(plan)?, Demand::nothing(plan.children()[0], false));
        let Some(filters) = filters_of(calls, &plan.children()[0].schema()) else {
            return self.raising_below(plan);
        };
        exprs.extend(filters);
        if exprs.iter().any(has_lambda_variables) {
            return self.raising_below(plan);
        }
        let width = below.columns.len();
        (0..width).for_each(|i| below.add_column(i, demand.columns[i]));
        exprs
            .iter()
            .flat_map(collect_columns)
            .for_each(|c| below.add_column(c.index(), Use::CERTAIN));
        let mut rows = self.input(plan, 0, &below)?;
        let results = rows.values.len().max(rows.plan.schema().fields().len());
        let window = replace_children_if_necessary(Arc::clone(plan), vec![Arc::clone(&rows.plan)])?;
        rows.values.resize(results + calls.len(), Errors::new());
        let kept = Vec::from_iter((0..width).chain(results..rows.values.len()));
        rows.narrowed(&kept, |kept| picking(window, &kept))
    }

    /// An empty list drops its row. A list that has failed might have had any elements, so it gets one
    /// that has failed too, and its row is marked.
    pub(super) fn unnest(
        self,
        plan: &Plan,
        unnest: &UnnestExec,
        demand: &Demand,
    ) -> Result<Tracked> {
        let (schema, lists) = (unnest.input().schema(), unnest.list_column_indices());
        let outputs_of = |(i, field): (usize, &FieldRef)| match field.data_type() {
            DataType::Struct(fields) if unnest.struct_column_indices().contains(&i) => fields.len(),
            _ => lists.iter().filter(|list| list.index_in_input_schema == i).count().max(1),
        };
        let sources = schema.fields().iter().enumerate().flat_map(|c| repeat_n(c.0, outputs_of(c)));
        let sources: Vec<usize> = sources.collect();
        if sources.len() != demand.columns.len() {
            return self.raising_below(plan);
        }
        let mut below = Demand::nothing(unnest.input(), true);
        sources.iter().zip(&demand.columns).for_each(|(&i, &usage)| below.add_column(i, usage));
        lists.iter().for_each(|list| below.add_column(list.index_in_input_schema, Use::TESTED));
        let mut rows = self.input(plan, 0, &below)?;
        if !rows.has_error_columns() {
            return Ok(Tracked::clean(replace_children_if_necessary(
                Arc::clone(plan),
                vec![rows.plan],
            )?));
        }
        let wide = rows.plan.schema();
        let mut outputs = Vec::from_iter(named_columns(&wide));
        for &ListUnnest { index_in_input_schema: list, depth } in lists {
            for &errors in &rows.values[list] {
                let stand_in = lit(one_null_element(wide.field(list).data_type(), depth)?);
                let branch = (is_not_null(column(&wide, errors))?, stand_in);
                outputs[list].0 = Arc::new(CaseExpr::try_new(
                    None,
                    vec![branch],
                    Some(Arc::clone(&outputs[list].0)),
                )?);
                rows.marks.insert(errors);
            }
        }
        let is_unchanged = outputs.iter().all(|(expr, _)| expr.is::<Column>());
        let input = if is_unchanged {
            Arc::clone(&rows.plan)
        } else {
            self.compiled(outputs, Arc::clone(&rows.plan), Some(&wide))?
        };
        let schema = extended(&plan.schema(), &wide.fields()[rows.values.len()..]);
        let (lists, structs) = (lists.to_vec(), unnest.struct_column_indices().to_vec());
        let new = UnnestExec::new(input, lists, structs, schema, unnest.options().clone())?;
        let errors = Vec::from_iter(rows.values.len()..wide.fields().len());
        let values = sources.iter().map(|&source| rows.values[source].clone()).collect();
        Ok(Tracked { values, unique: None, ..rows }.renumbered(Arc::new(new), &errors))
    }
}

/// The FILTERs of a window's `calls`, if all are columns. A call shows its FILTER only in its debug text.
fn filters_of(calls: &[Arc<dyn WindowExpr>], input: &Schema) -> Option<Vec<PhysicalExprRef>> {
    let texts = calls.iter().map(|call| format!("{call:?}"));
    let filter_in = |text: String| {
        let mut columns = (0..input.fields().len()).map(|i| column(input, i));
        columns.find(|column| text.contains(&format!("filter: Some({column:?})")))
    };
    texts.filter(|text| text.contains("filter: Some(")).map(filter_in).collect()
}

/// A list that gives one row when it is unnested to `depth`.
fn one_null_element(list: &DataType, depth: usize) -> Result<ScalarValue> {
    let (item, len) = match list {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => (item, 1),
        DataType::FixedSizeList(item, len) => (item, *len as usize),
        _ => return ScalarValue::try_new_null(list),
    };
    let element = match (depth, item.is_nullable()) {
        (2.., _) => one_null_element(item.data_type(), depth - 1)?,
        (_, true) => ScalarValue::try_new_null(item.data_type())?,
        (_, false) => ScalarValue::new_default(item.data_type())?,
    };
    ScalarValue::List(ScalarValue::new_list_nullable(&vec![element; len], item.data_type()))
        .cast_to(list)
}
