//! The times that every time zone can show.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::temporal_conversions::{SECONDS_IN_DAY, timestamp_s_to_datetime};
use datafusion::common::{Result, exec_err};

/// Fails if one of `times` is outside the calendar, which spans some 262,000 years each way, or within
/// a day of its ends.
pub(super) fn check_times(times: &ArrayRef) -> Result<()> {
    let per_second = match times.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => 1,
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => 1_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000_000,
        _ => return Ok(()),
    };
    let counts = cast(times, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    for (count, margin) in [(min(counts), -SECONDS_IN_DAY), (max(counts), SECONDS_IN_DAY)] {
        if let Some(count) = count
            && timestamp_s_to_datetime((count / per_second).saturating_add(margin)).is_none()
        {
            return exec_err!("{count} as {} is past the end of the calendar", times.data_type());
        }
    }
    Ok(())
}
