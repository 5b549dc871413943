//! A part of an expression that DataFusion evaluates.

use std::sync::{Arc, OnceLock};

use arrow::array::AsArray;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Column;

use super::columns::operands::{bind, without_unused_values};
use super::failure::Search;
use super::{Failures, Frame, RepeatedValues};
use crate::rows::Rows;

#[derive(Debug)]
pub(crate) struct Formula {
    /// Reads a batch that has one column for each of `common_exprs`, and nothing else.
    pub expr: PhysicalExprRef,
    pub common_exprs: Vec<usize>,
    pub schema: SchemaRef,
    pub is_expensive: bool,
    /// It reads shared values, and adds nothing to them that is costly or can fail.
    pub only_compares: bool,
    /// It reads inputs, and all that is costly in it or can fail is the check of their error columns.
    pub only_checks: bool,
    /// Whether `expr` has a program of its own within it, as in a lambda.
    pub has_program: bool,
    /// `expr` taken apart, once it has been evaluated by rows.
    pub search: OnceLock<Search>,
    /// If it is a costly function of one string.
    pub repeats: Option<RepeatedValues>,
}

impl Formula {
    /// The common expression that it passes on, if that is all that it does.
    pub(super) fn only_column(&self) -> Option<usize> {
        self.expr.downcast_ref::<Column>().map(|column| self.common_exprs[column.index()])
    }

    /// The value on `rows` alone.
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<ColumnarValue> {
        if !frame.is_by_rows() {
            return self.apply(frame.read(&self.common_exprs, rows)?, rows.count());
        }
        let (operands, mut failures) =
            frame.scope(true, |frame| frame.read(&self.common_exprs, rows))?;
        let (lost, mut found) = (failures.among(rows).compacted_to(rows), Failures::default());
        let value =
            self.search()?.run(&self.compacted(operands, rows.count())?, &lost, &mut found)?;
        failures.add(found.spread_over(rows));
        frame.fail(failures).map(|()| value)
    }

    fn search(&self) -> Result<&Search> {
        match self.search.get() {
            Some(search) => Ok(search),
            None => Search::of(&self.expr, &self.schema).map(|s| self.search.get_or_init(|| s)),
        }
    }

    pub(super) fn can_run_in_place(&self) -> bool {
        self.only_compares || self.only_checks
    }

    /// The value on the whole batch, right only on `rows`, if that is the quicker way to have those.
    /// Gathering a shared value for each of its readers costs more than comparing it.
    pub(super) fn in_place(&self, frame: &mut Frame, rows: &Rows) -> Result<Option<ColumnarValue>> {
        if !self.can_run_in_place() || rows.count() * 2 < rows.batch_len() {
            return Ok(None);
        }
        let columns = self
            .common_exprs
            .iter()
            .map(|&common_expr| frame.in_place(common_expr, rows).map(Into::into));
        let columns: Vec<ColumnarValue> = columns.collect::<Result<_>>()?;
        if self.only_compares {
            return self.apply(columns, rows.batch_len()).map(Some);
        }
        let mut failures = Failures::default();
        let value = self.search()?.run(&columns, &rows.none(), &mut failures)?;
        frame.fail(failures.within(rows)).map(|()| Some(value))
    }

    /// The value on `len` rows that have been read.
    pub(super) fn apply(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<ColumnarValue> {
        match (&self.repeats, &operands[..]) {
            (Some(repeats), [ColumnarValue::Array(strings)]) => repeats.apply(strings, |strings| {
                let len = strings.len();
                self.apply_to_all(vec![strings.into()], len)
            }),
            _ => self.apply_to_all(operands, len),
        }
    }

    fn apply_to_all(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<ColumnarValue> {
        let operands = self.compacted(operands, len)?;
        let (expr, batch) = bind(&self.expr, Arc::clone(&self.schema), operands, len)?;
        expr.evaluate(&batch)
    }

    /// A function may work on all of a dictionary's values, whichever rows are left.
    fn compacted(
        &self,
        mut operands: Vec<ColumnarValue>,
        len: usize,
    ) -> Result<Vec<ColumnarValue>> {
        for operand in operands.iter_mut().filter(|_| self.is_expensive) {
            if let ColumnarValue::Array(column) = operand
                && column.as_any_dictionary_opt().is_some_and(|d| d.values().len() > len)
            {
                *column = without_unused_values(column)?;
            }
        }
        Ok(operands)
    }
}
