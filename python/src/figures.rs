//! What each argument of a plan has done, as rows for pyarrow.

use std::sync::Arc;

use datafusion_python::physical_plan::PyExecutionPlan;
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
