"""Times the query of `reviews.py` beside the stock wheel and DuckDB, on one thread.

Each engine has a process of its own, since one process can load only one DataFusion library.
Every run has a new context, so nothing is remembered from the last.
"""

import argparse
import functools
import importlib
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import reviews

Functions = dict[str, reviews.Counted]
# Sets an engine up, and returns what is timed.
Entrant = Callable[[pa.Table, Functions], Callable[[], int]]

# DataFusion would turn a plain `CASE WHEN` back into an AND.
BEST_ORDER = """
SELECT count(*) FROM reviews
WHERE CASE true WHEN rating <= 3 THEN
      CASE true WHEN names_an_order(body) THEN is_like_a_complaint(body) END END
"""


class Run(NamedTuple):
    seconds: float
    answer: int
    rows_seen: list[int]


def udfs_alone(table: pa.Table, functions: Functions) -> Callable[[], int]:
    """The UDFs on just the rows that the best order needs. Picking those rows is not timed."""
    first, second = functions.values()
    low = [batch.filter(pc.field("rating") <= 3)["body"] for batch in table.to_batches()]
    left = [bodies.filter(reviews.Counted(first.test)(bodies)) for bodies in low]

    def run() -> int:
        for bodies in low:
            first(bodies)
        return sum(second(bodies).true_count for bodies in left)

    return run


def on_datafusion(
    table: pa.Table, functions: Functions, sql: str = reviews.QUERY, hint: str | None = None
) -> Callable[[], int]:
    """With a `hint`, even an empty one, on our wheel. Without one, on the stock wheel."""
    extension = importlib.import_module("datafusion_short_circuit") if hint is not None else None
    from datafusion import SessionConfig, SessionContext, udf

    ctx = SessionContext(SessionConfig().with_target_partitions(1))
    ctx.register_record_batches("reviews", [table.to_batches()])
    for name, function in functions.items():
        ctx.register_udf(udf(function, [pa.string()], pa.bool_(), "immutable", name))
        if extension:
            extension.register(ctx)
            ctx.sql(f"SET short_circuit.function.{name} = '{hint}'")
    return lambda: int(ctx.sql(sql).to_pydict()["count(*)"][0])


def on_duckdb(table: pa.Table, functions: Functions, kind: str) -> Callable[[], int]:
    import duckdb

    db = duckdb.connect(config={"threads": 1})
    db.from_arrow(table).create("reviews")
    for name, function in functions.items():
        db.create_function(name, for_duckdb(function, kind), ["VARCHAR"], "BOOLEAN", type=kind)
    return lambda: int(db.sql(reviews.QUERY).fetchall()[0][0])


def for_duckdb(function: reviews.Counted, kind: str) -> Callable[..., object]:
    def of_one_row(body: str) -> bool:
        function.rows += 1
        return function.test(body)

    return of_one_row if kind == "native" else lambda bodies: function(bodies)


MIN_ROUNDS = 3
FLOOR = "The UDFs alone, in the best order"
ENTRANTS: dict[str, Entrant] = {
    FLOOR: udfs_alone,
    "Ours, declared `harmless`": functools.partial(on_datafusion, hint="harmless"),
    "Ours, undeclared": functools.partial(on_datafusion, hint=""),
    "Stock": on_datafusion,
    "Stock, by hand": functools.partial(on_datafusion, sql=BEST_ORDER),
    "DuckDB, Arrow UDFs": functools.partial(on_duckdb, kind="arrow"),
    "DuckDB, row UDFs": functools.partial(on_duckdb, kind="native"),
}

cached_table = functools.cache(reviews.table)


def time_once(entrant: str, rows: int) -> Run:
    functions = {test.__name__: reviews.Counted(test) for test in reviews.TESTS}
    run = ENTRANTS[entrant](cached_table(rows), functions)
    start = time.perf_counter()
    answer = run()
    return Run(time.perf_counter() - start, answer, [f.rows for f in functions.values()])


def warm_up(entrant: str, rows: int) -> None:
    time_once(entrant, 1000)
    cached_table(rows)


def race(entrant: str, rows: int, seconds: int) -> dict[str, list[Run]]:
    """Takes turns with the UDFs alone, so that a change in the machine's speed affects both."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as one, ProcessPoolExecutor(1, spawn) as other:
        workers = {FLOOR: one, entrant: other}
        runs: dict[str, list[Run]] = {name: [] for name in workers}
        for name, worker in workers.items():
            worker.submit(warm_up, name, rows).result()
        deadline = time.monotonic() + seconds
        while len(runs[entrant]) < MIN_ROUNDS or time.monotonic() < deadline:
            for name in random.sample(list(workers), len(workers)):
                runs[name].append(workers[name].submit(time_once, name, rows).result())
    return runs


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=positive, default=500_000)
    parser.add_argument("--seconds", type=positive, default=20, help="for each engine")
    args = parser.parse_args()

    names = " | ".join(f"Rows of `{test.__name__}`" for test in reviews.TESTS)
    print(f"| Engine | Ms | Over the UDFs alone | {names} |\n| --- |{' ---: |' * 4}")
    for name in ENTRANTS:
        runs = race(name, args.rows, args.seconds)
        own, floor = runs[name], runs[FLOOR]
        if len({run.answer for run in own + floor}) > 1:
            raise SystemExit(f"The answers differ: {runs}")
        ms = statistics.median(run.seconds for run in own) * 1000
        ratio = statistics.median(a.seconds / b.seconds for a, b in zip(own, floor, strict=True))
        seen = " | ".join(f"{rows:,}" for rows in own[-1].rows_seen)
        print(f"| {name} | {ms:,.0f} | {ratio:.2f} | {seen} |")


if __name__ == "__main__":
    main()
