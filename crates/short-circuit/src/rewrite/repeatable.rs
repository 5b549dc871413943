//! Whether a copy of an expression or a plan would give what the original does, and disturb nothing.
//!
//! Only what is known to qualify does. A table of any other kind may be a stream or a pipe, whose rows
//! the copy would take away, or a service whose rows change or cost money.

use datafusion::common::DFSchema;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::source_as_provider;
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion_expr::{
    AggregateUDF, Distinct, Expr, ExprSchemable, LogicalPlan, Sort, TableScan,
    WindowFunctionDefinition,
};

use super::logical::{contains, is_async_call, is_ours, subquery_of};
use super::plan::{any_expression, any_node, input_schema, is_in_memory, is_listing};

/// Whether a copy of `expr` elsewhere in its query would have the same value, and cost nobody money.
pub(crate) fn can_be_repeated(expr: &Expr) -> bool {
    let may_differ = |node: &Expr| {
        has_effects(node)
            || subquery_of(node).is_some_and(|subquery| {
                any_node(&subquery.subquery, |n| leaves_a_trace(n) || depends_on_row_order(n))
            })
    };
    !expr.contains_outer() && !contains(expr, may_differ)
}

/// Whether a copy of `plan` would give the same rows, apart from how ties are broken.
pub(crate) fn can_run_twice(plan: &LogicalPlan) -> bool {
    let is_any_few = |node: &LogicalPlan| {
        matches!(node, LogicalPlan::Limit(_))
            && !any_node(node, |below| matches!(below, LogicalPlan::Sort(_)))
    };
    plan.all_out_ref_exprs().is_empty()
        && !any_node(plan, |node| leaves_a_trace(node) || is_any_few(node))
}

/// Whether the output of this one operator may change with the order in which its rows arrive.
pub(crate) fn depends_on_row_order(node: &LogicalPlan) -> bool {
    let depends = |part: &Expr| match part {
        Expr::AggregateFunction(call) => {
            !is_commutative(&call.func, &call.params.args, &input_schema(node))
        }
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => {
                let frame = &call.params.window_frame;
                !(frame.start_bound.is_unbounded()
                    && frame.end_bound.is_unbounded()
                    && is_commutative(function, &call.params.args, &input_schema(node)))
            }
            WindowFunctionDefinition::WindowUDF(_) => true,
        },
        _ => false,
    };
    matches!(
        node,
        LogicalPlan::Limit(_)
            | LogicalPlan::Distinct(Distinct::On(_))
            | LogicalPlan::Sort(Sort { fetch: Some(_), .. })
            | LogicalPlan::TableScan(TableScan { fetch: Some(_), .. })
    ) || any_expression(node, |expr| contains(expr, depends))
}

fn is_commutative(function: &AggregateUDF, arguments: &[Expr], schema: &DFSchema) -> bool {
    match function.name() {
        "count" | "min" | "max" | "median" | "grouping" => true,
        "bool_and" | "bool_or" | "bit_and" | "bit_or" | "bit_xor" => true,
        // A sum of floats is rounded at each step.
        "sum" | "avg" => arguments.iter().all(|argument| {
            argument.get_type(schema).is_ok_and(|t| t.is_integer() || t.is_decimal())
        }),
        _ => false,
    }
}

/// Whether somebody could tell that this one operator has run twice.
fn leaves_a_trace(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::TableScan(scan) => !is_stored(scan),
        LogicalPlan::Extension(_) => true,
        _ => any_expression(node, |expr| contains(expr, has_effects)),
    }
}

fn is_stored(scan: &TableScan) -> bool {
    is_in_memory(&scan.source)
        || is_listing(scan)
        || source_as_provider(&scan.source)
            .is_ok_and(|table| table.is::<GenerateSeriesTable>() || table.is::<EmptyTable>())
}

fn has_effects(node: &Expr) -> bool {
    is_async_call(node) || (node.is_volatile_node() && !is_ours(node))
}
