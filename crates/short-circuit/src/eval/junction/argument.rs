//! One argument of a junction, and the ways to run it.

use std::time::Duration;

use datafusion::common::Result;
use datafusion_physical_expr::PhysicalExprRef;

use crate::eval::{Answer, Failures, Formula, Frame, Junction, Listed, Rule, Screen, ValueCache};
use crate::learn::Properties;
use crate::rows::Rows;
use crate::rows::meter::Tally;
use crate::tree::Tree;

/// How an argument is computed. Chosen once, when the plan is made.
#[derive(Debug)]
pub(crate) enum EvalMethod {
    /// A DataFusion expression, on the gathered rows or on the whole batch.
    Expression(Formula),
    /// Patterns, which read their strings where they lie.
    Rule(Rule),
    /// Comparisons with constants, which an index looks up among many others.
    Listed(Listed),
    /// A junction of its own, which starts from the outer one's undecided rows.
    Nested { junction: Box<Junction>, is_negated: bool },
    /// Another method that reads only the dictionary in `common_expr`, on one row for each value.
    PerValue { common_expr: usize, method: Box<EvalMethod>, cache: ValueCache },
    /// Another method, for the rows whose raw text leaves it a chance.
    Screened { screen: Screen, method: Box<EvalMethod> },
}

/// A condition: an argument of a junction, a WHEN, or a whole Boolean expression.
#[derive(Debug)]
pub(crate) struct Argument {
    pub method: EvalMethod,
    pub properties: Properties,
    /// What it was compiled from, for EXPLAIN and errors.
    pub written: Tree<PhysicalExprRef>,
    /// Whether it is pinned only by calls that, as written, are made before it: by a view, or as in
    /// `10 / f(x) > 1 AND f(x) <> 0`.
    pub may_see_failed_rows: bool,
    /// Whether it fails only by reading a view's failed items. It looked infallible as written, so
    /// it may have been moved ahead of a pinned call that guards those items.
    pub fails_only_by_reading: bool,
    /// What it has done as an argument or a WHEN.
    pub tally: Tally,
}

/// An argument's answer, and what it took.
#[derive(Clone)]
pub(super) struct Run {
    pub answer: Answer,
    /// The rows that the argument saw.
    pub rows: usize,
    /// Without the work that it shares with others.
    pub elapsed: Duration,
    /// Its part of that work.
    pub charged: Duration,
    /// The part of `elapsed` that went into gathering, if anything was gathered.
    pub gathering: Option<Duration>,
}

impl Argument {
    /// Answers on `rows`, of which there must be some.
    pub(in crate::eval) fn answer(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        frame.once(self, rows, |frame| self.method.answer(frame, rows))
    }

    /// The same for a WHEN, which no junction counts.
    pub(in crate::eval) fn answer_counted(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        frame.once(self, rows, |frame| {
            let answer = frame
                .metered(&self.tally.seen, rows.count(), |frame| self.method.answer(frame, rows))?;
            self.tally.add_matches(answer.is_true.count());
            Ok(answer)
        })
    }

    /// The same, timed. Unless `masked`, it may look at the other rows.
    pub(super) fn run(&self, frame: &mut Frame, rows: &Rows, masked: bool) -> Result<Run> {
        frame.once(self, rows, |frame| self.timed(frame, rows, masked))
    }

    fn timed(&self, frame: &mut Frame, rows: &Rows, masked: bool) -> Result<Run> {
        let (clock, before) = (frame.clock(), frame.memo.ledger);
        let start = clock.now();
        let (answer, seen, gathering) = match &self.method {
            EvalMethod::Expression(formula) if !formula.can_run_in_place() => {
                let all = (!masked).then(|| Rows::all(rows.batch_len()));
                let shown = all.as_ref().unwrap_or(rows);
                let columns = frame.read(&formula.common_exprs, shown)?;
                let gathering = (!shown.is_all())
                    .then(|| frame.memo.ledger.own_time(before, clock.since(start)));
                (
                    Answer::read(formula.apply(columns, shown.count())?, rows)?,
                    shown.count(),
                    gathering,
                )
            }
            other => (other.answer(frame, rows)?, rows.count(), None),
        };
        let ledger = frame.memo.ledger;
        let elapsed = ledger.own_time(before, clock.since(start));
        Ok(Run { answer, rows: seen, elapsed, charged: ledger.charged_since(before), gathering })
    }
}

impl EvalMethod {
    fn answer(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        match self {
            Self::Expression(formula) => match formula.in_place(frame, rows)? {
                Some(value) => Answer::read(value, rows),
                None => Answer::read(formula.evaluate(frame, rows)?, rows),
            },
            Self::Rule(rule) => match rule.answer(frame, rows) {
                // A regex that the engine refuses fails on every row that gets to it.
                Err(error) if frame.is_by_rows() && !frame.is_waiting() => {
                    frame.fail(Failures::of_all(rows, error)?)?;
                    Ok(Answer { is_true: rows.none(), is_null: rows.none() })
                }
                answer => answer,
            },
            Self::Listed(listed) => listed.answer(frame, rows),
            Self::Nested { junction, is_negated } => {
                let answer = junction.evaluate(frame, rows)?;
                Ok(if *is_negated { answer.negated(rows) } else { answer })
            }
            Self::Screened { screen, method } => {
                screen.answer(frame, rows, &|frame, rows| method.answer(frame, rows))
            }
            // The cache holds only answers, so an evaluation by rows goes round it.
            Self::PerValue { method, .. } if frame.is_by_rows() => method.answer(frame, rows),
            Self::PerValue { common_expr, method, cache } => match frame
                .whole(*common_expr, rows)?
            {
                Some(column) => cache.answer(&column, rows, &mut |rows| method.answer(frame, rows)),
                None => method.answer(frame, rows),
            },
        }
    }
}
