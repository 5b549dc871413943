"""The workload's SQL in each peer's dialect. Only the spelling of functions changes."""

import re
from collections.abc import Callable

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]


def _json_path(call: re.Match[str]) -> str:
    keys = ".".join(re.findall(r"'(\w+)'", call[2]))
    return f"json_extract_string({call[1]}, '$.{keys}')"


_DUCKDB: Rules = [
    (r"regexp_like\(", "regexp_matches("),
    (r"json_get_str\((\w+), ([^)]*)\)", _json_path),
]

_CLICKHOUSE: Rules = [
    (r"\\", r"\\\\"),
    (r"regexp_like\(", "match("),
    (r"json_get_str\(", "JSONExtractString("),
    (r"levenshtein\(", "editDistance("),
    (r"md5\((\w+)\)", r"lower(hex(MD5(\1)))"),
    (r"split_part\((\w+), ('.'), (\d+)\)", r"splitByChar(\2, \1)[\3]"),
    (r"AS INT\)", "AS Int32)"),
]


def _apply(rules: Rules, sql: str) -> str:
    for pattern, replacement in rules:
        sql = re.sub(pattern, replacement, sql)
    return sql


def for_duckdb(sql: str) -> str:
    return _apply(_DUCKDB, sql)


def for_clickhouse(sql: str) -> str:
    return _apply(_CLICKHOUSE, sql)
