//! A condition's value on some rows, and how a junction adds those up.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion_expr::ColumnarValue;
use recursive::recursive;

use crate::eval::{Failures, Outcome};
use crate::rows::Rows;
use crate::tree::{Kind, Tree};

/// A Boolean value for some rows. Those in neither set are FALSE, or were not asked about.
#[derive(Debug, Clone)]
pub(crate) struct Answer {
    pub is_true: Rows,
    pub is_null: Rows,
}

impl Answer {
    /// Reads the answer on `rows` from a scalar, from an array over the whole batch, or from a
    /// compact array over those rows alone.
    pub(crate) fn read(value: ColumnarValue, rows: &Rows) -> Result<Self> {
        let array = match value {
            ColumnarValue::Array(array) => as_boolean(&array)?,
            ColumnarValue::Scalar(scalar) => {
                let value = as_boolean(&scalar.to_array()?)?.iter().next().flatten();
                let rows_if = |is_so: bool| if is_so { rows.clone() } else { rows.none() };
                return Ok(Self {
                    is_true: rows_if(value == Some(true)),
                    is_null: rows_if(value.is_none()),
                });
            }
        };
        let select = match array.len() {
            len if len == rows.batch_len() => Rows::and_bits,
            len if len == rows.count() => Rows::and_compact_bits,
            len => return internal_err!("an argument gave {len} values for {} rows", rows.count()),
        };
        let is_true = select(rows, array.values());
        Ok(match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            None => Self { is_true, is_null: rows.none() },
            Some(nulls) => {
                let is_valid = select(rows, nulls.inner());
                Self { is_true: is_true.and(&is_valid), is_null: rows.without(&is_valid) }
            }
        })
    }

    /// The answer of `tree` on `rows`, with its leaves evaluated by rows, in their written order.
    #[recursive]
    pub(crate) fn in_order<L>(
        tree: &Tree<L>,
        rows: &Rows,
        evaluate: &mut dyn FnMut(&L, &Rows) -> Result<Outcome>,
    ) -> Result<(Self, Failures)> {
        match tree {
            Tree::Leaf(leaf) => {
                let (value, failures) = evaluate(leaf, rows)?;
                Ok((Self::read(value, rows)?, failures.spread_over(rows)))
            }
            Tree::Not(inner) => Self::in_order(inner, rows, evaluate)
                .map(|(a, failures)| (a.negated(rows), failures)),
            Tree::Junction(kind, arguments) => {
                let mut progress = Progress::new(*kind, rows);
                for argument in arguments {
                    let undecided = progress.undecided().clone();
                    if undecided.is_empty() {
                        break;
                    }
                    let (answer, failures) = Self::in_order(argument, &undecided, evaluate)?;
                    progress.fold_by_rows(answer, failures, &undecided);
                }
                Ok(progress.finish())
            }
        }
    }

    fn is_false(&self, rows: &Rows) -> Rows {
        rows.without(&self.is_true).without(&self.is_null)
    }

    /// The opposite answer on the `rows` that were asked about.
    pub(crate) fn negated(self, rows: &Rows) -> Self {
        Self { is_true: self.is_false(rows), is_null: self.is_null }
    }

    /// Those of `rows` that this answer decides in a junction of `kind`.
    pub(crate) fn decided(&self, kind: Kind, rows: &Rows) -> Rows {
        match kind {
            Kind::And => self.is_false(rows),
            Kind::Where => rows.without(&self.is_true),
            Kind::Or => rows.and(&self.is_true),
        }
    }

    pub(crate) fn into_array(self) -> BooleanArray {
        let nulls = (!self.is_null.is_empty()).then(|| NullBuffer::new(!&self.is_null.into_bits()));
        BooleanArray::new(self.is_true.into_bits(), nulls)
    }
}

/// A condition may also be an untyped NULL or a dictionary of Booleans.
fn as_boolean(array: &ArrayRef) -> Result<BooleanArray> {
    Ok(match array.as_boolean_opt() {
        Some(array) => array.clone(),
        None => cast(array, &DataType::Boolean)?.as_boolean().clone(),
    })
}

/// A junction part-way through its arguments: ClickHouse's mask, with NULLs remembered beside it.
#[derive(Debug)]
pub(crate) struct Progress<'a> {
    kind: Kind,
    asked: &'a Rows,
    undecided: Cow<'a, Rows>,
    saw_null: Rows,
    /// A failed row stays undecided, so another argument can still decide it.
    failures: Failures,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(kind: Kind, asked: &'a Rows) -> Self {
        Self {
            kind,
            asked,
            undecided: Cow::Borrowed(asked),
            saw_null: asked.none(),
            failures: Failures::default(),
        }
    }

    pub(crate) fn undecided(&self) -> &Rows {
        &self.undecided
    }

    /// Folds in an answer on `asked` rows, among which are all the undecided ones. Counts those
    /// that it decides.
    pub(crate) fn fold(&mut self, answer: Answer, asked: usize) -> usize {
        let before = self.undecided.count();
        if !answer.is_null.is_empty() && self.kind != Kind::Where {
            self.saw_null = self.saw_null.or(&answer.is_null);
        }
        self.undecided = Cow::Owned(match self.kind {
            Kind::And => self.undecided.and(&answer.is_true.or(&answer.is_null)),
            Kind::Where if asked == before => answer.is_true,
            Kind::Where => self.undecided.and(&answer.is_true),
            Kind::Or => self.undecided.without(&answer.is_true),
        });
        before - self.undecided.count()
    }

    /// Folds in an answer on some of the undecided rows, the `asked` ones. It says nothing of the
    /// others, nor of those that have failed.
    pub(crate) fn fold_by_rows(
        &mut self,
        answer: Answer,
        failures: Failures,
        asked: &Rows,
    ) -> usize {
        let answered = asked.without(&failures.among(asked));
        let mut is_true = answer.is_true.and(&answered);
        if self.kind != Kind::Or {
            is_true = is_true.or(&self.undecided.without(&answered));
        }
        self.failures.add(failures.within(asked));
        self.fold(
            Answer { is_true, is_null: answer.is_null.and(&answered) },
            self.undecided.count(),
        )
    }

    /// The undecided rows on which an argument has failed.
    pub(crate) fn failed(&self) -> Rows {
        self.failures.among(&self.undecided)
    }

    /// The answer, and the failures of the rows that no argument has decided.
    pub(crate) fn finish(self) -> (Answer, Failures) {
        let failures = self.failures.within(&self.undecided);
        if self.kind == Kind::Where {
            let is_true = self.undecided.into_owned();
            return (Answer { is_true, is_null: self.saw_null }, failures);
        }
        let is_null = self.undecided.and(&self.saw_null);
        let is_true = match self.kind {
            Kind::Or => self.asked.without(&self.undecided),
            _ => self.undecided.without(&is_null),
        };
        (Answer { is_true, is_null }, failures)
    }
}
