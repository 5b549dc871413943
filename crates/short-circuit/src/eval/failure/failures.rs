//! The rows on which an expression has failed, and why.
//!
//! Most failed rows are cleared by a guard, and nobody reads their error. So a failure keeps what it
//! takes to make one, and makes it on demand.

use std::borrow::Borrow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;

use super::blame::{blame, rule_label, unblamed};
use super::column;
use crate::rows::Rows;

/// A value, which may be anything on the rows that have failed.
pub(crate) type Outcome = (ColumnarValue, Failures);

/// Empty on clean data, and then free to pass around.
#[derive(Debug, Clone, Default)]
pub(crate) struct Failures(Vec<Failure>);

#[derive(Debug, Clone)]
struct Failure {
    rows: Rows,
    /// The rows that the operation ran on. `cause` knows a row by its position among these.
    tried: Rows,
    cause: Arc<Cause>,
    /// The label of the innermost argument or branch that it happened in, or nothing.
    argument: Arc<str>,
}

#[derive(Debug)]
pub(super) enum Cause {
    /// One error for all the rows.
    Same(Arc<DataFusionError>),
    /// An error for each position, ascending.
    Each(Vec<(usize, Arc<DataFusionError>)>),
    /// These operands did not convert.
    Cast { operands: ArrayRef, to: DataType },
    /// This call, of a batch of just these operands, refuses them.
    Call { call: PhysicalExprRef, operands: ArrayRef },
    /// They were read from an error column, in which `count` rows have one.
    Column { errors: ArrayRef, count: usize },
}

impl Cause {
    fn error_at(&self, position: usize) -> DataFusionError {
        match self {
            Self::Same(error) => error.into(),
            Self::Each(errors) => {
                (&errors[errors.partition_point(|(p, _)| *p < position)].1).into()
            }
            Self::Cast { operands, to } => column::cast_error(&operands.slice(position, 1), to),
            Self::Call { call, operands } => {
                let row = RecordBatch::try_from_iter([("operand", operands.slice(position, 1))]);
                let error = row.map_err(Into::into).and_then(|row| call.evaluate(&row)).err();
                error.unwrap_or_else(|| {
                    internal_datafusion_err!("{call} accepts what was taken for an error")
                })
            }
            Self::Column { errors, .. } => column::error_at(errors, position),
        }
    }
}

impl Failure {
    /// Each failed row, with its position among those that were tried.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rows.positions_in(&self.tried)
    }

    fn error_at(&self, position: usize) -> DataFusionError {
        blame(&self.argument, self.cause.error_at(position))
    }
}

impl Failures {
    /// `rows` have failed in an operation on all the rows of their batch.
    pub(super) fn new(rows: Rows, cause: Cause) -> Self {
        if rows.is_empty() {
            return Self::default();
        }
        let tried = Rows::all(rows.batch_len());
        Self(vec![Failure { rows, tried, cause: Arc::new(cause), argument: "".into() }])
    }

    /// Lays `error` on all of `rows`, where there is no telling which of them is at fault.
    pub(crate) fn of_all(rows: &Rows, error: DataFusionError) -> Result<Self> {
        Ok(Self::new(rows.clone(), Cause::Same(Arc::new(of_a_row(error)?))))
    }

    /// `call` reads a batch of just `operands`, and would fail on each of `rows`.
    pub(crate) fn of_call(rows: Rows, call: PhysicalExprRef, operands: ArrayRef) -> Self {
        Self::new(rows, Cause::Call { call, operands })
    }

    /// The failures that an error column holds.
    pub(crate) fn of_column(errors: &ArrayRef) -> Self {
        let Some(rows) = column::failed_rows(errors) else { return Self::default() };
        let cause = Cause::Column { errors: Arc::clone(errors), count: rows.count() };
        Self::new(rows, cause)
    }

    /// The failures that any of several error columns holds.
    pub(crate) fn of_columns(columns: impl IntoIterator<Item = impl Borrow<ArrayRef>>) -> Self {
        let mut failures = Self::default();
        columns.into_iter().for_each(|errors| failures.add(Self::of_column(errors.borrow())));
        failures
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of `rows` that have failed.
    pub(crate) fn among(&self, rows: &Rows) -> Rows {
        self.0.iter().fold(rows.none(), |all, failure| all.or(&failure.rows)).and(rows)
    }

    /// Adds the failures of `other`. A row that is in both keeps the error that it had here.
    pub(crate) fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Clears all but `rows`.
    pub(crate) fn within(mut self, rows: &Rows) -> Self {
        self.0.retain_mut(|failure| {
            failure.rows = failure.rows.and(rows);
            !failure.rows.is_empty()
        });
        self
    }

    /// Renumbers failures that were found in a batch of just `rows`, so that they are rows of the
    /// whole batch.
    pub(crate) fn spread_over(mut self, rows: &Rows) -> Self {
        for failure in self.0.iter_mut().filter(|_| !rows.is_all()) {
            for compact in [&mut failure.rows, &mut failure.tried] {
                *compact = rows.and_compact_bits(&compact.clone().into_bits());
            }
        }
        self
    }

    /// Labels the failures with the `argument` that they happened in, unless an inner one has done
    /// so.
    pub(crate) fn blaming(mut self, argument: impl Fn() -> String) -> Self {
        for failure in self.0.iter_mut().filter(|failure| failure.argument.is_empty()) {
            failure.argument = argument().into();
        }
        self
    }

    /// Adds the `name` of the rule that they are in, if it has one.
    pub(crate) fn in_rule(mut self, name: Option<&Arc<str>>) -> Self {
        for (failure, name) in self.0.iter_mut().zip(name.into_iter().cycle()) {
            failure.argument = rule_label(name, &failure.argument).into();
        }
        self
    }

    /// The first of the errors, with its row.
    pub(crate) fn first(&self) -> Option<(usize, DataFusionError)> {
        let failure = self.0.first()?;
        failure.places().next().map(|(row, position)| (row, failure.error_at(position)))
    }

    pub(crate) fn raise(&self) -> Result<()> {
        self.first().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// For each row of a batch of `len`, the message of its error.
    pub(super) fn messages(&self, len: usize) -> ArrayRef {
        let mut messages = vec![None; len];
        for failure in self.0.iter().rev() {
            for (row, position) in failure.places() {
                messages[row] = Some(unblamed(&failure.cause.error_at(position)).strip_backtrace());
            }
        }
        Arc::new(StringArray::from(messages))
    }

    /// The error column for a batch of `len` rows.
    pub(crate) fn to_column(&self, len: usize) -> ArrayRef {
        if self.is_empty() {
            return column::without_errors(len);
        }
        if let [Failure { rows, cause, .. }] = &self.0[..]
            && let Cause::Column { errors, count } = cause.as_ref()
            && (errors.len(), *count) == (len, rows.count())
            && *errors.data_type() == column::data_type()
        {
            return Arc::clone(errors);
        }
        let mut builder = column::Builder::new(len);
        for failure in self.0.iter().rev() {
            let (places, argument) = (failure.places(), failure.argument.as_ref());
            match failure.cause.as_ref() {
                Cause::Column { errors, .. } => builder.copy(errors, places),
                Cause::Same(_) => builder.write(&failure.error_at(0), places.map(|(row, _)| row)),
                Cause::Cast { operands, to }
                    if let Some(texts) = column::as_texts(operands, to) =>
                {
                    builder.write_casts(&texts, to, argument, places);
                }
                _ => places.for_each(|(row, at)| builder.write(&failure.error_at(at), [row])),
            }
        }
        builder.finish()
    }
}

/// How DataFusion's complaints about a column that a batch lacks begin.
const MISSING_COLUMN: [&str; 2] =
    ["PhysicalExpr Column references column", "PhysicalExpr LambdaVariable references column"];

/// `error`, if the values of a row can cause it. Any other is passed on, so that nothing hides it.
pub(crate) fn of_a_row(error: DataFusionError) -> Result<DataFusionError> {
    let is_the_engines = match error.find_root() {
        DataFusionError::ArrowError(error, _) => matches!(**error, ArrowError::MemoryError(_)),
        DataFusionError::ResourcesExhausted(_) | DataFusionError::ExecutionJoin(_) => true,
        // To find out whether it can be NULL, a CASE tries its conditions on a batch with no columns. If a `try` gave
        // NULL there, the CASE would take that branch for one that no row reaches.
        DataFusionError::Internal(text) => {
            MISSING_COLUMN.iter().any(|start| text.starts_with(start))
        }
        _ => false,
    };
    if is_the_engines { Err(error) } else { Ok(error) }
}
