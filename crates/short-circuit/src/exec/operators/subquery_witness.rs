//! Lets an operator of ours travel with a scalar subquery in its expressions.
//!
//! Such an expression is decoded with a handle to the subqueries' results. DataFusion gives that to an
//! operator's inputs, and not to its codec. So the operator is written with one more input, a
//! *witness*, from which the codec takes the handle.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::proto::ExecutionPlanEncodeCtx;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_expr::physical_planning_context::ScalarSubqueryResults;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion_proto::protobuf::PhysicalPlanNode;

use crate::eval::ShortCircuitExpr;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) type Encoder<'a> = ExecutionPlanEncodeCtx<'a>;
/// `None` leaves the operator to the codec.
pub(super) type Encoded = Result<Option<PhysicalPlanNode>>;

/// Writes `operator` with a witness, if it needs one.
pub(super) fn encode(operator: impl ExecutionPlan, ctx: &Encoder) -> Encoded {
    let mut subquery = None;
    operator.apply_expressions(&mut |expr| find_subquery(expr, &mut subquery))?;
    let Some(subquery) = subquery else { return Ok(None) };
    let no_rows = Arc::new(EmptyExec::new(Arc::new(Schema::empty())));
    let witness = ProjectionExec::try_new([ProjectionExpr::new(subquery, "subquery")], no_rows)?;
    let inputs = operator.children().into_iter().cloned().chain([Arc::new(witness) as _]).collect();
    encode_over(operator, inputs, ctx)
}

/// Writes `operator` as if it had these `inputs`.
pub(super) fn encode_over(
    operator: impl ExecutionPlan,
    inputs: Vec<Plan>,
    ctx: &Encoder,
) -> Encoded {
    ctx.encode_child(&(Arc::new(Witnessed { operator: Arc::new(operator), inputs }) as _)).map(Some)
}

fn find_subquery(
    expr: &PhysicalExprRef,
    found: &mut Option<PhysicalExprRef>,
) -> Result<TreeNodeRecursion> {
    expr.apply(|node| {
        if node.is::<ScalarSubqueryExpr>() {
            *found = Some(Arc::clone(node));
        } else if let Some(compiled) = node.downcast_ref::<ShortCircuitExpr>() {
            find_subquery(&compiled.written()?.into_plain(), found)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })
}

/// The handle in a decoded `witness`.
pub(crate) fn results_in(witness: &Plan) -> Option<ScalarSubqueryResults> {
    let item = witness.downcast_ref::<ProjectionExec>()?.expr().first()?;
    Some(item.expr.downcast_ref::<ScalarSubqueryExpr>()?.results().clone())
}

/// An operator with other inputs than its own, such as a witness. It exists only while a plan is written.
#[derive(Debug)]
pub(crate) struct Witnessed {
    pub operator: Plan,
    inputs: Vec<Plan>,
}

impl DisplayAs for Witnessed {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for Witnessed {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        internal_err!("a witnessed {} is only for writing", self.name())
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(f)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a witnessed {} is only for writing", self.name())
    }
}
