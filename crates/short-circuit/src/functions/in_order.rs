//! Evaluates a carrier's lambdas in their written order.
//!
//! This is what runs where no physical rule reaches: DELETE and UPDATE, partition pruning,
//! join keys, a user's lambda. It shares its masks with the learning evaluator.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, NullArray, new_empty_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, HigherOrderFunctionArgs, LambdaArgument, ValueOrLambda};
use recursive::recursive;

use super::Carrier;
use crate::eval::{Answer, Progress, Rows, gather, null_on_error, prefilter};
use crate::tree::Tree;

pub(super) fn invoke(carrier: Carrier, call: &HigherOrderFunctionArgs) -> Result<ArrayRef> {
    let (mut shape, mut lambdas) = (None, Vec::new());
    for argument in &call.args {
        match argument {
            ValueOrLambda::Lambda(lambda) => lambdas.push(lambda),
            ValueOrLambda::Value(ColumnarValue::Scalar(literal)) => shape = Some(literal),
            ValueOrLambda::Value(ColumnarValue::Array(_)) => {}
        }
    }
    let (len, data_type) = (call.number_rows, call.return_type());
    match (carrier, &lambdas[..]) {
        _ if len == 0 => Ok(new_empty_array(data_type)),
        (Carrier::Junction | Carrier::Held, _) => {
            let tree = Tree::from_shape(Carrier::shape(shape), lambdas)?;
            Ok(Arc::new(answer(&tree, &Rows::all(len))?.into_array()))
        }
        (Carrier::Prefilter, [body]) => prefilter(len, &|offset, len| on_slice(body, offset, len)),
        (Carrier::OrNull, [body]) => {
            null_on_error(len, data_type, &|offset, len| on_slice(body, offset, len))
        }
        (Carrier::Coalesce, _) => coalesce(&lambdas, len, data_type),
        _ => internal_err!("{carrier:?} does not take {} arguments", lambdas.len()),
    }
}

#[recursive]
fn answer(tree: &Tree<&LambdaArgument>, rows: &Rows) -> Result<Answer> {
    match tree {
        Tree::Leaf(body) => Answer::read(on_rows(body, rows)?, rows),
        Tree::Not(inner) => Ok(answer(inner, rows)?.negated(rows)),
        Tree::Junction(kind, arguments) => {
            let mut progress = Progress::new(*kind, rows);
            for argument in arguments {
                if progress.undecided().is_empty() {
                    break;
                }
                progress
                    .fold(answer(argument, progress.undecided())?, progress.undecided().count());
            }
            Ok(progress.finish())
        }
    }
}

fn coalesce(bodies: &[&LambdaArgument], len: usize, data_type: &DataType) -> Result<ArrayRef> {
    let mut still_null = Rows::all(len);
    let mut values: Vec<ArrayRef> = Vec::new();
    // For each row, the argument that last spoke for it and the row's position there.
    let mut sources = vec![(0, 0); len];
    for body in bodies {
        let value = cast(&on_rows(body, &still_null)?.into_array(still_null.count())?, data_type)?;
        let nulls = value.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if nulls.is_none() && still_null.is_all() {
            return Ok(value);
        }
        let mut position = 0;
        still_null = still_null.filter(|row| {
            sources[row] = (values.len(), position);
            position += 1;
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(position - 1))
        });
        values.push(value);
        if still_null.is_empty() {
            break;
        }
    }
    Ok(interleave(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &sources)?)
}

fn on_rows(body: &LambdaArgument, rows: &Rows) -> Result<ColumnarValue> {
    evaluate(body, rows.count(), |captures| gather(captures.iter(), rows))
}

fn on_slice(body: &LambdaArgument, offset: usize, len: usize) -> Result<ColumnarValue> {
    evaluate(body, len, |captures| {
        Ok(captures.iter().map(|column| column.slice(offset, len)).collect())
    })
}

fn evaluate(
    body: &LambdaArgument,
    len: usize,
    select: impl FnOnce(&[ArrayRef]) -> Result<Vec<ArrayRef>>,
) -> Result<ColumnarValue> {
    // A body that reads no column takes its row count from a parameter.
    let row_count = || Ok(Arc::new(NullArray::new(len)) as ArrayRef);
    body.evaluate(&[&row_count], select)
}
