//! Operators with many expressions that have calls and patterns in common: long SELECT lists, long
//! CASEs, lists of FILTERs and long ORs.
//!
//! Every risk stands behind a guard, so a query means the same as its [`total`] form, until it is
//! made [`careless`].

use fastrand::Rng;

use super::pick;

/// It is true for every third id. Only one operator of a query calls it.
pub const SPY: &str = "spy";

/// Some change their length or their partner when their case is changed.
const WORDS: [&str; 14] =
    ["cmd", "CMD", "exe", "Power", "shell", "a", "ab", "-enc", "ß", "É", "é", "ſ", "\u{212a}", "k"];

const SUBJECTS: [&str; 8] =
    ["line", "line", "line", "d", "lower(line)", "upper(d)", "reverse(line)", "(line || s)"];

/// `@` is a subject, and each `?` a word.
#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "@ LIKE '%?%'", "@ ILIKE '%? ?%'", "@ ILIKE '?%'", "@ NOT ILIKE '%?'", "@ LIKE '%?%?%'",
    "@ ILIKE '%?_?%'", "@ ~ '? +?'", "@ ~* '^(?|?)'", "@ !~ '\\b?\\b'", "regexp_like(@, '?.*?$', 'i')",
    "contains(@, '?')", "starts_with(@, '?')", "NOT ends_with(@, '?')", "strpos(@, '?') > 0",
    // DataFusion 55, which judges these, loses the NULL of two lists that have nothing in common.
    "@ = '?'", "@ NOT IN ('?', '? ?', '?', 'k')",
];

/// `#` is a digit.
const CONDITIONS: &[&str] = &[
    "id % 10 < #",
    "a > #",
    "(a <> 0 AND quotient(10, a) > #)",
    "(a = 0 OR quotient(10, a) < #)",
    "(s NOT LIKE 'x%' AND CAST(s AS INT) > #)",
    "md5(line) > '#'",
    "length(regexp_replace(line, '[a-z]+', '')) > #",
];

const NUMBERS: &[&str] = &[
    "#",
    "a + #",
    "CASE WHEN a <> 0 THEN quotient(10, a) END",
    "CASE WHEN s LIKE 'x%' THEN # ELSE CAST(s AS INT) END",
    "coalesce(a, length(regexp_replace(line, '[a-z]+', '')))",
    "ascii(md5(line))",
];

/// The statements that make `lines` and `lines_parquet`.
pub fn tables(rng: &mut Rng) -> String {
    let row = |id| {
        let words: Vec<&str> = (0..rng.usize(..6)).map(|_| pick(&WORDS, rng)).collect();
        let s = format!("'{}{}'", pick(&["", "", "x"], rng), rng.u8(..10));
        let cells = [rng.u8(..5).to_string(), s, format!("'{}'", words.join(" "))];
        let cells = cells.map(|cell| if rng.u8(..10) == 0 { "NULL".to_owned() } else { cell });
        format!("({id}, {})", cells.join(", "))
    };
    let rows: Vec<String> = (0..70).map(row).collect();
    format!(
        "CREATE TABLE written(id BIGINT, a BIGINT, s VARCHAR, line VARCHAR) AS VALUES {};
         CREATE TABLE lines AS SELECT *, arrow_cast(arrow_cast(line, 'Utf8'), 'Dictionary(Int32, Utf8)') AS d FROM written;
         COPY lines TO '{{tmp}}/lines.parquet';
         CREATE EXTERNAL TABLE lines_parquet STORED AS PARQUET LOCATION '{{tmp}}/lines.parquet'",
        rows.join(", ")
    )
}

pub fn random_query(rng: &mut Rng) -> String {
    let table = pick(&["lines", "lines", "lines_parquet"], rng);
    let len = [2, 4, 12, 40][rng.usize(..4)];
    let filter = match rng.bool() {
        true => format!(" WHERE {}", condition(1, false, rng)),
        false => String::new(),
    };
    let (shape, group) = (rng.u8(..6), pick(&["", "", " GROUP BY a", " GROUP BY id % 40"], rng));
    let mut list = |separator: &str, item: &dyn Fn(usize, &mut Rng) -> String| {
        (0..len).map(|n| item(n, rng)).collect::<Vec<_>>().join(separator)
    };
    let rule = |rng: &mut Rng| condition(2, true, rng);
    match shape {
        0 => {
            let item = |n, rng: &mut Rng| {
                format!("{} AS c{n}", if rng.bool() { rule(rng) } else { number(rng) })
            };
            format!("SELECT id, {} FROM {table}{filter}", list(", ", &item))
        }
        1 => {
            let branches = list(" ", &|_, rng| format!("WHEN {} THEN {}", rule(rng), number(rng)));
            format!("SELECT id, CASE {branches} END FROM {table}{filter}")
        }
        2 | 3 => {
            let item = |n, rng: &mut Rng| {
                let call = pick(&["count", "sum", "min", "avg"], rng);
                format!("{call}({}) FILTER (WHERE {}) AS c{n}", number(rng), rule(rng))
            };
            format!("SELECT {} FROM {table}{filter}{group}", list(", ", &item))
        }
        4 => {
            let rules = list(" OR ", &|_, rng| format!("({} AND {})", pattern(rng), rule(rng)));
            format!("SELECT id FROM {table} WHERE {rules}")
        }
        _ => {
            let items = list(", ", &|n, rng| format!("{} AS c{n}", number(rng)));
            format!(
                "SELECT * FROM (SELECT id, {items} FROM {table}{filter}) WHERE c0 > 1 OR c1 < 3"
            )
        }
    }
}

/// The same query with one risk that has lost its guard, in a spelling that [`total`] leaves alone.
pub fn careless(sql: &str) -> Option<String> {
    let slips = [
        ("(a <> 0 AND quotient(10, a)", "(quotient(12, a)"),
        ("(s NOT LIKE 'x%' AND CAST(s AS INT)", "(s::INT"),
        ("CASE WHEN a <> 0 THEN quotient(10, a)", "CASE WHEN a <> 1 THEN 10 / a"),
    ];
    let found = slips.into_iter().filter_map(|slip| Some((sql.find(slip.0)?, slip)));
    found.min().map(|(_, (guarded, bare))| sql.replacen(guarded, bare, 1))
}

/// The same query with NULL in place of each guarded error, and without the spy.
pub fn total(sql: &str) -> String {
    sql.replace("CAST(s", "TRY_CAST(s")
        .replace("quotient(10, a)", "(10 / nullif(a, 0))")
        .replace(&format!("{SPY}(id)"), "(id % 3 = 0)")
}

fn condition(depth: u8, may_spy: bool, rng: &mut Rng) -> String {
    match rng.u8(if depth == 0 { 4..12 } else { 0..12 }) {
        kind @ 0..4 => {
            let arguments: Vec<_> =
                (0..rng.u8(2..4)).map(|_| condition(depth - 1, may_spy, rng)).collect();
            let joined = arguments.join(if kind == 0 { " OR " } else { " AND " });
            format!("{}({joined})", pick(&["", "", "", "NOT "], rng))
        }
        4 if may_spy => format!("{SPY}(id)"),
        4..7 => fill(pick(CONDITIONS, rng), rng),
        _ => pattern(rng),
    }
}

fn pattern(rng: &mut Rng) -> String {
    format!("({})", fill(pick(PATTERNS, rng), rng))
}

fn number(rng: &mut Rng) -> String {
    fill(pick(NUMBERS, rng), rng)
}

fn fill(template: &str, rng: &mut Rng) -> String {
    let part = |c: char| match c {
        '@' => pick(&SUBJECTS, rng).to_owned(),
        '?' => pick(&WORDS, rng).to_owned(),
        '#' => rng.u8(..10).to_string(),
        other => other.to_string(),
    };
    template.chars().map(part).collect()
}
