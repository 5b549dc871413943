//! What makes one plan for a query better than another.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, collect};

use super::shapes::{any_node, listing_of, nodes};
use super::{SHARING, without_rule};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Loss {
    MoreScans,
    JoinWithoutKeys,
    FewerKeys,
    NoFilterOn(String),
    MoreFiles,
    MoreRowGroups,
}

#[derive(Debug, Default)]
pub(super) struct Merits {
    pub optimized: LogicalPlan,
    pub scans: usize,
    scans_of_files: usize,
    joins_without_keys: usize,
    joins_with_keys: usize,
    keys: usize,
    files: usize,
    row_groups: Option<usize>,
}

impl Merits {
    pub(super) async fn of(written: &LogicalPlan, state: &SessionState) -> Result<Self> {
        let optimized = state.optimize(written)?;
        let physical = state.query_planner().create_physical_plan(&optimized, state).await?;
        let may_stop_early = any_node(&optimized, |node| {
            matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Join(_))
        });
        let reads_all_it_would = !may_stop_early
            && physical.exists(|node| Ok(files_of(node).is_some()))?
            && collect(Arc::clone(&physical), state.task_ctx()).await.is_ok();
        let row_groups = reads_all_it_would.then_some(0);
        let mut merits = Self { optimized, row_groups, ..Self::default() };
        merits.note(&physical);
        merits.note_joins();
        // A listing whose files are all pruned leaves no scan. That shows in the count of files.
        let listings =
            nodes(&merits.optimized).iter().filter(|node| listing_of(node).is_some()).count();
        merits.scans += listings.saturating_sub(merits.scans_of_files);
        Ok(merits)
    }

    pub(super) fn losses_to(&self, other: &Self) -> Vec<Loss> {
        // A join or a scan that is gone needs no key and no filter.
        let has_every_join = self.joins_with_keys + self.joins_without_keys
            >= other.joins_with_keys + other.joins_without_keys;
        let has_every_scan = self.scans >= other.scans;
        let (in_use, filtered) =
            (columns_in_use(&self.optimized), filtered(&self.optimized, Implied::Count));
        // Stock may keep a dead branch of a CASE that we have simplified away.
        let is_in_use =
            |column: &str| column.rsplit('.').next().is_some_and(|c| in_use.contains(c));
        let unfiltered = self::filtered(&other.optimized, Implied::Ignore)
            .into_iter()
            .filter(|column| has_every_scan && !filtered.contains(column) && is_in_use(column));

        let row_groups = self.row_groups.zip(other.row_groups);
        let counts = [
            (self.scans > other.scans, Loss::MoreScans),
            (self.joins_without_keys > other.joins_without_keys, Loss::JoinWithoutKeys),
            (has_every_join && self.keys < other.keys, Loss::FewerKeys),
            (self.files > other.files, Loss::MoreFiles),
            (row_groups.is_some_and(|(ours, theirs)| ours > theirs), Loss::MoreRowGroups),
        ];
        let counts = counts.into_iter().filter_map(|(is_so, loss)| is_so.then_some(loss));
        counts.chain(unfiltered.map(Loss::NoFilterOn)).collect()
    }

    /// For a query whose conditions were taken out, after which statistics may answer it.
    pub(super) fn reading_every_table(self) -> Self {
        let tables = nodes(&self.optimized)
            .iter()
            .filter(|node| matches!(node, LogicalPlan::TableScan(_)))
            .count();
        Self { scans: self.scans.max(tables), ..self }
    }

    pub(super) fn has_a_held_call(&self) -> bool {
        self.optimized.display_indent().to_string().contains("short_circuit_held(")
    }

    fn note_joins(&mut self) {
        for node in nodes(&self.optimized) {
            match node {
                LogicalPlan::Join(join) if join.on.is_empty() => self.joins_without_keys += 1,
                LogicalPlan::Join(join) => {
                    self.joins_with_keys += 1;
                    self.keys += join.on.len();
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, plan: &Plan) {
        self.scans += usize::from(plan.is::<DataSourceExec>());
        if let Some(scan) = files_of(plan) {
            self.scans_of_files += 1;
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
        plan.children().into_iter().for_each(|child| self.note(child));
    }
}

/// The names of the columns that `plan` tests or computes with, and does not just pass on.
fn columns_in_use(plan: &LogicalPlan) -> BTreeSet<String> {
    let in_use = nodes(plan).into_iter().flat_map(|node| {
        let is_passed_on =
            |expr: &Expr| matches!((&node, expr), (LogicalPlan::Projection(_), Expr::Column(_)));
        Vec::from_iter(node.expressions().iter().filter(|expr| !is_passed_on(expr)).flat_map(names))
    });
    in_use.collect()
}

/// The filtered columns of a plan in which no condition hides behind a shared subexpression.
pub(super) fn filtered_without_sharing(
    written: &LogicalPlan,
    state: &SessionState,
) -> Result<BTreeSet<String>> {
    Ok(filtered(&without_rule(state, SHARING).optimize(written)?, Implied::Ignore))
}

/// What to make of a conjunct that drops no row, as the OR in `g AND (x = 0 OR g)`. We need not match one of
/// stock's, and one of ours matches the same OR without the `g`.
#[derive(Clone, Copy, PartialEq)]
enum Implied {
    Count,
    Ignore,
}

/// Each table's columns that are filtered before its rows meet another's or are aggregated.
fn filtered(plan: &LogicalPlan, implied: Implied) -> BTreeSet<String> {
    let mut columns = BTreeSet::new();
    let _infallible = plan.apply_with_subqueries(|node| {
        columns.extend(filtered_by(node, implied));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

fn filtered_by(node: &LogicalPlan, implied: Implied) -> Vec<String> {
    let (conditions, mut rows) = match node {
        LogicalPlan::Filter(filter) => {
            (std::slice::from_ref(&filter.predicate), filter.input.as_ref())
        }
        LogicalPlan::TableScan(scan) => (&scan.filters[..], node),
        _ => return Vec::new(),
    };
    let conjuncts: Vec<&Expr> = conditions.iter().flat_map(split_conjunction).collect();
    let of_the_table =
        if let LogicalPlan::TableScan(scan) = rows { &scan.filters[..] } else { &[] };
    let is_known =
        |condition: &&Expr| conjuncts.contains(condition) || of_the_table.contains(condition);
    let is_implied = |conjunct: &Expr| {
        let branches = split_binary(conjunct, Operator::Or);
        let holds = |branch: &&Expr| split_conjunction(branch).iter().all(is_known);
        branches.len() > 1 && branches.iter().any(holds)
    };
    let counted = conjuncts.iter().filter(|c| implied == Implied::Count || !is_implied(c));
    let mut columns: Vec<String> = counted.flat_map(|c| names(c)).collect();
    loop {
        match rows {
            LogicalPlan::TableScan(scan) => {
                return columns.iter().map(|name| format!("{}.{name}", scan.table_name)).collect();
            }
            LogicalPlan::Projection(projection) => {
                let read = projection
                    .expr
                    .iter()
                    .filter(|item| columns.contains(&item.qualified_name().1));
                columns = read.flat_map(names).collect();
            }
            LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {}
            _ => return Vec::new(),
        }
        rows = rows.inputs()[0];
    }
}

fn files_of(plan: &Plan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

fn names(expr: &Expr) -> Vec<String> {
    expr.column_refs().into_iter().map(|column| column.name.clone()).collect()
}
