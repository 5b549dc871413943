import subprocess
import sys
from pathlib import Path

import datafusion_short_circuit as short_circuit  # isort: skip
import pyarrow as pa
import pytest
from datafusion import SessionConfig, SessionContext, udf

ROOT = Path(__file__).parents[2]


class Spy:
    """A UDF on integers that notes the values that it is given."""

    def __init__(self, name, test):
        self.seen = []

        def call(values):
            self.seen += values.to_pylist()
            return pa.array([test(value) for value in values.to_pylist()], pa.bool_())

        self.udf = udf(call, [pa.int64()], pa.bool_(), "immutable", name)


def new_context():
    return SessionContext(SessionConfig().with_target_partitions(1).with_information_schema(True))


@pytest.fixture
def ctx():
    ctx = new_context()
    short_circuit.register(ctx)
    return ctx


@pytest.fixture
def numbers(ctx):
    """The table `numbers`, whose `x` runs from 0 to 99."""
    return ctx.from_pydict({"x": list(range(100))}, "numbers")


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new interpreter, in an empty folder."""

    def run(program):
        command = [sys.executable, "-c", program]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run
