//! One argument of a junction, and the ways to run it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::physical_expr_common::utils::scatter;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;

use super::dictionary::ValueCache;
use super::{Answer, Junction, PatternList, Projected, Rows};
use crate::config::Clock;
use crate::learn::Traits;

/// How an argument is computed. Chosen once, when the plan is made.
#[derive(Debug)]
pub(crate) enum Kernel {
    /// A DataFusion expression, on the gathered rows or on the whole batch.
    Expression(Formula),
    /// The same over one dictionary column, once per value in use.
    PerValue(Formula, ValueCache),
    /// Patterns on a string column, which needs no gathering.
    InPlace { column: usize, patterns: PatternList },
    /// A junction of its own, which starts from the outer one's undecided rows.
    Nested(Box<Junction>),
    /// Arguments with a subexpression in common. It is computed first, as one more input.
    Shared(Projected, Box<Junction>),
}

/// A Boolean expression, or a string expression and the patterns to match it against.
#[derive(Debug)]
pub(crate) struct Formula {
    pub expr: Projected,
    pub patterns: Option<PatternList>,
}

impl Formula {
    fn evaluate(&self, columns: Vec<ArrayRef>, len: usize) -> Result<ColumnarValue> {
        let value = self.expr.evaluate(columns, len)?;
        let Some(patterns) = &self.patterns else { return Ok(value) };
        let answer = patterns.answer(&value.into_array(len)?, &Rows::all(len))?;
        Ok(ColumnarValue::Array(Arc::new(answer.into_array())))
    }
}

#[derive(Debug)]
pub(crate) struct Argument {
    pub kernel: Kernel,
    pub is_negated: bool,
    pub traits: Traits,
    /// What EXPLAIN prints, for a kernel that is no junction: the expressions that it stands for.
    pub written: Vec<PhysicalExprRef>,
}

/// An argument's answer, and what it took.
pub(crate) struct Run {
    pub answer: Answer,
    /// The rows that the argument saw.
    pub rows: usize,
    pub elapsed: Duration,
    /// The part of `elapsed` that went into gathering, if anything was gathered.
    pub gathering: Option<Duration>,
}

impl Argument {
    /// Whether running on the whole batch is an alternative to gathering.
    pub(crate) fn gathers(&self) -> bool {
        matches!(self.kernel, Kernel::Expression(_))
    }

    /// Answers on `rows`, of which there must be some. Unless `masked`, it may look at the others.
    pub(crate) fn run(
        &self,
        inputs: &[ArrayRef],
        rows: &Rows,
        masked: bool,
        clock: &Clock,
    ) -> Result<Run> {
        self.compile_patterns();
        let start = clock.now();
        let (mut seen, mut gathering) = (rows.count(), None);
        let mut by_row = |formula: &Formula, shown: &Rows| {
            let columns = formula.expr.gather(inputs, shown)?;
            gathering = (!shown.is_all()).then(|| clock.since(start));
            seen = shown.count();
            Answer::read(formula.evaluate(columns, shown.count())?, rows)
        };

        let answer = match &self.kernel {
            Kernel::Expression(formula) if masked => by_row(formula, rows)?,
            Kernel::Expression(formula) => by_row(formula, &Rows::all(rows.batch_len()))?,
            Kernel::PerValue(formula, cache) => {
                let column = &inputs[formula.expr.columns()[0]];
                let per_value = cache.answer(column, rows, &|values| {
                    let all = Rows::all(values.len());
                    Ok(Answer::read(formula.evaluate(vec![values], all.count())?, &all)?
                        .into_array())
                });
                match per_value {
                    Ok(Some(answer)) => answer,
                    // The error that counts is the one that the real rows give.
                    Ok(None) | Err(_) => by_row(formula, rows)?,
                }
            }
            Kernel::InPlace { column, patterns } => patterns.answer(&inputs[*column], rows)?,
            Kernel::Nested(junction) => junction.evaluate(inputs, rows)?,
            Kernel::Shared(expr, junction) => {
                let mut value = expr
                    .evaluate(expr.gather(inputs, rows)?, rows.count())?
                    .into_array(rows.count())?;
                if !rows.is_all() {
                    value = scatter(&rows.to_mask(), &value)?;
                }
                junction.evaluate(&[inputs, &[value]].concat(), rows)?
            }
        };
        let answer = if self.is_negated { answer.negated(rows) } else { answer };
        Ok(Run { answer, rows: seen, elapsed: clock.since(start), gathering })
    }

    /// Compiling happens once, so it is kept out of the timings.
    fn compile_patterns(&self) {
        match &self.kernel {
            Kernel::InPlace { patterns, .. }
            | Kernel::Expression(Formula { patterns: Some(patterns), .. })
            | Kernel::PerValue(Formula { patterns: Some(patterns), .. }, _) => {
                patterns.compile();
            }
            _ => {}
        }
    }
}
