//! What each argument and each rule has done, as rows for pyarrow.

use std::sync::Arc;

use datafusion_python::context::PySessionContext;
use datafusion_python::physical_plan::PyExecutionPlan;
use datafusion_short_circuit::RuleFigures;
use pyo3::prelude::*;

/// Becomes a `dict` with the columns of the table in `_api.py`.
#[derive(IntoPyObject)]
pub(crate) struct Row {
    junction: usize,
    operator: String,
    kind: &'static str,
    place: usize,
    text: String,
    kernel: String,
    evaluated: u64,
    decided: u64,
    /// In nanoseconds.
    time: u128,
}

#[pyfunction]
pub(crate) fn figures(plan: PyRef<PyExecutionPlan>) -> Vec<Row> {
    let mut rows = Vec::new();
    for (junction, number) in
        datafusion_short_circuit::figures(plan.plan.as_ref()).into_iter().zip(1..)
    {
        rows.extend(junction.arguments.into_iter().map(|argument| Row {
            junction: number,
            operator: junction.operator.clone(),
            kind: if junction.is_or { "or" } else { "and" },
            place: argument.place,
            text: argument.text,
            kernel: argument.kernel.to_string(),
            evaluated: argument.evaluated,
            decided: argument.decided,
            time: argument.time.as_nanos(),
        }));
    }
    rows
}

#[pyfunction]
pub(crate) fn is_same_plan(one: PyRef<PyExecutionPlan>, other: PyRef<PyExecutionPlan>) -> bool {
    Arc::ptr_eq(&one.plan, &other.plan)
}

/// The same for a profile.
#[derive(IntoPyObject)]
pub(crate) struct Rule {
    rule: String,
    text: String,
    rows_seen: u64,
    rows_matched: Option<u64>,
    /// In nanoseconds.
    time: u128,
}

#[pyfunction]
pub(crate) fn profile(py: Python, ctx: PySessionContext) -> Vec<Rule> {
    let rules = py.detach(|| datafusion_short_circuit::last_profile(&ctx.ctx)).into_iter();
    let row = |RuleFigures { rule, text, rows_seen, rows_matched, time, .. }| Rule {
        rule,
        text,
        rows_seen,
        rows_matched,
        time: time.as_nanos(),
    };
    rules.map(row).collect()
}
