//! Checks a query's plan: that its guards hold, and that it is nowhere worse than stock's.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator};
use datafusion::optimizer::Optimizer;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::SessionContext;
use datafusion_short_circuit::verify_guards;

type Plan = Arc<dyn ExecutionPlan>;

/// What makes one plan for a query better than another.
#[derive(Debug, Default)]
struct Merits {
    scans: usize,
    joins_without_keys: usize,
    keys: usize,
    has_key_check: bool,
    /// Each table's columns that are filtered before its rows meet another's or are aggregated.
    filtered: BTreeSet<String>,
    files: usize,
    row_groups: Option<usize>,
}

/// What is wrong with the plan of `sql`. Nothing, if it is no query or cannot be planned.
pub async fn faults(ctx: &SessionContext, sql: &str) -> Vec<String> {
    let state = ctx.state();
    let Ok(plan) = state.create_logical_plan(sql).await else { return Vec::new() };
    use LogicalPlan::*;
    if matches!(plan, Ddl(_) | Dml(_) | Copy(_) | Statement(_) | Explain(_) | Analyze(_)) {
        return Vec::new();
    }
    let mut faults =
        verify_guards(DataFrame::new(state.clone(), plan.clone())).await.unwrap_or_default();
    if !faults.is_empty() && is_past_the_limits_of_async_calls(ctx, sql).await {
        faults.clear();
    }
    faults.extend(losses(state, &plan).await.unwrap_or_default());
    faults
}

async fn losses(mut state: SessionState, plan: &LogicalPlan) -> Result<Vec<String>> {
    // What a dynamic filter saves depends on timing.
    state
        .config_mut()
        .options_mut()
        .set("datafusion.optimizer.enable_dynamic_filter_pushdown", "false")?;
    let mut disabled = state.clone();
    disabled.config_mut().options_mut().set("short_circuit.mode", "disable")?;
    let (ours, stock) = (state.optimize(plan)?, disabled.optimize(plan)?);
    if ours == stock {
        return Ok(Vec::new());
    }
    let holds_a_key_in = |carrier| has_join_out_of_reach(plan) && has_equality_in(carrier, &ours);
    let has_held_key =
        holds_a_key_in("short_circuit_maybe") || holds_a_key_in("short_circuit_verdict");
    let has_key_above_a_view = holds_a_key_in("short_circuit_held");
    let has_verdict = ours.display_indent().to_string().contains("short_circuit_verdict");
    let has_coalesce =
        has_condition(&ours, |condition| is_carrier(condition, "short_circuit_coalesce"));
    let has_held_call = has_condition(&ours, |condition| {
        is_carrier(condition, "short_circuit_held") && has_no_prefilter(condition)
    });
    let in_use = columns_in_use(&ours)?;
    let (ours, stock) = (
        Merits::of(&ours, &state, |_| true).await?,
        Merits::of(&stock, &disabled, |c| !has_no_prefilter(c)).await?,
    );
    // Stock has found a contradiction by moving a condition past what can fail, and reads nothing.
    if stock.scans < ours.scans {
        return Ok(Vec::new());
    }
    let mut unfiltered: Vec<_> = stock.filtered.difference(&ours.filtered).collect();
    // Stock may keep a dead branch of a CASE that we have simplified away.
    unfiltered.retain(|column| column.rsplit('.').next().is_some_and(|name| in_use.contains(name)));
    if !unfiltered.is_empty() {
        let needed = filtered_without_sharing(plan, &disabled)?;
        unfiltered.retain(|column| needed.contains(*column));
    }
    let row_groups = ours.row_groups.zip(stock.row_groups);
    let is_whole = stock.scans == ours.scans;
    let has_joins_alike = !has_condition(plan, is_correlated_not_in) && !has_held_key;
    let is_paid = any_part(plan, is_async_call);
    let is_pruned_alike = !is_paid
        && !has_verdict
        && !has_held_call
        && !has_coalesce
        && !has_condition(plan, is_conditional);
    let has_filters_alike = is_whole && is_pruned_alike && !ours.has_key_check;
    let losses = [
        (
            has_joins_alike && ours.joins_without_keys > stock.joins_without_keys,
            "a join of a worse kind".to_owned(),
        ),
        (
            has_joins_alike
                && is_whole
                && !is_paid
                && !has_verdict
                && !has_key_above_a_view
                && ours.keys < stock.keys,
            "a key fewer".to_owned(),
        ),
        (
            has_filters_alike && !unfiltered.is_empty(),
            format!("no condition pushed down on {unfiltered:?}"),
        ),
        (is_pruned_alike && ours.files > stock.files, "more files".to_owned()),
        (
            is_pruned_alike && row_groups.is_some_and(|(ours, stock)| ours > stock),
            "more row groups".to_owned(),
        ),
    ];
    let found = losses.into_iter().filter(|(is_so, _)| *is_so);
    Ok(found.map(|(_, loss)| format!("worse than stock: {loss}")).collect())
}

/// The names of the columns that `plan` tests or computes with, and does not just pass on.
fn columns_in_use(plan: &LogicalPlan) -> Result<BTreeSet<String>> {
    let mut in_use = BTreeSet::new();
    plan.apply_with_subqueries(|node| {
        let is_passed_on =
            |expr: &Expr| matches!((node, expr), (LogicalPlan::Projection(_), Expr::Column(_)));
        in_use.extend(node.expressions().iter().filter(|expr| !is_passed_on(expr)).flat_map(names));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(in_use)
}

/// The filtered columns of a plan in which no condition hides behind a shared subexpression.
fn filtered_without_sharing(plan: &LogicalPlan, state: &SessionState) -> Result<BTreeSet<String>> {
    let mut rules = state.optimizers().to_vec();
    rules.retain(|rule| rule.name() != "common_sub_expression_eliminate");
    let plan =
        state.analyzer().execute_and_check(plan.clone(), state.config_options(), |_, _| {})?;
    let mut merits = Merits::default();
    Optimizer::with_rules(rules).optimize(plan, state, |_, _| {})?.apply_with_subqueries(
        |node| {
            merits.note_filters(node, |c| !has_no_prefilter(c));
            Ok(TreeNodeRecursion::Continue)
        },
    )?;
    Ok(merits.filtered)
}

impl Merits {
    async fn of(
        logical: &LogicalPlan,
        state: &SessionState,
        counts: fn(&Expr) -> bool,
    ) -> Result<Self> {
        let mut merits = Self::default();
        logical.apply_with_subqueries(|node| {
            merits.note_filters(node, counts);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let physical = state.query_planner().create_physical_plan(logical, state).await?;
        let has_limit = logical
            .exists(|node| Ok(matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Join(_))))?;
        let reads_files = physical.exists(|node| Ok(files_of(node).is_some()))?;
        // A limit or a join may stop before it has read all that it would.
        if reads_files
            && !has_limit
            && collect(Arc::clone(&physical), state.task_ctx()).await.is_ok()
        {
            merits.row_groups = Some(0);
        }
        merits.note(&physical);
        Ok(merits)
    }

    fn note_filters(&mut self, plan: &LogicalPlan, counts: fn(&Expr) -> bool) {
        let (conditions, mut rows) = match plan {
            LogicalPlan::Filter(filter) => {
                (std::slice::from_ref(&filter.predicate), filter.input.as_ref())
            }
            LogicalPlan::TableScan(scan) => (&scan.filters[..], plan),
            _ => return,
        };
        let conjuncts: Vec<&Expr> = conditions.iter().flat_map(split_conjunction).collect();
        // In `g AND (x = 0 OR g)`, as pushdown may leave it, the OR drops no row.
        let is_implied = |conjunct: &Expr| {
            let branches = split_binary(conjunct, Operator::Or);
            let holds =
                |branch: &&Expr| split_conjunction(branch).iter().all(|c| conjuncts.contains(c));
            branches.len() > 1 && branches.iter().any(holds)
        };
        let counted = conjuncts.iter().filter(|c| counts(c) && !is_implied(c));
        let mut columns: Vec<String> = counted.flat_map(|c| names(c)).collect();
        loop {
            match rows {
                LogicalPlan::TableScan(scan) => {
                    return self.filtered.extend(
                        columns.iter().map(|column| format!("{}.{column}", scan.table_name)),
                    );
                }
                LogicalPlan::Projection(projection) => {
                    let read = projection
                        .expr
                        .iter()
                        .filter(|item| columns.contains(&item.qualified_name().1));
                    columns = read.flat_map(names).collect();
                }
                LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {}
                _ => return,
            }
            rows = rows.inputs()[0];
        }
    }

    fn note(&mut self, plan: &Plan) {
        self.scans += usize::from(plan.is::<DataSourceExec>());
        self.joins_without_keys +=
            usize::from(plan.is::<CrossJoinExec>() || plan.is::<NestedLoopJoinExec>());
        let hashed = plan.downcast_ref().map(HashJoinExec::on);
        let keys = hashed.or(plan.downcast_ref().map(SortMergeJoinExec::on)).unwrap_or_default();
        self.keys += keys.len();
        if let Some(scan) = files_of(plan) {
            let files = scan.file_groups.iter().flat_map(|group| group.iter());
            self.files += files.map(|file| file.path()).collect::<BTreeSet<_>>().len();
            for metric in plan.metrics().unwrap_or_default().iter() {
                if let MetricValue::PruningMetrics { name, pruning_metrics } = metric.value()
                    && name == "row_groups_pruned_statistics"
                {
                    self.row_groups =
                        self.row_groups.map(|count| count + pruning_metrics.matched());
                }
            }
        }
        // The other input of a key check runs only after a key has failed.
        let is_key_check = plan.name() == "KeyCheckExec";
        self.has_key_check |= is_key_check;
        let running = if is_key_check { 1 } else { usize::MAX };
        plan.children().into_iter().take(running).for_each(|child| self.note(child));
    }
}

/// Whether a filter or a join has such an argument among its ANDs, ORs and NOTs.
fn has_condition(plan: &LogicalPlan, is_wanted: fn(&Expr) -> bool) -> bool {
    fn has(expr: &Expr, is_wanted: fn(&Expr) -> bool) -> bool {
        match expr {
            Expr::Not(inner) | Expr::IsNotFalse(inner) => has(inner, is_wanted),
            Expr::BinaryExpr(e) if matches!(e.op, Operator::And | Operator::Or) => {
                has(&e.left, is_wanted) || has(&e.right, is_wanted)
            }
            leaf => is_wanted(leaf),
        }
    }
    let stop_if_found = |node: &LogicalPlan| {
        let is_found = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_))
            && node.expressions().iter().any(|expr| has(expr, is_wanted));
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_with_subqueries(stop_if_found), Ok(TreeNodeRecursion::Stop))
}

// The exceptions in `docs/contract.md`.

/// Whether `sql` may lack a guard because a join or a correlation has to do with an async call.
pub async fn is_past_the_limits_of_async_calls(ctx: &SessionContext, sql: &str) -> bool {
    let Ok(plan) = ctx.state().create_logical_plan(sql).await else { return false };
    let has_call = |expr: &Expr| expr.exists(|node| Ok(is_async_call(node))).unwrap_or_default();
    let is_async_key = |node: &Expr| {
        matches!(node, Expr::BinaryExpr(e) if matches!(e.op, Operator::Eq | Operator::NotEq)
            && has_call(node) && (are_of_two_tables(&e.left, &e.right) || node.contains_outer()))
    };
    let is_in_an_outer_join = |node: &LogicalPlan| {
        Ok(matches!(node, LogicalPlan::Join(join)
            if join.join_type != JoinType::Inner && join.filter.iter().any(has_call)))
    };
    let is_correlated = any_part(&plan, |node| matches!(node, Expr::OuterReferenceColumn(..)));
    let is_in_outer_rows = |node: &LogicalPlan| Ok(node.expressions().iter().any(has_call));
    any_part(&plan, is_async_key)
        || any_part(&plan, |node| node.contains_outer() && has_call(node))
        || plan.exists(is_in_an_outer_join).unwrap_or_default()
        || (is_correlated && plan.exists(is_in_outer_rows).unwrap_or_default())
}

fn is_async_call(node: &Expr) -> bool {
    matches!(node, Expr::ScalarFunction(call) if call.func.as_async().is_some())
}

/// Whether any expression of `plan` or of its subqueries has such a part.
fn any_part(plan: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    let has_it = |expr: &Expr| expr.exists(|part| Ok(is_wanted(part))).unwrap_or_default();
    let stop_if_found = |node: &LogicalPlan| {
        let is_found = node.expressions().iter().any(has_it);
        Ok(if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_with_subqueries(stop_if_found), Ok(TreeNodeRecursion::Stop))
}

fn is_correlated_not_in(leaf: &Expr) -> bool {
    matches!(leaf, Expr::InSubquery(test) if test.negated && !test.subquery.outer_ref_columns.is_empty())
}

/// Whether a join may have guards that are not among the conditions of its own run of inner joins.
fn has_join_out_of_reach(plan: &LogicalPlan) -> bool {
    let is_join = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_)));
    let joins = plan.display_indent().to_string().matches(" Join:").count();
    let hides_a_join = |node: &LogicalPlan| match node {
        LogicalPlan::SubqueryAlias(_) => node.exists(is_join),
        LogicalPlan::Join(join) if join.join_type != JoinType::Inner => Ok(joins > 1),
        _ => Ok(false),
    };
    plan.exists(hides_a_join).unwrap_or_default()
}

/// Whether a call of `carrier` holds an equality that could have been a key.
fn has_equality_in(carrier: &str, plan: &LogicalPlan) -> bool {
    let is_equality = |node: &Expr| {
        Ok(matches!(node, Expr::BinaryExpr(e)
            if e.op == Operator::Eq && are_of_two_tables(&e.left, &e.right)))
    };
    let is_found = |node: &Expr| Ok(is_carrier(node, carrier) && node.exists(is_equality)?);
    let has_it = |node: &LogicalPlan| {
        Ok(node.expressions().iter().any(|expr| expr.exists(is_found).unwrap_or_default()))
    };
    plan.exists(has_it).unwrap_or_default()
}

fn is_carrier(node: &Expr, name: &str) -> bool {
    matches!(node, Expr::HigherOrderFunction(call) if call.name() == name)
}

fn are_of_two_tables(left: &Expr, right: &Expr) -> bool {
    let (left, right) = (left.column_refs(), right.column_refs());
    left.iter().any(|one| right.iter().any(|other| one.relation != other.relation))
}

fn is_conditional(leaf: &Expr) -> bool {
    matches!(leaf, Expr::Case(_))
        || matches!(leaf, Expr::ScalarFunction(call) if call.func.short_circuits())
}

/// One is a user's function, and the other can panic.
fn has_no_prefilter(condition: &Expr) -> bool {
    let is_call = |node: &Expr| {
        Ok(
            matches!(node, Expr::ScalarFunction(call) if matches!(call.name(), "quotient" | "array_length")),
        )
    };
    condition.exists(is_call).unwrap_or_default()
}

fn files_of(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

fn names(expr: &Expr) -> Vec<String> {
    expr.column_refs().into_iter().map(|column| column.name.clone()).collect()
}
