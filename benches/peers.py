"""Times the workload's "gain" queries beside DuckDB and ClickHouse, and checks their answers."""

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
from engines import Engine

# For each query, a figure for each engine.
Figures = dict[str, dict[str, float]]


def workload() -> dict[str, tuple[str, str]]:
    """Each query as written, and as tuned by hand."""
    entries = tomllib.loads((Path(__file__).parent / "workload/queries.toml").read_text())
    template = "SELECT {select} FROM {from} WHERE {where}"
    queries = {}
    for name, entry in entries.items():
        if entry["kind"] == "gain":
            written = {"select": "count(*)", "from": "events", "where": "true"} | entry
            part = "where" if "where" in entry else "select"
            tuned = written | {part: entry.get("by_hand", entry[part])}
            queries[name] = (template.format_map(written), template.format_map(tuned))
    return queries


def race(entrants: dict[str, Engine], threads: int, rounds: int) -> tuple[Figures, Figures]:
    """Each engine's seconds as written, and those over its seconds for the faster form."""
    seconds: Figures = {}
    over_best: Figures = {}
    for name, (written, tuned) in workload().items():
        print(f"{name}, {threads} threads", file=sys.stderr)
        times: dict[tuple[str, str], list[float]] = {
            (engine, sql): [] for engine in entrants for sql in (written, tuned)
        }
        answers = {}
        for _ in range(rounds):
            for engine, sql in random.sample(list(times), len(times)):
                time, answers[engine, sql == written] = entrants[engine](threads, sql)
                times[engine, sql].append(time)
        if len(set(answers.values())) > 1:
            raise SystemExit(f"the answers to {name} differ: {answers}")
        seconds[name] = {engine: median(times[engine, written]) for engine in entrants}
        over_best[name] = {
            engine: max(1.0, seconds[name][engine] / median(times[engine, tuned]))
            for engine in entrants
        }
    return seconds, over_best


def print_table(title: str, figures: Figures, scale: float, digits: int) -> None:
    names = list(next(iter(figures.values())))
    means = {name: geometric_mean(row[name] for row in figures.values()) for name in names}
    print(f"\n{title}\n\n| query | {' | '.join(names)} |\n| --- |{' ---: |' * len(names)}")
    for query, row in (figures | {"**geometric mean**": means}).items():
        print(f"| {query} | {' | '.join(f'{row[name] * scale:.{digits}f}' for name in names)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, nargs="+", choices=[1, 2], default=[1, 2])
    parser.add_argument("--chart", type=Path, help="where to draw the last run, as SVG")
    parser.add_argument(
        "--datafusion",
        nargs="+",
        default=["cargo benchmark", "cargo benchmark-56"],
        help="the commands that run the Rust benchmark, at most two",
    )
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        entrants: dict[str, Engine] = {}
        for command in args.datafusion:
            entrants |= engines.datafusion(shlex.split(command), folder)
        entrants |= engines.duck(folder / "events.parquet")
        entrants |= engines.clickhouse(folder / "events.parquet")

    for threads in args.threads:
        seconds, over_best = race(entrants, threads, args.rounds)
        print_table(f"Milliseconds as written, {threads} threads", seconds, 1000, 1)
        print_table(f"As written over the engine's best form, {threads} threads", over_best, 1, 2)
        if args.chart:
            title = f"Two million rows in memory, {threads} threads. Left is faster."
            args.chart.write_text(chart.svg(title, seconds))


if __name__ == "__main__":
    main()
