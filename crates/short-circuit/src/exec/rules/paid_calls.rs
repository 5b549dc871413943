//! Gives the paid calls of neighbouring filters and projections to one [`MaskedCallExec`].
//!
//! DataFusion computes each async call for every row, as often as it is written, in an operator
//! below the expression that uses it. For `SELECT topic(s) FROM t WHERE id > 8 AND topic(s) > 'a'`:
//!
//! ```text
//! Projection: r2                       Projection: c
//!   AsyncFunc: topic(s) AS r2            MaskedCall: where $1 > 'a', c = $1 WITH [$1 = topic(s)]
//!     Filter: id > 8 AND r1 > 'a'  ->      Filter: id > 8
//!       AsyncFunc: topic(s) AS r1
//! ```

use std::iter::{repeat_n, successors};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{HashSet, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::async_func::AsyncFuncExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion_physical_expr::async_scalar_function::AsyncFuncExpr;
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr, conjunction};
use recursive::recursive;

use super::hand_over::kept_columns;
use super::projection::{MAX_GROWTH, is_added, size};
use crate::compile::{Compiler, Root};
use crate::config::{Reorder, ShortCircuitOptions};
use crate::eval::{Cache, PrefilterExpr};
use crate::exec::columns::column;
use crate::exec::operators::masked_call::MaskedCallExec;
use crate::functions::Carrier;
use crate::learn::Barrier;
use crate::rewrite::physical::{contains, has_lambda_variables, replace_columns};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::tree::{Context, Kind, Tree};

type Plan = Arc<dyn ExecutionPlan>;
type Condition = Tree<PhysicalExprRef>;

/// `plan` with its paid calls in our operators.
pub(crate) fn place(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let has_prices = ShortCircuitOptions::of(config).has_prices();
    match has_prices || plan.exists(|node| Ok(node.is::<AsyncFuncExec>()))? {
        true => place_in(&plan, config),
        false => Ok(plan),
    }
}

#[recursive]
fn place_in(plan: &Plan, config: &ConfigOptions) -> Result<Plan> {
    let steps: Vec<Step> = successors(Step::of(plan), |step| Step::of(step.input)).collect();
    let Some(lowest) = steps.last() else {
        let inputs = plan.children().into_iter().map(|input| place_in(input, config));
        return replace_children_if_necessary(Arc::clone(plan), inputs.collect::<Result<_>>()?);
    };
    let (mut built, mut open) = (place_in(lowest.input, config)?, None::<Run>);
    for (step, is_paid) in steps.iter().zip(are_paid(&steps, config)).rev() {
        if let Some(run) = open.take() {
            // A filter above may spare some calls, and a projection has nothing to add.
            let joined = is_paid || step.predicate.is_some() || step.only_picks_columns();
            open = joined.then(|| run.followed_by(step)).flatten();
            if open.is_some() {
                continue;
            }
            built = run.build(Arc::clone(&built), config)?;
        }
        match is_paid {
            true => open = Some(Run::of(step)?),
            false => built = replace_children_if_necessary(Arc::clone(step.operator), vec![built])?,
        }
    }
    open.map_or(Ok(Arc::clone(&built)), |run| run.build(built, config))
}

/// Which of the `steps`, from the top down, belong in our operator. The projections that a rule has
/// made of one may share their work, so they count as one.
fn are_paid(steps: &[Step], config: &ConfigOptions) -> Vec<bool> {
    let are_one = |upper: &Step, lower: &Step| {
        let lower = lower.operator.downcast_ref::<ProjectionExec>();
        upper.predicate.is_none() && lower.is_some_and(|lower| lower.expr().iter().any(is_added))
    };
    let flags =
        |parts: &[Step]| repeat_n(parts.iter().any(|step| step.is_paid(config)), parts.len());
    steps.chunk_by(are_one).flat_map(flags).collect()
}

/// A filter or a projection, together with the operator below it that makes its async calls.
struct Step<'p> {
    operator: &'p Plan,
    input: &'p Plan,
    predicate: Option<&'p PhysicalExprRef>,
    items: Vec<PhysicalExprRef>,
    /// What each column that those read stands for, in terms of `input`.
    columns: Vec<PhysicalExprRef>,
}

impl<'p> Step<'p> {
    fn of(operator: &'p Plan) -> Option<Self> {
        let (below, predicate, items) = match operator.downcast_ref::<FilterExec>() {
            Some(filter) if filter.fetch().is_none() => {
                let schema = filter.input().schema();
                let items = kept_columns(filter).into_iter().map(|i| column(&schema, i));
                (filter.input(), Some(filter.predicate()), items.collect())
            }
            _ => {
                let projection = operator.downcast_ref::<ProjectionExec>()?;
                let items = projection.expr().iter().map(|item| Arc::clone(&item.expr));
                (projection.input(), None, items.collect())
            }
        };
        let calls = below.downcast_ref::<AsyncFuncExec>();
        let input = calls.map_or(below, AsyncFuncExec::input);
        let schema = input.schema();
        let mut columns: Vec<_> = (0..schema.fields().len()).map(|i| column(&schema, i)).collect();
        let _infallible = calls.map(|calls| {
            calls.apply_expressions(&mut |call| {
                columns.extend(call.downcast_ref().map(|c: &AsyncFuncExpr| Arc::clone(&c.func)));
                Ok(TreeNodeRecursion::Continue)
            })
        });
        Some(Self { operator, input, predicate, items, columns })
    }

    fn exprs(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.predicate.into_iter().chain(&self.items)
    }

    fn is_paid(&self, config: &ConfigOptions) -> bool {
        let schema = self.input.schema();
        let is_paid_call = |node: &_| Compiler::new(config, &schema).is_paid_call(node);
        self.exprs().chain(&self.columns).any(|expr| contains(expr, is_paid_call))
    }

    fn only_picks_columns(&self) -> bool {
        self.items.iter().all(|item| item.is::<Column>())
    }
}

/// Steps that follow each other, as one filter and one projection over the input of the first.
struct Run {
    conjuncts: Vec<Condition>,
    items: Vec<PhysicalExprRef>,
    output: SchemaRef,
    /// The nodes of the steps as they were.
    written_size: usize,
}

impl Run {
    fn of(step: &Step) -> Result<Self> {
        let output = step.input.schema();
        Self { conjuncts: Vec::new(), items: Vec::new(), output, written_size: 0 }
            .with(step, &step.columns)
    }

    /// `None` if the step has to stay apart.
    fn followed_by(&self, step: &Step) -> Option<Self> {
        // A `try` does not cover the columns that it reads, and a copy of a volatile one would differ.
        let hides_errors = |node: &_| Carrier::of_physical(node).is_some_and(Carrier::drops_errors);
        let computes = self.items.iter().any(|item| !item.is::<Column>());
        let all = || step.exprs().chain(&step.columns);
        if self.items.iter().any(is_volatile)
            || all().any(|e| has_lambda_variables(e) || (computes && contains(e, hides_errors)))
        {
            return None;
        }
        let sizes: Vec<usize> = self.items.iter().map(|item| size(item, &[])).collect();
        let sizes: Vec<usize> = step.columns.iter().map(|column| size(column, &sizes)).collect();
        let written_size = self.written_size + all().map(|expr| size(expr, &[])).sum::<usize>();
        if step.exprs().map(|expr| size(expr, &sizes)).sum::<usize>() > MAX_GROWTH * written_size {
            return None;
        }
        let columns = step.columns.iter().map(|column| inlined(column, &self.items));
        // This fails where an async call would end up in a lambda.
        self.with(step, &columns.collect::<Result<Vec<_>>>().ok()?).ok()
    }

    fn with(&self, step: &Step, columns: &[PhysicalExprRef]) -> Result<Self> {
        let mut conjuncts = self.conjuncts.clone();
        if let Some(predicate) = step.predicate {
            let tree = Tree::open(Arc::clone(predicate), Context::Truth);
            let tree = tree.try_map(&mut |leaf| inlined(&leaf, columns))?;
            conjuncts.extend(tree.flatten(Context::Truth).into_conjuncts());
        }
        let items = step.items.iter().map(|item| inlined(item, columns)).collect::<Result<_>>()?;
        let added: usize = step.exprs().chain(&step.columns).map(|expr| size(expr, &[])).sum();
        let written_size = self.written_size + added;
        Ok(Self { conjuncts, items, output: step.operator.schema(), written_size })
    }

    fn build(self, input: Plan, config: &ConfigOptions) -> Result<Plan> {
        let schema = input.schema();
        let compiler = Compiler::new(config, &schema);
        let (ahead, conjuncts) = without_free_conjuncts(self.conjuncts, compiler);
        let mut rows = input;
        if !ahead.is_empty() {
            #[allow(clippy::useless_conversion, reason = "the selectivity is a `u8` only on 55")]
            let filter = FilterExecBuilder::new(conjunction(ahead), rows)
                .with_batch_size(config.execution.batch_size.into())
                .with_default_selectivity(config.optimizer.default_filter_selectivity.into());
            rows = Arc::new(filter.build()?);
        }

        let (mut added, mut picked) = (Vec::new(), Vec::new());
        for (item, field) in self.items.into_iter().zip(self.output.fields()) {
            let item = if item.is::<Column>() || item.is::<Literal>() {
                item
            } else {
                let position = schema.fields().len() + added.len();
                let name = format!("{COLUMN_PREFIX}_call_{position}");
                let field = field.as_ref().clone().with_name(&name);
                added.push((Root::of(&item, Context::Value)?.tree, field));
                Arc::new(Column::new(&name, position))
            };
            picked.push(ProjectionExpr::new(item, field.name()));
        }
        let predicate = (!conjuncts.is_empty()).then(|| Tree::Junction(Kind::Where, conjuncts));
        if predicate.is_some() || !added.is_empty() {
            rows = Arc::new(MaskedCallExec::try_new(rows, predicate, added, config)?);
        }
        Ok(Arc::new(ProjectionExec::try_new_with_schema_metadata(picked, rows, &self.output)?))
    }
}

fn inlined(expr: &PhysicalExprRef, columns: &[PhysicalExprRef]) -> Result<PhysicalExprRef> {
    replace_columns(Arc::clone(expr), |column| Arc::clone(&columns[column.index()]))
}

/// Takes out what a stock filter below the calls can test, where a scan can prune by it. That is
/// each built-in condition that may go first, or its prefilter if it can fail.
fn without_free_conjuncts(
    conjuncts: Vec<Condition>,
    compiler: Compiler,
) -> (Vec<PhysicalExprRef>, Vec<Condition>) {
    let (mut ahead, mut rest, mut may_go_ahead) = (Vec::new(), Vec::new(), true);
    for conjunct in conjuncts {
        let properties = compiler.properties(&conjunct);
        let keeps_its_place = properties.user_defined && compiler.options.reorder == Reorder::Off;
        may_go_ahead &= !keeps_its_place && !properties.is_volatile();
        let is_free = may_go_ahead && !properties.user_defined;
        if is_free && properties.is_infallible() {
            ahead.push(conjunct.into_plain());
            continue;
        }
        if is_free && properties.barrier == Barrier::None {
            ahead.push(Arc::new(PrefilterExpr(conjunct.clone().into_plain())));
        }
        rest.push(conjunct);
    }
    (ahead, rest)
}

/// Gives all the operators in `plan` one cache, since one may call for what another already has.
pub(super) fn share_cache(plan: Plan) -> Result<Plan> {
    let (mut operators, mut stack) = (Vec::new(), vec![&plan]);
    while let Some(node) = stack.pop() {
        operators.extend(node.downcast_ref::<MaskedCallExec>());
        stack.extend(node.children());
    }
    let Some(first) = operators.first() else { return Ok(plan) };

    // A join repeats a row for each partner, however long after.
    let (mut expects_repeats, mut names) = (false, HashSet::new());
    for operator in &operators {
        let own: HashSet<&str> = operator
            .paid_calls()
            .filter_map(|call| call.downcast_ref().map(ScalarFunctionExpr::name))
            .collect();
        expects_repeats |= !names.is_disjoint(&own)
            || operator.children()[0].exists(|node| Ok(node.name().contains("Join")))?;
        names.extend(own);
    }
    let streams = operators.iter().map(|o| o.properties().partitioning.partition_count()).sum();
    let cache = Arc::new(Cache::new(first.options().cache_size, streams, expects_repeats));
    let shared = Arc::clone(&plan).transform_up(|node| {
        let sharing =
            node.downcast_ref().map(|o: &MaskedCallExec| o.with_cache(Arc::clone(&cache)));
        Ok(sharing
            .map_or(Transformed::no(node), |sharing| Transformed::yes(Arc::new(sharing) as _)))
    });
    shared.data()
}
