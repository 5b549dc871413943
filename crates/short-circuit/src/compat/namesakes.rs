//! Keeps DataFusion 55 from pushing a filter to another column of the same name.
//!
//! It finds a filter's columns in an operator's input by name, and above a join a name may occur
//! twice. That gives wrong rows on stock too, but a guard keeps filters and columns above joins
//! where stock has none. DataFusion 56 goes by position.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterDescription, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;

use crate::config::ShortCircuitOptions;
use crate::rewrite::physical::contains;
use crate::rewrite::wrappers::with_wrappers;

type Plan = Arc<dyn ExecutionPlan>;
type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Stock filter pushdown, with a [`StandIn`] for each operator that would mistake a column.
#[derive(Debug)]
pub(crate) struct ByPosition(Rule);

impl ByPosition {
    /// `rule`, made to go by position if it pushes filters.
    pub(crate) fn wrap(rule: Rule) -> Rule {
        if rule.name().starts_with("FilterPushdown") { Arc::new(Self(rule)) } else { rule }
    }
}

impl PhysicalOptimizerRule for ByPosition {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if ShortCircuitOptions::of(config).is_disabled()
            || !plan.exists(|node| Ok(node.children().len() > 1))?
        {
            return self.0.optimize(plan, config);
        }
        let stand_in = |operator: &Plan| {
            let mistaken = mistaken_columns(operator);
            (!mistaken.is_empty()).then(|| StandIn { operator: Arc::clone(operator), mistaken })
        };
        with_wrappers(
            plan,
            stand_in,
            |stand_in| &stand_in.operator,
            |plan| self.0.optimize(plan, config),
        )
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// The columns of `operator`'s output for which a search by name finds the wrong one.
fn mistaken_columns(operator: &Plan) -> Vec<usize> {
    let schema = operator.schema();
    let misses = |searched: &Plan, column: usize, wanted: Option<usize>| {
        let found = searched.schema().fields().find(schema.field(column).name()).map(|(i, _)| i);
        found.is_some_and(|found| wanted.is_none_or(|wanted| differ(searched, found, wanted)))
    };
    let unprojected =
        |projection: Option<&[usize]>, column: usize| projection.map_or(column, |p| p[column]);
    let columns = 0..schema.fields().len();

    if operator.is::<ProjectionExec>() {
        // It takes the last of its own columns that has the name.
        let last = |name| schema.fields().iter().rposition(|field| field.name() == name);
        let is_mistaken = |&column: &usize| {
            last(schema.field(column).name()).is_some_and(|last| differ(operator, last, column))
        };
        columns.filter(is_mistaken).collect()
    } else if let Some(filter) = operator.downcast_ref::<FilterExec>() {
        let source = |column| unprojected(filter.projection().as_deref(), column);
        columns.filter(|&column| misses(filter.input(), column, Some(source(column)))).collect()
    } else if let Some(aggregate) = operator.downcast_ref::<AggregateExec>() {
        let keys = aggregate.group_expr().expr();
        let is_mistaken = |&key: &usize| misses(aggregate.input(), key, index_of(&keys[key].0));
        (0..keys.len()).filter(is_mistaken).collect()
    } else if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
        let inputs = [join.left(), join.right()];
        let (_, sources) =
            build_join_schema(&inputs[0].schema(), &inputs[1].schema(), join.join_type());
        let is_semi = matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi);
        let is_mistaken = |&column: &usize| {
            let source = &sources[unprojected(join.projection.as_deref(), column)];
            let side = usize::from(source.side == JoinSide::Right);
            // A semi join also sends a filter on a key to its other input.
            let keys = join.on().iter().map(|(left, right)| [left, right].map(index_of));
            let mut keys = keys.filter(|key| is_semi && key[side] == Some(source.index));
            misses(inputs[side], column, Some(source.index))
                || keys.any(|key| misses(inputs[1 - side], column, key[1 - side]))
        };
        columns.filter(is_mistaken).collect()
    } else {
        let mut inputs = operator.children();
        inputs.retain(|input| input.schema().fields().len() == columns.len());
        columns.filter(|&c| inputs.iter().any(|input| misses(input, c, Some(c)))).collect()
    }
}

/// Whether two of `plan`'s columns may have different values. The keys of an inner join do not.
fn differ(plan: &Plan, one: usize, other: usize) -> bool {
    let column = |i| Arc::new(Column::new(plan.schema().field(i).name(), i)) as PhysicalExprRef;
    one != other
        && !plan.equivalence_properties().eq_group().exprs_equal(&column(one), &column(other))
}

fn index_of(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

/// An operator that lets through no filter on a `mistaken` column.
#[derive(Debug)]
struct StandIn {
    operator: Plan,
    mistaken: Vec<usize>,
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let operator = replace_children_if_necessary(Arc::clone(&self.operator), children)?;
        Ok(Arc::new(Self { operator, mistaken: self.mistaken.clone() }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.operator.execute(partition, context)
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        mut filters: Vec<PhysicalExprRef>,
        config: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let is_mistaken =
            |node: &PhysicalExprRef| index_of(node).is_some_and(|i| self.mistaken.contains(&i));
        for filter in filters.iter_mut().filter(|filter| contains(filter, is_mistaken)) {
            // The one way to refuse a single filter: every operator refuses a column that it lacks.
            *filter = Arc::new(Column::new("", usize::MAX));
        }
        self.operator.gather_filters_for_pushdown(phase, filters, config)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        result: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Plan>> {
        self.operator.handle_child_pushdown_result(phase, result, config)
    }
}
