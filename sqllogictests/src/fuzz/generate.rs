//! Random expressions in which most risks have a guard somewhere before them.

use fastrand::Rng;

use super::expr::Expr;

pub struct Generator<'a> {
    pub rng: &'a mut Rng,
    /// The tables that columns may come from.
    pub tables: &'a [usize],
}

fn binary(left: Expr, op: &'static str, right: Expr) -> Expr {
    Expr::Binary(Box::new(left), op, Box::new(right))
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn column(&mut self) -> Expr {
        Expr::Column(self.pick(self.tables), self.pick(&["a", "b", "id"]))
    }

    fn compared(&mut self, value: Expr) -> Expr {
        let op = self.pick(&["<", ">", ">", "<>", "="]);
        let other =
            if self.rng.u8(..4) == 0 { self.column() } else { Expr::Literal(self.rng.i64(0..7)) };
        // The simplifier knows that `x = x` without evaluating it.
        if other.to_string() == value.to_string() {
            binary(value, op, Expr::Literal(1))
        } else {
            binary(value, op, other)
        }
    }

    /// A guard, and a value that fails only where the guard is false.
    pub fn guard_and_risk(&mut self) -> (Expr, Expr) {
        let table = self.pick(self.tables);
        if self.rng.u8(..3) == 0 {
            let name = self.pick(&["s", "d"]);
            return (Expr::IsNumber(table, name, self.rng.usize(..)), Expr::Parse(table, name));
        }
        let divisor = Expr::Column(table, self.pick(&["a", "b"]));
        let guard = match self.rng.u8(..4) {
            0 => binary(binary(divisor.clone(), "*", self.column()), "<>", Expr::Literal(0)),
            1 => binary(divisor.clone(), ">", Expr::Literal(self.rng.i64(0..2))),
            _ => binary(divisor.clone(), "<>", Expr::Literal(0)),
        };
        let dividend = if self.rng.bool() { Expr::Literal(12) } else { self.column() };
        let risk = match self.rng.u8(..4) {
            0 => Expr::Quotient(Box::new(dividend), Box::new(divisor)),
            1 => binary(dividend, "%", divisor),
            _ => binary(dividend, "/", divisor),
        };
        (guard, risk)
    }

    pub fn value(&mut self, depth: u8) -> Expr {
        match self.rng.u8(..if depth == 0 { 2 } else { 7 }) {
            0 | 1 => self.column(),
            2 => binary(self.value(depth - 1), self.pick(&["+", "-"]), self.column()),
            3 => {
                Expr::Coalesce(vec![self.value(depth - 1), self.value(depth - 1), Expr::Literal(3)])
            }
            4 => Expr::If(
                Box::new([self.condition(depth - 1), Expr::Literal(1), Expr::Literal(5)]),
                self.rng.bool(),
            ),
            _ => {
                let (guard, risk) = self.guard_and_risk();
                Expr::If(Box::new([guard, risk, self.value(depth - 1)]), self.rng.bool())
            }
        }
    }

    pub fn condition(&mut self, depth: u8) -> Expr {
        match self.rng.u8(..if depth == 0 { 5 } else { 16 }) {
            0 => Expr::Column(self.pick(self.tables), "g"),
            1 => {
                Expr::IsNull(Box::new(Expr::Column(self.pick(self.tables), self.pick(&["a", "b"]))))
            }
            2 => self.guard_and_risk().0,
            3..=5 => {
                let value = self.value(depth);
                self.compared(value)
            }
            6 => Expr::Not(Box::new(self.condition(depth - 1))),
            7 => {
                let (guard, risk) = self.guard_and_risk();
                Expr::If(
                    Box::new([guard, self.compared(risk), self.condition(depth - 1)]),
                    self.rng.bool(),
                )
            }
            8 => Expr::Coalesce(vec![self.condition(depth - 1), self.condition(depth - 1)]),
            9..=11 => Expr::Or(self.arguments(depth, true)),
            _ => Expr::And(self.arguments(depth, false)),
        }
    }

    /// The arguments of an AND, or of an OR.
    pub fn arguments(&mut self, depth: u8, is_or: bool) -> Vec<Expr> {
        let mut arguments: Vec<Expr> =
            (0..self.rng.u8(..3)).map(|_| self.condition(depth - 1)).collect();
        for _ in 0..self.rng.u8(1..3) {
            let (guard, risk) = self.guard_and_risk();
            let mut position = self.rng.usize(..=arguments.len());
            if self.rng.u8(..12) > 0 {
                arguments.insert(position, if is_or { Expr::Not(Box::new(guard)) } else { guard });
                position += 1;
            }
            // Twice, now and then, for a common subexpression.
            for _ in 0..self.pick(&[1, 1, 2]) {
                let test = self.compared(risk.clone());
                arguments.insert(self.rng.usize(position..=arguments.len()), test);
            }
        }
        arguments
    }
}
