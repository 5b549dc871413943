//! Questions about how a query is written. They borrow nothing from the code under test.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::execution::SessionStateDefaults;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, ScalarUDF, WindowFunctionDefinition};

/// The operators of `plan` and of its subqueries.
pub(super) fn nodes(plan: &LogicalPlan) -> Vec<LogicalPlan> {
    let mut nodes = Vec::new();
    let _infallible = plan.apply_with_subqueries(|node| {
        nodes.push(node.clone());
        Ok(TreeNodeRecursion::Continue)
    });
    nodes
}

pub(super) fn any_node(plan: &LogicalPlan, is_wanted: impl Fn(&LogicalPlan) -> bool) -> bool {
    nodes(plan).iter().any(is_wanted)
}

pub(super) fn any_part(plan: &LogicalPlan, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    any_node(plan, |node| node.expressions().iter().any(|expr| has(expr, &is_wanted)))
}

pub(super) fn has(expr: &Expr, is_wanted: impl Fn(&Expr) -> bool) -> bool {
    matches!(expr.exists(|part| Ok(is_wanted(part))), Ok(true))
}

pub(super) fn can_fail(expr: &Expr) -> bool {
    has(expr, |part| match part {
        Expr::BinaryExpr(e) => matches!(e.op, Operator::Divide | Operator::Modulo),
        Expr::Cast(_) | Expr::ScalarFunction(_) | Expr::HigherOrderFunction(_) => true,
        _ => false,
    })
}

/// Whether `expr` can fail, or works on whole strings.
pub(super) fn is_costly(expr: &Expr) -> bool {
    can_fail(expr) || matches!(expr, Expr::BinaryExpr(e) if e.op == Operator::StringConcat)
}

pub(super) fn is_async_call(part: &Expr) -> bool {
    matches!(part, Expr::ScalarFunction(call) if call.func.as_async().is_some())
}

/// A function that neither DataFusion nor the extension brings.
pub(super) fn is_own(function: &ScalarUDF) -> bool {
    static BUILT_IN: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let functions = SessionStateDefaults::default_scalar_functions();
        let stock = functions.iter().map(|function| function.name());
        stock.chain(["try", "try_error", "if", "multi_if"]).map(str::to_owned).collect()
    });
    !BUILT_IN.contains(function.name()) && !function.name().starts_with("short_circuit_")
}

pub(super) fn is_own_call(part: &Expr) -> bool {
    matches!(part, Expr::ScalarFunction(call) if is_own(&call.func))
}

/// Whether this is an equality between tables, or the negation of one.
pub(super) fn compares_two_tables(part: &Expr) -> bool {
    let Expr::BinaryExpr(e) = part else { return false };
    matches!(e.op, Operator::Eq | Operator::NotEq) && reads_two_tables(part)
}

pub(super) fn reads_two_tables(expr: &Expr) -> bool {
    let tables: HashSet<_> = expr.column_refs().into_iter().map(|c| &c.relation).collect();
    tables.len() + usize::from(expr.contains_outer()) > 1
}

/// The table of files that `node` scans.
pub(super) fn listing_of(node: &LogicalPlan) -> Option<ListingTable> {
    let LogicalPlan::TableScan(scan) = node else { return None };
    source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
}

/// Whether a second run of `plan` might give other rows, or be noticed.
pub(super) fn cannot_be_read_twice(plan: &LogicalPlan) -> bool {
    let is_of_another_kind = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source).is_ok_and(|table| {
            !(table.is::<MemTable>()
                || table.is::<ListingTable>()
                || table.is::<GenerateSeriesTable>())
        })
    };
    let may_differ = |part: &Expr| match part {
        Expr::AggregateFunction(call) => {
            !["count", "min", "max", "sum", "avg"].contains(&call.func.name())
        }
        Expr::WindowFunction(call) => {
            matches!(call.fun, WindowFunctionDefinition::WindowUDF(_))
                || !call.params.order_by.is_empty()
        }
        _ => part.is_volatile_node() || is_async_call(part),
    };
    any_node(plan, is_of_another_kind) || any_part(plan, may_differ)
}
