//! Queries on data where next to nothing fails. Stock DataFusion alone is their judge, so they need
//! no reference and no twin, and may be any SQL at all.
//!
//! A query grows from templates. `@` is the innermost table, `^` any table in scope, and `#` the alias
//! for a new one, which now and then hides an outer one's.

use fastrand::Rng;

use super::judge::IN_ORDER;
use super::{expand, pick};

/// `c_counted` is registered beside these. `o` has other column names than `c`, so that a bare name in
/// a subquery on it reads the outer row.
pub const TABLES: &str = "
SET datafusion.sql_parser.dialect = 'duckdb';
SET datafusion.execution.parquet.schema_force_view_types = false;
CREATE TABLE c AS SELECT value AS id, value % 7 AS k, value % 5 + 1 AS x, CAST(value % 9 + 1 AS VARCHAR) AS s,
  ['ab', 'axxb', 'ac', 'a12b', 'AB', 'b', 'word7'][value % 7 + 1] AS word,
  arrow_cast(arrow_cast(CAST(value + 1 AS VARCHAR), 'Utf8'), 'Dictionary(Int8, Utf8)') AS small,
  arrow_cast(CASE WHEN value < 8 THEN 'a' || value END, 'Dictionary(Int32, Utf8)') AS sparse, 'a%' AS pattern,
  CAST(NULL AS BIGINT) AS no_number, arrow_cast(NULL, 'Dictionary(Int8, Utf8)') AS no_text,
  to_timestamp(1700000000 + value * 40000) AS ts, [value + 1, 2] AS list FROM range(24);
CREATE TABLE o AS SELECT value % 9 AS ok, value + 1 AS oy, CAST(value % 6 + 1 AS VARCHAR) AS os,
  date_trunc('day', to_timestamp(1700000000 + value * 40000)) AS oday FROM range(12);
COPY c TO '{tmp}/c.parquet';
CREATE EXTERNAL TABLE c_parquet STORED AS PARQUET LOCATION '{tmp}/c.parquet'";

/// `{rows}` is a table `a`, perhaps filtered.
const QUERIES: &[&str] = &[
    "SELECT id, {any} p, {any} q FROM {rows}",
    "SELECT id, {any} p FROM {table} a WHERE {test} AND {truth}",
    "SELECT id FROM {table} a WHERE {truth} AND {test}",
    "SELECT id FROM {table} a WHERE {test} OR {truth}",
    "SELECT id, {lookup} p FROM {rows}",
    "SELECT id, CASE WHEN {truth} THEN {lookup} END p FROM {rows}",
    "SELECT k, count(*), max({any}) FROM {rows} GROUP BY k HAVING 60 / count(*) > 1",
    "SELECT string_agg(s, '-' ORDER BY {number}, id) FILTER (WHERE {truth}), array_agg({any} ORDER BY -id) FROM {rows}",
    "SELECT k, first_value({any} ORDER BY 60 / x, id), last_value({any} ORDER BY id) FILTER (WHERE {truth}) FROM {rows} GROUP BY k",
    "SELECT id, sum({number}) OVER (PARTITION BY k ORDER BY id) p FROM {rows} QUALIFY row_number() OVER (ORDER BY id) < 20",
    "SELECT a.id, b.oy FROM {table} a {join} o b ON a.k = b.ok AND {key}",
    "SELECT a.id, b.oy FROM {table} a {join} o b ON {key} WHERE {truth}",
    "SELECT a.id, b.oy, {any} p FROM o b JOIN {table} a ON b.ok = a.k AND {truth} AND {key}",
    "SELECT a.id, r.value FROM {table} a JOIN range(300) r ON a.id = r.value % 24 WHERE {truth}",
    "SELECT a.id, l.p FROM {table} a, LATERAL (SELECT sum({number} + 60 / oy) p FROM o WHERE ok = a.k) l",
    "WITH RECURSIVE r AS (SELECT id, 1 step FROM {rows} UNION ALL SELECT a.id, step + 1 FROM r
       JOIN {table} a ON CAST(a.s AS INT) + 9 = r.id AND {truth} WHERE step < 3) SELECT * FROM r",
    "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r WHERE n < 5 AND 60 / n > 1)
       SELECT n, (SELECT sum({number}) FROM {table} a WHERE a.k = r.n) FROM r",
    "WITH v AS (SELECT id, {any} p, 'day' unit, ts FROM {rows})
       SELECT v.id, w.p FROM v JOIN v w ON v.id = w.id + 1 WHERE date_trunc(v.unit, v.ts) > '2023-11-16'",
    // Whichever rows the sample has, each has a sum.
    "SELECT count(*) - count(p) FROM (SELECT (SELECT sum(60 / i.x) FROM c i WHERE i.id = a.id) p
       FROM {table} a WHERE {sample})",
    // The one risk that fails, on one row.
    "SELECT id, 60 / (id - 3) p FROM {rows}",
];

const ORDERED_QUERIES: &[&str] = &[
    "SELECT id, {any} p FROM {rows} ORDER BY {any}, id DESC {limit}",
    "SELECT DISTINCT ON (k) k, {any} p, 60 / x q FROM {rows} ORDER BY k DESC, id {limit}",
    "SELECT DISTINCT ON (x, k) {any} p FROM {rows} ORDER BY x DESC, k, id {limit}",
    "SELECT k, 60 / count(*) p FROM {rows} GROUP BY k ORDER BY k DESC {limit}",
    "SELECT id, {lookup} p FROM {rows} ORDER BY id {limit}",
];

/// For each name, the templates that end the growth, and the others.
#[rustfmt::skip]
const GRAMMAR: &[(&str, &[&str], &[&str])] = &[
    ("table", &["c", "c", "c_parquet", "c_counted"], &[]),
    ("rows", &["{table} a", "{table} a WHERE {truth}", "{table} a WHERE id > 7 AND {truth}"], &[]),
    ("join", &["JOIN", "JOIN", "LEFT JOIN", "FULL JOIN"], &[]),
    ("limit", &["", "LIMIT 5", "LIMIT 15", "LIMIT 4 OFFSET 2"], &[]),
    ("any", &["{number}", "{number}", "{number}", "{text}", "{text}", "{truth}", "{truth}", "{scalar}"], &[]),
    // `try` takes no subquery, so these stay out of the other types.
    ("scalar", &["({number} + (SELECT max(60 / oy) FROM o))", "date_trunc((SELECT 'day'), @ts)"], &[]),
    ("sample", &["random() < 0.5", "id IN (SELECT id FROM c WHERE random() < 0.5)"], &[]),
    ("key", &[
        "CAST(a.s AS INT) = CAST(b.os AS INT)", "60 / a.x = b.oy", "CAST(a.small AS INT) = b.oy",
        "date_trunc((SELECT 'day'), a.ts) = b.oday", "try(CAST(a.s AS INT)) = b.oy", "{number} = b.oy",
    ], &[]),
    ("number", &[
        "@id", "^k", "@no_number", "2", "60 / ^x", "CAST(@s AS INT)", "CAST(@small AS INT)",
        "try(60 / @x)", "try(CAST(^s AS INT))", "CAST(@no_text AS INT)", "60 / @no_number",
    ], &[
        "{number} + {number}", "{number} % @x", "try({number})", "length({text})",
        "coalesce({number}, {number})", "CASE WHEN {truth} THEN {number} ELSE {number} END",
        "CASE {number} WHEN 2 THEN @x WHEN 7 THEN {number} ELSE -1 END",
        "CASE try(CAST(@s AS INT)) WHEN 3 THEN @id WHEN {number} THEN @k END",
        "array_transform(@list, v -> v + {number})[1]",
        "cardinality(array_filter(@list, v -> 60 / v > 5 AND {truth}))",
    ]),
    ("text", &["@s", "^word", "@small", "@sparse", "@no_text", "'7'"], &[
        "upper({text})", "{text} || {text}", "CAST({number} AS VARCHAR)", "try({text})",
        "CASE @word WHEN 'ab' THEN {text} ELSE @s END",
    ]),
    ("truth", &[
        "@id > 7", "^k < 3", "60 / @x > 14", "CAST(@small AS INT) >= 10", "try(60 / @x) > 14",
        "@sparse LIKE @pattern", "@no_text NOT ILIKE @pattern", "@word ~ '{pattern}'",
        "@word !~* '{pattern}'", "regexp_like(@word, '{pattern}')",
    ], &[
        "{truth} AND {truth}", "{truth} AND {truth}", "{truth} OR {truth}", "NOT {truth}",
        "{number} < {number}", "{number} = {number}", "{text} IS NULL", "{text} LIKE '%1%'",
        "{number} IN (2, @k, 12)", "{text} ~ '{pattern}'",
    ]),
    ("pattern", &["{branch}", "{branch}|{filler}", "{filler}|{branch}|{branch}"], &[]),
    ("branch", &[
        "a(x+)?b", "\\Aa(x*)+b$", "a([0-9]+)?b", "(?i)ab", "a(?:x|c)", "\\bb", "\\A(a|)b", "a(x+?)?c", "d7$",
    ], &[]),
    // These bring a table of their own, `#`, into scope.
    ("test", &[
        "EXISTS (SELECT 1 FROM {table} # WHERE #.k = ^x AND {truth})",
        "NOT EXISTS (SELECT 1 FROM {table} # WHERE CAST(#.s AS INT) = ^k AND {truth})",
        "EXISTS (SELECT 1 FROM o # WHERE CAST(#.os AS INT) = x AND #.ok IN (SELECT k FROM c) AND 60 / x > #.oy)",
        "EXISTS (SELECT 1 FROM o # WHERE #.ok = k AND 60 / #.oy > x)",
        "x IN (SELECT CAST(#.os AS INT) FROM o # WHERE #.ok = k AND 60 / #.oy > 5)",
        "id NOT IN (SELECT {number} FROM {table} # WHERE {truth})",
        "x < ANY (SELECT 60 / #.oy FROM o # WHERE #.oy > 10)",
    ], &[
        "EXISTS (SELECT 1 FROM {table} # WHERE #.id = ^k AND {test} AND {truth})",
        "k IN (SELECT #.x FROM {table} # WHERE {truth} AND {test})",
    ]),
    ("lookup", &[
        "(SELECT sum({number}) FROM {table} # WHERE #.k = ^x)",
        "(SELECT count(*) FROM {table} # WHERE CAST(#.s AS INT) = ^k AND {truth})",
        "(SELECT max(60 / #.oy) FROM o # WHERE #.ok = k)",
    ], &["(SELECT min({number}) FROM {table} # WHERE #.k = ^k AND {test})"]),
];

pub fn random_query(rng: &mut Rng) -> String {
    let (templates, end) =
        if rng.u8(..5) == 0 { (ORDERED_QUERIES, IN_ORDER) } else { (QUERIES, "") };
    format!("{} {end}", grow(pick(templates, rng), rng.u8(..3), &["a"], rng))
}

fn grow(template: &str, depth: u8, scope: &[&str], rng: &mut Rng) -> String {
    let (mut template, mut scope) = (template.to_owned(), scope.to_vec());
    // Before a new table comes into scope, so that it correlates.
    template = template.replace('^', &format!("{}.", pick(&scope, rng)));
    if template.contains('#') {
        let alias = pick(&["a", "i", "i", "j", "j"], rng);
        if template.contains("{table} #") {
            scope.push(alias);
        }
        template = template.replace('#', alias);
    }
    let template = template.replace('@', &format!("{}.", scope[scope.len() - 1]));
    expand(&template, |name| {
        if name == "filler" {
            let word = |n: u8| format!("{}word{n}[0-9]", char::from(b'g' + n));
            return (0..20).map(word).collect::<Vec<_>>().join("|");
        }
        let (_, leaves, branches) = GRAMMAR.iter().find(|rule| rule.0 == name).expect("a rule");
        let is_leaf = depth == 0 || branches.is_empty() || rng.u8(..3) == 0;
        let template = pick(if is_leaf { leaves } else { branches }, rng);
        let sql = grow(template, depth - u8::from(!is_leaf), &scope, rng);
        if branches.is_empty() { sql } else { format!("({sql})") }
    })
}
