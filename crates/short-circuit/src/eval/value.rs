//! An expression of any type.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;
use recursive::recursive;

use super::columns::branches::Branches;
use super::failure::{blame, branch_label};
use super::{Argument, Catch, Formula, Frame, Gather, ParsedField, first_not_null};
use crate::index::Want;
use crate::rows::Rows;
use crate::rows::buckets::Buckets;
use crate::rows::meter::Meter;
use crate::tree::Tree;

#[derive(Debug)]
pub(crate) enum Value {
    Formula(Formula),
    Condition(Box<Argument>),
    Case {
        branches: Vec<(Argument, Value)>,
        otherwise: Option<Box<Value>>,
        data_type: DataType,
    },
    Choice(Box<Choice>),
    Parsed(Box<ParsedField>),
    Coalesce {
        arguments: Vec<Value>,
        data_type: DataType,
    },
    /// A value that is evaluated by rows, and what becomes of those that fail.
    Caught {
        value: Box<Value>,
        catch: Catch,
        field: FieldRef,
    },
}

/// A CASE whose conditions are a [list of rules](super::RuleList).
#[derive(Debug)]
pub(crate) struct Choice {
    pub list: usize,
    /// One for each rule, and a last one for the rows that match none.
    pub values: Vec<Value>,
    /// The same, if all are constants.
    pub constants: Option<ArrayRef>,
    pub data_type: DataType,
    /// The conditions, for EXPLAIN and errors.
    pub written: Tree<PhysicalExprRef>,
    /// The look-ups.
    pub seen: Meter,
}

impl Value {
    /// The value on `rows` alone, of which there must be some.
    #[recursive]
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        frame.once(self, rows, |frame| self.compute(frame, rows))
    }

    /// The same, with errors that name the condition `when` of its branch.
    fn in_branch(
        &self,
        when: &Tree<PhysicalExprRef>,
        frame: &mut Frame,
        rows: &Rows,
    ) -> Result<ColumnarValue> {
        let outcome = frame.scope(frame.is_by_rows(), |frame| self.evaluate(frame, rows));
        let (value, failures) = outcome.map_err(|error| blame(&branch_label(when), error))?;
        frame.fail(failures.blaming(|| branch_label(when))).map(|()| value)
    }

    fn compute(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        match self {
            Self::Formula(formula) => formula.evaluate(frame, rows),
            Self::Condition(condition) => {
                let whole = Arc::new(condition.answer(frame, rows)?.into_array());
                Gather::new(rows, 1).of(&(whole as ArrayRef)).map(Into::into)
            }
            Self::Case { branches, otherwise, data_type } => {
                case(branches, otherwise.as_deref(), Branches::new(rows, data_type), frame)
            }
            Self::Parsed(parsed) => parsed.evaluate(frame, rows),
            Self::Choice(choice) => choice.evaluate(frame, rows),
            Self::Coalesce { arguments, data_type } => {
                let (value, failures) =
                    first_not_null(arguments, rows, data_type, |value, rows| {
                        frame.scope(frame.is_by_rows(), |frame| value.evaluate(frame, rows))
                    })?;
                frame.fail(failures).map(|()| value)
            }
            Self::Caught { value, catch, field } => {
                catch.apply(frame.scope(true, |frame| value.evaluate(frame, rows))?, rows, field)
            }
        }
    }
}

fn case(
    branches: &[(Argument, Value)],
    otherwise: Option<&Value>,
    mut case: Branches,
    frame: &mut Frame,
) -> Result<ColumnarValue> {
    let branches = branches.iter().map(|(when, then)| (Some(when), then));
    for (when, then) in branches.chain(otherwise.map(|value| (None, value))) {
        let taken = match when {
            _ if case.remaining().is_empty() => break,
            Some(when) => {
                let answer =
                    frame.scope(frame.is_by_rows(), |f| when.answer_counted(f, case.remaining()));
                let (answer, failures) = answer.map_err(|error| when.blame(error))?;
                let failed = failures.among(case.remaining());
                let taken = answer.is_true.without(&failed);
                frame.fail(failures.blaming(|| when.label()))?;
                case.give_up(failed).map(|()| taken)?
            }
            None => case.remaining().clone(),
        };
        if !taken.is_empty() {
            let value = match when {
                Some(when) => frame.metered(&when.tally.seen, 0, |frame| {
                    then.in_branch(&when.written, frame, &taken)
                })?,
                None => then.evaluate(frame, &taken)?,
            };
            case.take(taken, value)?;
        }
    }
    case.finish()
}

impl Choice {
    fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        let (list, otherwise) = (&frame.program.lists[self.list], self.values.len() as u32 - 1);
        let (subjects, failures) =
            frame.scope(frame.is_by_rows(), |frame| list.read(frame, rows))?;
        let failed = failures.among(rows);
        frame.fail(failures)?;
        let mut chosen = frame
            .metered(&self.seen, rows.count(), |_| list.first_matches(&subjects, Want::All))?;
        chosen.iter_mut().for_each(|rule| *rule = otherwise.min(*rule));
        if let Some(constants) = &self.constants {
            return Ok(take(constants, &UInt32Array::from(chosen), None)?.into());
        }
        let places =
            Vec::from_iter(chosen.iter().zip(rows.iter()).map(|(&rule, row)| (rule as usize, row)));
        let by_branch = Buckets::new(
            self.values.len(),
            places.into_iter().filter(|&(_, row)| !failed.contains(row)),
        );
        let mut case = Branches::new(rows, &self.data_type);
        case.give_up(failed)?;
        for (branch, value) in
            self.values.iter().enumerate().filter(|&(branch, _)| !by_branch.of(branch).is_empty())
        {
            let taken = Rows::listed(rows.batch_len(), by_branch.of(branch).iter().copied());
            let value = match self.written.arguments().get(branch) {
                Some(when) => value.in_branch(when, frame, &taken)?,
                None => value.evaluate(frame, &taken)?,
            };
            case.take(taken, value)?;
        }
        case.finish()
    }
}
