//! `to_timestamp` and `to_date` on text, with NULL for what they would refuse.
//!
//! DataFusion reads the format again for each row, and writes a message for each bad one. This reads it once. A text
//! that has each part at its usual width is read directly, and any other by `chrono`, as in DataFusion.

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, TimeZone, Utc};
use datafusion::common::Result;

const MONTHS: [[u8; 3]; 12] = [
    *b"Jan", *b"Feb", *b"Mar", *b"Apr", *b"May", *b"Jun", *b"Jul", *b"Aug", *b"Sep", *b"Oct",
    *b"Nov", *b"Dec",
];
const WEEKDAYS: [[u8; 3]; 7] = [*b"Mon", *b"Tue", *b"Wed", *b"Thu", *b"Fri", *b"Sat", *b"Sun"];
const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

#[derive(Debug)]
pub(crate) struct Times {
    /// The first that fits counts. Without any, the text is RFC 3339 or near it.
    formats: Vec<Format>,
    /// Of a text that names none. `None` stands for UTC.
    zone: Option<Tz>,
    data_type: DataType,
}

#[derive(Debug)]
struct Format {
    items: Vec<Item<'static>>,
    layout: Option<Layout>,
}

/// A format whose parts all have one width.
#[derive(Debug)]
struct Layout {
    /// The text between the parts, and 0 in their places.
    template: Vec<u8>,
    /// Where year, month, day, hour, minute, second and weekday begin.
    starts: [Option<usize>; 7],
    names_the_month: bool,
}

impl Times {
    /// For a call that returns `data_type`. `None` if it does more than this can.
    pub(crate) fn new(formats: &[&str], data_type: &DataType) -> Option<Self> {
        let zone = match data_type {
            DataType::Timestamp(_, Some(zone)) => Some(zone.parse().ok()?),
            DataType::Timestamp(_, None) | DataType::Date32 => None,
            _ => return None,
        };
        let format = |text: &&str| {
            let items =
                StrftimeItems::new(text).parse_to_owned().ok().filter(|_| !text.contains("%Z"))?;
            Some(Format { layout: Layout::of(&items), items })
        };
        Some(Self {
            formats: formats.iter().map(format).collect::<Option<_>>()?,
            zone,
            data_type: data_type.clone(),
        })
    }

    pub(crate) fn parse(&self, texts: &StringViewArray) -> Result<ArrayRef> {
        let DataType::Timestamp(unit, _) = self.data_type else {
            let days = Int32Array::from_iter(texts.iter().map(|text| self.day(text?)));
            return Ok(cast(&days, &self.data_type)?);
        };
        let nanos = Int64Array::from_iter(texts.iter().map(|text| self.nanos(text?)));
        let units = match unit {
            TimeUnit::Second => nanos.unary(|n| n / 1_000_000_000),
            TimeUnit::Millisecond => nanos.unary(|n| n / 1_000_000),
            TimeUnit::Microsecond => nanos.unary(|n| n / 1000),
            TimeUnit::Nanosecond => nanos,
        };
        Ok(cast(&units, &self.data_type)?)
    }

    fn day(&self, text: &str) -> Option<i32> {
        if self.formats.is_empty() {
            return Date32Type::parse(text);
        }
        // A leap second counts as the next one.
        let seconds = self
            .formats
            .iter()
            .find_map(|format| self.instant(text, format))?
            .timestamp_millis()
            .div_euclid(1000);
        seconds.div_euclid(SECONDS_PER_DAY).try_into().ok()
    }

    #[inline]
    fn nanos(&self, text: &str) -> Option<i64> {
        match (&self.formats[..], &self.zone) {
            ([], None) => string_to_datetime(&Utc, text).ok()?.timestamp_nanos_opt(),
            ([], Some(zone)) => string_to_datetime(zone, text).ok()?.timestamp_nanos_opt(),
            (formats, _) => {
                formats.iter().find_map(|format| self.instant(text, format)?.timestamp_nanos_opt())
            }
        }
    }

    #[inline]
    fn instant(&self, text: &str, format: &Format) -> Option<DateTime<Utc>> {
        let local = match format.layout.as_ref().and_then(|layout| layout.read(text.as_bytes())) {
            Some(local) => local,
            None => {
                let mut parsed = Parsed::new();
                parse(&mut parsed, text, format.items.iter()).ok()?;
                if let Ok(instant) = parsed.to_datetime() {
                    return Some(instant.to_utc());
                }
                parsed
                    .to_naive_datetime_with_offset(0)
                    .or_else(|_| parsed.to_naive_date().map(Into::into))
                    .ok()?
            }
        };
        match &self.zone {
            Some(zone) => Some(zone.from_local_datetime(&local).single()?.to_utc()),
            None => Some(local.and_utc()),
        }
    }
}

impl Layout {
    fn of(items: &[Item]) -> Option<Self> {
        let mut layout = Self { template: Vec::new(), starts: [None; 7], names_the_month: false };
        for item in items {
            let (part, width) = match item {
                Item::OwnedLiteral(text) | Item::OwnedSpace(text) if !text.contains('\0') => {
                    layout.template.extend(text.bytes());
                    continue;
                }
                Item::Numeric(Numeric::Year, _) => (0, 4),
                Item::Numeric(Numeric::Month, _) => (1, 2),
                Item::Fixed(Fixed::ShortMonthName) => (1, 3),
                Item::Numeric(Numeric::Day, _) => (2, 2),
                Item::Numeric(Numeric::Hour, _) => (3, 2),
                Item::Numeric(Numeric::Minute, _) => (4, 2),
                Item::Numeric(Numeric::Second, _) => (5, 2),
                Item::Fixed(Fixed::ShortWeekdayName) => (6, 3),
                _ => return None,
            };
            layout.starts[part].replace(layout.template.len()).is_none().then_some(())?;
            layout.names_the_month |= (part, width) == (1, 3);
            layout.template.resize(layout.template.len() + width, 0);
        }
        // An hour without its minute is dropped.
        (layout.starts[3].is_some() == layout.starts[4].is_some()
            && (layout.starts[5].is_none() || layout.starts[3].is_some()))
        .then_some(layout)
    }

    /// `None` says only that `text` is not in its usual form.
    #[inline]
    fn read(&self, text: &[u8]) -> Option<NaiveDateTime> {
        let fits = |all, (&byte, &wanted): (&u8, &u8)| all & ((wanted == 0) | (byte == wanted));
        (text.len() == self.template.len() && text.iter().zip(&self.template).fold(true, fits))
            .then_some(())?;
        let digits = |start: usize, width: usize| {
            text[start..start + width].iter().try_fold(0, |n, &byte| {
                byte.is_ascii_digit().then(|| 10 * n + u32::from(byte - b'0'))
            })
        };
        let name = |start: usize, names: &[[u8; 3]]| {
            let own = text[start..].first_chunk()?;
            names.iter().position(|name| name == own).map(|n| n as u32)
        };
        let [year, month, day, hour, minute, second, weekday] = self.starts;
        let month =
            if self.names_the_month { name(month?, &MONTHS)? + 1 } else { digits(month?, 2)? };
        let date = NaiveDate::from_ymd_opt(digits(year?, 4)? as i32, month, digits(day?, 2)?)?;
        weekday
            .is_none_or(|start| {
                name(start, &WEEKDAYS) == Some(date.weekday().num_days_from_monday())
            })
            .then_some(())?;
        let or_zero = |start: Option<usize>| start.map_or(Some(0), |start| digits(start, 2));
        date.and_hms_opt(or_zero(hour)?, or_zero(minute)?, or_zero(second)?)
    }
}
