//! One input of a UNION ALL, as a SELECT over rows that others may read too.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion_expr::utils::{conjunction, split_conjunction};
use datafusion_expr::{Expr, LogicalPlan, Operator, TableScanBuilder};
use recursive::recursive;

use crate::classify::Classifier;
use crate::rewrite::added::AddedColumns;
use crate::rewrite::descent::in_input;
use crate::rewrite::logical::{contains, is_match, subquery_of};
use crate::rewrite::plan::{any_expression, any_node, input_schema, is_in_memory};
use crate::rewrite::repeatable::{can_run_twice, depends_on_row_order};
use crate::rewrite::tables::is_partitioned;

pub(super) struct Branch {
    pub written: Arc<LogicalPlan>,
    pub base: Arc<LogicalPlan>,
    pub condition: Option<Expr>,
    /// If it is an aggregate without GROUP BY: its calls, each with its name.
    pub totals: Option<Vec<(String, Expr)>>,
    /// Over those, or else over `base`.
    pub items: Vec<Expr>,
}

impl Branch {
    /// `None` if it has to stay by itself.
    pub(super) fn of(written: &Arc<LogicalPlan>, classifier: Classifier) -> Result<Option<Self>> {
        let LogicalPlan::Projection(select) = written.as_ref() else { return Ok(None) };
        let may_fail = |node: &LogicalPlan| {
            any_expression(node, |expr| {
                let properties = classifier.logical(expr, &input_schema(node));
                !properties.is_infallible()
                    || properties.is_paid
                    || contains(expr, |part| subquery_of(part).is_some())
            })
        };
        if !can_run_twice(written)
            || any_node(written, |node| {
                depends_on_row_order(node) || (!node.inputs().is_empty() && may_fail(node))
            })
        {
            return Ok(None);
        }
        let items = select.expr.iter().map(|item| item.clone().unalias()).collect();
        let mut branch = Self {
            written: Arc::clone(written),
            base: Arc::clone(&select.input),
            condition: None,
            totals: None,
            items,
        };
        if let LogicalPlan::Aggregate(total) = select.input.as_ref()
            && total.group_expr.is_empty()
        {
            let calls = total.aggr_expr.iter().map(|call| call.clone().unalias_nested().data);
            branch.totals = Some(
                total.schema.fields().iter().map(|field| field.name().clone()).zip(calls).collect(),
            );
            branch.base = Arc::clone(&total.input);
        }
        if let LogicalPlan::Filter(filter) = Arc::clone(&branch.base).as_ref() {
            (branch.condition, branch.base) =
                (Some(filter.predicate.clone()), Arc::clone(&filter.input));
        }
        let branch = branch.without_aliases().and_then(Self::over_the_whole_table);
        Ok(branch.filter(|branch| !branch.could_read_less(classifier)))
    }

    fn without_aliases(mut self) -> Option<Self> {
        while let LogicalPlan::SubqueryAlias(alias) = Arc::clone(&self.base).as_ref() {
            let readers: Vec<&mut Expr> = match &mut self.totals {
                Some(totals) => totals.iter_mut().map(|(_, call)| call).collect(),
                None => self.items.iter_mut().collect(),
            };
            for reader in readers.into_iter().chain(&mut self.condition) {
                *reader = in_input(reader, &self.base, 0)?;
            }
            self.base = Arc::clone(&alias.input);
        }
        Some(self)
    }

    /// Takes back what has been pushed into a scan, if the branch still has it too.
    fn over_the_whole_table(mut self) -> Option<Self> {
        if let LogicalPlan::TableScan(scan) = self.base.as_ref() {
            let conjuncts = self.condition.as_ref().map_or(Vec::new(), split_conjunction);
            scan.filters.iter().all(|filter| conjuncts.contains(&filter)).then_some(())?;
            let whole = TableScanBuilder::new(scan.table_name.clone(), Arc::clone(&scan.source))
                .build()
                .ok()?;
            self.base = Arc::new(LogicalPlan::TableScan(whole));
        }
        Some(self)
    }

    /// Whether its condition could skip files or row groups, or go below a join or a grouping.
    fn could_read_less(&self, classifier: Classifier) -> bool {
        let Some(condition) = &self.condition else { return false };
        any_node(&self.base, |node| match node {
            LogicalPlan::TableScan(scan) => {
                !is_in_memory(&scan.source)
                    && (is_partitioned(scan) || may_prune(condition, &self.base, classifier))
            }
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
                false
            }
            _ => true,
        })
    }

    /// Plans compare their tables by name alone, and a `DataFrame`'s all have one.
    pub(super) fn reads_the_same_as(&self, other: &Self) -> bool {
        self.totals.is_some() == other.totals.is_some()
            && self.base == other.base
            && tables(&self.base) == tables(&other.base)
    }

    /// Leaves it a branch over an aggregate that has these `totals`.
    pub(super) fn move_totals_to(&mut self, totals: &mut AddedColumns) -> Result<()> {
        let (condition, mut columns) = (self.condition.take(), Vec::new());
        for (name, mut call) in self.totals.take().into_iter().flatten() {
            if let Expr::AggregateFunction(call) = &mut call {
                let own = call.params.filter.take().map(|filter| *filter);
                call.params.filter =
                    conjunction(condition.clone().into_iter().chain(own)).map(Box::new);
            }
            columns.push((name, totals.column_for(call)));
        }
        for item in &mut self.items {
            let renamed = std::mem::take(item).transform_up(|node| {
                let new = node
                    .try_as_col()
                    .and_then(|old| columns.iter().find(|(name, _)| *name == old.name));
                Ok(new.map_or(Transformed::no(node), |(_, new)| Transformed::yes(new.clone())))
            });
            *item = renamed.data()?;
        }
        Ok(())
    }
}

/// The address of each table's provider.
fn tables(plan: &LogicalPlan) -> Vec<Option<*const ()>> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            vec![source_as_provider(&scan.source).ok().map(|table| Arc::as_ptr(&table).cast())]
        }
        _ => plan.inputs().into_iter().flat_map(tables).collect(),
    }
}

/// Whether the least and greatest values of columns could rule `condition` out.
#[recursive]
fn may_prune(condition: &Expr, base: &LogicalPlan, classifier: Classifier) -> bool {
    let is_a_prefix = |pattern: &Expr| {
        pattern
            .as_literal()
            .and_then(|p| p.try_as_str()?)
            .is_none_or(|p| !p.starts_with(['%', '_']))
    };
    let is_stored = |subject: &Expr| !classifier.logical(subject, base.schema()).expensive;
    match condition {
        Expr::BinaryExpr(e) if e.op == Operator::And => {
            may_prune(&e.left, base, classifier) || may_prune(&e.right, base, classifier)
        }
        Expr::BinaryExpr(e) if e.op == Operator::Or => {
            may_prune(&e.left, base, classifier) && may_prune(&e.right, base, classifier)
        }
        // DataFusion makes a LIKE or an equality of some regexes.
        Expr::BinaryExpr(e) if is_match(e.op) => is_stored(&e.left) && is_anchored(&e.right),
        Expr::Like(like) => {
            is_stored(&like.expr) && !like.case_insensitive && is_a_prefix(&like.pattern)
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("starts_with", [subject, _]) => is_stored(subject),
            ("regexp_like", [subject, regex]) => is_stored(subject) && is_anchored(regex),
            _ => is_stored(condition),
        },
        other => is_stored(other),
    }
}

fn is_anchored(regex: &Expr) -> bool {
    regex
        .as_literal()
        .and_then(|regex| regex.try_as_str()?)
        .is_some_and(|regex| regex.starts_with('^'))
}
