"""What has to stay as it is: other contexts, other wheels, and the rest of the API."""

import pickle

import deltalake
import pyarrow as pa
import pytest
from conftest import Spy
from datafusion import ExecutionPlan, LogicalPlan, col, lit
from datafusion_short_circuit import if_, try_

GUARDED = "SELECT x FROM numbers WHERE x = 0 OR 10 / x > 4"

STOCK_PROGRAM = """
import datafusion
ctx = datafusion.SessionContext()
ctx.from_pydict({"x": [0, 1, 2]}, "t")
for sql in [
    "EXPLAIN SELECT x FROM t WHERE md5(CAST(x AS VARCHAR)) > '5' AND x <> 0",
    "SELECT x FROM t WHERE x = 0 OR 10 / x > 4",
    "SELECT try(10 / x) FROM t",
    "SET short_circuit.mode = 'enable'",
]:
    try:
        print(ctx.sql(sql).to_pylist())
    except Exception as error:
        print(type(error), str(error).splitlines()[0])
"""


def test_a_context_that_is_not_registered_is_as_on_the_stock_wheel(python):
    prelude = (
        "import datafusion_short_circuit, datafusion\n"
        "datafusion_short_circuit.register(datafusion.SessionContext())"
    )
    stock = python(STOCK_PROGRAM).stdout
    assert "Divide by zero" in stock
    assert python(prelude + STOCK_PROGRAM).stdout == stock


def test_a_table_provider_from_another_wheel_is_guarded(ctx, tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"x": range(10)}))
    ctx.register_table("numbers", deltalake.DeltaTable(tmp_path))
    spy = Spy("even", lambda x: x % 2 == 0)
    ctx.register_udf(spy.udf)
    sql = "SELECT x FROM numbers WHERE 10 / x > 2 AND even(x) AND x <> 0"
    assert ctx.sql(sql).to_pydict() == {"x": [2]}
    assert spy.seen == [1, 2, 3]
    assert ctx.sql(GUARDED).to_pydict() == {"x": [0, 1, 2]}


@pytest.fixture
def guarded_file(ctx, tmp_path):
    ctx.from_pydict({"x": list(range(10))}).write_parquet(tmp_path / "numbers.parquet")
    ctx.register_parquet("numbers", tmp_path / "numbers.parquet")
    return ctx.sql(GUARDED)


def test_a_logical_plan_keeps_its_guards_through_bytes(ctx, guarded_file):
    plan = LogicalPlan.from_bytes(ctx, guarded_file.optimized_logical_plan().to_bytes(ctx))
    assert ctx.create_dataframe_from_logical_plan(plan).to_pydict() == {"x": [0, 1, 2]}


def test_a_physical_plan_keeps_its_guards_through_bytes(ctx, guarded_file):
    plan = ExecutionPlan.from_bytes(ctx, guarded_file.execution_plan().to_bytes(ctx))
    assert [x for batch in ctx.execute(plan, 0) for x in batch.to_pyarrow()["x"].to_pylist()] == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize("expr", [try_(lit(10) / col("x")), if_(col("x") > 0, 10, None)])
def test_our_expressions_can_be_pickled(ctx, expr):
    from datafusion import ipc

    ipc.set_worker_ctx(ctx)
    try:
        copy = pickle.loads(pickle.dumps(expr.alias("y")))
    finally:
        ipc.clear_worker_ctx()
    assert ctx.from_pydict({"x": [0, 1]}).select(copy).to_pydict() == {"y": [None, 10]}
