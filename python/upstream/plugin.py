"""The pytest plugin of `run.py`: loads the wheel that UPSTREAM_WHEEL names."""

import functools
import importlib
import os
from typing import Any

import pytest

WHEEL = os.environ["UPSTREAM_WHEEL"]
extension = None if WHEEL == "stock" else importlib.import_module("datafusion_short_circuit")
datafusion = importlib.import_module("datafusion")

if extension and WHEEL == "registered":
    register, create = extension.register, datafusion.SessionContext.__init__

    @functools.wraps(create)
    def create_and_register(ctx: Any, *args: Any, **kwargs: Any) -> None:
        create(ctx, *args, **kwargs)
        register(ctx)

    datafusion.SessionContext.__init__ = create_and_register
    register(datafusion.SessionContext.global_ctx())


@pytest.fixture(autouse=True)
def names_that_doctests_assume(doctest_namespace: dict[str, Any]) -> None:
    """The source distribution leaves out the conftest.py that defines these."""
    modules = {"dfn": "datafusion", "F": "datafusion.functions", "np": "numpy", "pa": "pyarrow"}
    doctest_namespace.update(
        {alias: importlib.import_module(module) for alias, module in modules.items()},
        col=datafusion.col,
        lit=datafusion.lit,
        ctx=datafusion.SessionContext(),
    )
