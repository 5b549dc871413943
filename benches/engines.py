"""Each engine with its tables, behind one way to time a query."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import chdb.session
import duckdb

from dialects import for_clickhouse, for_duckdb


@dataclass
class Query:
    sql: str
    # Its own spelling for a peer, by that peer's name in lower case. Otherwise it is translated.
    spellings: dict[str, str] = field(default_factory=dict)


# Sorted rows, each with its cells joined by "|". NULL is the empty string.
Answer = tuple[str, ...]

# Takes the number of threads and the query. Gives the seconds taken, and the answer if it has one.
Engine = Callable[[int, Query], tuple[float, Answer | None]]

# A peer that runs for longer, or out of memory, is stopped and counts as taking this long.
MAX_SECONDS = 90
MAX_BYTES = 7 << 30


def datafusion(command: list[str]) -> dict[str, Engine]:
    """Stock DataFusion and the extension, in the one process that `command` starts."""
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    requests, replies = server.stdin, server.stdout
    assert requests is not None and replies is not None

    def reply() -> str:
        if line := replies.readline():
            return str(line)
        raise SystemExit(f"{' '.join(command)} has stopped")

    def engine(name: str) -> Engine:
        def run(threads: int, query: Query) -> tuple[float, Answer]:
            print(json.dumps([threads, name, query.sql]), file=requests, flush=True)
            seconds, rows = json.loads(reply())
            return seconds, tuple(rows)

        return run

    version = reply().split(".")[0]
    return {f"{name} {version}": engine(name) for name in ("stock", "ours")}


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _timed(
    prepare: Callable[[int], object],
    spell: Callable[[Query], str],
    execute: Callable[[str], Iterable[Iterable[object]] | None],
) -> Engine:
    def run(threads: int, query: Query) -> tuple[float, Answer | None]:
        prepare(threads)
        sql = spell(query)
        start = time.perf_counter()
        rows = execute(sql)
        seconds = time.perf_counter() - start
        if rows is None:
            return MAX_SECONDS, None
        return seconds, tuple(sorted("|".join(map(_cell, row)) for row in rows))

    return run


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def point_to_files(engine: Engine, tables: dict[str, Path]) -> None:
    """Makes a DataFusion engine, and those that share its process, read the files each time."""
    for threads in (1, 2):
        for name, path in tables.items():
            external = f'CREATE EXTERNAL TABLE "{name}" STORED AS PARQUET LOCATION {_quoted(path)}'
            engine(threads, Query(f'DROP TABLE "{name}"'))
            engine(threads, Query(external))


def duck(
    tables: dict[str, Path], setup: Iterable[str] = (), in_memory: bool = True
) -> dict[str, Engine]:
    db = duckdb.connect()
    db.execute("SET max_expression_depth = 100000")
    for name, path in tables.items():
        kind = "TABLE" if in_memory else "VIEW"
        db.execute(f'CREATE {kind} "{name}" AS FROM read_parquet({_quoted(path)})')
    for statement in setup:
        db.execute(statement)
    db.execute(f"SET memory_limit = '{MAX_BYTES}B'")

    def execute(sql: str) -> list[tuple[object, ...]] | None:
        timer = threading.Timer(MAX_SECONDS, db.interrupt)
        timer.start()
        try:
            return list(db.execute(sql).fetchall())
        except (duckdb.InterruptException, duckdb.OutOfMemoryException) as cause:
            print(f"DuckDB was stopped: {cause!s:.80}", file=sys.stderr)
            return None
        finally:
            timer.cancel()

    engine = _timed(
        lambda threads: db.execute(f"SET threads = {threads}"),
        lambda query: query.spellings.get("duckdb") or for_duckdb(query.sql),
        execute,
    )
    print(f"DuckDB {duckdb.__version__}")
    return {"DuckDB": engine}


def clickhouse(
    tables: dict[str, Path], setup: Iterable[str] = (), in_memory: bool = True
) -> dict[str, Engine]:
    db = chdb.session.Session()
    db.query("SET max_threads = 1, max_parsing_threads = 1")
    # A column is Nullable, which is slower, only if the file's statistics allow for a NULL in it.
    db.query("SET schema_inference_make_columns_nullable = 'auto'")
    for name, path in tables.items():
        rows = f"SELECT * FROM file({_quoted(path)}, Parquet)"
        table = f'TABLE "{name}" ENGINE = Memory' if in_memory else f'VIEW "{name}"'
        db.query(f"CREATE {table} AS {rows}")
    for statement in setup:
        db.query(statement)
    # It would remember which rows a repeated filter rejects.
    db.query("SET use_query_condition_cache = 0")
    for limit in ("max_query_size", "max_ast_elements", "max_expanded_ast_elements"):
        db.query(f"SET {limit} = 100000000")
    db.query(f"SET max_execution_time = {MAX_SECONDS}, max_memory_usage = {MAX_BYTES}")

    def execute(sql: str) -> Iterable[Iterable[object]] | None:
        try:
            return map(json.loads, str(db.query(sql, "JSONCompactEachRow")).splitlines())
        except RuntimeError as cause:
            if not any(code in str(cause) for code in ("TIMEOUT_EXCEEDED", "LIMIT_EXCEEDED")):
                raise
            print(f"ClickHouse was stopped: {cause!s:.80}", file=sys.stderr)
            return None

    engine = _timed(
        lambda threads: db.query(f"SET max_threads = {threads}"),
        lambda query: query.spellings.get("clickhouse") or for_clickhouse(query.sql),
        execute,
    )
    print(f"ClickHouse {str(db.query('SELECT version()', 'TSV')).strip()}")
    return {"ClickHouse": engine}
