import datafusion_short_circuit as short_circuit
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from conftest import Spy, new_context
from datafusion import SessionContext, col, lit, udf
from datafusion import functions as f
from datafusion_short_circuit import figures, if_, try_

X = col("x")
TABLE = pa.table({"x": [0, 1, 2, 5, None], "s": ["7", "oops", "9", None, "1"]})
GUARD, RISK = X != lit(0), lit(10) / X > lit(4)


def from_parquet(ctx, folder):
    pq.write_table(TABLE, folder / "t.parquet")
    return ctx.read_parquet(folder / "t.parquet")


INPUTS = {
    "pyarrow": lambda ctx, _: ctx.from_arrow(TABLE),
    "pandas": lambda ctx, _: ctx.from_pandas(TABLE.to_pandas(types_mapper=pd.ArrowDtype)),
    "pandas with NumPy types": lambda ctx, _: ctx.from_pandas(pd.DataFrame({"x": [0, 1, 2, 5]})),
    "dataset": lambda ctx, _: ctx.read_table(ds.dataset(TABLE)),
    "parquet": from_parquet,
}
FILTERS = {
    "guard first": lambda df: df.filter(GUARD & RISK),
    "guard last": lambda df: df.filter(RISK & GUARD),
    "two arguments": lambda df: df.filter(GUARD, RISK),
    "two calls": lambda df: df.filter(GUARD).filter(RISK),
    "text": lambda df: df.filter("10 / x > 4 AND x <> 0"),
    "or": lambda df: df.filter(~((X == lit(0)) | ~RISK)),
    "column": lambda df: df.with_column("keep", GUARD & RISK).filter(col("keep")),
}


@pytest.mark.parametrize("guarded", FILTERS.values(), ids=FILTERS)
@pytest.mark.parametrize("read", INPUTS.values(), ids=INPUTS)
def test_a_guard_guards(ctx, tmp_path, read, guarded):
    assert guarded(read(ctx, tmp_path)).to_pandas()["x"].tolist() == [1, 2]


def test_a_join_guards(ctx):
    keys = ctx.from_pydict({"k": [1, 2]})
    joined = ctx.from_arrow(TABLE).join(keys, left_on="x", right_on="k").filter(RISK)
    assert sorted(joined.to_pydict()["x"]) == [1, 2]


def test_an_error_that_nothing_guards_is_raised(numbers):
    with pytest.raises(Exception, match="Divide by zero"):
        numbers.filter((X < lit(50)) & RISK).collect()


def test_a_lambda_works_beside_a_guard(ctx):
    df = ctx.from_pydict({"x": [0, 2], "xs": [[1], [1, 2]]})
    doubled = f.array_transform(col("xs"), lambda v: v * lit(2))
    assert df.filter(GUARD & RISK & f.array_has(doubled, lit(4))).to_pydict()["x"] == [2]


def test_tables_and_functions_from_before_registering_stay():
    ctx, spy = new_context(), Spy("odd", lambda x: x % 2 == 1)
    ctx.from_arrow(TABLE, "t")
    ctx.register_udf(spy.udf)
    short_circuit.register(ctx)
    short_circuit.register(ctx)
    assert ctx.sql("SELECT x FROM t WHERE 10 / x > 4 AND odd(x) AND x <> 0").to_pydict() == {
        "x": [1]
    }


def test_the_url_table_of_a_registered_context_is_guarded(ctx, tmp_path):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    sql = f"SELECT x FROM '{tmp_path}/t.parquet' WHERE x = 0 OR 10 / x > 9"
    assert ctx.enable_url_table().sql(sql).to_pydict() == {"x": [0, 1]}


def test_try_is_null_where_it_fails(ctx):
    df = ctx.from_arrow(TABLE).select(
        try_(lit(10) / X).alias("q"), try_(col("s").cast(pa.int64())).alias("n")
    )
    assert df.to_pydict() == {"q": [None, 10, 5, 2, None], "n": [7, None, 9, None, 1]}


def test_try_catches_the_exception_of_a_udf(ctx):
    parse = udf(lambda texts: texts.cast(pa.int64()), [pa.string()], pa.int64(), "immutable")
    df = ctx.from_arrow(TABLE).select(try_(parse(col("s"))).alias("n"))
    assert df.to_pydict() == {"n": [7, None, 9, None, 1]}


def test_try_says_that_it_needs_a_registered_context():
    with pytest.raises(Exception, match="register"):
        SessionContext().from_arrow(TABLE).select(try_(X / lit(10))).collect()


def test_if_is_lazy_and_takes_literals(ctx):
    df = ctx.from_arrow(TABLE).select(
        if_(GUARD, lit(10) / X, None).alias("q"),
        if_(X == lit(0), "none", RISK, "few", "many").alias("size"),
    )
    assert df.to_pydict() == {
        "q": [None, 10, 5, 2, None],
        "size": ["none", "few", "few", "many", "many"],
    }


@pytest.mark.parametrize(
    "call",
    [
        lambda: if_(GUARD, 1),
        lambda: if_(GUARD, 1, RISK, 2),
        lambda: if_("x", 1, 2),
        lambda: try_("x"),
        lambda: figures(TABLE),
        lambda: short_circuit.register(None),
    ],
)
def test_a_wrong_argument_is_a_type_error(call):
    with pytest.raises(TypeError):
        call()


def test_figures_give_each_argument_of_the_last_run(numbers):
    df = numbers.filter(Spy("even", lambda x: x % 2 == 0).udf(X) & (X < lit(30)))
    df.collect()
    df.to_pandas()
    table = figures(df)
    assert table.select(["kind", "place", "text", "evaluated", "decided"]).to_pylist() == [
        {"kind": "and", "place": 1, "text": "x < 30", "evaluated": 100, "decided": 70},
        {"kind": "and", "place": 2, "text": "even(x)", "evaluated": 30, "decided": 15},
    ]
    assert table["time"][1].value > 0


def test_figures_need_a_run_and_may_be_empty(numbers):
    with pytest.raises(ValueError, match="no figures yet"):
        figures(numbers)
    numbers.collect()
    assert (figures(numbers).num_rows, figures(numbers).num_columns) == (0, 9)
