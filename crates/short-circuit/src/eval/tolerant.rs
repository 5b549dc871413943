//! Evaluates an expression with NULL where it fails, one operation at a time.
//!
//! Halving the whole expression takes several calls for each bad row. Here a cast or a division finds
//! its bad rows in one pass. Any other operation is halved by itself, and its operands run once.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{CastOptions, filter, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::format::DEFAULT_FORMAT_OPTIONS;
use datafusion::common::{Result, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use recursive::recursive;

use super::bisect::bisect;
use super::paid::Distinct;
use super::pieces::Pieces;
use super::{Answer, Gather, Rows, Tolerance, first_not_null};
use crate::tree::Tree;

/// A part of the expression.
#[derive(Debug)]
pub(crate) enum Part {
    Column(usize),
    Constant(ScalarValue),
    Operation(Operation),
    Junction(Box<Tree<Part>>),
    Case { branches: Vec<[Part; 2]>, otherwise: Option<Box<Part>>, data_type: DataType },
    Coalesce(Vec<Part>, DataType),
}

/// An expression that DataFusion evaluates.
#[derive(Debug)]
pub(crate) struct Operation {
    /// Reads a batch that has one column for each of `operands`.
    pub expr: PhysicalExprRef,
    pub operands: Vec<(Part, FieldRef)>,
    pub data_type: DataType,
    pub method: Method,
    /// It is a paid call, which is not made twice for equal rows.
    pub is_once_a_value: bool,
}

/// How an operation's bad rows are found.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Method {
    /// It converts its operand, and Arrow can give NULL for what does not convert.
    Cast,
    /// Its last operand must not be zero.
    Division,
    Halving,
    /// The same for a user's function, which is not shown the rows that have already failed.
    HalvingTheRest,
}

/// It stands only inside a program, so no rule sees it and it never travels.
#[derive(Debug)]
pub(crate) struct TolerantExpr {
    pub root: Part,
    /// What `root` was made from.
    pub written: PhysicalExprRef,
    pub field: FieldRef,
    pub tolerance: Tolerance,
}

/// One batch at work.
struct Run<'a> {
    batch: &'a RecordBatch,
    tolerance: Tolerance,
    failed: Rows,
}

impl Run<'_> {
    /// The value on `rows` alone. On a row that has failed it may be anything.
    #[recursive]
    fn value(&mut self, part: &Part, rows: &Rows) -> Result<ColumnarValue> {
        let array = match part {
            Part::Column(index) => Gather::new(rows, 1).of(self.batch.column(*index))?,
            Part::Constant(value) => return Ok(value.clone().into()),
            Part::Operation(operation) => self.operation(operation, rows)?,
            Part::Junction(tree) => {
                let answer =
                    Answer::in_order(tree, rows, &mut |leaf, rows| self.value(leaf, rows))?;
                Gather::new(rows, 1).of(&(Arc::new(answer.into_array()) as _))?
            }
            Part::Coalesce(arguments, data_type) => {
                first_not_null(arguments, rows, data_type, |argument, rows| {
                    self.value(argument, rows)
                })?
            }
            Part::Case { branches, otherwise, data_type } => {
                let (mut pieces, mut remaining) = (Pieces::default(), rows.clone());
                let branches = branches.iter().map(|[when, then]| (Some(when), then));
                for (when, then) in branches.chain(otherwise.as_deref().map(|value| (None, value)))
                {
                    let taken = match when {
                        Some(when) if !remaining.is_empty() => {
                            Answer::read(self.value(when, &remaining)?, &remaining)?.is_true
                        }
                        _ => remaining.clone(),
                    };
                    if !taken.is_empty() {
                        remaining = remaining.without(&taken);
                        let value = self.value(then, &taken)?;
                        pieces.add_as(taken, value, data_type)?;
                    }
                }
                pieces.with_nulls(rows, remaining, data_type)?
            }
        };
        Ok(array.into())
    }

    fn operation(&mut self, operation: &Operation, rows: &Rows) -> Result<ArrayRef> {
        let Operation { operands, data_type, method, .. } = operation;
        let columns =
            operands.iter().map(|(operand, _)| self.value(operand, rows)?.into_array(rows.count()));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        match (method, &mut columns[..]) {
            (Method::Cast, [operand]) => {
                let options = CastOptions { safe: true, format_options: DEFAULT_FORMAT_OPTIONS };
                if let Ok(converted) =
                    ColumnarValue::Array(Arc::clone(operand)).cast_to(data_type, Some(&options))
                {
                    let converted = converted.into_array(rows.count())?;
                    self.fail(rows, &(&valid(operand) & &!&valid(&converted)));
                    return Ok(converted);
                }
            }
            (Method::Division, [dividend @ .., divisor]) => {
                let is_zero =
                    eq(divisor, &ScalarValue::new_zero(divisor.data_type())?.to_scalar()?)?;
                let fails = is_zero.values() & &valid(divisor);
                if fails.count_set_bits() > 0 {
                    self.fail(
                        rows,
                        &dividend.iter().fold(fails, |fails, dividend| &fails & &valid(dividend)),
                    );
                    *divisor = nullif(divisor, &is_zero)?;
                }
            }
            (Method::HalvingTheRest, _) if !rows.and(&self.failed).is_empty() => {
                let rest = rows.without(&self.failed);
                let mask = Gather::new(rows, 1).of(&(Arc::new(rest.to_mask()) as _))?;
                let columns = columns.iter().map(|column| Ok(filter(column, mask.as_boolean())?));
                let mut pieces = Pieces::default();
                if !rest.is_empty() {
                    pieces.add(
                        rest.clone(),
                        self.by_halving(operation, columns.collect::<Result<_>>()?, &rest)?,
                    );
                }
                return pieces.with_nulls(rows, rows.without(&rest), data_type);
            }
            _ => {}
        }
        self.by_halving(operation, columns, rows)
    }

    fn by_halving(
        &mut self,
        operation: &Operation,
        columns: Vec<ArrayRef>,
        rows: &Rows,
    ) -> Result<ArrayRef> {
        let fields = operation.operands.iter().zip(&columns).map(|((_, field), column)| {
            Field::clone(field).with_data_type(column.data_type().clone())
        });
        let options = RecordBatchOptions::new().with_row_count(Some(rows.count()));
        let batch = RecordBatch::try_new_with_options(
            Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            columns,
            &options,
        )?;
        let distinct =
            operation.is_once_a_value.then(|| Distinct::of(&batch)).transpose()?.flatten();
        let batch = distinct.as_ref().map_or(&batch, |distinct| &distinct.batch);
        let mut bad = Vec::new();
        let evaluate = |offset, len| operation.expr.evaluate(&batch.slice(offset, len));
        let value =
            bisect(batch.num_rows(), usize::MAX, &evaluate, &mut |position, len, error| {
                self.tolerance.check(error)?;
                bad.push(position);
                Ok(new_null_array(&operation.data_type, len))
            })?;
        if !bad.is_empty() {
            let position = |i| distinct.as_ref().map_or(i, |distinct| distinct.position_of(i));
            let is_bad = |i| bad.binary_search(&position(i)).is_ok();
            self.fail(rows, &BooleanBuffer::collect_bool(rows.count(), is_bad));
        }
        match distinct {
            Some(distinct) => distinct.spread(value),
            None => Ok(value),
        }
    }

    /// `is_bad` has a bit for each of `rows`.
    fn fail(&mut self, rows: &Rows, is_bad: &BooleanBuffer) {
        self.failed = self.failed.or(&rows.and_compact_bits(is_bad));
    }
}

fn valid(array: &ArrayRef) -> BooleanBuffer {
    array
        .logical_nulls()
        .map_or_else(|| BooleanBuffer::new_set(array.len()), |nulls| nulls.into_inner())
}

impl PhysicalExpr for TolerantExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let rows = Rows::all(batch.num_rows());
        let mut run = Run { batch, tolerance: self.tolerance, failed: rows.none() };
        let mut value = run.value(&self.root, &rows)?.into_array(rows.count())?;
        if !rows.and_bits(&valid(&value)).and(&run.failed).is_empty() {
            value = nullif(&value, &run.failed.to_mask())?;
        }
        // Only DataFusion's own evaluation has its words for an error.
        let error_at = |row| Some((row, self.written.evaluate(&batch.slice(row, 1)).err()?));
        self.tolerance.finish(value, run.failed.iter().filter_map(error_at)).map(Into::into)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("try(")?;
        self.written.fmt_sql(f)?;
        f.write_str(")")
    }
}

impl Display for TolerantExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "try({})", self.written)
    }
}

impl PartialEq for TolerantExpr {
    fn eq(&self, other: &Self) -> bool {
        self.written.eq(&other.written) && self.tolerance == other.tolerance
    }
}

impl Eq for TolerantExpr {}

impl Hash for TolerantExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}
