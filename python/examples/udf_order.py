"""Two Python UDFs and a cheap condition, written worst first, with and without the extension."""

import time

import datafusion_short_circuit as short_circuit  # isort: skip
import pyarrow as pa
import reviews
from datafusion import DataFrame, SessionContext, udf

TABLE = reviews.table(200_000)


def run(title: str, ctx: SessionContext) -> DataFrame:
    ctx.register_record_batches("reviews", [TABLE.to_batches()])
    functions = {test.__name__: reviews.Counted(test) for test in reviews.TESTS}
    for name, function in functions.items():
        ctx.register_udf(udf(function, [pa.string()], pa.bool_(), "immutable", name))

    start = time.perf_counter()
    df = ctx.sql(reviews.QUERY)
    [count] = df.to_pydict()["count(*)"]
    print(f"{title}: {count} reviews in {time.perf_counter() - start:.2f} s")
    for name, function in functions.items():
        print(f"  {name} saw {function.rows:,} rows")
    return df


run("Stock", SessionContext())

ctx = SessionContext()
short_circuit.register(ctx)
for test in reviews.TESTS:
    # They have no effects, so either may go first.
    short_circuit.declare(ctx, test.__name__, harmless=True)
df = run("With the extension", ctx)

print("The order that it learned:")
for row in short_circuit.figures(df).select(["place", "text", "evaluated"]).to_pylist():
    print("  {place}. {text}, on {evaluated:,} rows".format(**row))
