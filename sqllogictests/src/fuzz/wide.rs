//! Queries of many types and clauses, with no thought for guards. Whenever stock DataFusion answers
//! one, the extension has to answer the same.
//!
//! A query grows from templates. `{number}`, `{text}`, `{truth}` and `{any}` stand for expressions,
//! `{key}` for one that is the same throughout the query, and `@` for a table in scope.

use fastrand::Rng;

use super::{expand, pick};

/// The default dialect has no lambdas.
pub const TABLES: &str = "
SET datafusion.sql_parser.dialect = 'duckdb';
CREATE TABLE scalars(id INT NOT NULL, i INT, n BIGINT NOT NULL, u TINYINT UNSIGNED, f DOUBLE,
  m DECIMAL(10, 2), day DATE, at TIMESTAMP, ok BOOLEAN, yes BOOLEAN NOT NULL, s VARCHAR, t VARCHAR NOT NULL) AS VALUES
  (1, 2, 3, 1, 1.5, 2.5, '2020-01-01', '2020-01-01T01:00:00', true, true, '12', '7'),
  (2, NULL, 1, 2, NULL, 1.25, NULL, '2021-03-01T01:00:00', false, false, '3', '15'),
  (3, 5, 7, NULL, -2.0, NULL, '2022-05-05', NULL, NULL, true, NULL, '2'),
  (4, -1, 2, 200, 0.5, 10.0, '2020-01-01', '2020-01-01T00:00:00', true, false, '40', '40'),
  (5, 2, 2, 3, 4.0, 3.0, '2019-02-02', '2019-02-02T05:00:00', false, true, '5', '1');
CREATE TABLE w AS SELECT *, arrow_cast(s, 'LargeUtf8') AS large,
  arrow_cast(arrow_cast(s, 'Utf8'), 'Dictionary(Int32, Utf8)') AS ds, arrow_cast(i, 'Dictionary(Int8, Int32)') AS di,
  CASE WHEN id <> 2 THEN [i, 3] END AS list, named_struct('i', i, 's', s, 'ok', ok) AS fields FROM scalars;
COPY w TO '{tmp}/w.parquet';
CREATE EXTERNAL TABLE w_parquet STORED AS PARQUET LOCATION '{tmp}/w.parquet'";

/// `{rows}` is a filtered table `a`.
const QUERIES: &[&str] = &[
    "SELECT id, {any} x, {any} y FROM {rows}",
    "SELECT {key}, count(*) FROM {rows} GROUP BY {key}",
    "SELECT {key}, yes, sum({number}) FROM {rows} GROUP BY {key}, ROLLUP (yes)",
    "SELECT max({number}), count({any}) FROM {rows} GROUP BY ok",
    "SELECT count(DISTINCT {any}) FROM {rows} GROUP BY yes HAVING bool_or({truth}) AND 10 / count(*) > 1",
    "SELECT sum({number}) FILTER (WHERE {truth}), min({any}) FILTER (WHERE {truth}) FROM {rows}",
    "SELECT array_agg({any} ORDER BY {any}, -id) FILTER (WHERE {truth}) FROM {rows} GROUP BY yes",
    "SELECT id, max({number}) OVER (PARTITION BY {key}), lag({any}) OVER (PARTITION BY {key} ORDER BY id) FROM {rows}",
    "SELECT id, rank() OVER (ORDER BY {key}), count({any}) FILTER (WHERE {truth}) OVER (ORDER BY {key}) FROM {rows}",
    "SELECT id FROM {rows} ORDER BY {any} DESC, id LIMIT 2",
    "SELECT {any} x, {number} / n y FROM {rows} ORDER BY id DESC OFFSET 1",
    "SELECT count(x), max(y) FROM (SELECT {any} x, {number} / n y FROM {rows} ORDER BY id LIMIT 500)",
    "SELECT DISTINCT ON ({key}) id, {any} x FROM {rows} ORDER BY {key}, id",
    "SELECT DISTINCT ON (id) id, {any} x, {number} / n y FROM {rows} ORDER BY id LIMIT 3",
    "SELECT DISTINCT {any} x, {any} y FROM {rows}",
    "SELECT {truth} FROM {rows} UNION SELECT {truth} FROM w a",
    "SELECT {number} FROM {rows} EXCEPT SELECT {number} FROM w a",
    "SELECT k, max(v) FROM (SELECT {truth} k, {number} v FROM {rows}) WHERE k OR 10 / v > 1 GROUP BY k",
    "SELECT id, unnest(list), {any} x FROM {rows}",
    "SELECT id FROM {table} a WHERE {truth} AND {number} > (SELECT min(i) FROM w)",
    "WITH RECURSIVE r AS (SELECT id, 1 step FROM {rows} UNION ALL SELECT r.id, step + 1 FROM r
       JOIN (SELECT id, {truth} k FROM w a) z ON r.id = z.id WHERE step < 3 AND k AND 6 / step > 1) SELECT * FROM r",
];

/// In these, `{left}` is a number of table `a` alone, and `{right}` one of `b`.
const QUERIES_ON_TWO_TABLES: &[&str] = &[
    "SELECT a.id x, b.id y, {any} z FROM {table} a {join} w b ON {left} = {right} AND {truth}",
    "SELECT a.id x, b.id y FROM {table} a {join} w b ON {truth} AND {left} = {right}",
    "SELECT a.id x, b.id y FROM {table} a {join} w b ON a.i = b.n AND {truth} WHERE {truth}",
    "SELECT a.id x, b.id y FROM {table} a {join} w b ON {truth}",
    "SELECT a.id FROM {table} a WHERE NOT EXISTS (SELECT 1 FROM w b WHERE {truth})",
    "SELECT a.id FROM {table} a WHERE a.ok OR EXISTS (SELECT 1 FROM w b WHERE {left} = {right} AND {truth})",
    "SELECT a.id, (SELECT max({right}) FROM w b WHERE a.i = b.i) FROM {table} a",
    "SELECT a.id, (SELECT count(*) FROM w b WHERE {left} = {right}) FROM {table} a",
];

/// The templates of one type: those that end the growth, and the others.
struct Grammar(&'static [&'static str], &'static [&'static str]);

#[rustfmt::skip]
const NUMBER: Grammar = Grammar(
    &["@i", "@n", "@id", "@u", "@f", "@m", "@di", "@list[1]", "@fields['i']", "0", "2", "2.5", "NULL"],
    &[
        "{number} + {number}", "{number} * {number}", "{number} / {number}", "{number} % {number}",
        "CAST({text} AS INT)", "TRY_CAST({text} AS DOUBLE)", "CAST({truth} AS INT)", "length({text})",
        "60 / (@id - 3)", "abs({number})", "date_part('month', @at)",
        "array_length(array_filter(@list, x -> x > 1 AND {truth}))",
        "array_transform(@list, x -> CASE WHEN x <> 0 AND {truth} THEN 10 / x END)[1]",
    ],
);

const TEXT: Grammar = Grammar(
    &["@s", "@t", "@large", "@ds", "@fields['s']", "'12'"],
    &[
        "lower({text})",
        "reverse({text})",
        "{text} || {text}",
        "CAST(@n AS VARCHAR)",
        "lpad({text}, 3, '0')",
    ],
);

#[rustfmt::skip]
const TRUTH: Grammar = Grammar(
    &[
        "@ok", "@yes", "@fields['ok']", "true", "NULL", "@i > 0", "@fields['i'] <> 0", "10 / @i > 2",
        "10 / @n > 2", "@s LIKE '%1%'", "@ds ILIKE '4_'", "@large ~ '^[1-4]+$'", "CAST(@t AS INT) > 4",
        "CAST(@ds AS INT) > 4", "@at > '2020-01-01'", "CAST(@at AS DATE) = @day", "array_has(@list, 2)",
    ],
    &[
        "{truth} AND {truth}", "{truth} AND {truth}", "{truth} AND {truth} AND {truth}",
        "{truth} OR {truth}", "{truth} OR {truth} OR {truth}", "NOT {truth}", "{truth} = {truth}",
        "{truth} IS TRUE", "{truth} IS NOT FALSE", "{any} IS NULL", "{number} < {number}",
        "{number} = {number}", "{number} IS DISTINCT FROM {number}", "{number} IN (2, @n)",
        "{number} NOT BETWEEN {number} AND {number}", "{text} NOT LIKE '%2%'", "{text} !~ '[1-3]$'",
    ],
);

/// For any type, which `{same}` stands for.
const CONDITIONALS: &[&str] = &[
    "CASE WHEN {truth} AND {truth} THEN {same} ELSE {same} END",
    "CASE WHEN {truth} THEN {same} WHEN {truth} OR {truth} THEN {same} END",
    "CASE {number} WHEN 2 THEN {same} ELSE {same} END",
    "coalesce({same}, {same}, {same})",
    "nvl({same}, {same})",
    "nvl2({number}, {same}, {same})",
    "nullif({same}, {same})",
];

pub fn random_query(rng: &mut Rng) -> String {
    let (templates, tables): (_, &[&str]) = match rng.u8(..10) {
        0..3 => (QUERIES_ON_TWO_TABLES, &["a.", "b."]),
        _ => (QUERIES, &["a."]),
    };
    let depth = rng.u8(1..3);
    let key = grow("{any}", depth, tables, rng);
    grow(&pick(templates, rng).replace("{key}", &key), depth, tables, rng)
}

fn grow(template: &str, depth: u8, tables: &[&str], rng: &mut Rng) -> String {
    let sql = expand(template, |name| match name {
        "table" => pick(&["w", "w", "w_parquet"], rng).to_owned(),
        "join" => pick(&["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"], rng).to_owned(),
        "rows" => grow(pick(&["{table} a", "{table} a WHERE {truth}"], rng), depth, tables, rng),
        "left" => expression("number", 1, &["a."], rng),
        "right" => expression("number", 1, &["b."], rng),
        "any" => expression(pick(&["number", "truth", "text"], rng), depth, tables, rng),
        kind => expression(kind, depth, tables, rng),
    });
    sql.replace('@', pick(tables, rng))
}

fn expression(kind: &str, depth: u8, tables: &[&str], rng: &mut Rng) -> String {
    let Grammar(leaves, branches) = match kind {
        "number" => NUMBER,
        "text" => TEXT,
        _ => TRUTH,
    };
    let templates = match if depth == 0 { 0 } else { rng.u8(..8) } {
        0 => leaves,
        1 | 2 => CONDITIONALS,
        _ => branches,
    };
    let template = pick(templates, rng).replace("same", kind);
    format!("({})", grow(&template, depth.saturating_sub(1), tables, rng))
}
