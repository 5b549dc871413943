//! The built-ins that panic on some values. The `panics` test looks for more.
//!
//! Most do so on a time near the end of the calendar or of its integer, some of them only where
//! overflow is checked.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use super::operand::Operand;

pub(super) fn in_call(name: &str, arguments: &[impl Operand]) -> bool {
    let has = |is_wanted: fn(&DataType) -> bool| {
        arguments.iter().any(|argument| argument.data_type().is_some_and(|t| is_wanted(&t)))
    };
    match (name, arguments) {
        ("array_length", [_, dimension]) => dimension.integer() != Some(1),
        ("array_position", [_, _, start]) => start.integer().is_none_or(|start| start < 0),
        ("date_trunc", _) => has(|t| matches!(t, DataType::Timestamp(..))),
        ("to_date" | "to_local_time", _) => has(|t| is_zoned(t) && spans_the_calendar(t)),
        ("timezone", _) => has(spans_the_calendar),
        _ => false,
    }
}

pub(super) fn in_cast(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Date64, DataType::Timestamp(..)) => true,
        (_, DataType::Timestamp(..)) => spans_the_calendar(from) && !is_zoned(from) && is_zoned(to),
        (_, DataType::List(item) | DataType::LargeList(item)) => in_cast(from, item.data_type()),
        // There it only changes the unit.
        (_, DataType::Date64) if cfg!(feature = "datafusion-55") => false,
        _ => spans_the_calendar(from) && is_zoned(from) && !to.is_numeric(),
    }
}

/// Arrow subtracts an interval from a date by negating it.
pub(super) fn in_subtraction(left: &dyn Operand, right: &dyn Operand) -> bool {
    let can_be_negated = |interval| match interval {
        ScalarValue::IntervalMonthDayNano(Some(i)) => i.months.min(i.days) > i32::MIN,
        other => other.arithmetic_negate().is_ok(),
    };
    matches!(right.data_type(), Some(DataType::Interval(_)))
        && matches!(left.data_type(), Some(DataType::Date32 | DataType::Date64))
        && !right.literal().is_some_and(can_be_negated)
}

fn is_zoned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// Nanoseconds reach only some centuries.
fn spans_the_calendar(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(unit, _) if *unit != TimeUnit::Nanosecond)
}
