"""Lets `SessionContext.sql` take very long statements, and refuse those that are too long."""

from __future__ import annotations

import functools
from typing import Any

from datafusion import DataFrame, SessionContext

from . import _native

# Shorter SQL fits any thread's stack, and is not worth a thread of its own.
_LONG_SQL = 10_000


def install() -> None:
    stock = SessionContext.sql

    @functools.wraps(stock)
    def sql(self: SessionContext, query: str, *args: Any, **kwargs: Any) -> DataFrame:
        plan = functools.partial(stock, self, query, *args, **kwargs)
        is_long = isinstance(query, str) and len(query) > _LONG_SQL
        return _native.plan_large(self.ctx, query, plan) if is_long else plan()

    SessionContext.sql = sql  # type: ignore[method-assign]
