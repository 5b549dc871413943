//! Gives the branches of a UNION ALL that read the same rows one scan, and so one program.
//!
//! ```text
//! Union                                   Projection: CASE branch WHEN 0 THEN a ELSE b END
//!   Projection: a                           Unnest: branch
//!     Filter: p                     ->        Projection: a, b, present(CASE WHEN p THEN 0 END,
//!       TableScan: t                                                    CASE WHEN q THEN 1 END) AS branch
//!   Projection: b                               TableScan: t
//!     Filter: q
//!       TableScan: t
//! ```
//!
//! Branches that are totals become one aggregate in the same way. Nothing is buffered, and a UNION ALL promises
//! no order. A branch stays apart if it can fail, or if its condition could spare it any reading.

mod branch;
mod lists;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef, Result, UnnestOptions};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, Union, lit, when};
use recursive::recursive;

use self::branch::Branch;
use crate::classify::{Classifier, is_slow};
use crate::functions::Present;
use crate::guard::dml;
use crate::rewrite::added::AddedColumns;
use crate::rewrite::logical::contains;
use crate::rewrite::plan::{any_expression, any_node, new_column_name, with_columns};

/// With fewer costly conditions, one program saves less than sorting the rows into their branches costs.
const MIN_CONDITIONS: usize = 3;

#[derive(Debug)]
pub(crate) struct ShareScans;

impl OptimizerRule for ShareScans {
    fn name(&self) -> &str {
        "short_circuit_share_scans"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        let may_gain =
            |node: &LogicalPlan| matches!(node, LogicalPlan::Union(_) | LogicalPlan::Unnest(_));
        if classifier.options.is_disabled()
            || dml::is_off_limits(&plan)
            || !any_node(&plan, may_gain)
        {
            return Ok(Transformed::no(plan));
        }
        let plan = plan.transform_down(|node| match &node {
            // DataFusion may yet push a condition into the branches, and drop most of them.
            LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::RecursiveQuery(_) => {
                Ok(Transformed::new(node, false, TreeNodeRecursion::Jump))
            }
            LogicalPlan::Union(union) => Ok(match shared(union, classifier, config)? {
                Some(shared) => Transformed::new(shared, true, TreeNodeRecursion::Jump),
                None => Transformed::no(node),
            }),
            _ => Ok(Transformed::no(node)),
        })?;
        Transformed::new_transformed(plan.data, plan.transformed)
            .transform_data(lists::without_nulls)
    }
}

fn shared(
    union: &Union,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<Option<LogicalPlan>> {
    // A CASE would drop a value's metadata, which may be its extension type.
    if union.schema.fields().iter().any(|field| !field.metadata().is_empty()) {
        return Ok(None);
    }
    let (mut inputs, mut groups) = (Vec::new(), Vec::<Vec<Branch>>::new());
    for input in leaves(union) {
        match Branch::of(input, classifier)? {
            Some(branch) => {
                match groups.iter_mut().find(|group| group[0].reads_the_same_as(&branch)) {
                    Some(group) => group.push(branch),
                    None => groups.push(vec![branch]),
                }
            }
            None => inputs.push(Arc::clone(input)),
        }
    }
    let (gaining, others): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| gains(group, classifier));
    if gaining.is_empty() {
        return Ok(None);
    }
    inputs.extend(others.into_iter().flatten().map(|branch| branch.written));
    for (position, group) in gaining.into_iter().enumerate() {
        inputs.insert(position, Arc::new(merged(group, &union.schema, config)?));
    }
    Ok(Some(match <[_; 1]>::try_from(inputs) {
        Ok([only]) => Arc::unwrap_or_clone(only),
        Err(inputs) => LogicalPlan::Union(Union { inputs, schema: Arc::clone(&union.schema) }),
    }))
}

#[recursive]
fn leaves(union: &Union) -> Vec<&Arc<LogicalPlan>> {
    let of_input = |input| {
        if let LogicalPlan::Union(inner) = Arc::as_ref(input) { leaves(inner) } else { vec![input] }
    };
    union.inputs.iter().flat_map(of_input).collect()
}

fn gains(group: &[Branch], classifier: Classifier) -> bool {
    let (base, conditions) =
        (&group[0].base, group.iter().filter_map(|branch| branch.condition.as_ref()));
    let is_costly = |node: &LogicalPlan| match node {
        LogicalPlan::Filter(filter) => {
            classifier.logical(&filter.predicate, filter.input.schema()).expensive
        }
        LogicalPlan::Projection(_) => any_expression(node, |item| {
            contains(
                item,
                |part| matches!(part, Expr::ScalarFunction(call) if is_slow(&call.func, classifier.options)),
            )
        }),
        _ => false,
    };
    group.len() > 1
        && (any_node(base, is_costly)
            || conditions.filter(|c| classifier.logical(c, base.schema()).expensive).count()
                >= MIN_CONDITIONS)
}

fn merged(
    mut group: Vec<Branch>,
    output: &DFSchemaRef,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let mut base = Arc::clone(&group[0].base);
    if group[0].totals.is_some() {
        let mut totals = AddedColumns::new(base.schema(), config);
        group.iter_mut().try_for_each(|branch| branch.move_totals_to(&mut totals))?;
        base = Arc::new(
            LogicalPlanBuilder::from(base).aggregate(Vec::<Expr>::new(), totals.items)?.build()?,
        );
    }
    let number = Column::from_name(new_column_name(base.schema(), config));
    let numbers = (0_u32..)
        .zip(&mut group)
        .map(|(n, branch)| branch.condition.take().map_or(Ok(lit(n)), |c| when(c, lit(n)).end()));
    let numbers = Present::function().call(numbers.collect::<Result<_>>()?).alias(&number.name);
    let items = output.iter().enumerate().map(|(position, (qualifier, field))| {
        let items =
            Vec::from_iter(group.iter().map(|branch| Box::new(branch.items[position].clone())));
        let item = match &items[..] {
            [others @ .., last] if others.iter().any(|other| other != last) => {
                let branches = (0_u32..).map(|n| Box::new(lit(n))).zip(others.iter().cloned());
                Expr::Case(Case::new(
                    Some(Box::new(number.clone().into())),
                    branches.collect(),
                    Some(last.clone()),
                ))
            }
            _ => group[0].items[position].clone(),
        };
        item.alias_qualified(qualifier.cloned(), field.name())
    });
    LogicalPlanBuilder::from(with_columns(base, vec![numbers])?)
        .unnest_column_with_options(number.clone(), UnnestOptions::default())?
        .filter(Expr::from(number.clone()).is_not_null())?
        .project(items)?
        .build()
}
