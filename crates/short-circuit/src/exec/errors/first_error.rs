//! The aggregate of error columns: some error that a row of the group has, or NULL.
//!
//! It keeps nothing for a group without errors, and skips a clean batch at a glance.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{HashMap, Result, ScalarValue};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};

use crate::eval::column;
use crate::rows::Rows;

/// Serialised plans name it, so its name and meaning never change.
pub(crate) fn first_error() -> Arc<AggregateUDF> {
    static FUNCTION: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
        Arc::new(FirstError(Signature::variadic_any(Volatility::Immutable)).into())
    });
    Arc::clone(&FUNCTION)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FirstError(Signature);

impl AggregateUDFImpl for FirstError {
    fn name(&self) -> &str {
        "short_circuit_first_error"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, errors: &[DataType]) -> Result<DataType> {
        Ok(errors.first().cloned().unwrap_or_else(column::data_type))
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(FailedGroups::new(args.return_type())))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        args: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(FailedGroups::new(args.return_type())))
    }
}

#[derive(Debug)]
struct FailedGroups {
    data_type: DataType,
    texts: HashMap<usize, String>,
    bytes: usize,
    groups: usize,
}

impl FailedGroups {
    fn new(data_type: &DataType) -> Self {
        Self { data_type: data_type.clone(), texts: HashMap::new(), bytes: 0, groups: 0 }
    }

    fn add(
        &mut self,
        columns: &[ArrayRef],
        filter: Option<&BooleanArray>,
        group_of: impl Fn(usize) -> usize,
    ) {
        for errors in columns {
            let failed = column::failed_rows(errors);
            let passes = |&row: &usize| filter.is_none_or(|f| f.is_valid(row) && f.value(row));
            for row in failed.iter().flat_map(Rows::iter).filter(passes) {
                self.texts.entry(group_of(row)).or_insert_with(|| {
                    let text = column::text_at(errors, row).unwrap_or_default();
                    self.bytes += text.len();
                    text.to_owned()
                });
            }
        }
    }

    /// The errors of the first `len` groups, which are then forgotten.
    fn emit(&mut self, len: usize) -> Result<ArrayRef> {
        let mut errors = column::Builder::new(len);
        for (group, text) in std::mem::take(&mut self.texts) {
            match group.checked_sub(len) {
                Some(later) => drop(self.texts.insert(later, text)),
                None => {
                    self.bytes -= text.len();
                    errors.set(group, &text);
                }
            }
        }
        self.groups = self.groups.saturating_sub(len);
        Ok(cast(&errors.finish(), &self.data_type)?)
    }
}

impl GroupsAccumulator for FailedGroups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        self.groups = total_groups;
        self.add(values, filter, |row| groups[row]);
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        total_groups: usize,
    ) -> Result<()> {
        GroupsAccumulator::update_batch(self, states, groups, None, total_groups)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut each_row = Self::new(&self.data_type);
        each_row.add(values, filter, |row| row);
        Ok(vec![each_row.emit(values.first().map_or(0, |column| column.len()))?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.emit(if let EmitTo::First(len) = emit_to { len } else { self.groups })
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, emit_to)?])
    }

    fn size(&self) -> usize {
        self.bytes + self.texts.capacity() * size_of::<(usize, String)>()
    }
}

impl Accumulator for FailedGroups {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if self.texts.is_empty() {
            self.add(values, None, |_| 0);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        Accumulator::update_batch(self, states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::Utf8(self.texts.get(&0).cloned()).cast_to(&self.data_type)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![Accumulator::evaluate(self)?])
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}
