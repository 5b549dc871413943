//! The properties of operators and casts, by type and literal.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion_expr::Operator;

use super::operand::Operand;
use super::panics;
use crate::learn::Properties;
use crate::pattern::Pattern;

/// A regex fails unless it is a constant that is valid, and small enough for the engine.
pub(super) fn regex(regex: &impl Operand, flags: Option<&str>) -> Properties {
    let pattern = regex.text(|regex| Pattern::regex(regex, flags));
    Properties::EXPENSIVE
        .quadratic_if(regex.literal().is_none())
        .failing_if(pattern.is_none_or(|pattern| pattern.may_be_refused()))
}

/// A LIKE becomes a regex, which the engine may refuse too. A column may hold any pattern.
pub(super) fn like(pattern: &impl Operand) -> Properties {
    // The engine refuses nothing under some ten thousand characters, so a short one is not compiled to see.
    const SURE_TO_FIT: usize = 1000;
    let is_refused =
        |text: &str| Some(text.len() > SURE_TO_FIT && Pattern::like(text, true).may_be_refused());
    let can_fail = pattern.text(is_refused).unwrap_or_else(|| pattern.literal().is_none());
    Properties::EXPENSIVE.quadratic_if(pattern.literal().is_none()).failing_if(can_fail)
}

/// Numbers wrap around, and the least interval or duration overflows.
pub(super) fn negative(operand: &dyn Operand) -> Properties {
    Properties::CHEAP
        .failing_if(!operand.data_type().is_some_and(|t| t.is_numeric() || t.is_null()))
}

pub(super) fn binary(left: &dyn Operand, op: Operator, right: &impl Operand) -> Properties {
    use Operator::*;
    match op {
        And | Or | BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseShiftLeft | BitwiseShiftRight => {
            Properties::CHEAP
        }
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
            comparison(left, right)
        }
        Plus | Minus | Multiply | Divide | Modulo => {
            let can_fail = !is_total_arithmetic(left, op, right);
            let can_panic = can_fail && op == Minus && panics::in_subtraction(left, right);
            Properties::CHEAP.failing_if(can_fail).panicking_if(can_panic)
        }
        StringConcat => Properties::EXPENSIVE,
        LikeMatch | ILikeMatch | NotLikeMatch | NotILikeMatch => like(right),
        RegexMatch | RegexNotMatch => regex(right, None),
        RegexIMatch | RegexNotIMatch => regex(right, Some("i")),
        _ => Properties::EXPENSIVE.failing_if(true),
    }
}

/// PREPARE optimizes before types are coerced, so a comparison may hide a parsing cast.
pub(super) fn comparison(left: &dyn Operand, right: &dyn Operand) -> Properties {
    if left.is_coerced() {
        return Properties::CHEAP;
    }
    let hides_cast = match (left.data_type(), right.data_type()) {
        (Some(left), Some(right)) => {
            let (left, right) = (value_type(&left), value_type(&right));
            !left.is_null() && !right.is_null() && left.is_string() != right.is_string()
        }
        _ => true,
    };
    Properties::CHEAP.failing_if(hides_cast)
}

pub(super) fn cast(operand: &dyn Operand, to: &DataType) -> Properties {
    if let Some(literal) = operand.literal() {
        return Properties::CHEAP
            .failing_if(!is_total_cast(&literal.data_type(), to) && literal.cast_to(to).is_err());
    }
    let Some(from) = operand.data_type() else {
        return Properties::EXPENSIVE.failing_if(true);
    };
    let parses_or_prints = value_type(&from).is_string() != value_type(to).is_string();
    Properties { expensive: parses_or_prints, ..Properties::CHEAP }
        .failing_if(!is_total_cast(&from, to))
        .panicking_if(panics::in_cast(value_type(&from), value_type(to)))
}

/// Arrow's conversions of a time that is out of range fail even when they are asked for NULL.
pub(super) fn try_cast(operand: &dyn Operand, to: &DataType) -> Properties {
    let properties = cast(operand, to);
    let is_temporal = || operand.data_type().is_some_and(|from| value_type(&from).is_temporal());
    properties.failing_if(to.is_nested() || (properties.can_fail && is_temporal()))
}

/// The type of a dictionary's values, or the type itself.
fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

fn is_total_arithmetic(left: &dyn Operand, op: Operator, right: &dyn Operand) -> bool {
    let divides = matches!(op, Operator::Divide | Operator::Modulo);
    match (left.data_type(), right.data_type()) {
        (Some(l), Some(r)) if l.is_floating() && r.is_floating() => true,
        // DataFusion wraps on overflow, except in MIN / -1.
        (Some(l), Some(r)) if l.is_integer() && r.is_integer() => {
            !divides || right.integer().is_some_and(|divisor| !matches!(divisor, 0 | -1))
        }
        (Some(DataType::Date32), Some(DataType::Date32)) => op == Operator::Minus,
        (Some(DataType::Decimal128(lp, ls)), Some(DataType::Decimal128(rp, rs))) => {
            let (lp, ls, rp, rs) = (i16::from(lp), i16::from(ls), i16::from(rp), i16::from(rs));
            let is_nonzero =
                |divisor| matches!(divisor, ScalarValue::Decimal128(value, ..) if value != Some(0));
            let digits = match op {
                _ if divides && !right.literal().is_some_and(is_nonzero) => return false,
                Operator::Multiply => lp + rp,
                // Arrow first scales the dividend, to give the quotient four more places.
                Operator::Divide if ls >= 0 && rs >= 0 => lp + rs + 4,
                Operator::Divide => return false,
                _ => (lp - ls).max(rp - rs) + ls.max(rs) + 1,
            };
            digits <= DECIMAL128_MAX_PRECISION.into()
        }
        _ => false,
    }
}

/// Whether every value of `from` has a value in `to`.
pub(crate) fn is_total_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Dictionary(_, values), _) => is_total_cast(values, to),
        (List(from), List(to) | LargeList(to)) | (LargeList(from), LargeList(to)) => {
            (to.is_nullable() || !from.is_nullable())
                && is_total_cast(from.data_type(), to.data_type())
        }
        // Narrow keys can run out.
        (_, Dictionary(keys, values)) => {
            keys.primitive_width() >= Some(4) && is_total_cast(from, values)
        }
        _ if to.is_string() => from.is_string() || from.is_numeric() || *from == Boolean,
        (_, Binary | LargeBinary | BinaryView) => from.is_string() || from.is_binary(),
        (_, Float32 | Float64) => from.is_numeric() || *from == Boolean,
        (Boolean, _) => to.is_integer(),
        (_, Boolean) => from.is_integer() || from.is_floating(),
        _ if from.is_integer() && to.is_integer() => {
            let is_wider = to.primitive_width() > from.primitive_width();
            is_wider && (from.is_unsigned_integer() || to.is_signed_integer())
        }
        (_, Decimal128(precision, scale) | Decimal256(precision, scale)) => digits(from)
            .is_some_and(|(whole, fraction)| {
                whole <= i16::from(*precision) - i16::from(*scale) && fraction <= i16::from(*scale)
            }),
        (Decimal128(precision, scale), Int32 | Int64) if *scale >= 0 => {
            i16::from(*precision) - i16::from(*scale) <= if *to == Int32 { 9 } else { 18 }
        }
        (Timestamp(..) | Date32 | Date64 | Duration(_), Int64) => true,
        // Coarser timestamps reach years that have no date.
        (Date32, Date64) | (Timestamp(TimeUnit::Nanosecond, _), Date32) => true,
        (Timestamp(from_unit, from_zone), Timestamp(to_unit, to_zone)) => {
            // Giving a zone to a local time can hit a gap.
            to_unit <= from_unit && (from_zone.is_some() || to_zone.is_none())
        }
        _ => false,
    }
}

/// The most decimal digits that an exact number has before and after its point.
fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal128(precision, scale) => {
            (i16::from(*precision) - i16::from(*scale), (*scale).into())
        }
        _ => return None,
    })
}
