//! Plans SQL that could overflow the stack of a Python thread.

use datafusion_python::context::PySessionContext;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// What `check_size` asks for. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Calls `plan` on a thread with a large stack, unless its `sql` is past a limit.
#[pyfunction]
pub(crate) fn plan_large(
    py: Python,
    ctx: PySessionContext,
    sql: &str,
    plan: Py<PyAny>,
) -> PyResult<Py<PyAny>> {
    py.detach(|| {
        datafusion_short_circuit::check_size(sql, ctx.ctx.copied_config().options())
            .map_err(|error| PyValueError::new_err(error.strip_backtrace()))?;
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn(move || Python::attach(|py| plan.call0(py)))?;
        thread.join().map_err(|_| PyRuntimeError::new_err("planning has panicked"))?
    })
}
