//! Keeps Ballista's adaptive planner from trusting an order that a shuffle has destroyed.
//!
//! The shuffle that it puts below a join claims the order of its input. So a merge join on the column
//! that the files are sorted by gets no sort, and misses rows.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PhysicalExpr,
    PlanProperties, StatisticsArgs,
};

type Plan = Arc<dyn ExecutionPlan>;

/// `plan` with no order on the inputs of its hash and merge joins.
pub(crate) fn without_order_below_joins(plan: Plan) -> Result<Plan> {
    let hide = |input: Plan| {
        // A join or a window is given its order later on.
        Ok(
            match input
                .exists(|node| Ok(node.output_ordering().is_some() || may_get_sorted(node)))?
            {
                true => Transformed::yes(UnorderedExec::over(input)),
                false => Transformed::no(input),
            },
        )
    };
    let hide_inputs = |node: Plan| {
        if is_join(&node) { node.map_children(hide) } else { Ok(Transformed::no(node)) }
    };
    plan.transform_up(hide_inputs).data()
}

fn is_join(node: &Plan) -> bool {
    node.is::<HashJoinExec>() || node.is::<SortMergeJoinExec>()
}

fn may_get_sorted(node: &Plan) -> bool {
    is_join(node) || node.required_input_ordering().iter().any(Option::is_some)
}

/// Passes its input on, and claims no order. It reaches the executors as the stock operator inside it.
#[derive(Debug)]
struct UnorderedExec {
    stock: CooperativeExec,
    properties: Arc<PlanProperties>,
}

impl UnorderedExec {
    fn over(input: Plan) -> Plan {
        let mut equivalences = input.equivalence_properties().clone();
        equivalences.clear_orderings();
        let properties = input.properties().as_ref().clone().with_eq_properties(equivalences);
        Arc::new(Self { stock: CooperativeExec::new(input), properties: Arc::new(properties) })
    }
}

impl DisplayAs for UnorderedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for UnorderedExec {
    fn name(&self) -> &str {
        "UnorderedExec"
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&self.stock)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(children.pop().map_or(self, Self::over))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.stock.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.stock.statistics_from_inputs(inputs, args)
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.stock.execute(partition, task)
    }
}
