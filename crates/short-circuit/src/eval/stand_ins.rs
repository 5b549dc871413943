//! The [routines](Routine) that stand in for DataFusion's functions of text.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::PhysicalExprRef;

use super::{Failures, Outcome, Routine};
use crate::parse::replace::Replacements;
use crate::parse::times::Times;
use crate::rows::Rows;

#[derive(Debug)]
pub(crate) struct Replace {
    pub replacements: Replacements,
    pub data_type: DataType,
}

impl Routine for Replace {
    fn run(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<Outcome> {
        let [strings] = take_function_args("regexp_replace", operands)?;
        let replaced = self.replacements.apply(&strings.into_array(len)?)?;
        Ok((cast(&replaced, &self.data_type)?.into(), Failures::default()))
    }
}

#[derive(Debug)]
pub(crate) struct ParseTimes {
    pub times: Times,
    /// DataFusion's own call on a batch of just the texts, for its errors.
    pub call: PhysicalExprRef,
}

impl Routine for ParseTimes {
    fn run(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<Outcome> {
        let [texts] = take_function_args("to_timestamp", operands)?;
        let operands = texts.into_array(len)?;
        let times = self.times.parse(cast(&operands, &DataType::Utf8View)?.as_string_view())?;
        let failed = Rows::all(len).not_null(&operands).without(&Rows::all(len).not_null(&times));
        Ok((times.into(), Failures::of_call(failed, Arc::clone(&self.call), operands)))
    }
}
