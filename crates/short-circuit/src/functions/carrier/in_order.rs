//! Evaluates a carrier's lambdas in their written order.
//!
//! This is what runs where no physical rule reaches: DELETE and UPDATE, partition pruning,
//! join keys, a user's lambda. It shares its masks with the learning evaluator.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, HigherOrderFunctionArgs, LambdaArgument, ValueOrLambda};

use crate::eval::{Answer, Failures, Gather, Outcome, by_halving, first_not_null};
use crate::functions::Carrier;
use crate::rows::Rows;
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
    let all = Rows::all(len);
    let (value, failures) = match (carrier, &lambdas[..]) {
        _ if len == 0 => return Ok(new_empty_array(data_type).into()),
        (Carrier::Junction | Carrier::Held, _) => {
            let shape = Carrier::shape(shape);
            let tree = Tree::from_shape(shape, lambdas.into_iter().zip(1_usize..))?;
            let (answer, failures) = Answer::in_order(&tree, &all, &mut |(body, place), rows| {
                let (value, failures) = by_rows(body, rows, &DataType::Boolean)?;
                // A lambda does not show its body, so an error can only give its place.
                Ok((value, failures.blaming(|| format!("argument at place {place} of `{shape}`"))))
            })?;
            (ColumnarValue::Array(Arc::new(answer.into_array())), failures)
        }
        (Carrier::Coalesce, _) => first_not_null(&lambdas, &all, data_type, |body, rows| {
            Ok((evaluate(body, rows.count(), |all| gather(all, rows))?, Failures::default()))
        })?,
        (_, [body])
            if let (Some(catch), [ValueOrLambda::Lambda(field)]) =
                (carrier.catch(), &call.arg_fields[..]) =>
        {
            return catch.apply(by_rows(body, &all, field.data_type())?, &all, &call.return_field);
        }
        _ => return internal_err!("{carrier:?} does not take {} arguments", lambdas.len()),
    };
    failures.raise().map(|()| value)
}

fn by_rows(body: &LambdaArgument, rows: &Rows, data_type: &DataType) -> Result<Outcome> {
    // The search is in slices of the gathered columns, which are gathered only once.
    let gathered = OnceCell::new();
    by_halving(rows.count(), data_type, &|offset, len| {
        evaluate(body, len, |captures| {
            if gathered.get().is_none() {
                let _was_empty = gathered.set(gather(captures, rows)?);
            }
            Ok(gathered.get().into_iter().flatten().map(|c| c.slice(offset, len)).collect())
        })
    })
}

fn gather(columns: &[ArrayRef], rows: &Rows) -> Result<Vec<ArrayRef>> {
    let mut gather = Gather::new(rows, columns.len());
    columns.iter().map(|column| gather.of(column)).collect()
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
