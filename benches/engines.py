"""Each engine with its tables in memory, behind one way to time a query."""

import json
import subprocess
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

# Takes the number of threads and the query. Gives the seconds taken and the answer.
Engine = Callable[[int, Query], tuple[float, Answer]]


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
    execute: Callable[[str], Iterable[Iterable[object]]],
) -> Engine:
    def run(threads: int, query: Query) -> tuple[float, Answer]:
        prepare(threads)
        sql = spell(query)
        start = time.perf_counter()
        rows = execute(sql)
        seconds = time.perf_counter() - start
        return seconds, tuple(sorted("|".join(map(_cell, row)) for row in rows))

    return run


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def duck(tables: dict[str, Path], setup: Iterable[str] = ()) -> dict[str, Engine]:
    db = duckdb.connect()
    db.execute("SET max_expression_depth = 100000")
    for name, path in tables.items():
        db.execute(f'CREATE TABLE "{name}" AS FROM read_parquet({_quoted(path)})')
    for statement in setup:
        db.execute(statement)
    engine = _timed(
        lambda threads: db.execute(f"SET threads = {threads}"),
        lambda query: query.spellings.get("duckdb") or for_duckdb(query.sql),
        lambda sql: db.execute(sql).fetchall(),
    )
    print(f"DuckDB {duckdb.__version__}")
    return {"DuckDB": engine}


def clickhouse(tables: dict[str, Path], setup: Iterable[str] = ()) -> dict[str, Engine]:
    db = chdb.session.Session()
    db.query("SET max_threads = 1")
    # A column is Nullable, which is slower, only if the file's statistics allow for a NULL in it.
    db.query("SET schema_inference_make_columns_nullable = 'auto'")
    for name, path in tables.items():
        rows = f"SELECT * FROM file({_quoted(path)}, Parquet)"
        db.query(f'CREATE TABLE "{name}" ENGINE = Memory AS {rows}')
    for statement in setup:
        db.query(statement)
    # It would remember which rows a repeated filter rejects.
    db.query("SET use_query_condition_cache = 0")
    for limit in ("max_query_size", "max_ast_elements", "max_expanded_ast_elements"):
        db.query(f"SET {limit} = 100000000")
    engine = _timed(
        lambda threads: db.query(f"SET max_threads = {threads}"),
        lambda query: query.spellings.get("clickhouse") or for_clickhouse(query.sql),
        lambda sql: map(json.loads, str(db.query(sql, "JSONCompactEachRow")).splitlines()),
    )
    print(f"ClickHouse {str(db.query('SELECT version()', 'TSV')).strip()}")
    return {"ClickHouse": engine}
