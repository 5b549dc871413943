//! Single conditions over edge values of every type, against the condition evaluated as it is written.
//!
//! `p`, `NOT p` and `p IS NULL` must each select just their rows, and so split the table, as in SQLancer's ternary
//! logic partitioning.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use fastrand::Rng;

use crate::Session;

const ROWS: usize = 60;

/// Values that can be compared with each other.
struct Family {
    /// Each column with its type.
    columns: &'static [(&'static str, &'static str)],
    /// Each column has those of these that fit it.
    values: &'static [&'static str],
    /// How a constant may be written, with `?` for one of the values.
    constants: &'static [&'static str],
    /// With `?` for a value of the family.
    operations: &'static [&'static str],
}

/// No type has its least value here. Negating that wraps around, which a file's pruning does not expect, with no rewrite.
const INTEGERS: Family = Family {
    columns: &[
        ("i8", "Int8"),
        ("i32", "Int32"),
        ("i64", "Int64"),
        ("u8", "UInt8"),
        ("u64", "UInt64"),
        ("di", "Dictionary(Int32, Int64)"),
    ],
    values: &[
        "0",
        "1",
        "-1",
        "2",
        "3",
        "6",
        "127",
        "-127",
        "255",
        "2147483647",
        "9007199254740993",
    ],
    constants: &["?", "?", "CAST(? AS BIGINT)", "(? + 0)", "?.5", "'?'"],
    operations: &[
        "(- ?)",
        "(? & ?)",
        "(? | ?)",
        "(? ^ ?)",
        "(? % 1)",
        "(? * 0)",
        "(? * 1)",
        "(? / 1)",
        "(? >> 0)",
        "CAST(? AS INT)",
        "TRY_CAST(? AS TINYINT)",
        "CAST(? AS DECIMAL(25, 2))",
        "CAST(? AS DOUBLE)",
        "CAST(? AS REAL)",
        "CAST(? AS VARCHAR)",
        "floor(?)",
        "nullif(?, ?)",
        "abs(?)",
    ],
};

const FRACTIONS: Family = Family {
    columns: &[
        ("d3", "Decimal128(9, 3)"),
        ("d1", "Decimal128(5, 1)"),
        ("d0", "Decimal64(9, 0)"),
        ("f32", "Float32"),
        ("f64", "Float64"),
    ],
    values: &["0", "-0.0", "1", "41", "41.26", "41.3", "41.449", "-0.5", "0.1", "16777216", "NaN"],
    constants: &[
        "CAST('?' AS DOUBLE)",
        "CAST('?' AS DECIMAL(9, 1))",
        "CAST('?' AS DECIMAL(12, 4))",
        "CAST('?' AS REAL)",
        "41",
        "0",
        "1",
    ],
    operations: &[
        "(- ?)",
        "(? % 1)",
        "(? * 0)",
        "(? * 1)",
        "(? / 1)",
        "floor(?)",
        "ceil(?)",
        "round(?)",
        "TRY_CAST(? AS INT)",
        "CAST(? AS BIGINT)",
        "CAST(? AS DECIMAL(12, 1))",
        "TRY_CAST(? AS DECIMAL(2, 0))",
        "CAST(? AS REAL)",
        "power(?, 1)",
        "power(?, 0)",
    ],
};

const TEXTS: Family = Family {
    columns: &[
        ("s", "Utf8"),
        ("v", "Utf8View"),
        ("l", "LargeUtf8"),
        ("ds", "Dictionary(Int32, Utf8)"),
    ],
    values: &[
        "", "a", "A", "ab", "a\\b", "a\\", "a%", "a_b", "a\nb", "1", "01", "é", "\u{212a}", "k",
    ],
    constants: &["'?'", "'?'", "CAST('?' AS VARCHAR)", "('?' || '')"],
    operations: &[
        "lower(?)",
        "(? || '')",
        "concat(?, '')",
        "concat_ws('', ?, NULL)",
        "CAST(? AS VARCHAR)",
        "nullif(?, ?)",
        "left(?, 1)",
    ],
};

const TIMES: Family = Family {
    columns: &[
        ("day", "Date32"),
        ("day64", "Date64"),
        ("ts", "Timestamp(Second, None)"),
        ("tn", "Timestamp(Nanosecond, None)"),
        ("lima", "Timestamp(Millisecond, Some(\"America/Lima\"))"),
        ("tokyo", "Timestamp(Nanosecond, Some(\"Asia/Tokyo\"))"),
    ],
    values: &[
        "1969-12-31T23:59:59.5",
        "1970-01-01T00:00:00",
        "1994-08-20T15:00:00",
        "2024-12-31T23:59:59",
        "2025-01-01T00:00:00",
        "2025-01-01T00:00:00.5",
        "2025-01-01T09:00:00",
        "2262-01-01T00:00:00",
    ],
    constants: &[
        "TIMESTAMP '?'",
        "'?'",
        "CAST(TIMESTAMP '?' AS DATE)",
        "(TIMESTAMP '?' AT TIME ZONE 'Asia/Tokyo')",
        "CAST('?' AS TIMESTAMP(0))",
    ],
    operations: &[
        "CAST(? AS DATE)",
        "CAST(? AS TIMESTAMP)",
        "CAST(? AS TIMESTAMP(0))",
        "CAST(? AS TIMESTAMP(3))",
        "(? AT TIME ZONE 'Asia/Tokyo')",
        "date_trunc('year', ?)",
        "date_trunc('day', ?)",
    ],
};

const FAMILIES: [Family; 4] = [INTEGERS, FRACTIONS, TEXTS, TIMES];
const COMPARISONS: [&str; 10] =
    ["=", "=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"];
const YEARS: [&str; 9] = ["1", "1677", "1969", "1993", "1994", "2024", "2025", "2262", "3000"];
const LIKES: [&str; 10] = ["%", "%%", "a", "a%", "%%b", "a\\%", "a\\\\b", "_", "k", "a\\"];
const REGEXES: [&str; 16] = [
    ".*",
    "",
    "^$",
    "a",
    "^a$",
    "^a",
    "b$",
    "a\\\\b",
    "^a\\\\",
    "a\\\\$",
    "^a\\\\b$",
    "a|a\\x5cb",
    "^(a|ab)$",
    "a_b",
    "k",
    "^.*$",
];

#[derive(Debug, Default)]
pub struct Conditions {
    pub checked: u64,
    /// Those that fail as they are written, or have no types that fit.
    pub without_an_answer: u64,
    pub differences: Vec<String>,
}

impl Conditions {
    /// Tries `count` conditions on a table of its own. `session` has the extension, or is to show that stock differs.
    pub async fn run(&mut self, session: &Session, seed: u64, count: u64) -> Result<()> {
        let mut writer =
            Writer { rng: Rng::with_seed(seed), family: &INTEGERS, columns: Vec::new() };
        let (is_nullable, is_stored) = (!seed.is_multiple_of(3), seed % 4 == 1);
        let table = writer.table(is_nullable, is_stored)?;
        session.ctx.register_batch("m", table.clone())?;
        session
            .run(match is_stored {
                true => {
                    "COPY m TO '{tmp}/t.parquet' OPTIONS ('format.max_row_group_size' '5');
                         CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{tmp}/t.parquet'"
                }
                false => "CREATE VIEW t AS SELECT * FROM m",
            })
            .await;
        let table = concat_batches(
            &session.batches("SELECT * FROM t").await?[0].schema(),
            &session.batches("SELECT * FROM t ORDER BY id").await?,
        )?;
        for _ in 0..count {
            let condition = writer.whole_condition();
            match as_written(session, &condition, &table) {
                Ok(truths) => self.check(session, &condition, &truths, seed).await,
                Err(_) => self.without_an_answer += 1,
            }
        }
        Ok(())
    }

    async fn check(
        &mut self,
        session: &Session,
        condition: &str,
        truths: &[Option<bool>],
        seed: u64,
    ) {
        self.checked += 1;
        let ids = |wanted| {
            Vec::from_iter(
                (0..)
                    .zip(truths)
                    .filter(|(_, truth)| **truth == wanted)
                    .map(|(id, _)| format!("{id}")),
            )
        };
        let values =
            truths.iter().map(|truth| truth.map_or("NULL".to_owned(), |truth| truth.to_string()));
        for (sql, expected) in [
            (format!("SELECT id FROM t WHERE {condition} ORDER BY id"), ids(Some(true))),
            (format!("SELECT id FROM t WHERE NOT ({condition}) ORDER BY id"), ids(Some(false))),
            (format!("SELECT id FROM t WHERE ({condition}) IS NULL ORDER BY id"), ids(None)),
            (format!("SELECT {condition} AS p FROM t ORDER BY id"), values.collect()),
        ] {
            let found = session.try_rows(&sql).await;
            if found.as_ref().ok() != Some(&expected) {
                let found = found.map_or_else(
                    |error| error.to_string(),
                    |rows| format!("{} rows for {}", rows.len(), expected.len()),
                );
                return self.differences.push(format!("seed {seed}: {sql}\n{found}"));
            }
        }
    }
}

/// With its types coerced, and each list as the equalities that it stands for.
fn as_written(
    session: &Session,
    condition: &str,
    table: &RecordBatch,
) -> Result<Vec<Option<bool>>> {
    // A NaN sorts by its sign, and the sign of a power of one is up to the platform.
    if condition.contains("power(") && condition.contains("(- ") {
        return not_impl_err!("a power of what may be a negative NaN");
    }
    let schema = DFSchema::try_from(table.schema())?;
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    let coerced = simplifier.coerce(session.ctx.parse_sql_expr(condition, &schema)?, &schema)?;
    // A constant that does not convert may be refused, even where no row needs it. So may an XOR of dictionaries, which has no kernel.
    coerced.apply(|node| {
        let is_xor = matches!(node, Expr::BinaryExpr(e) if e.op == Operator::BitwiseXor);
        if node.any_column_refs() && !is_xor {
            return Ok(TreeNodeRecursion::Continue);
        }
        session.ctx.create_physical_expr(node.clone(), &schema)?.evaluate(table)?;
        Ok(TreeNodeRecursion::Jump)
    })?;
    session.ctx.create_physical_expr(coerced.clone(), &schema)?.evaluate(table)?;
    let spelled_out = coerced.transform_up(|node| {
        let Expr::InList(list) = node else { return Ok(Transformed::no(node)) };
        let any = disjunction(list.list.into_iter().map(|item| Expr::clone(&list.expr).eq(item)))
            .unwrap_or_default();
        Ok(Transformed::yes(if list.negated { !any } else { any }))
    })?;
    let expr = session.ctx.create_physical_expr(spelled_out.data, &schema)?;
    let truths = cast(&expr.evaluate(table)?.into_array(table.num_rows())?, &DataType::Boolean)?;
    Ok(truths.as_boolean().iter().collect())
}

struct Writer {
    rng: Rng,
    family: &'static Family,
    /// A condition reads few, so that its parts meet.
    columns: Vec<&'static str>,
}

impl Writer {
    fn pick(&mut self, all: &[&'static str]) -> &'static str {
        all[self.rng.usize(..all.len())]
    }

    /// Parquet's statistics leave NaN out, which is no fault of a rewrite.
    fn table(&mut self, is_nullable: bool, is_stored: bool) -> Result<RecordBatch> {
        let mut columns =
            vec![("id", Arc::new(Int32Array::from_iter_values(0..ROWS as i32)) as ArrayRef, false)];
        for family in &FAMILIES {
            for (name, data_type) in family.columns {
                let data_type: DataType = data_type.parse()?;
                let fits = |value: &&str| {
                    !(is_stored && *value == "NaN")
                        && cast(&StringArray::from(vec![*value]), &data_type)
                            .is_ok_and(|one| one.logical_null_count() == 0)
                };
                let values = Vec::from_iter(family.values.iter().copied().filter(fits));
                let texts =
                    StringArray::from_iter((0..ROWS).map(|_| {
                        (!is_nullable || self.rng.u8(..7) > 0).then(|| self.pick(&values))
                    }));
                columns.push((name, cast(&texts, &data_type)?, is_nullable));
            }
        }
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    fn whole_condition(&mut self) -> String {
        self.family = &FAMILIES[self.rng.usize(..FAMILIES.len())];
        self.columns = (0..self.rng.usize(1..3))
            .map(|_| self.family.columns[self.rng.usize(..self.family.columns.len())].0)
            .collect();
        let depth = self.rng.usize(..3);
        self.condition(depth)
    }

    fn condition(&mut self, depth: usize) -> String {
        if depth == 0 {
            return self.test();
        }
        let forms = [
            "(? AND ?)",
            "(? AND ?)",
            "(? AND ? AND ?)",
            "(? OR ?)",
            "(? OR ?)",
            "(NOT ?)",
            "(? IS NOT TRUE)",
            "(? = false)",
            "(? <> ?)",
            "CASE WHEN ? THEN ? END",
            "CASE WHEN ? THEN false ELSE ? END",
        ];
        let form = self.pick(&forms);
        self.filled(form, |writer| writer.condition(depth - 1))
    }

    fn filled(&mut self, form: &str, mut part: impl FnMut(&mut Self) -> String) -> String {
        form.chars().map(|c| if c == '?' { part(self) } else { c.to_string() }).collect()
    }

    fn test(&mut self) -> String {
        let depth = [0, 0, 0, 1, 1, 2][self.rng.usize(..6)];
        let (value, op, not) =
            (self.value(depth), self.pick(&COMPARISONS), self.pick(&["", "NOT "]));
        let (is_text, is_time) =
            (self.family.columns == TEXTS.columns, self.family.columns == TIMES.columns);
        let test = match self.rng.u8(..12) {
            0..=2 if is_time => format!("date_part('year', {value}) {op} {}", self.pick(&YEARS)),
            0 if is_text => {
                format!("{value} {not}{} '{}'", self.pick(&["LIKE", "ILIKE"]), self.pick(&LIKES))
            }
            1 | 2 if is_text => format!(
                "{value} {} '{}'",
                self.pick(&["~", "~*", "!~", "!~*"]),
                self.pick(&REGEXES)
            ),
            3 if is_text => format!(
                "regexp_like({value}, '{}'{})",
                self.pick(&REGEXES),
                self.pick(&["", ", 'i'"])
            ),
            4 if is_text => format!("starts_with({value}, {})", self.constant()),
            0..=4 => format!("{value} {op} {}", self.constant()),
            5 => format!("{} {op} {value}", self.constant()),
            6 => format!("{value} {op} {}", self.value(depth)),
            7 => format!("{value} {not}BETWEEN {} AND {}", self.constant(), self.constant()),
            8 => format!("{value} = {} OR {value} = {}", self.constant(), self.constant()),
            _ => {
                let item = |_| if self.rng.u8(..12) == 0 { self.value(0) } else { self.constant() };
                let mut items = Vec::from_iter((0..5).map(item));
                items.truncate(self.rng.usize(1..=5));
                format!("{value} {not}IN ({})", items.join(", "))
            }
        };
        format!("({test})")
    }

    fn value(&mut self, depth: usize) -> String {
        if depth == 0 {
            return self.pick(&self.columns.clone()).to_owned();
        }
        let form = self.pick(self.family.operations);
        self.filled(form, |writer| {
            let depth = writer.rng.usize(..depth).max(writer.rng.usize(..depth));
            writer.value(depth)
        })
    }

    fn constant(&mut self) -> String {
        let (form, value) = (self.pick(self.family.constants), self.pick(self.family.values));
        if self.rng.u8(..14) == 0 { "NULL".to_owned() } else { form.replace('?', value) }
    }
}
