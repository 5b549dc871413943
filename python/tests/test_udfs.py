from datetime import timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import Spy, new_context
from datafusion import col, lit, udf
from datafusion_short_circuit import declare

X = col("x")


def even(name="even"):
    return Spy(name, lambda x: x % 2 == 0)


def hint_of(ctx, name):
    return ctx.sql(f"SHOW short_circuit.function.{name}").to_pydict()["value"][0]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT x FROM numbers WHERE even(x) AND x < 30",
        "SELECT x FROM numbers WHERE x >= 30 OR even(x)",
        "SELECT x < 30 AND even(x) FROM numbers",
        "SELECT count(*) FILTER (WHERE x < 30 AND even(x)) FROM numbers",
        "SELECT even(x) FROM numbers ORDER BY x LIMIT 30",
    ],
)
def test_a_udf_sees_only_the_rows_that_are_left(ctx, numbers, sql):
    spy = even()
    ctx.register_udf(spy.udf)
    ctx.sql(sql).collect()
    assert spy.seen == list(range(30))


def test_undeclared_udfs_keep_their_order(numbers):
    first, second = even(), Spy("small", lambda x: x < 5)
    assert numbers.filter(first.udf(X) & second.udf(X)).count() == 3
    assert (first.seen, second.seen) == (list(range(100)), list(range(0, 100, 2)))


def test_declared_udfs_are_ordered_by_price(ctx, numbers):
    dear, small = even(), Spy("small", lambda x: x < 5)
    declare(ctx, dear.udf, harmless=True, cost="20ms")
    declare(ctx, "small", harmless=True, cost=timedelta(microseconds=5))
    assert ctx.table("numbers").filter(dear.udf(X) & small.udf(X)).count() == 3
    assert (sorted(dear.seen), sorted(small.seen)) == (list(range(5)), list(range(100)))


def test_a_udf_with_a_price_is_called_once_a_value(ctx, numbers):
    spy = even()
    declare(ctx, spy.udf, cost="1ms")
    assert ctx.table("numbers").filter(spy.udf(X % lit(4))).count() == 50
    assert spy.seen == [0, 1, 2, 3]


@pytest.mark.parametrize("hints", [{}, {"harmless": True, "cost": "1ms"}])
def test_two_udfs_of_one_name_are_not_confused(ctx, numbers, hints):
    declare(ctx, "f", **hints)
    both = even("f").udf(X) & Spy("f", lambda x: x % 3 == 0).udf(X)
    assert ctx.table("numbers").filter(both).count() == 17


def test_a_decorated_udf_can_be_declared(ctx):
    @udf([pa.int64()], pa.bool_(), "immutable", name="positive")
    def is_positive(x):
        return pc.greater(x, 0)

    declare(ctx, is_positive, cheap=True, cannot_fail=True, pinned=False, selectivity=0.5)
    assert hint_of(ctx, "positive") == "cheap, cannot_fail, selectivity=0.5"
    declare(ctx, is_positive)
    assert hint_of(ctx, "positive") == ""


@pytest.mark.parametrize(
    "hints",
    [
        {"harmles": True},
        {"harmless": "yes"},
        {"cheap": True, "expensive": True},
        {"cannot_fail": True, "pinned": True},
        {"selectivity": 1.5},
        {"selectivity": float("nan")},
        {"selectivity": "half"},
        {"selectivity": True},
        {"cost": 20},
        {"cost": "20"},
        {"cost": "soon"},
        {"cost": "1ms, cannot_fail"},
        {"cost": timedelta(seconds=-1)},
    ],
    ids=str,
)
def test_a_bad_hint_is_a_value_error_and_changes_nothing(ctx, hints):
    declare(ctx, "f", harmless=True)
    with pytest.raises(ValueError, match=list(hints)[-1]):
        declare(ctx, "f", **hints)
    assert hint_of(ctx, "f") == "harmless"


def test_only_a_udf_with_a_name_can_be_declared(ctx):
    with pytest.raises(ValueError, match="name="):
        declare(ctx, udf(lambda x: x, [pa.int64()], pa.int64(), "immutable"), cannot_fail=True)
    with pytest.raises(TypeError, match="datafusion.udf"):
        declare(ctx, even, cannot_fail=True)


def test_set_changes_the_settings(ctx, numbers):
    spy = even()
    ctx.register_udf(spy.udf)
    ctx.sql("SET short_circuit.reorder = 'off'")
    ctx.sql("SELECT x FROM numbers WHERE even(x) AND x < 30").collect()
    assert len(spy.seen) == 100
    with pytest.raises(Exception, match="adaptive"):
        ctx.sql("SET short_circuit.reorder = 'fast'")


@pytest.mark.parametrize("hints", [{}, {"harmless": True}, {"cost": "1ms"}])
def test_an_exception_reaches_the_caller_as_on_stock(ctx, hints):
    def refuse(x):
        raise KeyError("no such customer")

    def error_in(ctx):
        df = ctx.from_pydict({"x": [1, 2]}).filter((X > lit(0)) & Spy("f", refuse).udf(X))
        with pytest.raises(Exception, match="KeyError.*no such customer") as caught:
            df.collect()
        return caught

    declare(ctx, "f", **hints)
    ours, stock = error_in(ctx), error_in(new_context())
    assert ours.type is stock.type
    assert str(ours.value).endswith(str(stock.value).removeprefix("DataFusion error: "))


@pytest.mark.parametrize("hints", [{}, {"harmless": True}, {"cost": "1ms"}], ids=str)
@pytest.mark.parametrize(
    ("result", "low", "high"),
    [(pa.string(), None, "a"), (pa.float64(), 1, 0.5), (pa.list_(pa.int64()), [], [1])],
    ids=str,
)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT x FROM t WHERE x < 50 AND f(x) = f(x + 1)",
        "SELECT x FROM t WHERE x >= 50 OR f(x) = f(99)",
        "SELECT x < 50 AND f(x) = f(99) AS y FROM t",
        "SELECT f(x) AS y, f(x + 1) = f(99) AS z FROM t ORDER BY x LIMIT 2",
        "SELECT f(x) AS y FROM t ORDER BY x OFFSET 1 LIMIT 1",
        "SELECT x FROM t JOIN (SELECT x AS k FROM t WHERE x % 2 = 0) ON x = k WHERE f(x) = f(99)",
    ],
)
def test_a_type_that_pyarrow_infers_from_fewer_rows_is_no_error(ctx, sql, result, low, high, hints):
    def f(xs):
        return pa.array([low if x < 90 else high for x in xs.to_pylist()])

    def table_from(ctx):
        ctx.from_pydict({"x": list(range(100))}, "t")
        ctx.register_udf(udf(f, [pa.int64()], result, "immutable", "f"))
        return ctx.sql(sql).to_arrow_table()

    declare(ctx, "f", **hints)
    assert table_from(ctx) == table_from(new_context())
