"""The sqllogictest files of the Rust tests, through Python."""

import re

import datafusion_short_circuit as short_circuit
import pyarrow as pa
import pytest
from conftest import ROOT
from datafusion import SessionConfig, SessionContext, col

FILES = sorted((ROOT / "sqllogictests/results").glob("*.slt"))
assert FILES


def records(path):
    for block in re.sub(r"(?m)^#.*\n", "", path.read_text()).split("\n\n"):
        if block.strip():
            header, _, body = block.strip().partition("\n")
            sql, _, rows = body.partition("\n----")
            yield header.split(maxsplit=2), sql, [row.split() for row in rows.strip().splitlines()]


def rows_of(batches):
    """As Arrow's Rust library prints them, which is what the files expect."""
    printer, rows = SessionContext(), []
    for batch in filter(len, batches):
        names = [f"c{place}" for place in range(batch.num_columns)]
        df = printer.create_dataframe([[batch.rename_columns(names)]])
        for row in df.select(*(col(name).cast(pa.string()) for name in names)).to_pylist():
            rows.append(" ".join("NULL" if cell is None else cell for cell in row.values()).split())
    return rows


@pytest.mark.parametrize(("batch_size", "partitions"), [(8192, 1), (3, 4)])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_results(path, batch_size, partitions, tmp_path):
    config = SessionConfig().with_batch_size(batch_size).with_target_partitions(partitions)
    ctx = SessionContext(config.with_information_schema(True))
    short_circuit.register(ctx)
    for (kind, outcome, *detail), sql, expected in records(path):
        sql = sql.replace("{tmp}", str(tmp_path))
        if outcome == "error":
            with pytest.raises(Exception, match=detail[0] if detail else None):
                ctx.sql(sql).collect()
            continue
        batches = ctx.sql(sql).collect()
        if kind == "query":
            order = sorted if detail == ["rowsort"] else list
            assert order(rows_of(batches)) == order(expected), sql
