//! An operator, and which of its error columns belong to what.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::aggregate::AggregateFunctionExpr;
use datafusion_physical_expr::expressions::{Column, lit};
use datafusion_physical_expr::utils::collect_columns;

use super::demand::Demand;
use crate::compile::Root;
use crate::exec::columns::{column, named_columns, picking};
use crate::functions::Marker;
use crate::rewrite::physical::{has_lambda_variables, is_try, shift_lambda_variables};
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// Some error columns, by position. The error of a row is the first that any of them has.
pub(super) type Errors = BTreeSet<usize>;

#[derive(Debug, Clone)]
pub(super) struct Tracked {
    /// The rewritten operator. It has the columns of the original, followed by the error columns.
    pub plan: Plan,
    /// The errors of each of its own columns.
    pub values: Vec<Errors>,
    /// The error columns that put a whole row *in doubt*: it may or may not exist.
    pub marks: Errors,
    /// Columns in which no two rows are alike, if some are known.
    pub unique: Option<Vec<usize>>,
    /// Between a partial aggregate and its final one, the aggregates that were added for errors.
    pub states: Option<Arc<States>>,
}

/// A column of a new projection.
pub(super) struct Item {
    pub expr: PhysicalExprRef,
    pub name: String,
    /// Whether its errors should go into a column, and not be raised.
    pub may_wait: bool,
}

impl Tracked {
    pub(super) fn clean(plan: Plan) -> Self {
        let values = vec![Errors::new(); plan.schema().fields().len()];
        Self { plan, values, marks: Errors::new(), unique: None, states: None }
    }

    pub(super) fn has_error_columns(&self) -> bool {
        self.plan.schema().fields().len() > self.values.len()
    }

    /// The errors of all that `expr` reads.
    pub(super) fn errors_in(&self, expr: &PhysicalExprRef) -> Errors {
        if !self.has_error_columns() {
            return Errors::new();
        }
        collect_columns(expr).iter().flat_map(|c| &self.values[c.index()]).copied().collect()
    }

    /// The error columns that are in use, ascending.
    pub(super) fn all_errors(&self) -> Errors {
        self.values.iter().flatten().chain(&self.marks).copied().collect()
    }

    /// Each of its own columns, unchanged.
    pub(super) fn items(&self) -> Vec<Item> {
        let schema = self.plan.schema();
        let own = named_columns(&schema).take(self.values.len());
        own.map(|(expr, name)| Item { expr, name, may_wait: true }).collect()
    }

    /// The same rows with only the columns `kept`, and the errors of those. `build` is given the
    /// positions of all these, and makes the operator.
    pub(super) fn narrowed(
        &self,
        kept: &[usize],
        build: impl FnOnce(Vec<usize>) -> Result<Plan>,
    ) -> Result<Self> {
        let values = kept.iter().map(|&i| self.values[i].clone()).collect();
        let unique = self.unique.as_ref().and_then(|unique| {
            unique.iter().map(|column| kept.iter().position(|kept| kept == column)).collect()
        });
        let narrow = Self { values, unique, ..self.clone() };
        let errors = Vec::from_iter(narrow.all_errors());
        Ok(narrow.renumbered(build([kept, &errors].concat())?, &errors))
    }

    /// The same rows from a `plan` that has kept only the error columns at `errors`, which ascend.
    pub(super) fn renumbered(self, plan: Plan, errors: &[usize]) -> Self {
        let width = self.values.len();
        let moved =
            |old: &Errors| old.iter().map(|e| width + errors.partition_point(|i| i < e)).collect();
        Self {
            plan,
            values: self.values.iter().map(moved).collect(),
            marks: moved(&self.marks),
            ..self
        }
    }

    /// Raises the errors that `demand` has no use for, and drops their columns.
    pub(super) fn raising_all_but(
        mut self,
        demand: &Demand,
        config: &ConfigOptions,
    ) -> Result<Self> {
        if !self.has_error_columns() || self.states.is_some() {
            return Ok(self);
        }
        let certain = self.values.iter().zip(&demand.columns).filter(|(_, usage)| usage.is_certain);
        let mut raised: Errors = certain.flat_map(|(errors, _)| errors).copied().collect();
        raised.extend(self.marks.iter().filter(|_| !demand.may_drop_rows));
        for errors in self.values.iter_mut().chain([&mut self.marks]) {
            errors.retain(|column| !raised.contains(column));
        }
        let (schema, own) = (self.plan.schema(), Vec::from_iter(0..self.values.len()));
        self.narrowed(&own, |kept| match raised.is_empty() {
            true => picking(Arc::clone(&self.plan), &kept),
            // The check is a filter that passes every row or raises. Unlike a projection, that
            // keeps all that DataFusion knows of the order and the partitions.
            false => {
                let check =
                    Marker::Stay.physical(vec![checked(&raised, lit(true), &schema)?], &schema)?;
                let filter = FilterExecBuilder::new(check, Arc::clone(&self.plan))
                    .with_batch_size(config.execution.batch_size.into())
                    .with_default_selectivity(100)
                    .apply_projection(Some(kept))?;
                Ok(Arc::new(filter.build()?))
            }
        })
    }

    /// `expr` as a tree that fails on a row where it reads a failed value.
    pub(super) fn reading(
        &self,
        expr: &PhysicalExprRef,
        context: Context,
    ) -> Result<Tree<PhysicalExprRef>> {
        let schema = self.plan.schema();
        let errors_of = |column: &Column| self.values[column.index()].clone();
        with_checks(expr, context, &errors_of, self.values.len(), &schema)
    }

    /// Whether [`Self::reading`] would change `expr`.
    pub(super) fn affects(&self, expr: &PhysicalExprRef) -> bool {
        self.has_error_columns()
            && !expr.is::<Column>()
            && (!self.errors_in(expr).is_empty() || has_lambda_variables(expr))
    }
}

/// `expr`, written for the first `width` columns of `schema`, with a check on each that has errors.
pub(super) fn with_checks(
    expr: &PhysicalExprRef,
    context: Context,
    errors_of: &dyn Fn(&Column) -> Errors,
    width: usize,
    schema: &Schema,
) -> Result<Tree<PhysicalExprRef>> {
    let (tree, added) = (Root::of(expr, context)?.tree, schema.fields().len() - width);
    if added == 0 {
        return Ok(tree);
    }
    let check = |node: PhysicalExprRef| {
        if !is_try(&node) && !node.is::<Column>() {
            return Ok(Transformed::no(node));
        }
        let errors = collect_columns(&node).iter().flat_map(errors_of).collect();
        Ok(Transformed::new(checked(&errors, node, schema)?, true, TreeNodeRecursion::Jump))
    };
    tree.try_map(&mut |leaf| shift_lambda_variables(leaf, added)?.transform_down(check).data())
}

/// `value`, or the first error that one of the columns `errors` has.
pub(super) fn checked(
    errors: &Errors,
    value: PhysicalExprRef,
    schema: &Schema,
) -> Result<PhysicalExprRef> {
    if errors.is_empty() {
        return Ok(value);
    }
    Marker::Checked
        .physical(errors.iter().map(|&i| column(schema, i)).chain([value]).collect(), schema)
}

/// The aggregates that were added for errors, and which keys and calls their results belong to.
/// Each [`Errors`] here holds positions in `added`.
#[derive(Debug)]
pub(super) struct States {
    pub added: Vec<Arc<AggregateFunctionExpr>>,
    /// What `added` reads.
    pub input: SchemaRef,
    pub of_keys: Vec<Errors>,
    pub of_calls: Vec<Errors>,
    /// Each call that has a [twin](super::picks) among `added`, and that twin.
    pub twins: Vec<(usize, usize)>,
    pub marks: Errors,
}
