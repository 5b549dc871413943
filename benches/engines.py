"""Each engine with the events table in memory, behind one way to time a query."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import chdb.session
import duckdb

from dialects import for_clickhouse, for_duckdb

# Takes the number of threads and the SQL. Gives the seconds taken and the answer.
Engine = Callable[[int, str], tuple[float, int]]


def datafusion(command: list[str], export: Path) -> dict[str, Engine]:
    """Stock DataFusion and the extension, in one process. It writes the table to `export`."""
    server = subprocess.Popen(
        [*command, "serve", str(export)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    requests, replies = server.stdin, server.stdout
    assert requests is not None and replies is not None
    version = replies.readline().split(".")[0]
    if not version:
        raise SystemExit(f"{' '.join(command)} did not start")

    def engine(name: str) -> Engine:
        def run(threads: int, sql: str) -> tuple[float, int]:
            print(json.dumps([threads, name, sql]), file=requests, flush=True)
            seconds, rows = json.loads(replies.readline())
            return seconds, int(rows[0])

        return run

    return {f"{name} {version}": engine(name) for name in ("stock", "ours")}


def _timed(prepare: Callable[[int], object], query: Callable[[str], int]) -> Engine:
    def run(threads: int, sql: str) -> tuple[float, int]:
        prepare(threads)
        start = time.perf_counter()
        answer = query(sql)
        return time.perf_counter() - start, answer

    return run


def duck(events: Path) -> dict[str, Engine]:
    db = duckdb.connect()
    db.execute(f"CREATE TABLE events AS FROM '{events}'")
    db.execute("CREATE TYPE agents AS ENUM (SELECT DISTINCT agent FROM events)")
    db.execute("CREATE TABLE events_dict AS SELECT latency_ms, agent::agents AS agent FROM events")
    engine = _timed(
        lambda threads: db.execute(f"SET threads = {threads}"),
        lambda sql: int(db.execute(for_duckdb(sql)).fetchall()[0][0]),
    )
    print(f"DuckDB {duckdb.__version__}")
    return {"DuckDB": engine}


def clickhouse(events: Path) -> dict[str, Engine]:
    db = chdb.session.Session()
    columns = (
        "id Int64, status Int32, latency_ms Int32, qty Int32, bytes Int64, score Nullable(Int32), "
        "url String, agent String, payload String, amount String, message String"
    )
    db.query("SET max_threads = 1")
    db.query(f"CREATE TABLE events ({columns}) ENGINE = Memory")
    db.query(f"INSERT INTO events SELECT * FROM file('{events}', Parquet)")
    db.query(
        "CREATE TABLE events_dict ENGINE = Memory AS "
        "SELECT latency_ms, toLowCardinality(agent) AS agent FROM events"
    )
    # It would remember which rows a repeated filter rejects.
    db.query("SET use_query_condition_cache = 0")
    engine = _timed(
        lambda threads: db.query(f"SET max_threads = {threads}"),
        lambda sql: int(str(db.query(for_clickhouse(sql), "CSV"))),
    )
    print(f"ClickHouse {str(db.query('SELECT version()', 'TSV')).strip()}")
    return {"ClickHouse": engine}
