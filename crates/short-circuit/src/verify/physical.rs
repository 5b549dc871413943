//! The risks of a physical plan.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinSide, JoinType};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion_physical_expr::expressions::Literal;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, split_conjunction};
use recursive::recursive;

use super::risks::{Flow, Origin, Origins, Reader, Risks, open_sealed};
use crate::classify::Classifier;
use crate::compile::Compiler;
use crate::eval::{PrefilterExpr, ShortCircuitExpr};
use crate::exec::scan::{file_scan, filters_rows};
use crate::exec::{KeyCheckExec, MaskedCallExec};
use crate::functions::Carrier;
use crate::rewrite::physical::contains;
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::tree::{Context, Kind, Tree};

type Plan = Arc<dyn ExecutionPlan>;
type Keys<'a> = &'a [(PhysicalExprRef, PhysicalExprRef)];

pub(super) fn risks(plan: &Plan, config: &ConfigOptions) -> Risks {
    let mut walk = Walk { config, risks: Risks::default(), is_all_lazy: false };
    walk.flow(plan);
    walk.risks
}

struct Walk<'a> {
    config: &'a ConfigOptions,
    risks: Risks,
    /// In the operator at hand, an AND or OR needs no carrier to keep its order.
    is_all_lazy: bool,
}

impl Walk<'_> {
    #[recursive]
    fn flow(&mut self, plan: &Plan) -> Flow {
        let children = plan.children();
        if plan.is::<EmptyExec>() {
            let columns = table(&plan.schema()).columns;
            return Flow { guards: columns.clone(), columns };
        }
        if plan.is::<KeyCheckExec>() {
            return self.flow(children[0]);
        }
        if children.is_empty() {
            return file_scan(plan.as_ref())
                .map_or_else(|| table(&plan.schema()), |scan| self.scan(scan));
        }
        let inputs: Vec<Flow> = children.iter().map(|child| self.flow(child)).collect();
        let (first, schema) = (&inputs[0], children[0].schema());
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            return self.project(projection.expr(), first.clone(), &schema);
        }
        if let Some(calls) = plan.downcast_ref::<MaskedCallExec>() {
            return self.make_calls(calls, first.clone(), &schema);
        }
        let guards = inputs.iter().flat_map(|input| input.guards.clone()).collect();
        let mut flow = Flow { columns: Vec::new(), guards };
        // What the operator computes from, if it has a column that no input has.
        let mut read = Origins::new();
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            read = self.add(filter.predicate(), Context::Truth, first, &schema);
            self.risks.test(read.clone(), &mut flow);
        } else if let Some((keys, filter)) = join_conditions(plan) {
            for (left, right) in keys {
                read.extend(self.add(left, Context::Value, first, &schema));
                read.extend(self.add(right, Context::Value, &inputs[1], &children[1].schema()));
            }
            self.risks.test(read.clone(), &mut flow);
            if let Some(filter) = filter {
                let columns = filter.column_indices().iter().map(|column| {
                    inputs[usize::from(column.side == JoinSide::Right)].columns[column.index]
                        .clone()
                });
                let pairs = Flow { columns: columns.collect(), guards: flow.guards.clone() };
                read.extend(self.add(filter.expression(), Context::Truth, &pairs, filter.schema()));
                self.risks.test(read.clone(), &mut flow);
            }
        } else {
            let _infallible = plan.apply_expressions(&mut |expr| {
                read.extend(origins(expr, first));
                Ok(TreeNodeRecursion::Continue)
            });
        }

        if let Some(sources) = sources(plan) {
            let column = |source: ColumnIndex| match source.side {
                JoinSide::Left => inputs[0].columns[source.index].clone(),
                JoinSide::Right => inputs[1].columns[source.index].clone(),
                JoinSide::None => read.clone(),
            };
            return Flow { columns: sources.into_iter().map(column).collect(), ..flow };
        }
        let is_union = plan.is::<UnionExec>() || plan.is::<InterleaveExec>();
        let column = |(position, field): (usize, &Arc<arrow::datatypes::Field>)| {
            let mut same = children
                .iter()
                .zip(&inputs)
                .flat_map(|(child, input)| {
                    let schema = child.schema();
                    let is_same = move |&(i, _): &(usize, &Origins)| {
                        if is_union {
                            i == position
                        } else {
                            schema.field(i).name() == field.name()
                        }
                    };
                    input.columns.iter().enumerate().filter(is_same)
                })
                .peekable();
            match same.peek() {
                Some(_) => same.flat_map(|(_, origins)| origins.clone()).collect(),
                None => at_most(read.clone(), field.name()),
            }
        };
        flow.columns = plan.schema().fields().iter().enumerate().map(column).collect();
        flow
    }

    fn scan(&mut self, scan: &FileScanConfig) -> Flow {
        let source = scan.file_source();
        let schema = source.table_schema().table_schema();
        let mut flow = table(schema);
        // A condition on a partition column has chosen the files, and is gone.
        flow.guards = flow.columns[source.table_schema().file_schema().fields().len()..].to_vec();
        if let Some(filter) = source.filter().filter(|_| filters_rows(scan, self.config)) {
            // Each conjunct is a stage, and they may run in any order.
            let stages = split_conjunction(&filter).into_iter();
            let read =
                stages.flat_map(|stage| self.add(stage, Context::Truth, &flow, schema)).collect();
            self.risks.test(read, &mut flow);
        }
        match source.projection() {
            Some(projection) => self.project(projection.as_ref(), flow, schema),
            None => flow,
        }
    }

    fn project(&mut self, items: &[ProjectionExpr], input: Flow, schema: &Schema) -> Flow {
        let columns = items.iter().map(|item| {
            let read = self.add(&item.expr, Context::Value, &input, schema);
            // A value that a filter hands over also reads the filter's columns.
            if item.alias.starts_with(COLUMN_PREFIX) { at_most(read, &item.alias) } else { read }
        });
        Flow { columns: columns.collect(), ..input }
    }

    fn make_calls(&mut self, calls: &MaskedCallExec, mut flow: Flow, schema: &Schema) -> Flow {
        self.is_all_lazy = true;
        if let Some(predicate) = calls.predicate() {
            let read = self.add(&(Arc::clone(predicate) as _), Context::Truth, &flow, schema);
            self.risks.test(read, &mut flow);
        }
        for (column, field) in calls.columns().iter().zip(&calls.added) {
            let read = self.add(&(Arc::clone(column) as _), Context::Value, &flow, schema);
            flow.columns.push(at_most(read, field.name()));
        }
        self.is_all_lazy = false;
        flow
    }

    /// Returns what `expr` reads.
    fn add(
        &mut self,
        expr: &PhysicalExprRef,
        context: Context,
        input: &Flow,
        schema: &Schema,
    ) -> Origins {
        let compiler = Compiler::new(self.config, schema);
        let open = if self.is_all_lazy { Tree::open } else { open_sealed };
        let reader = Reader {
            origins: &|expr| origins(expr, input),
            tested: &|step| {
                step.leaves().into_iter().flat_map(|leaf| origins(leaf, input)).collect()
            },
            is_dead_end: &|step| step.leaves().iter().any(|leaf| leaf.is::<Literal>()),
            can_fail: &|node: &PhysicalExprRef| {
                !node.is::<ShortCircuitExpr>()
                    && Classifier::of(self.config).physical_node(node, schema).can_fail
            },
            drops_errors: &|node| {
                node.is::<PrefilterExpr>()
                    || Carrier::of_physical(node).is_some_and(Carrier::drops_errors)
            },
            // The evaluator lets a safe conjunct save a row, wherever it stands.
            open: &|expr, context| match open(expr, context) {
                Tree::Junction(Kind::Where, mut conjuncts) => {
                    conjuncts.sort_by_key(|conjunct| !compiler.traits(conjunct).is_safe());
                    Tree::Junction(Kind::Where, conjuncts)
                }
                other => other,
            },
        };
        // A filter with any carrier in it is compiled as a whole.
        let is_compiled = context == Context::Truth
            && contains(expr, |node| {
                node.is::<ShortCircuitExpr>() || Carrier::of_physical(node).is_some()
            });
        let whole = is_compiled
            .then(|| compiler.node(Tree::open(Arc::clone(expr), context)).ok())
            .flatten();
        self.risks.add(whole.as_ref().unwrap_or(expr), context, &input.guards, &reader);
        origins(expr, input)
    }
}

fn table(schema: &Schema) -> Flow {
    let origins = schema
        .fields()
        .iter()
        .map(|field| Origins::from([Origin { table: None, column: field.name().clone() }]));
    Flow { columns: origins.collect(), guards: Vec::new() }
}

/// The origins of a column that may not depend on all that was `read` for it. Its own name among them
/// keeps a risk on it from being taken for one that does.
fn at_most(mut read: Origins, name: &str) -> Origins {
    read.insert(Origin { table: None, column: name.to_owned() });
    read
}

fn origins(expr: &PhysicalExprRef, input: &Flow) -> Origins {
    collect_columns(expr)
        .iter()
        .filter_map(|column| input.columns.get(column.index()))
        .flatten()
        .cloned()
        .collect()
}

/// Where each column of `plan` comes from, if that is known without going by its name.
fn sources(plan: &Plan) -> Option<Vec<ColumnIndex>> {
    let schemas: Vec<_> = plan.children().into_iter().map(|child| child.schema()).collect();
    let (join_type, kept) = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        (*join.join_type(), join.projection.clone())
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        (*join.join_type(), join.projection().clone())
    } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
        (join.join_type(), None)
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        // It has the columns of its one input, as a semi join does.
        (JoinType::LeftSemi, filter.projection().clone())
    } else if plan.is::<CrossJoinExec>() {
        (JoinType::Inner, None)
    } else if schemas == [plan.schema()] {
        (JoinType::LeftSemi, None)
    } else {
        return None;
    };
    let (_, all) = build_join_schema(schemas.first()?, schemas.last()?, &join_type);
    let sources = match kept {
        Some(kept) => kept.iter().map(|&i| all.get(i).cloned()).collect::<Option<_>>()?,
        None => all,
    };
    (sources.len() == plan.schema().fields().len()).then_some(sources)
}

fn join_conditions(plan: &Plan) -> Option<(Keys<'_>, Option<&JoinFilter>)> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        Some((join.on(), join.filter()))
    } else if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>() {
        Some((join.on(), join.filter().as_ref()))
    } else {
        plan.downcast_ref::<NestedLoopJoinExec>().map(|join| (&[][..], join.filter()))
    }
}
