//! Random queries, each with what the reference says of it.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::expr::{Expr, Failed, Reading, Row, Scope, Value};
use super::generate::Generator;

pub type Rows = Result<Vec<Vec<Value>>, Failed>;

#[derive(Debug)]
pub enum Query {
    /// The conjuncts are split between a subquery and the query over it.
    Select { conjuncts: Vec<Expr>, split: usize, output: Expr, has_limit: bool },
    /// Some rows in the order of their ids, of which the others must not reach `output`.
    Page { conjuncts: Vec<Expr>, output: Expr, limit: usize, offset: usize, is_descending: bool },
    /// The number of rows that a LIMIT lets through.
    Count { conjuncts: Vec<Expr>, limit: usize },
    /// The conjuncts are split between ON and WHERE.
    Join {
        conjuncts: Vec<Expr>,
        split: usize,
        is_left: bool,
        has_key: bool,
        filter_on_u: Option<Expr>,
    },
    /// A sum under a FILTER, by `g`, as an aggregate or as a window.
    Sum { filter: Expr, argument: Expr, is_window: bool },
}

impl Query {
    pub fn random(rng: &mut Rng) -> Self {
        let shape = rng.u8(..12);
        let depth = rng.u8(1..3);
        let mut generator = Generator { rng, tables: if shape < 4 { &[0, 1] } else { &[0] } };
        let mut conjuncts = generator.arguments(depth, false);
        if generator.rng.u8(..3) == 0 {
            generator.rng.shuffle(&mut conjuncts);
        }
        let split = generator.rng.usize(..=conjuncts.len());
        match shape {
            0..4 => {
                let filter_on_u =
                    (rng.u8(..4) == 0).then(|| Generator { rng, tables: &[1] }.condition(1));
                Self::Join {
                    conjuncts,
                    split,
                    is_left: rng.u8(..3) == 0,
                    has_key: rng.u8(..3) > 0,
                    filter_on_u,
                }
            }
            4 => {
                let (guard, argument) = generator.guard_and_risk();
                conjuncts.truncate(split);
                conjuncts.push(guard);
                Self::Sum { filter: Expr::And(conjuncts), argument, is_window: rng.bool() }
            }
            10 => {
                conjuncts.truncate(split);
                let output = generator.guard_and_risk().1;
                let (limit, offset) = (rng.usize(1..4), rng.usize(..4));
                Self::Page { conjuncts, output, limit, offset, is_descending: rng.bool() }
            }
            11 => Self::Count { conjuncts, limit: rng.usize(1..40) },
            _ => {
                let (guard, risk) = generator.guard_and_risk();
                let output = match generator.rng.u8(..3) {
                    0 => generator.condition(depth),
                    1 => generator.value(depth),
                    _ => {
                        conjuncts.push(guard);
                        risk
                    }
                };
                if shape < 7 {
                    add_subquery(&mut conjuncts, generator.rng);
                }
                Self::Select { conjuncts, split, output, has_limit: rng.u8(..4) == 0 }
            }
        }
    }

    pub fn sql(&self, t: &str, u: &str) -> String {
        let all = |conjuncts: &[Expr]| match conjuncts {
            [] => "true".to_owned(),
            _ => conjuncts.iter().map(Expr::to_string).collect::<Vec<_>>().join(" AND "),
        };
        match self {
            Self::Select { conjuncts, split, output, has_limit } => {
                let (inner, outer) = conjuncts.split_at(*split);
                let from = if inner.is_empty() {
                    t.to_owned()
                } else {
                    format!("(SELECT * FROM {t} t WHERE {})", all(inner))
                };
                let limit = if *has_limit { " ORDER BY x, id LIMIT 1000" } else { "" };
                format!("SELECT t.id, {output} AS x FROM {from} t WHERE {}{limit}", all(outer))
            }
            Self::Page { conjuncts, output, limit, offset, is_descending } => format!(
                "SELECT t.id, {output} FROM {t} t WHERE {} ORDER BY t.id {} LIMIT {limit} OFFSET {offset}",
                all(conjuncts),
                if *is_descending { "DESC" } else { "ASC" }
            ),
            Self::Count { conjuncts, limit } => format!(
                "SELECT count(*) FROM (SELECT t.id FROM {t} t WHERE {} LIMIT {limit})",
                all(conjuncts)
            ),
            Self::Join { conjuncts, split, is_left, has_key, filter_on_u } => {
                let (on, after) = conjuncts.split_at(*split);
                let u = filter_on_u
                    .as_ref()
                    .map_or(u.to_owned(), |filter| format!("(SELECT * FROM {u} u WHERE {filter})"));
                let kind = if *is_left { "LEFT JOIN" } else { "JOIN" };
                let key = if *has_key { "t.a = u.b AND " } else { "" };
                format!(
                    "SELECT t.id, u.id FROM {t} t {kind} {u} u ON {key}{} WHERE {}",
                    all(on),
                    all(after)
                )
            }
            Self::Sum { filter, argument, is_window } => {
                let sum = format!("sum({argument}) FILTER (WHERE {filter})");
                match is_window {
                    true => {
                        format!("SELECT DISTINCT t.g, {sum} OVER (PARTITION BY t.g) FROM {t} t")
                    }
                    false => format!("SELECT t.g, {sum} FROM {t} t GROUP BY t.g"),
                }
            }
        }
    }

    /// Whether a LIMIT or a padded row leaves open which rows it evaluates.
    pub fn may_meet_more_rows(&self) -> bool {
        matches!(self, Self::Page { .. } | Self::Count { .. } | Self::Join { is_left: true, .. })
    }

    pub fn read(&self, t: &[Row], u: &[Row], reading: Reading) -> Rows {
        let scope = |t: Row, row: Row| Scope { rows: [t, row], all_of_u: u, reading };
        let scopes = t.iter().map(|&t| scope(t, Row::default()));
        let mut rows = Vec::new();
        match self {
            Self::Select { conjuncts, split, output, .. } => {
                let (inner, outer) = conjuncts.split_at(*split);
                let filter = match reading {
                    Reading::Strict => Expr::And(vec![safe_first(inner), safe_first(outer)]),
                    _ => Expr::And(conjuncts.clone()),
                };
                for scope in scopes {
                    if filter.holds(scope)? {
                        rows.push(vec![scope.rows[0].id, output.value(scope)?]);
                    }
                }
            }
            Self::Page { conjuncts, output, limit, offset, is_descending } => {
                let mut scopes: Vec<_> = scopes.collect();
                if *is_descending {
                    scopes.reverse();
                }
                for scope in
                    first_to_pass(conjuncts, scopes, offset + limit)?.into_iter().skip(*offset)
                {
                    rows.push(vec![scope.rows[0].id, output.value(scope)?]);
                }
            }
            Self::Count { conjuncts, limit } => {
                // Any rows may come first, so those that fail may come last.
                let mut scopes: Vec<_> = scopes.collect();
                scopes.sort_by_key(|&scope| Expr::And(conjuncts.clone()).holds(scope).is_err());
                rows.push(vec![Some(first_to_pass(conjuncts, scopes, *limit)?.len() as i64)]);
            }
            Self::Sum { filter, argument, .. } => {
                let mut sums = BTreeMap::new();
                for scope in scopes {
                    let sum: &mut Value = sums.entry(scope.rows[0].g).or_default();
                    if filter.holds(scope)?
                        && let Some(value) = argument.value(scope)?
                    {
                        *sum = Some(sum.unwrap_or(0) + value);
                    }
                }
                rows.extend(sums.into_iter().map(|(group, sum)| vec![group, sum]));
            }
            Self::Join { conjuncts, split, is_left, has_key, filter_on_u } => {
                let (on, after) = conjuncts.split_at(*split);
                let (on, after) = match reading {
                    Reading::Strict if !is_left => (safe_first(conjuncts), safe_first(&[])),
                    Reading::Strict => (safe_first(on), safe_first(after)),
                    _ => (Expr::And(on.to_vec()), Expr::And(after.to_vec())),
                };
                let filter = Expr::And(filter_on_u.iter().cloned().collect());
                let whole = Expr::And(vec![filter.clone(), on.clone(), after.clone()]);
                if reading == Reading::Strict {
                    u.iter().try_for_each(|&u| filter.holds(scope(Row::default(), u)).map(drop))?;
                }
                for &t in t {
                    let mut has_partner = Ok(false);
                    for &u in u {
                        let is_keyed = !has_key || (t.a.is_some() && t.a == u.b);
                        if !is_keyed {
                            continue;
                        }
                        if whole.holds(scope(t, u))? {
                            rows.push(vec![t.id, u.id]);
                        }
                        if has_partner != Ok(true) {
                            let matches =
                                Expr::And(vec![filter.clone(), on.clone()]).holds(scope(t, u));
                            has_partner = if matches == Ok(false) { has_partner } else { matches };
                        }
                    }
                    if *is_left
                        && has_partner != Ok(true)
                        && after.holds(scope(t, Row::default()))?
                        && !has_partner?
                    {
                        rows.push(vec![t.id, None]);
                    }
                }
            }
        }
        Ok(rows)
    }
}

/// The first `count` rows that pass. The WHERE may be tried on the later ones too.
fn first_to_pass<'a>(
    conjuncts: &[Expr],
    scopes: Vec<Scope<'a>>,
    count: usize,
) -> Result<Vec<Scope<'a>>, Failed> {
    let mut passed = Vec::new();
    for scope in scopes {
        let is_kept = match scope.reading {
            Reading::Strict => safe_first(conjuncts).holds(scope)?,
            _ => passed.len() < count && Expr::And(conjuncts.to_vec()).holds(scope)?,
        };
        passed.extend(is_kept.then_some(scope));
    }
    passed.truncate(count);
    Ok(passed)
}

/// The conditions of one query, in the order in which they guard each other.
fn safe_first(conjuncts: &[Expr]) -> Expr {
    let all = Expr::And(conjuncts.to_vec());
    let mut conditions: Vec<Expr> = all.conjuncts().into_iter().cloned().collect();
    conditions.sort_by_key(Expr::can_fail);
    Expr::And(conditions)
}

/// Puts an IN or an EXISTS among the conjuncts, bare or in an OR.
fn add_subquery(conjuncts: &mut Vec<Expr>, rng: &mut Rng) {
    let position = rng.usize(..=conjuncts.len());
    if rng.bool() {
        let condition = Expr::And(Generator { rng, tables: &[0, 1, 1] }.arguments(1, false));
        conjuncts.insert(position, Expr::Exists(Box::new(condition)));
        return;
    }
    let (guard, risk) = Generator { rng, tables: &[0] }.guard_and_risk();
    if rng.u8(..3) == 0 {
        let compared = Expr::Binary(
            Box::new(risk),
            ["=", "<"][rng.usize(..2)],
            Box::new(Expr::Column(1, "a")),
        );
        let is_skipped = Expr::Not(Box::new(guard));
        conjuncts.insert(position, Expr::Or(vec![is_skipped, Expr::Exists(Box::new(compared))]));
        return;
    }
    let test = Expr::In(Box::new(risk), rng.i64(2..12));
    if rng.bool() {
        conjuncts.insert(position, Expr::Or(vec![Expr::Not(Box::new(guard)), test]));
    } else {
        conjuncts.splice(position..position, [guard, test]);
    }
}
