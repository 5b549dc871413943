//! Evaluates a carrier's lambdas in their written order.
//!
//! This is what runs where no physical rule reaches: DELETE and UPDATE, partition pruning,
//! join keys, a user's lambda. It shares its masks with the learning evaluator.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, new_empty_array};
use datafusion::common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, HigherOrderFunctionArgs, LambdaArgument, ValueOrLambda};

use super::Carrier;
use crate::eval::{Answer, Gather, Rows, blame, first_not_null, prefilter, verdict};
use crate::tree::Tree;

pub(super) fn invoke(carrier: Carrier, call: &HigherOrderFunctionArgs) -> Result<ColumnarValue> {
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
        _ if len == 0 => Ok(new_empty_array(data_type).into()),
        (Carrier::Junction | Carrier::Held, _) => {
            let shape = Carrier::shape(shape);
            let tree = Tree::from_shape(shape, lambdas.into_iter().zip(1_usize..))?;
            // A lambda does not show its body, so an error can only give its place.
            let answer = Answer::in_order(&tree, &Rows::all(len), &mut |(body, place), rows| {
                on_rows(body, rows)
                    .map_err(|error| blame(format_args!("at place {place} of `{shape}`"), error))
            })?;
            Ok(ColumnarValue::Array(Arc::new(answer.into_array())))
        }
        (Carrier::Prefilter, [body]) => {
            prefilter(len, &|offset, len| on_slice(body, offset, len)).map(Into::into)
        }
        (Carrier::Verdict, [body]) => {
            verdict(len, &|offset, len| on_slice(body, offset, len)).map(Into::into)
        }
        (_, [body]) if let Some(tolerance) = carrier.tolerance() => {
            tolerance.by_halving(len, data_type, &|offset, len| on_slice(body, offset, len))
        }
        (Carrier::Coalesce, _) => {
            first_not_null(&lambdas, &Rows::all(len), data_type, |body, rows| on_rows(body, rows))
        }
        _ => internal_err!("{carrier:?} does not take {} arguments", lambdas.len()),
    }
}

fn on_rows(body: &LambdaArgument, rows: &Rows) -> Result<ColumnarValue> {
    evaluate(body, rows.count(), |captures| {
        let mut gather = Gather::new(rows, captures.len());
        captures.iter().map(|column| gather.of(column)).collect()
    })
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
