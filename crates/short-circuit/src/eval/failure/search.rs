//! Finds the rows on which an expression of DataFusion's fails.
//!
//! It is evaluated one operation at a time, so each runs once unless it fails itself. A cast or a
//! division then finds its bad rows in one more pass. Anything else is halved until they stand alone,
//! which takes a few calls for each distinct bad row.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{CastOptions, cast_with_options, concat, filter_record_batch, nullif};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use datafusion::common::cast::as_struct_array;
use datafusion::common::format::DEFAULT_FORMAT_OPTIONS;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{
    DataFusionError, HashMap, Result, ScalarValue, internal_datafusion_err, internal_err,
};
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal,
    NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use recursive::recursive;

use super::failures::{Cause, of_a_row};
use crate::eval::columns::branches::Branches;
use crate::eval::columns::operands::{bind, with_some_value};
use crate::eval::paid::Distinct;
use crate::eval::{
    CHECKED_MARKER, CallExpr, Failures, JUNCTION_CARRIER, Outcome, RoutineExpr, ShortCircuitExpr,
    UNWRAP_MARKER, values_in_use,
};
use crate::rows::Rows;

/// An expression, taken apart into its operations.
#[derive(Debug)]
pub(crate) enum Search {
    Column(usize),
    /// `expr` reads a batch that has a column for each of `operands`.
    Operation {
        expr: PhysicalExprRef,
        operands: Vec<Search>,
        schema: SchemaRef,
    },
}

/// Evaluates `expr` by rows.
pub(crate) fn by_rows(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<Outcome> {
    if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
        return compiled.evaluate_by_rows(batch);
    }
    let columns: Vec<ColumnarValue> = batch.columns().iter().cloned().map(Into::into).collect();
    let mut failures = Failures::default();
    let search = Search::of(expr, batch.schema_ref())?;
    Ok((search.run(&columns, &Rows::all(batch.num_rows()).none(), &mut failures)?, failures))
}

/// Whether `expr` evaluates all its children on all its rows.
pub(crate) fn is_strict(expr: &PhysicalExprRef) -> bool {
    expr.is::<BinaryExpr>()
        || expr.is::<ScalarFunctionExpr>()
        || expr.is::<CallExpr>()
        || expr.is::<RoutineExpr>()
        || expr.is::<LikeExpr>()
        || expr.is::<CastExpr>()
        || expr.is::<TryCastExpr>()
        || expr.is::<NotExpr>()
        || expr.is::<NegativeExpr>()
        || expr.is::<IsNullExpr>()
        || expr.is::<IsNotNullExpr>()
        || expr
            .downcast_ref()
            .is_some_and(|e: &InListExpr| e.list().iter().all(|e| e.is::<Literal>()))
}

impl Search {
    #[recursive]
    pub(in crate::eval) fn of(expr: &PhysicalExprRef, schema: &Schema) -> Result<Self> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(Self::Column(column.index()));
        }
        let (mut operands, mut fields) = (Vec::new(), Vec::new());
        let mut as_operand = |part: PhysicalExprRef| {
            operands.push(Self::of(&part, schema)?);
            fields.push(Field::clone(&*part.return_field(schema)?).with_nullable(true));
            Ok(Transformed::yes(Arc::new(Column::new("operand", fields.len() - 1)) as _))
        };
        let rebuilt = if is_strict(expr) {
            // A constant stays in place, since some functions insist on a scalar.
            Arc::clone(expr).map_children(|child| match child.is::<Literal>() {
                true => Ok(Transformed::no(child)),
                false => as_operand(child),
            })
        } else {
            let mut seen: HashMap<usize, PhysicalExprRef> = HashMap::new();
            Arc::clone(expr).transform_up(|node| {
                let Some(index) = node.downcast_ref().map(Column::index) else {
                    return Ok(Transformed::no(node));
                };
                if !seen.contains_key(&index) {
                    seen.insert(index, as_operand(node)?.data);
                }
                Ok(Transformed::yes(Arc::clone(&seen[&index])))
            })
        };
        Ok(Self::Operation { expr: rebuilt?.data, operands, schema: Arc::new(Schema::new(fields)) })
    }

    /// The value on a batch of `columns`. Adds the rows that fail to `failures`. No function of the
    /// user's sees those, nor the `lost` ones, on which a column has failed.
    #[recursive]
    pub(in crate::eval) fn run(
        &self,
        columns: &[ColumnarValue],
        lost: &Rows,
        failures: &mut Failures,
    ) -> Result<ColumnarValue> {
        let (expr, operands, schema) = match self {
            // To find out whether it can be NULL, a CASE tries its conditions on a batch with no columns.
            Self::Column(index) => {
                return columns
                    .get(*index)
                    .cloned()
                    .ok_or_else(|| internal_datafusion_err!("the batch has no column {index}"));
            }
            Self::Operation { expr, operands, schema } => (expr, operands, schema),
        };
        let operands = operands.iter().map(|operand| operand.run(columns, lost, failures));
        let (operands, all) = (operands.collect::<Result<_>>()?, Rows::all(lost.batch_len()));
        let (expr, batch) = bind(expr, Arc::clone(schema), operands, all.count())?;
        let lost = lost.or(&failures.among(&all));
        let (value, found) = if lost.is_empty() || !calls_the_user(&expr) {
            operation(&expr, &batch)?
        } else {
            let (rest, data_type) = (all.without(&lost), expr.data_type(schema)?);
            let (mut result, mut found) = (Branches::new(&all, &data_type), Failures::default());
            if !rest.is_empty() {
                let value;
                (value, found) = operation(&expr, &filter_record_batch(&batch, &rest.to_mask())?)?;
                found = found.spread_over(&rest);
                result.take(rest, value)?;
            }
            (result.finish()?, found)
        };
        failures.add(found);
        Ok(value)
    }
}

fn calls_the_user(expr: &PhysicalExprRef) -> bool {
    let is_a_call =
        |node: &PhysicalExprRef| Ok(node.downcast_ref().is_some_and(CallExpr::is_users));
    expr.exists(is_a_call).unwrap_or_default()
}

/// The outcome of one operation, whose operands are the columns of `batch`.
fn operation(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<Outcome> {
    if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
        return compiled.evaluate_by_rows(batch);
    }
    if let Some(routine) = expr.downcast_ref::<RoutineExpr>() {
        return routine.outcome(batch);
    }
    if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>()
        && [CHECKED_MARKER, UNWRAP_MARKER].contains(&call.name())
    {
        let arguments = call.args().iter().map(|argument| argument.evaluate(batch));
        return with_their_errors(
            call.name(),
            &arguments.collect::<Result<Vec<_>>>()?,
            batch.num_rows(),
        );
    }
    match expr.evaluate(batch) {
        Ok(value) => Ok((value, Failures::default())),
        Err(error) => match in_one_pass(expr, batch) {
            Ok(Some(outcome)) => Ok(outcome),
            _ => locate(expr, batch, error, calls_the_user(expr)),
        },
    }
}

/// The outcome of a call of `marker`, whose `arguments` hold a value and the errors that came with it.
pub(crate) fn with_their_errors(
    marker: &str,
    arguments: &[ColumnarValue],
    len: usize,
) -> Result<Outcome> {
    let parts: Vec<ColumnarValue> = match arguments {
        [ColumnarValue::Scalar(ScalarValue::Struct(outcome))] if marker == UNWRAP_MARKER => {
            let parts = outcome.flatten().1.into_iter().rev();
            parts
                .map(|part| ScalarValue::try_from_array(&part, 0).map(Into::into))
                .collect::<Result<_>>()?
        }
        [ColumnarValue::Array(outcomes)] if marker == UNWRAP_MARKER => {
            as_struct_array(outcomes)?.flatten().1.into_iter().rev().map(Into::into).collect()
        }
        _ => arguments.to_vec(),
    };
    let [errors @ .., value] = &parts[..] else { return internal_err!("{marker} has no argument") };
    let errors = errors.iter().map(|errors| errors.to_array(len)).collect::<Result<Vec<_>>>()?;
    Ok((value.clone(), Failures::of_columns(errors)))
}

/// The outcome of a cast or a division, which have a form that gives NULL for their bad rows.
fn in_one_pass(expr: &PhysicalExprRef, batch: &RecordBatch) -> Result<Option<Outcome>> {
    let all = Rows::all(batch.num_rows());
    let array = |operand: &PhysicalExprRef| operand.evaluate(batch)?.into_array(all.count());
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let (operands, to) = (array(cast.expr())?, cast.cast_type().clone());
        if !try_cast_is_exact(operands.data_type(), &to) {
            return Ok(None);
        }
        let options = CastOptions { safe: true, format_options: DEFAULT_FORMAT_OPTIONS };
        let converted = cast_with_options(&operands, &to, &options)?;
        let failed = all.not_null(&operands).without(&all.not_null(&converted));
        return Ok(Some((converted.into(), Failures::new(failed, Cause::Cast { operands, to }))));
    }
    let is_division = |e: &&BinaryExpr| matches!(e.op(), Operator::Divide | Operator::Modulo);
    let Some(division) = expr.downcast_ref().filter(is_division) else { return Ok(None) };
    let (dividends, divisors) = (array(division.left())?, array(division.right())?);
    if !(divisors.data_type().is_integer() || divisors.data_type().is_decimal()) {
        return Ok(None);
    }
    let is_zero = eq(&divisors, &ScalarValue::new_zero(divisors.data_type())?.to_scalar()?)?;
    let failed = all.not_null(&dividends).not_null(&divisors).and_bits(is_zero.values());
    let operands = [("dividend", dividends), ("divisor", nullif(&divisors, &is_zero)?)];
    let columns = (0..).zip(&operands).map(|(i, (name, _))| Arc::new(Column::new(name, i)) as _);
    let rest = Arc::clone(expr).with_new_children(columns.collect())?;
    let quotients = rest.evaluate(&RecordBatch::try_from_iter(operands)?)?;
    Ok(Some((quotients, Failures::of_all(&failed, ArrowError::DivideByZero.into())?)))
}

/// Whether TRY_CAST is NULL exactly where CAST fails, and has its value elsewhere.
///
/// Asked for NULL, Arrow still fails on some times that are out of range and wraps others around. In
/// a nested value it puts the NULL in place of the bad element, and not of the whole.
pub(crate) fn try_cast_is_exact(from: &DataType, to: &DataType) -> bool {
    let [from, to] = [from, to].map(|data_type| match data_type {
        DataType::Dictionary(_, values) => values.as_ref(),
        other => other,
    });
    !from.is_temporal() && !from.is_nested() && !to.is_nested()
}

/// The outcome of `expr`, which has failed on `batch` with `error`.
///
/// Built-ins label some complaints about a value as internal errors. From a function that `is_users`,
/// such an error is taken at its word, and belongs to no row.
pub(in crate::eval) fn locate(
    expr: &PhysicalExprRef,
    batch: &RecordBatch,
    error: DataFusionError,
    is_users: bool,
) -> Result<Outcome> {
    if is_users && matches!(error.find_root(), DataFusionError::Internal(_)) {
        return Err(error);
    }
    let data_type = expr.data_type(batch.schema_ref())?;
    let is_volatile = |node: &PhysicalExprRef| {
        let name = node.downcast_ref().map_or("", ScalarFunctionExpr::name);
        Ok(node.is_volatile_node() && !name.starts_with(JUNCTION_CARRIER))
    };
    // Halving would call a volatile function twice for a row. So all the rows take the error.
    if expr.exists(is_volatile)? {
        let failures = Failures::of_all(&Rows::all(batch.num_rows()), error)?;
        return Ok((new_null_array(&data_type, batch.num_rows()).into(), failures));
    }
    let distinct = Distinct::of(batch)?;
    let rows = distinct.as_ref().map_or(batch, |distinct| &distinct.batch);
    let (values, errors) = halve(rows.num_rows(), &data_type, error, &|offset, len| {
        // A slice of a list or dictionary still holds the values of the other rows.
        let columns = rows.columns().iter().map(|column| values_in_use(&column.slice(offset, len)));
        let (columns, options) = (columns.collect::<Result<_>>()?, RecordBatchOptions::new());
        let options = options.with_row_count(Some(len));
        expr.evaluate(&RecordBatch::try_new_with_options(rows.schema(), columns, &options)?)
    })?;
    let Some(distinct) = distinct else { return Ok(outcome(values, errors)) };
    let errors = (0..batch.num_rows()).filter_map(|row| {
        let found = errors.binary_search_by_key(&distinct.position_of(row), |(at, _)| *at);
        Some((row, Arc::clone(&errors[found.ok()?].1)))
    });
    Ok(outcome(distinct.spread(values)?, errors.collect()))
}

/// Evaluates `len` rows from `offset` on.
type EvaluateSlice<'a> = &'a dyn Fn(usize, usize) -> Result<ColumnarValue>;

type RowErrors = Vec<(usize, Arc<DataFusionError>)>;

/// The outcome on `len` rows of an expression that can only be evaluated as a whole.
pub(crate) fn by_halving(
    len: usize,
    data_type: &DataType,
    evaluate: EvaluateSlice,
) -> Result<Outcome> {
    match evaluate(0, len) {
        Ok(value) => Ok((value, Failures::default())),
        Err(error) => halve(len, data_type, error, evaluate).map(|(v, errors)| outcome(v, errors)),
    }
}

/// The values of `len` rows that have failed together with `error`, and the error of each bad one.
fn halve(
    len: usize,
    data_type: &DataType,
    error: DataFusionError,
    evaluate: EvaluateSlice,
) -> Result<(ArrayRef, RowErrors)> {
    let (mut slices, mut known) = (vec![(0, len)], Some(error));
    let (mut pieces, mut errors) = (Vec::new(), Vec::new());
    while let Some((offset, len)) = slices.pop() {
        match known.take().map_or_else(|| evaluate(offset, len), Err) {
            Ok(value) => pieces.push(value.into_array(len)?),
            Err(error) if len <= 1 => {
                errors.extend((len == 1).then_some((offset, Arc::new(of_a_row(error)?))));
                pieces.push(new_null_array(data_type, len));
            }
            Err(error) => {
                of_a_row(error)?;
                slices.extend([(offset + len / 2, len - len / 2), (offset, len / 2)]);
            }
        }
    }
    let values = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    Ok((with_some_value(values), errors))
}

fn outcome(values: ArrayRef, errors: RowErrors) -> Outcome {
    let mut failed = Rows::all(values.len()).none();
    errors.iter().for_each(|&(row, _)| failed.insert(row));
    (values.into(), Failures::new(failed, Cause::Each(errors)))
}
