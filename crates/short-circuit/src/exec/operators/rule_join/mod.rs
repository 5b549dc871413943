//! A join to a table of rules, which costs about as much as its rows, its rules and its matches together.
//!
//! ```text
//! SELECT ... FROM logs JOIN rules ON line LIKE '%' || word || '%' AND port BETWEEN lo AND hi
//! ```
//!
//! DataFusion tries every pair. This operator collects the first input, the *rules*, makes an
//! [index](crate::index) of them, and runs the condition on each row's candidates alone. A costly
//! [part](side) of the condition that reads one input is computed once for a row, when a pair first needs it.
//!
//! An index has to earn its building, so the join works its way up:
//!
//! | It has tried | It finds pairs | It matches patterns |
//! | --- | --- | --- |
//! | Few pairs for each rule | By a [loop](probe), or by a hash join's keys | With Arrow's kernels, unless they are regexes |
//! | Some | The same | Each compiled once |
//! | Many, and the pool has room | By the index. Where most pairs are candidates, it loops after all. | The same |
//!
//! Where it would gain nothing, or the rules do not fit into the pool, the stock join runs in its place.

mod block;
mod condition;
mod probe;
mod reading;
mod routines;
mod rules;
mod run;
mod side;

use std::fmt::{self, Formatter};
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_physical_expr::PhysicalExprRef;
use futures::TryStreamExt;
use futures::stream::once;

use self::condition::Condition;
use self::run::Run;
use super::compiled::CompiledExec;
use crate::config::ShortCircuitOptions;
use crate::exec::join_parts::JoinParts;
use crate::exec::profile::joins::JoinTallies;

pub(crate) use reading::Reading;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct RuleJoinExec {
    /// The nested-loop or hash join that it stands for.
    join: Plan,
    condition: Arc<Condition>,
    run: OnceLock<Result<Arc<Run>, Arc<DataFusionError>>>,
    metrics: ExecutionPlanMetricsSet,
}

impl RuleJoinExec {
    /// `None` if `join` is none that could gain.
    pub(crate) fn in_place_of(join: &Plan, options: &ShortCircuitOptions) -> Result<Option<Self>> {
        let Some(parts) = JoinParts::of(join) else { return Ok(None) };
        let Some(reading) = Reading::of(&parts, options)?.filter(Reading::may_gain) else {
            return Ok(None);
        };
        Ok(Some(Self::new(Arc::clone(join), Arc::new(Condition::new(reading)?))))
    }

    fn new(join: Plan, condition: Arc<Condition>) -> Self {
        Self { join, condition, run: OnceLock::new(), metrics: ExecutionPlanMetricsSet::new() }
    }

    pub(crate) fn tallies(&self) -> Arc<JoinTallies> {
        Arc::clone(&self.condition.tallies)
    }

    /// It with the properties of the stock join, which is also the form in which it travels.
    pub(crate) fn into_plan(self) -> Plan {
        let (join, running) = (Arc::clone(&self.join), self.condition.expressions());
        Arc::new(CompiledExec::standing_in(join, Arc::new(self), running))
    }
}

impl DisplayAs for RuleJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        let Condition { shape, parts, .. } = self.condition.as_ref();
        let once = parts.each.iter().flatten().filter(|part| part.is_costly);
        let once = Vec::from_iter(once.map(|part| fmt_sql(part.written.as_ref()).to_string()));
        let (index, once) = (
            shape.as_ref().map(|shape| format!("index={shape}")),
            (!once.is_empty()).then(|| format!("once=[{}]", once.join(", "))),
        );
        let ours = Vec::from_iter(index.into_iter().chain(once));
        match format {
            DisplayFormatType::TreeRender => writeln!(f, "{}", ours.join("\n"))?,
            _ => write!(f, "{}: {}, in place of ", self.name(), ours.join(", "))?,
        }
        self.join.fmt_as(format, f)
    }
}

impl ExecutionPlan for RuleJoinExec {
    fn name(&self) -> &str {
        "RuleJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.join.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let join = replace_children_if_necessary(Arc::clone(&self.join), children)?;
        Ok(Arc::new(Self::new(join, Arc::clone(&self.condition))))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self::new(Arc::clone(&self.join).reset_state()?, Arc::clone(&self.condition))))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<PhysicalExprRef> {
        self.join.dynamic_expressions_produced()
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Plan> {
        Some(Arc::new(Self::new(self.join.with_fetch(fetch)?, Arc::clone(&self.condition))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = || {
            Run::new(&self.join, &self.condition, &self.metrics, &context)
                .map(Arc::new)
                .map_err(Arc::new)
        };
        let run = self.run.get_or_init(start).clone().map_err(DataFusionError::Shared)?;
        let batches = once(run.output(partition, context)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.metrics.clone_inner();
        let of_stock = self.run.get().and_then(|run| run.as_ref().ok()?.stock_metrics());
        of_stock
            .iter()
            .flat_map(MetricsSet::iter)
            .for_each(|metric| metrics.push(Arc::clone(metric)));
        Some(metrics)
    }
}
