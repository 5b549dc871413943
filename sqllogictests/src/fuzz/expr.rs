//! Expressions, as SQL and under the contract's row-at-a-time reference.

use std::fmt::{self, Display, Formatter};

/// An integer or a Boolean (as 0 or 1). `None` is NULL.
pub type Value = Option<i64>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Failed;

pub type Outcome = Result<Value, Failed>;

/// The columns of one row of either table. The strings are a number, or junk if negative.
#[derive(Debug, Clone, Copy, Default)]
pub struct Row {
    pub id: Value,
    pub a: Value,
    pub b: Value,
    pub s: Value,
    pub g: Value,
}

/// How to read a query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// As written, after the conditions that cannot fail. If this succeeds, so must we, also with a
    /// user's function or a LIMIT.
    Strict,
    /// Any deciding argument saves a row. If this fails, so must we. It also gives the rows.
    Lenient,
}

/// What an expression can read.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// The rows of `t` and `u`.
    pub rows: [Row; 2],
    pub all_of_u: &'a [Row],
    pub reading: Reading,
}

impl Scope<'_> {
    fn is_lenient(self) -> bool {
        self.reading != Reading::Strict
    }
}

#[derive(Debug, Clone)]
pub enum Expr {
    /// A table's index and a column's name.
    Column(usize, &'static str),
    Literal(i64),
    Binary(Box<Expr>, &'static str, Box<Expr>),
    /// The same as `/`, by a user's function.
    Quotient(Box<Expr>, Box<Expr>),
    Parse(usize, &'static str),
    /// Whether a string column holds a number, in one of several spellings.
    IsNumber(usize, &'static str, usize),
    IsNull(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    /// A condition and two values, spelled as CASE or as `if`.
    If(Box<[Expr; 3]>, bool),
    Coalesce(Vec<Expr>),
    /// Whether the value is among the ids of `u` below a bound.
    In(Box<Expr>, i64),
    /// Whether a row of `u` with the same `id` meets a condition.
    Exists(Box<Expr>),
}

impl Expr {
    /// Whether the row is kept, where only truth matters.
    pub fn holds(&self, scope: Scope) -> Result<bool, Failed> {
        Ok(self.evaluate(scope, true)? == Some(1))
    }

    pub fn value(&self, scope: Scope) -> Outcome {
        self.evaluate(scope, false)
    }

    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Column(..) | Self::Parse(..) | Self::IsNumber(..) | Self::Literal(_) => {
                Vec::new()
            }
            Self::Binary(left, _, right) | Self::Quotient(left, right) => vec![left, right],
            Self::IsNull(inner) | Self::Not(inner) | Self::In(inner, _) | Self::Exists(inner) => {
                vec![inner]
            }
            Self::And(parts) | Self::Or(parts) | Self::Coalesce(parts) => parts.iter().collect(),
            Self::If(parts, _) => parts.iter().collect(),
        }
    }

    pub fn conjuncts(&self) -> Vec<&Self> {
        match self {
            Self::And(arguments) => arguments.iter().flat_map(Self::conjuncts).collect(),
            other => vec![other],
        }
    }

    pub fn can_fail(&self) -> bool {
        matches!(self, Self::Binary(_, "/" | "%", _) | Self::Quotient(..) | Self::Parse(..))
            || self.parts().into_iter().any(Self::can_fail)
    }

    fn evaluate(&self, scope: Scope, is_truth: bool) -> Outcome {
        let column = |table: usize, name| {
            let row = scope.rows[table];
            match name {
                "id" => row.id,
                "a" => row.a,
                "b" => row.b,
                "g" => row.g,
                _ => row.s,
            }
        };
        Ok(match self {
            Self::Column(table, name) => column(*table, *name),
            Self::Literal(value) => Some(*value),
            // Outer-join elimination drops a padded row without looking at the other operand.
            Self::Binary(_, _, right)
                if scope.is_lenient()
                    && scope.rows[1].id.is_none()
                    && matches!(**right, Self::Column(1, _)) =>
            {
                None
            }
            Self::Binary(left, op, right) => binary(left.value(scope)?, op, right.value(scope)?)?,
            Self::Quotient(left, right) => binary(left.value(scope)?, "/", right.value(scope)?)?,
            Self::Parse(table, name) => match column(*table, *name) {
                Some(..0) => return Err(Failed),
                number => number,
            },
            Self::IsNumber(table, name, _) => column(*table, *name).map(|n| (n >= 0).into()),
            Self::IsNull(inner) => Some(inner.value(scope)?.is_none().into()),
            Self::Not(inner) => inner.value(scope)?.map(|b| 1 - b),
            Self::And(arguments) => junction(arguments, 0, scope, is_truth)?,
            Self::Or(arguments) => junction(arguments, 1, scope, is_truth)?,
            Self::If(parts, _) => match parts[0].holds(scope) {
                Ok(holds) => parts[if holds { 1 } else { 2 }].value(scope)?,
                Err(failed) => return Err(failed),
            },
            Self::Coalesce(arguments) => arguments
                .iter()
                .map(|a| a.value(scope))
                .find(|v| *v != Ok(None))
                .unwrap_or(Ok(None))?,
            Self::In(operand, bound) => {
                let value = operand.value(scope)?;
                Some(scope.all_of_u.iter().any(|u| u.id == value && u.id < Some(*bound)).into())
            }
            Self::Exists(condition) => {
                let partner = scope.all_of_u.iter().find(|u| u.id == scope.rows[0].id);
                let meets = |u: &Row| condition.holds(Scope { rows: [scope.rows[0], *u], ..scope });
                Some(partner.map_or(Ok(false), meets)?.into())
            }
        })
    }
}

fn binary(left: Value, op: &str, right: Value) -> Outcome {
    let (Some(l), Some(r)) = (left, right) else { return Ok(None) };
    Ok(Some(match op {
        "+" => l + r,
        "-" => l - r,
        "*" => l * r,
        "/" => l.checked_div(r).ok_or(Failed)?,
        "%" => l.checked_rem(r).ok_or(Failed)?,
        "=" => (l == r).into(),
        "<>" => (l != r).into(),
        "<" => (l < r).into(),
        _ => (l > r).into(),
    }))
}

fn junction(arguments: &[Expr], decisive: i64, scope: Scope, is_truth: bool) -> Outcome {
    let mut result = Ok(Some(1 - decisive));
    for argument in arguments {
        match argument.evaluate(scope, is_truth) {
            Ok(value)
                if value == Some(decisive) || (value.is_none() && is_truth && decisive == 0) =>
            {
                return Ok(Some(decisive));
            }
            Ok(None) => result = result.and(Ok(None)),
            Ok(Some(_)) => {}
            Err(failed) if scope.is_lenient() => result = Err(failed),
            Err(failed) => return Err(failed),
        }
    }
    result
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let column = |table: &usize, name: &str| format!("{}.{name}", ["t", "u"][*table]);
        let joined =
            |parts: &[Expr], glue| parts.iter().map(Expr::to_string).collect::<Vec<_>>().join(glue);
        match self {
            Self::Column(table, name) => f.write_str(&column(table, name)),
            Self::Literal(value) => write!(f, "{value}"),
            Self::Binary(left, op, right) => write!(f, "({left} {op} {right})"),
            Self::Quotient(left, right) => write!(f, "quotient({left}, {right})"),
            Self::Parse(table, name) => write!(f, "CAST({} AS BIGINT)", column(table, name)),
            Self::IsNumber(table, name, spelling) => {
                let test =
                    ["~ '^[0-9]+$'", "NOT LIKE '%x%'", "NOT ILIKE 'X%'", "< 'x'"][spelling % 4];
                write!(f, "({} {test})", column(table, name))
            }
            Self::IsNull(inner) => write!(f, "({inner} IS NULL)"),
            Self::Not(inner) => write!(f, "(NOT {inner})"),
            Self::And(arguments) => write!(f, "({})", joined(arguments, " AND ")),
            Self::Or(arguments) => write!(f, "({})", joined(arguments, " OR ")),
            Self::If(parts, true) => {
                write!(f, "CASE WHEN {} THEN {} ELSE {} END", parts[0], parts[1], parts[2])
            }
            Self::If(parts, false) => write!(f, "if({})", joined(&parts[..], ", ")),
            Self::Coalesce(arguments) => write!(f, "coalesce({})", joined(arguments, ", ")),
            Self::In(operand, bound) => {
                write!(f, "({operand} IN (SELECT id FROM u_memory WHERE id < {bound}))")
            }
            Self::Exists(condition) => {
                write!(f, "EXISTS (SELECT 1 FROM u_memory u WHERE u.id = t.id AND {condition})")
            }
        }
    }
}
