//! The operator that makes paid calls: a filter and some added columns, as one program.

mod stream;

use std::fmt::{self, Formatter};
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::utils::take_function_args;
use datafusion::common::{ColumnStatistics, Result, Statistics, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    apply_expression_roots,
};
use datafusion_physical_expr::equivalence::ProjectionMapping;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use self::stream::CallStream;
use crate::compile::{Compiler, Root};
use crate::config::ShortCircuitOptions;
use crate::eval::{Cache, ShortCircuitExpr};
use crate::exec::columns::column;
use crate::tree::{Context, Tree};

type Plan = Arc<dyn ExecutionPlan>;

/// What DataFusion assumes of a filter that it cannot analyse.
const ASSUMED_SELECTIVITY: f64 = 0.2;

/// Keeps the rows that pass its predicate, and adds columns for those. The input's columns keep
/// their places, which DataFusion assumes when it pushes a sort through an unknown operator.
#[derive(Debug, Clone)]
pub(crate) struct MaskedCallExec {
    /// The predicate, if there is one, and then the added columns.
    outputs: Vec<Arc<ShortCircuitExpr>>,
    pub added: Vec<FieldRef>,
    input: Plan,
    fetch: Option<usize>,
    pub(crate) cache: Arc<Cache>,
    properties: Arc<PlanProperties>,
    pub(super) metrics: ExecutionPlanMetricsSet,
}

impl MaskedCallExec {
    pub(crate) fn try_new(
        input: Plan,
        predicate: Option<Tree<PhysicalExprRef>>,
        columns: Vec<(Tree<PhysicalExprRef>, Field)>,
        config: &ConfigOptions,
    ) -> Result<Self> {
        let mut roots =
            Vec::from_iter(predicate.map(|tree| Root { tree, context: Context::Truth }));
        let mut added = Vec::new();
        for (tree, field) in columns {
            roots.push(Root { tree, context: Context::Value });
            added.push(Arc::new(field));
        }
        if roots.is_empty() {
            return plan_err!("a MaskedCallExec has neither a predicate nor a column");
        }
        let outputs = Compiler::new(config, &input.schema()).program(roots)?;
        let outputs: Vec<_> = outputs.into_iter().map(Arc::new).collect();
        let partitions = input.output_partitioning().partition_count();
        Ok(Self {
            properties: properties(&input, &outputs, &added)?,
            cache: Arc::new(Cache::new(
                ShortCircuitOptions::of(config).cache_size,
                partitions,
                false,
            )),
            outputs,
            added,
            input,
            fetch: None,
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    pub(crate) fn with_cache(&self, cache: Arc<Cache>) -> Self {
        Self { cache, ..self.clone() }
    }

    pub(crate) fn limited_to(self, fetch: Option<usize>) -> Self {
        Self { fetch, ..self }
    }

    /// There is always one.
    pub(crate) fn outputs(&self) -> &[Arc<ShortCircuitExpr>] {
        &self.outputs
    }

    pub(crate) fn predicate(&self) -> Option<&Arc<ShortCircuitExpr>> {
        self.outputs.first().filter(|_| self.outputs.len() > self.added.len())
    }

    pub(crate) fn columns(&self) -> &[Arc<ShortCircuitExpr>] {
        &self.outputs[self.outputs.len() - self.added.len()..]
    }

    pub(crate) fn exprs(&self) -> Vec<PhysicalExprRef> {
        self.outputs.iter().map(|output| Arc::clone(output) as _).collect()
    }

    pub(crate) fn paid_calls(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.outputs[0].paid_calls()
    }

    pub(crate) fn options(&self) -> &ShortCircuitOptions {
        self.outputs[0].options()
    }
}

fn properties(
    input: &Plan,
    outputs: &[Arc<ShortCircuitExpr>],
    added: &[FieldRef],
) -> Result<Arc<PlanProperties>> {
    let below = input.schema();
    let fields: Vec<FieldRef> = below.fields().iter().chain(added).cloned().collect();
    let kept = (0..below.fields().len()).map(|i| column(&below, i));
    let computed = outputs[outputs.len() - added.len()..].iter().map(|e| Arc::clone(e) as _);
    let names = fields.iter().map(|field| field.name().clone());
    let mapping = ProjectionMapping::try_new(kept.chain(computed).zip(names), &below)?;
    let schema: SchemaRef = Arc::new(Schema::new_with_metadata(fields, below.metadata().clone()));
    Ok(Arc::new(PlanProperties::new(
        input.equivalence_properties().project(&mapping, schema),
        input.output_partitioning().clone(),
        input.pipeline_behavior(),
        input.boundedness(),
    )))
}

impl DisplayAs for MaskedCallExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        let is_tree = format == DisplayFormatType::TreeRender;
        let text = |expr: &Arc<ShortCircuitExpr>| match is_tree {
            true => fmt::from_fn(|f| expr.fmt_sql(f)).to_string(),
            false => expr.to_string(),
        };
        let predicate = self.predicate().map(|predicate| format!("where={}", text(predicate)));
        let columns = self.added.iter().zip(self.columns());
        let columns = columns.map(|(field, value)| format!("{}={}", field.name(), text(value)));
        let fetch = self.fetch.map(|fetch| format!("fetch={fetch}"));
        let parts: Vec<String> = predicate.into_iter().chain(columns).chain(fetch).collect();
        match is_tree {
            true => writeln!(f, "{}", parts.join("\n")),
            false => write!(f, "{}: {}", self.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for MaskedCallExec {
    fn name(&self) -> &str {
        "MaskedCallExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let [input] = take_function_args(self.name(), children)?;
        let properties = properties(&input, &self.outputs, &self.added)?;
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Arc::new(Self { input, properties, metrics, ..Self::clone(&self) }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.exprs(), f)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        ctx: &super::subquery_witness::Encoder,
    ) -> super::subquery_witness::Encoded {
        super::subquery_witness::encode(self.clone(), ctx)
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        match (self.predicate(), self.fetch) {
            (None, None) => CardinalityEffect::Equal,
            _ => CardinalityEffect::LowerEqual,
        }
    }

    fn fetch(&self) -> Option<usize> {
        self.fetch
    }

    fn with_fetch(&self, fetch: Option<usize>) -> Option<Plan> {
        Some(Arc::new(self.clone().limited_to(fetch)))
    }

    /// Only a dynamic filter may pass. Any other might rely on the predicate as its guard.
    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<PhysicalExprRef>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let is_volatile = self.outputs.iter().any(|output| output.properties().is_volatile());
        match phase == FilterPushdownPhase::Post && self.fetch.is_none() && !is_volatile {
            true => FilterDescription::from_children(filters, &self.children()),
            false => Ok(FilterDescription::all_unsupported(&filters, &self.children())),
        }
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let [input] = take_function_args(self.name(), inputs)?;
        let mut statistics = Statistics::clone(input);
        if matches!(self.cardinality_effect(), CardinalityEffect::LowerEqual) {
            statistics = statistics.to_inexact();
        }
        let share = if self.predicate().is_some() { ASSUMED_SELECTIVITY } else { 1.0 };
        if share < 1.0 {
            statistics.num_rows = statistics.num_rows.with_estimated_selectivity(share);
        }
        statistics.total_byte_size = statistics.total_byte_size.with_estimated_selectivity(share);
        let added = self.added.iter().map(|_| ColumnStatistics::new_unknown());
        statistics.column_statistics.extend(added);
        Ok(Arc::new(statistics))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, Arc::clone(&context))?;
        Ok(CallStream::start(self.clone(), input, partition, &context))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
