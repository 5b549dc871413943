//! Join keys, of which the contract promises less than of other conjuncts.

use super::expr::{Expr, Failed, Row, Scope};

/// The two limits on a key that can fail, as `docs/contract.md` states them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    /// It fails on a row of its table, and has a later guard on both, or its guards leave no row of the other.
    pub may_raise: bool,
    /// It fails on a row of its table, and has an earlier guard that reads both.
    pub may_drop: bool,
}

/// A join's conditions, in written order.
pub struct Conditions<'a>(pub Vec<&'a Expr>);

impl<'a> Conditions<'a> {
    pub fn of(condition: &'a Expr) -> Self {
        Self(match condition {
            Expr::And(arguments) => arguments.iter().flat_map(|a| Self::of(a).0).collect(),
            other => vec![other],
        })
    }

    /// Whether the rows pass all the conditions that cannot fail.
    pub fn are_reached(&self, scope: Scope) -> bool {
        self.0.iter().all(|condition| condition.can_fail() || condition.holds(scope) == Ok(true))
    }

    /// Evaluates a pair of rows for its errors, with no key that can fail as a guard.
    pub fn raise(&self, scope: Scope) -> Result<(), Failed> {
        for condition in self.0.iter().filter(|_| self.are_reached(scope)) {
            if !condition.holds(scope)? && operands(condition).is_none() {
                break;
            }
        }
        Ok(())
    }

    pub fn limits(&self, tables: [&[Row]; 2]) -> Limits {
        let has_safe_key = self.0.iter().any(|key| operands(key).is_some() && !key.can_fail());
        let mut limits = Limits::default();
        for (position, condition) in self.0.iter().enumerate() {
            let (before, after) = self.0.split_at(position);
            let guards = || before.iter().filter(|guard| operands(guard).is_none());
            let later =
                || after.iter().filter(|guard| !guard.can_fail() && operands(guard).is_none());
            let survivors = |table: usize| {
                let scopes = tables[table].iter().map(|&row| Scope::strict([row; 2], tables[1]));
                scopes.filter(move |&scope| {
                    let mut own =
                        guards().chain(later()).filter(|guard| !guard.tables()[1 - table]);
                    own.all(|guard| guard.holds(scope) != Ok(false))
                })
            };
            for (table, operand) in operands(condition).into_iter().flatten().enumerate() {
                if survivors(table).any(|scope| operand.value(scope).is_err()) {
                    limits.may_raise |= !has_safe_key && survivors(1 - table).next().is_none();
                    limits.may_raise |=
                        !has_safe_key && later().any(|guard| guard.tables() == [true; 2]);
                    limits.may_drop |=
                        !has_safe_key && guards().any(|guard| guard.tables() == [true; 2]);
                }
            }
        }
        limits
    }
}

/// The operands on `t` and on `u`, if `condition` can be a key.
pub fn operands(condition: &Expr) -> Option<[&Expr; 2]> {
    let (left, right) = match condition {
        Expr::Binary(left, "=", right) => (left, right),
        Expr::Not(inner) => match &**inner {
            Expr::Binary(left, "<>", right) => (left, right),
            _ => return None,
        },
        _ => return None,
    };
    match (left.tables(), right.tables()) {
        ([true, false], [false, true]) => Some([left, right]),
        ([false, true], [true, false]) => Some([right, left]),
        _ => None,
    }
}
