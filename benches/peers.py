"""Times queries beside DuckDB and ClickHouse, and checks their answers.

They are the workload's "gain" queries, or those of a folder such as `cargo benchmark suite` takes.
"""

import argparse
import random
import shlex
import sys
import tempfile
import tomllib
from pathlib import Path
from statistics import geometric_mean, median

import chart
import engines
from engines import Engine, Query

# For each query, a figure for each engine.
Figures = dict[str, dict[str, float]]

# Each query as written, and then in any other forms.
Queries = dict[str, list[Query]]

# NAME.FORM.sql is NAME.sql for a peer, or its best rewrite.
FORMS = ("duckdb", "clickhouse", "hand")


def workload() -> Queries:
    """Each query as written, and as tuned by hand."""
    entries = tomllib.loads((Path(__file__).parent / "workload/queries.toml").read_text())
    template = "SELECT {select} FROM {from} WHERE {where}"
    queries = {}
    for name, entry in entries.items():
        if entry["kind"] == "gain":
            written = {"select": "count(*)", "from": "events", "where": "true"} | entry
            part = "where" if "where" in entry else "select"
            tuned = written | {part: entry.get("by_hand", entry[part])}
            queries[name] = [Query(template.format_map(form)) for form in (written, tuned)]
    return queries


def workload_engines(commands: list[list[str]]) -> dict[str, Engine]:
    with tempfile.TemporaryDirectory() as folder:
        entrants: dict[str, Engine] = {}
        for command in commands:
            entrants |= engines.datafusion([*command, "serve", folder])
        tables = files_in(Path(folder), ".parquet")
        duck_dictionary = [
            "CREATE TYPE agents AS ENUM (SELECT DISTINCT agent FROM events)",
            "CREATE TABLE events_dict AS SELECT latency_ms, agent::agents AS agent FROM events",
        ]
        clickhouse_dictionary = (
            "CREATE TABLE events_dict ENGINE = Memory AS "
            "SELECT latency_ms, toLowCardinality(agent) AS agent FROM events"
        )
        entrants |= engines.duck(tables, duck_dictionary)
        return entrants | engines.clickhouse(tables, [clickhouse_dictionary])


def files_in(folder: Path, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.iterdir()) if path.suffix.lower() == suffix}


def suite(folder: Path) -> Queries:
    """Each NAME.sql, with those of its other forms that exist."""
    try:
        files = files_in(folder, ".sql")
        texts = {name: path.read_text(encoding="utf-8-sig") for name, path in files.items()}
    except (OSError, UnicodeError) as cause:
        raise SystemExit(f"{folder}: {cause}") from cause
    in_lower_case = {name.lower(): text for name, text in texts.items()}
    return {
        name: [Query(text, {p: in_lower_case.get(f"{name.lower()}.{p}", "") for p in FORMS})]
        for name, text in texts.items()
        if name.lower().rpartition(".")[2] not in FORMS
    }


def suite_engines(commands: list[list[str]], folder: Path, in_memory: bool) -> dict[str, Engine]:
    entrants: dict[str, Engine] = {}
    tables = files_in(folder.absolute(), ".parquet")
    for command in commands:
        served = engines.datafusion([*command, "serve", "--suite", str(folder)])
        if not in_memory:
            engines.point_to_files(next(iter(served.values())), tables)
        entrants |= served
    if any(name.lower().endswith(".hand") for name in files_in(folder, ".sql")):
        ours = entrants[min(name for name in entrants if name.startswith("ours"))]
        entrants["by hand"] = lambda threads, query: ours(
            threads, Query(query.spellings["hand"] or query.sql)
        )
    entrants |= engines.duck(tables, in_memory=in_memory)
    return entrants | engines.clickhouse(tables, in_memory=in_memory)


def race(
    entrants: dict[str, Engine], queries: Queries, threads: int, rounds: int, patience: float
) -> tuple[Figures, Figures]:
    """Each engine's seconds as written, and those over its seconds for the fastest form."""
    seconds: Figures = {}
    over_best: Figures = {}
    for name, forms in queries.items():
        print(f"{name}, {threads} threads", file=sys.stderr)
        times: dict[tuple[str, int], list[float]] = {
            (engine, form): [] for engine in entrants for form in range(len(forms))
        }
        answers = {}
        for _ in range(rounds):
            for engine, form in random.sample(list(times), len(times)):
                if sum(times[engine, form]) <= patience:
                    time, answers[engine, form] = entrants[engine](threads, forms[form])
                    times[engine, form].append(time)
        if len(set(answers.values()) - {None}) > 1:
            raise SystemExit(f"the answers to {name} differ: {answers}")
        seconds[name] = {engine: median(times[engine, 0]) for engine in entrants}
        over_best[name] = {
            engine: time / min(median(times[engine, form]) for form in range(len(forms)))
            for engine, time in seconds[name].items()
        }
    return seconds, over_best


def lead_over_peers(seconds: Figures) -> Figures:
    def leads(row: dict[str, float]) -> dict[str, float]:
        peers = (row[peer] for peer in ("DuckDB", "ClickHouse") if peer in row)
        faster = min(peers, default=engines.MAX_SECONDS)
        return {engine: faster / time for engine, time in row.items()}

    return {name: leads(row) for name, row in seconds.items()}


def print_table(title: str, figures: Figures, scale: float, digits: int) -> None:
    names = list(next(iter(figures.values())))
    means = {name: geometric_mean(row[name] for row in figures.values()) for name in names}
    print(f"\n{title}\n\n| query | {' | '.join(names)} |\n| --- |{' ---: |' * len(names)}")
    for query, row in (figures | {"**geometric mean**": means}).items():
        print(f"| {query} | {' | '.join(f'{row[name] * scale:.{digits}f}' for name in names)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="of Parquet tables and SQL files")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the queries' names")
    parser.add_argument("--files", action="store_true", help="read the folder's files each time")
    parser.add_argument("--without", nargs="+", default=[], help="parts of the engines' names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--patience",
        type=float,
        default=20,
        help="an engine gets no more rounds of a query once it has taken this many seconds",
    )
    parser.add_argument("--threads", type=int, nargs="+", choices=[1, 2], default=[1, 2])
    parser.add_argument("--chart", type=Path, help="where to draw the last run, as SVG")
    parser.add_argument(
        "--datafusion",
        nargs="+",
        default=["cargo benchmark", "cargo benchmark-56"],
        help="the commands that run the Rust benchmark, at most two",
    )
    args = parser.parse_args()

    queries = suite(args.folder) if args.folder else workload()
    queries = {name: q for name, q in queries.items() if any(part in name for part in args.only)}
    if not queries:
        raise SystemExit("there is no query to run")
    commands = [shlex.split(command) for command in args.datafusion]
    if args.folder:
        entrants = suite_engines(commands, args.folder, in_memory=not args.files)
    else:
        entrants = workload_engines(commands)
    entrants = {n: e for n, e in entrants.items() if not any(part in n for part in args.without)}

    for threads in args.threads:
        seconds, over_best = race(entrants, queries, threads, args.rounds, args.patience)
        print_table(f"Milliseconds as written, {threads} threads", seconds, 1000, 1)
        if args.folder:
            title = f"The faster peer's time over the engine's, {threads} threads"
            print_table(title, lead_over_peers(seconds), 1, 2)
        else:
            title = f"As written over the engine's best form, {threads} threads"
            print_table(title, over_best, 1, 2)
        if args.chart:
            rows = args.folder.name if args.folder else "Two million rows"
            title = f"{rows} in memory, {threads} thread{'s' * (threads > 1)}. Left is faster."
            args.chart.write_text(chart.svg(title, seconds))


if __name__ == "__main__":
    main()
