"""The package's functions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa
from datafusion import DataFrame, Expr, ScalarUDF, SessionContext
from datafusion.expr import coerce_to_expr, ensure_expr

from . import _hints, _native

if TYPE_CHECKING:
    from typing_extensions import Unpack

_FIGURES = pa.schema(
    {
        "junction": pa.int64(),
        "operator": pa.string(),
        "kind": pa.string(),
        "place": pa.int64(),
        "text": pa.string(),
        "kernel": pa.string(),
        "evaluated": pa.int64(),
        "decided": pa.int64(),
        "time": pa.duration("ns"),
    }
)

_PROFILE = pa.schema(
    {
        "rule": pa.string(),
        "text": pa.string(),
        "rows_seen": pa.int64(),
        "rows_matched": pa.int64(),
        "time": pa.duration("ns"),
    }
)


def register(ctx: SessionContext) -> None:
    """Installs the extension in `ctx`. Its tables and functions stay, and a second call is harmless.

    A DataFrame keeps the state that its context had when it was made, so call this first.
    """
    _native.register(_native_context(ctx))


def declare(
    ctx: SessionContext,
    function: str | ScalarUDF | Callable[..., Expr],
    **hints: Unpack[_hints.Hints],
) -> None:
    """Says what is known about a UDF, or about the function of that name.

    An undeclared UDF sees only undecided rows, but keeps its written place. With `harmless=True`
    or `cannot_fail=True` it is reordered too. The hints replace any earlier ones, and hold for the
    DataFrames that are made afterwards.

    Raises:
        ValueError: A hint is unknown, out of range, or at odds with another.
    """
    _native.declare(_native_context(ctx), _name_of(function), _hints.as_text(hints))


def try_(expr: Expr) -> Expr:
    """`expr`, or NULL on the rows where it fails. It needs a registered context."""
    return Expr(_native.call("try", [ensure_expr(expr)]))


def if_(condition: Expr, then: object, *rest: object) -> Expr:
    """`if_(condition, then, otherwise)`, or `if_(c1, v1, c2, v2, ..., otherwise)`.

    Each part is computed only for the rows that reach it, and a NULL condition counts as false.
    A value that is no `Expr`, even a string, is a literal.
    """
    if len(rest) % 2 == 0:
        raise TypeError("if_ takes pairs of a condition and a value, and then one more value")
    arguments = [ensure_expr(condition), *(coerce_to_expr(part).expr for part in (then, *rest))]
    return Expr(_native.call("if" if len(rest) == 1 else "multi_if", arguments))


def figures(df: DataFrame) -> pa.Table:
    """A row for each argument of each AND and OR, with what it did when `df` was last collected.

    Raises:
        ValueError: `df` has not been collected.
    """
    if not isinstance(df, DataFrame):
        raise TypeError(f"expected a datafusion.DataFrame, not {type(df).__name__}")
    # A DataFrame hands out the plan that it last ran, or else a new one each time.
    plan = df.df.execution_plan()
    if not _native.is_same_plan(plan, df.df.execution_plan()):
        raise ValueError(
            "this DataFrame has no figures yet: call its collect(), to_arrow_table(), to_pandas() "
            "or execute_stream() first. show() and count() keep none."
        )
    return pa.Table.from_pylist(_native.figures(plan), _FIGURES)


def profile(ctx: SessionContext) -> pa.Table:
    """A row for each rule of the last query in `ctx` that had any, the costliest first."""
    return pa.Table.from_pylist(_native.profile(_native_context(ctx)), _PROFILE)


def _native_context(ctx: object) -> object:
    if not isinstance(ctx, SessionContext):
        raise TypeError(f"expected a datafusion.SessionContext, not {type(ctx).__name__}")
    return ctx.ctx


def _name_of(function: object) -> str:
    if inspect.isfunction(function):
        # The decorator `@udf(...)` returns a plain function, which closes over the UDF.
        enclosed = inspect.getclosurevars(function).nonlocals.values()
        function = next((value for value in enclosed if isinstance(value, ScalarUDF)), function)
    name = function.name if isinstance(function, ScalarUDF) else function
    if not isinstance(name, str):
        raise TypeError(f"expected a name, or what datafusion.udf returns, not {function!r}")
    # Hints go by name, and lambdas share theirs.
    if not name or name.endswith("<lambda>"):
        raise ValueError("a hint needs a function with a name: pass name= to datafusion.udf")
    return name
