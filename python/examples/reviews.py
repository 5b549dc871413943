"""Shop reviews and two Python UDFs on them, for the example and the benchmark.

It does not import DataFusion, so that the benchmark can choose which one to load.
"""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher

import pyarrow as pa

# 30% of the reviews have a low rating, and 10% name an order. The dear UDF is written first.
QUERY = """
SELECT count(*) FROM reviews
WHERE is_like_a_complaint(body) AND names_an_order(body) AND rating <= 3
"""

_WORDS = ["parcel", "never", "came", "late", "broken", "fine", "works", "fast", "thanks", "refund"]
_ORDER = re.compile(r"order #\d{6}")


def is_like_a_complaint(body: str) -> bool:
    return SequenceMatcher(None, body, "parcel never came, refund").quick_ratio() > 0.55


def names_an_order(body: str) -> bool:
    return _ORDER.search(body) is not None


# In their best order.
TESTS = (names_an_order, is_like_a_complaint)


@dataclass
class Counted:
    """A test of one text as a UDF on Arrow arrays, which counts its rows."""

    test: Callable[[str], bool]
    rows: int = 0

    def __call__(self, bodies: pa.Array) -> pa.Array:
        self.rows += len(bodies)
        return pa.array(map(self.test, bodies.to_pylist()), pa.bool_())


def table(rows: int) -> pa.Table:
    """The same reviews in every run, in batches of DataFusion's default size."""
    rng = random.Random(1)

    def body(number: int) -> str:
        subject = "order" if rng.random() < 0.1 else "visit"
        return f"{' '.join(rng.choices(_WORDS, k=5))}, {subject} #{number:06}"

    columns = {
        "rating": [rng.randint(1, 10) for _ in range(rows)],
        "body": [body(number) for number in range(rows)],
    }
    return pa.Table.from_batches(pa.table(columns).to_batches(max_chunksize=8192))
