//! Evaluates an expression with NULL where it fails, one operation at a time.
//!
//! Halving the whole expression takes several calls for each bad row. Here a cast or a division finds
//! its bad rows in one pass. Any other operation is halved by itself, and its operands run once.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{CastOptions, filter, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::format::DEFAULT_FORMAT_OPTIONS;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use recursive::recursive;

use super::bisect::bisect;
use super::branches::Branches;
use super::operands::{bind, is_scalar};
use super::paid::Distinct;
use super::{Answer, Gather, Rows, Tolerance, first_not_null};
use crate::tree::Tree;

/// A part of the expression.
#[derive(Debug)]
pub(crate) enum Part {
    /// By its position among the expression's inputs.
    Input(usize),
    Constant(ScalarValue),
    Operation(Operation),
    Junction(Box<Tree<Part>>),
    Case {
        branches: Vec<[Part; 2]>,
        otherwise: Option<Box<Part>>,
        data_type: DataType,
    },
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
    /// It is a built-in that is known to panic on some values.
    pub can_panic: bool,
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
///
/// Its children are the columns that it reads, since a CASE or a lambda around it renumbers those.
#[derive(Debug)]
pub(crate) struct TolerantExpr {
    pub inputs: Vec<PhysicalExprRef>,
    pub body: Arc<Body>,
}

#[derive(Debug)]
pub(crate) struct Body {
    pub root: Part,
    /// What `root` was made from. It reads a batch of the inputs, which has this `schema`.
    pub written: PhysicalExprRef,
    pub schema: SchemaRef,
    pub field: FieldRef,
    pub tolerance: Tolerance,
}

/// One batch at work.
struct Run<'a> {
    inputs: &'a [ColumnarValue],
    tolerance: Tolerance,
    failed: Rows,
}

impl Run<'_> {
    /// The value on `rows` alone. On a row that has failed it may be anything.
    #[recursive]
    fn value(&mut self, part: &Part, rows: &Rows) -> Result<ColumnarValue> {
        match part {
            Part::Input(index) => match &self.inputs[*index] {
                ColumnarValue::Array(column) => Gather::new(rows, 1).of(column).map(Into::into),
                scalar => Ok(scalar.clone()),
            },
            Part::Constant(value) => Ok(value.clone().into()),
            Part::Operation(operation) => self.operation(operation, rows),
            Part::Junction(tree) => {
                let answer =
                    Answer::in_order(tree, rows, &mut |leaf, rows| self.value(leaf, rows))?;
                Gather::new(rows, 1).of(&(Arc::new(answer.into_array()) as _)).map(Into::into)
            }
            Part::Coalesce(arguments, data_type) => {
                first_not_null(arguments, rows, data_type, |argument, rows| {
                    self.value(argument, rows)
                })
            }
            Part::Case { branches, otherwise, data_type } => {
                let mut case = Branches::new(rows, data_type);
                let branches = branches.iter().map(|[when, then]| (Some(when), then));
                for (when, then) in branches.chain(otherwise.as_deref().map(|value| (None, value)))
                {
                    let remaining = case.remaining();
                    let taken = match when {
                        _ if remaining.is_empty() => break,
                        Some(when) => {
                            Answer::read(self.value(when, remaining)?, remaining)?.is_true
                        }
                        None => remaining.clone(),
                    };
                    if !taken.is_empty() {
                        let value = self.value(then, &taken)?;
                        case.take(taken, value)?;
                    }
                }
                case.finish()
            }
        }
    }

    fn operation(&mut self, operation: &Operation, rows: &Rows) -> Result<ColumnarValue> {
        let Operation { operands, data_type, method, .. } = operation;
        let values = operands.iter().map(|(operand, _)| self.value(operand, rows));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        if values.iter().all(is_scalar) && !rows.is_within(&self.failed) {
            return self.of_scalars(operation, values, rows);
        }
        match (method, &mut values[..]) {
            (Method::Cast, [operand]) => {
                let options = CastOptions { safe: true, format_options: DEFAULT_FORMAT_OPTIONS };
                if let Ok(converted) = operand.cast_to(data_type, Some(&options)) {
                    let [before, after] = [&*operand, &converted].map(|v| valid(v, rows.count()));
                    self.fail(rows, &(&before & &!&after));
                    return Ok(converted);
                }
            }
            (Method::Division, [dividend @ .., divisor]) => {
                let divisors = divisor.to_array(rows.count())?;
                let is_zero =
                    eq(&divisors, &ScalarValue::new_zero(divisors.data_type())?.to_scalar()?)?;
                let fails = is_zero.values() & &valid(divisor, rows.count());
                if fails.count_set_bits() > 0 {
                    let where_valid = |fails, dividend| &fails & &valid(dividend, rows.count());
                    self.fail(rows, &dividend.iter().fold(fails, where_valid));
                    *divisor = nullif(&divisors, &is_zero)?.into();
                }
            }
            (Method::HalvingTheRest, _) if !rows.and(&self.failed).is_empty() => {
                let rest = rows.without(&self.failed);
                let mask = Gather::new(rows, 1).of(&(Arc::new(rest.to_mask()) as _))?;
                for value in &mut values {
                    if let ColumnarValue::Array(column) = value {
                        *column = filter(column, mask.as_boolean())?;
                    }
                }
                let mut result = Branches::new(rows, data_type);
                if !rest.is_empty() {
                    let value = self.by_halving(operation, values, &rest)?;
                    result.take(rest, value)?;
                }
                return result.finish();
            }
            _ => {}
        }
        self.by_halving(operation, values, rows)
    }

    /// An operation on scalars is tried on one row, and has that outcome on all.
    fn of_scalars(
        &mut self,
        operation: &Operation,
        scalars: Vec<ColumnarValue>,
        rows: &Rows,
    ) -> Result<ColumnarValue> {
        let (value, bad) = operation.by_halving(scalars, 1, self.tolerance)?;
        if bad.is_some() {
            self.failed = self.failed.or(rows);
        }
        ScalarValue::try_from_array(&value.into_array(1)?, 0).map(Into::into)
    }

    fn by_halving(
        &mut self,
        operation: &Operation,
        values: Vec<ColumnarValue>,
        rows: &Rows,
    ) -> Result<ColumnarValue> {
        let (value, bad) = operation.by_halving(values, rows.count(), self.tolerance)?;
        bad.inspect(|is_bad| self.fail(rows, is_bad));
        Ok(value)
    }

    /// `is_bad` has a bit for each of `rows`.
    fn fail(&mut self, rows: &Rows, is_bad: &BooleanBuffer) {
        self.failed = self.failed.or(&rows.and_compact_bits(is_bad));
    }
}

impl Operation {
    /// The value on `len` rows, and a bit for each that says whether it failed, if any did.
    fn by_halving(
        &self,
        values: Vec<ColumnarValue>,
        len: usize,
        tolerance: Tolerance,
    ) -> Result<(ColumnarValue, Option<BooleanBuffer>)> {
        let fields = self.operands.iter().zip(&values);
        let fields =
            fields.map(|((_, field), v)| Field::clone(field).with_data_type(v.data_type()));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (expr, batch) = bind(&self.expr, schema, values, len)?;
        let distinct = self.is_once_a_value.then(|| Distinct::of(&batch)).transpose()?.flatten();
        let batch = distinct.as_ref().map_or(&batch, |distinct| &distinct.batch);
        let mut bad = Vec::new();
        let evaluate = |offset, len| match self.can_panic {
            true => without_panic(&expr, &batch.slice(offset, len)),
            false => expr.evaluate(&batch.slice(offset, len)),
        };
        let value =
            bisect(batch.num_rows(), usize::MAX, &evaluate, &mut |position, len, error| {
                tolerance.check(error)?;
                bad.push(position);
                Ok(new_null_array(&self.data_type, len))
            })?;
        let position = |i| distinct.as_ref().map_or(i, |distinct| distinct.position_of(i));
        let is_bad = |i| bad.binary_search(&position(i)).is_ok();
        let is_bad = (!bad.is_empty()).then(|| BooleanBuffer::collect_bool(len, is_bad));
        Ok(match (&distinct, value) {
            (Some(distinct), ColumnarValue::Array(each)) => (distinct.spread(each)?.into(), is_bad),
            (_, value) => (value, is_bad),
        })
    }
}

/// Makes an error of a built-in's panic. A built-in keeps no state, so unwinding damages none.
fn without_panic(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<ColumnarValue> {
    catch_unwind(AssertUnwindSafe(|| expr.evaluate(batch)))
        .unwrap_or_else(|_| exec_err!("a value is out of the range of {}", fmt_sql(expr.as_ref())))
}

/// A bit for each of `len` rows, which is set unless `value` is NULL there.
fn valid(value: &ColumnarValue, len: usize) -> BooleanBuffer {
    let nulls = match value {
        ColumnarValue::Scalar(scalar) if scalar.is_null() => return BooleanBuffer::new_unset(len),
        ColumnarValue::Scalar(_) => None,
        ColumnarValue::Array(array) => array.logical_nulls(),
    };
    nulls.map_or_else(|| BooleanBuffer::new_set(len), |nulls| nulls.into_inner())
}

impl PhysicalExpr for TolerantExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.body.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Body { root, written, schema, field, tolerance } = self.body.as_ref();
        let (rows, len) = (Rows::all(batch.num_rows()), batch.num_rows());
        if rows.is_empty() {
            return Ok(new_null_array(field.data_type(), 0).into());
        }
        let inputs = self.inputs.iter().map(|input| input.evaluate(batch));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let mut run = Run { inputs: &inputs, tolerance: *tolerance, failed: rows.none() };
        let mut value = run.value(root, &rows)?;
        let failed = run.failed;
        if failed.is_empty() {
            return tolerance.finish(value, len, []);
        }
        if !failed.and_bits(&valid(&value, len)).is_empty() {
            value = nullif(&value.into_array(len)?, &failed.to_mask())?.into();
        }
        // Only DataFusion's own evaluation has its words for an error.
        let (written, batch) = bind(written, Arc::clone(schema), inputs, len)?;
        let error_at = |row| Some((row, without_panic(&written, &batch.slice(row, 1)).err()?));
        tolerance.finish(value, len, failed.iter().filter_map(error_at))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { inputs, body: Arc::clone(&self.body) }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "try({})", fmt_sql(self.body.written.as_ref()))
    }
}

impl Display for TolerantExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "try({})", self.body.written)
    }
}

impl PartialEq for TolerantExpr {
    fn eq(&self, other: &Self) -> bool {
        self.inputs == other.inputs
            && self.body.written.eq(&other.body.written)
            && self.body.tolerance == other.body.tolerance
    }
}

impl Eq for TolerantExpr {}

impl Hash for TolerantExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
        self.body.written.hash(state);
    }
}
