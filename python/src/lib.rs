//! The native library of the Python package.
//!
//! DataFusion's FFI cannot carry a logical optimizer rule, so this one library holds both the
//! extension and all of `datafusion-python`. It has two entry points: `_native`, below, and that
//! crate's `_internal`, which `_loader.py` puts in the place of the stock one.

mod figures;
mod large;

use std::sync::LazyLock;

use datafusion::common::DataFusionError;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion_python::context::PySessionContext;
use datafusion_python::errors::PyDataFusionResult;
use datafusion_python::expr::PyExpr;
use datafusion_short_circuit::{FunctionHint, SessionStateBuilderExt};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

// These two wait for the session's lock. Whoever holds that may be waiting for the interpreter.

#[pyfunction]
fn register(py: Python, ctx: PySessionContext) -> PyDataFusionResult<()> {
    Ok(py.detach(|| datafusion_short_circuit::register(&ctx.ctx))?)
}

/// `hint` is written as for `SET`.
#[pyfunction]
fn declare(py: Python, ctx: PySessionContext, name: &str, hint: &str) -> PyResult<()> {
    let hint: FunctionHint = hint
        .parse()
        .map_err(|error: DataFusionError| PyValueError::new_err(error.strip_backtrace()))?;
    py.detach(|| datafusion_short_circuit::declare(&ctx.ctx, name, hint));
    Ok(())
}

/// A call of one of the extension's SQL functions. Expressions are built without a context.
#[pyfunction]
fn call(name: &str, arguments: Vec<PyExpr>) -> PyDataFusionResult<PyExpr> {
    static FUNCTIONS: LazyLock<SessionState> =
        LazyLock::new(|| SessionStateBuilder::new().with_short_circuit().build());
    Ok(FUNCTIONS.udf(name)?.call(arguments.into_iter().map(Into::into).collect()).into())
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::figures::{figures, is_same_plan, profile};
    #[pymodule_export]
    use super::large::plan_large;
    #[pymodule_export]
    use super::{call, declare, register};
}
