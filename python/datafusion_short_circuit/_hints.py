"""Spells keyword arguments as the words of `SET short_circuit.function.<name>`."""

from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import TypedDict


class Hints(TypedDict, total=False):
    """The keyword arguments of `declare`."""

    cheap: bool
    """It costs about as much as a comparison."""
    expensive: bool
    """It is always masked."""
    cannot_fail: bool
    """It returns a value for every input, so it may run on any row, anywhere in the plan."""
    cannot_fail_on_constants: bool
    """The same if all its arguments after the first are constants, and otherwise `harmless`."""
    harmless: bool
    """It may raise, but does not hang or have effects. It may be tried ahead of its guards."""
    pinned: bool
    """It never sees a row that an earlier argument decided."""
    selectivity: float | None
    """The share of rows, from 0 to 1, on which it or a comparison of its result is true."""
    cost: str | timedelta | None
    """Its price for one row, such as "20ms". It is then called once for each distinct value."""


def as_text(hints: Mapping[str, object]) -> str:
    """Checks names and types. Ranges and contradictions are for the library to check."""
    return ", ".join(filter(None, (_word(name, value) for name, value in hints.items())))


def _word(name: str, value: object) -> str | None:
    if name not in Hints.__annotations__:
        raise ValueError(f"{name} is not a hint; use {', '.join(Hints.__annotations__)}")
    if value is None:
        return None
    if name == "selectivity":
        if isinstance(value, Real) and not isinstance(value, bool):
            return f"selectivity={float(value)}"
        expected = "a number from 0 to 1"
    elif name == "cost":
        if isinstance(value, timedelta):
            return f"cost={value // timedelta(microseconds=1)}us"
        if isinstance(value, str) and "," not in value:
            return f"cost={value}"
        expected = "a timedelta, or a duration with its unit such as '20ms'"
    else:
        if isinstance(value, bool):
            return name if value else None
        expected = "True or False"
    raise ValueError(f"{name} must be {expected}, not {value!r}")
