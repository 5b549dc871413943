import datafusion_short_circuit as sc
import pytest
from datafusion import SessionContext


@pytest.fixture
def session():
    ctx = SessionContext()
    sc.register(ctx)
    return ctx


def test_the_profile_has_a_row_for_each_rule(session):
    assert sc.profile(session).num_rows == 0
    session.sql(
        "SELECT count(*) FILTER (WHERE value < 3) AS low, count(*) FILTER (WHERE value > 99) AS high "
        "FROM range(10)"
    ).collect()
    rows = sc.profile(session).to_pylist()
    assert {row["rule"]: (row["rows_seen"], row["rows_matched"]) for row in rows} == {
        "low": (10, 3),
        "high": (10, 0),
    }
    idle = session.sql("SELECT rule FROM short_circuit_profile() WHERE rows_matched = 0")
    assert idle.to_pydict() == {"rule": ["high"]}


@pytest.mark.parametrize(("term", "glue"), [("value = {}", " OR "), ("value + {} <> 0", " AND ")])
def test_a_very_long_chain_runs(session, term, glue):
    terms = glue.join(term.format(n) for n in range(20_000))
    sql = f"SELECT count(*) AS n FROM range(-5, 5) WHERE {terms}"
    assert session.sql(sql).to_pydict() == {"n": [5 if glue == " OR " else 4]}


def test_sql_past_a_limit_is_refused(session):
    with pytest.raises(ValueError, match="limit of 200000 ANDs"):
        session.sql("SELECT " + " OR ".join(["a"] * 200_002))
