//! Moves expressions out of aggregates, windows and sorts into a projection below them.
//!
//! The physical rule can rebuild a projection, and those operators it cannot.
//! For `SELECT sum(10 / x) FILTER (WHERE x <> 0 AND 10 / x > 1) FROM t`:
//!
//! ```text
//! Aggregate: sum(10 / x) FILTER (WHERE ...)        Aggregate: sum(CASE WHEN c THEN 10 / x END) FILTER (WHERE c)
//!   TableScan: t                              ->     Projection: x, short_circuit(x <> 0, 10 / x > 1) AS c
//!                                                      TableScan: t
//! ```

mod in_common;
mod needed;

use std::cell::OnceCell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DFSchemaRef, HashMap, Result};
use datafusion::optimizer::OptimizerConfig;
use datafusion_expr::expr::AggregateFunctionParams;
use datafusion_expr::utils::{disjunction, split_binary};
use datafusion_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator, Projection};

use self::in_common::{has_work, has_work_in_common};
use super::seal::conjuncts::is_subquery;
use super::seal::masks::only_when;
use crate::classify::{Classifier, is_slow};
use crate::config::Mode;
use crate::functions::{Carrier, Marker};
use crate::rewrite::added::AddedColumns;
use crate::rewrite::descent::can_fail_below;
use crate::rewrite::logical::{contains, is_async_call, is_junction, is_leaf_call};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names};
use crate::rewrite::reach::{self, Lazy};
use crate::tree::{Context, Kind, Tree};

/// Judges the operands of one operator.
struct Operands<'a> {
    classifier: Classifier<'a>,
    schema: DFSchemaRef,
    input: LogicalPlan,
    /// Whether they repeat costly work. If so, they all belong in one projection, where one program
    /// shares it.
    have_work_in_common: bool,
    is_aggregate: bool,
    /// Whether the operator is a sort in which no part can fail. Stock rules see all of such a one.
    is_a_safe_sort: bool,
    may_read_errors: OnceCell<bool>,
}

impl<'a> Operands<'a> {
    /// `None` for an operator that nothing is moved out of.
    fn of(plan: &LogicalPlan, classifier: Classifier<'a>) -> Option<Self> {
        if !matches!(
            plan,
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Sort(_)
        ) {
            return None;
        }
        let schema = input_schema(plan);
        let can_fail = |part: &Expr| classifier.logical_node(part, &schema).can_fail;
        let is_a_safe_sort = matches!(plan, LogicalPlan::Sort(_))
            && !any_expression(plan, |key| contains(key, can_fail));
        Some(Self {
            classifier,
            schema,
            input: plan.inputs()[0].clone(),
            is_aggregate: matches!(plan, LogicalPlan::Aggregate(_)),
            is_a_safe_sort,
            may_read_errors: OnceCell::new(),
            have_work_in_common: has_work_in_common(plan, classifier),
        })
    }

    /// Whether the physical rule would do better with `expr` than the operator that holds it.
    fn is_worth_hoisting(&self, expr: &Expr) -> bool {
        use Operator::*;
        let gains_alone = |node: &Expr| match node {
            Expr::BinaryExpr(e)
                if matches!(e.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch) =>
            {
                true
            }
            Expr::Like(like) => like.case_insensitive,
            // Our evaluator turns a cast's panic into an error.
            Expr::Cast(_) => self.classifier.logical_node(node, &self.schema).can_panic,
            Expr::ScalarFunction(_) if self.classifier.logical_node(node, &self.schema).is_paid => {
                true
            }
            Expr::ScalarFunction(call)
                if is_slow(&call.func, self.classifier.options)
                    && self.is_aggregate
                    && reads_a_string(&call.args, &self.schema) =>
            {
                true
            }
            // DataFusion cannot always tell that rows are in the order of a CASE, unless that is a
            // column.
            Expr::AggregateFunction(call) if has_masked_keys(&call.params) => true,
            _ if Carrier::of(node).is_some_and(|carrier| !carrier.is_junction()) => true,
            // Stock DataFusion would have made a column of the value within. With our call in the
            // way, its planner refuses `ORDER BY abs(f(x))`.
            Expr::ScalarFunction(_) if Marker::of_call(node) == Some(Marker::ValuesInUse) => true,
            Expr::ScalarFunction(_) if is_leaf_call(node) => {
                !self.classifier.logical_node(node, &self.schema).is_infallible()
            }
            _ => {
                is_junction(node)
                    && (self.classifier.options.mode == Mode::ForceEnable
                        || !self.classifier.logical(node, &self.schema).is_trivial()
                        || can_fail_below(node, &self.input, self.classifier))
            }
        };
        (self.have_work_in_common && has_work(expr, self.classifier, &self.schema))
            || contains(expr, gains_alone)
    }

    /// Records that only the truth of `filter` matters, which a projection cannot know. A NULL in it
    /// then guards what follows.
    fn as_condition(&self, filter: Expr) -> Expr {
        let is_infallible = || {
            self.classifier.logical(&filter, &self.schema).is_infallible()
                && !can_fail_below(&filter, &self.input, self.classifier)
        };
        if !is_junction(&filter) || is_infallible() {
            return filter;
        }
        if contains(&filter, is_async_call) {
            return filter.is_true();
        }
        Carrier::Junction
            .seal(Tree::Junction(Kind::Where, Tree::open(filter, Context::Truth).into_conjuncts()))
    }

    /// The arguments of an aggregate or window `call` that must wait for its FILTER.
    fn arguments_to_mask(&self, call: &Expr) -> Vec<Expr> {
        if let Expr::Alias(alias) = call {
            return self.arguments_to_mask(&alias.expr);
        }
        let reach::Operands::Filtered { filter, mut guarded, .. } = call.operands() else {
            return Vec::new();
        };
        guarded.retain(|argument| {
            let properties = self.classifier.logical(argument, &self.schema);
            // Some aggregates insist on a constant, such as a percentile.
            (argument.any_column_refs() || properties.is_volatile())
                && (!properties.is_infallible()
                    || self.is_worth_hoisting(argument)
                    || (!self.is_aggregate && self.may_read_errors()))
                && !is_masked_by(&filter, argument)
        });
        guarded
    }
}

fn reads_a_string(arguments: &[Expr], schema: &DFSchema) -> bool {
    arguments.iter().any(|argument| {
        argument.any_column_refs() && argument.get_type(schema).is_ok_and(|t| t.is_string())
    })
}

fn is_masked_by(filter: &Expr, argument: &Expr) -> bool {
    matches!(argument, Expr::Case(Case { expr: None, when_then_expr, else_expr: None })
        if matches!(&when_then_expr[..], [(when, _)] if **when == *filter || split_binary(when, Operator::Or).contains(&filter)))
}

fn has_masked_keys(call: &AggregateFunctionParams) -> bool {
    call.filter.is_some() && call.order_by.iter().any(|key| matches!(key.expr, Expr::Case(_)))
}

pub(crate) fn has_junctions_to_hoist(plan: &LogicalPlan, classifier: Classifier) -> bool {
    Operands::of(plan, classifier).is_some_and(|operands| {
        any_expression(plan, |expr| {
            operands.is_worth_hoisting(expr) || !operands.needed_as_columns(expr).is_empty()
        })
    })
}

pub(crate) fn hoist_junctions(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let Some(operands) = Operands::of(&plan, classifier) else { return Ok(plan) };
    hoist(plan, config, |expr, below| {
        let mut expr = expr.unalias_nested().data;
        if let Expr::AggregateFunction(call) = &mut expr
            && has_masked_keys(&call.params)
        {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            for key in keys.filter(|key| matches!(key, Expr::Case(_))) {
                *key = below.column_for(std::mem::take(key));
            }
        }
        if let Some((filter, _)) = filtered_arguments(&mut expr) {
            *filter = operands.as_condition(std::mem::take(filter));
        }
        let needed = Vec::from_iter(operands.needed_as_columns(&expr).into_iter().cloned());
        let mut operand = |operand: Expr| match operands.is_worth_hoisting(&operand)
            || needed.contains(&operand)
        {
            true => below.column_for(operand),
            false => operand,
        };
        match expr {
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                Ok(expr.map_children(|child| Ok(Transformed::yes(operand(child))))?.data)
            }
            key => Ok(operand(key)),
        }
    })
}

/// The FILTER of an aggregate or window call, and the expressions that it guards.
fn filtered_arguments(expr: &mut Expr) -> Option<(&mut Expr, Vec<&mut Expr>)> {
    match expr {
        Expr::Alias(alias) => filtered_arguments(&mut alias.expr),
        Expr::AggregateFunction(call) => {
            let keys = call.params.order_by.iter_mut().map(|key| &mut key.expr);
            Some((call.params.filter.as_mut()?, call.params.args.iter_mut().chain(keys).collect()))
        }
        Expr::WindowFunction(call) => {
            Some((call.params.filter.as_mut()?, call.params.args.iter_mut().collect()))
        }
        _ => None,
    }
}

pub(crate) fn has_arguments_to_mask(plan: &LogicalPlan, classifier: Classifier) -> bool {
    let has_filter = |node: &Expr| match node {
        Expr::AggregateFunction(call) => call.params.filter.is_some(),
        Expr::WindowFunction(call) => call.params.filter.is_some(),
        _ => false,
    };
    any_expression(plan, |expr| contains(expr, has_filter))
        && Operands::of(plan, classifier).is_some_and(|operands| {
            any_expression(plan, |expr| !operands.arguments_to_mask(expr).is_empty())
        })
}

/// Makes a FILTER guard its call's arguments, which DataFusion may evaluate first:
/// `sum(f) FILTER (WHERE g)` becomes `sum(CASE WHEN c THEN f END) FILTER (WHERE c)` over `g AS c`.
pub(crate) fn mask_filtered_arguments(
    plan: LogicalPlan,
    classifier: Classifier,
    config: &dyn OptimizerConfig,
) -> Result<LogicalPlan> {
    let is_needed = has_arguments_to_mask(&plan, classifier);
    let Some(operands) = is_needed.then(|| Operands::of(&plan, classifier)).flatten() else {
        return Ok(plan);
    };
    let readers = filters_by_sort_key(&plan);
    hoist(plan, config, |mut expr, below| {
        let to_mask = operands.arguments_to_mask(&expr);
        let mut as_column = |filter: Expr| match filter {
            Expr::Column(_) => filter,
            _ => below.column_for(operands.as_condition(filter)),
        };
        if let Some((filter, mut arguments)) = filtered_arguments(&mut expr) {
            arguments.retain(|argument| to_mask.contains(argument));
            if !arguments.is_empty() {
                *filter = as_column(std::mem::take(filter));
            }
            for argument in arguments {
                let condition = match readers.get(argument) {
                    Some(filters) => filters
                        .clone()
                        .and_then(|all| disjunction(all.into_iter().map(&mut as_column))),
                    None => Some(filter.clone()),
                };
                *argument = only_when(condition, std::mem::take(argument));
            }
        }
        Ok(expr)
    })
}

/// For each key that aggregates are ordered by, the FILTERs of those aggregates, or `None` if one
/// has no FILTER. They share a sort, so the key has to be masked alike for all.
fn filters_by_sort_key(plan: &LogicalPlan) -> HashMap<Expr, Option<Vec<Expr>>> {
    let mut readers = HashMap::new();
    any_expression(plan, |expr| {
        if let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data {
            for key in call.params.order_by {
                let all: &mut Option<Vec<Expr>> =
                    readers.entry(key.expr).or_insert(Some(Vec::new()));
                *all = all.take().zip(call.params.filter.clone()).map(|(mut all, filter)| {
                    all.extend((!all.contains(&filter)).then_some(*filter));
                    all
                });
            }
        }
        false
    });
    readers
}

/// Applies `rewrite` to each expression of `plan`, and computes the columns that it asks for in a
/// new projection below.
fn hoist(
    plan: LogicalPlan,
    config: &dyn OptimizerConfig,
    mut rewrite: impl FnMut(Expr, &mut AddedColumns) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let output = Arc::clone(plan.schema());
    let schema = input_schema(&plan);
    let mut below = AddedColumns::new(&schema, config);
    let plan = map_keeping_names(plan, |expr| rewrite(expr, &mut below))?;
    if below.items.is_empty() {
        return Ok(plan);
    }

    // A needless column would cost the optimizer another pass over the whole plan.
    let is_aggregate = matches!(plan, LogicalPlan::Aggregate(_));
    let kept = schema.columns().into_iter();
    let kept = kept.filter(|column| !is_aggregate || may_read(&plan, column));
    let exprs: Vec<Expr> = kept.map(Expr::from).chain(below.items).collect();
    let project = |input| {
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(
            exprs.clone(),
            Arc::new(input),
        )?)))
    };
    let plan = plan.map_children(project)?.data;
    if is_aggregate {
        return Ok(plan);
    }
    // A window or a sort passes its input's columns on, the new ones too.
    Ok(LogicalPlan::Projection(Projection::new_from_schema(
        Arc::new(plan.recompute_schema()?),
        output,
    )))
}

fn may_read(plan: &LogicalPlan, column: &Column) -> bool {
    let may_read = |node: &Expr| match node {
        Expr::Column(read) => read.name == column.name,
        other => is_subquery(other),
    };
    any_expression(plan, |expr| contains(expr, may_read))
}
