//! Keeps DataFusion 55 from dropping a cast that gives a local time its zone.
//!
//! It compares the time without the cast, as if that were in UTC: in its simplifier, and again in a
//! Parquet scan. DataFusion 56 keeps the cast (<https://github.com/apache/datafusion/issues/25095>).
//!
//! A call around the cast hides it from both. Where the other operand is a constant, that is moved into
//! the zone instead, so that a scan can still prune by the column:
//!
//! ```text
//! CAST(local AS TIMESTAMPTZ) < '03:00Z'    ->   local < '12:00'                          in Tokyo
//! CAST(local AS TIMESTAMPTZ) < other       ->   opaque(CAST(local AS TIMESTAMPTZ)) < other
//! ```

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit, TimestampSecondType};
use arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion_expr::{Expr, ExprSchemable, LogicalPlan, lit};

use crate::functions::Marker;
use crate::rewrite::logical::{contains, is_constant};
use crate::rewrite::plan::{any_expression, input_schema, map_keeping_names};

/// Runs `simplify` on one operator, without letting it drop such a cast.
pub(crate) fn keeping_zones(
    plan: LogicalPlan,
    simplify: impl FnOnce(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
) -> Result<Transformed<LogicalPlan>> {
    if !any_expression(&plan, |expr| contains(expr, may_give_a_zone)) {
        return simplify(plan);
    }
    // A table must not be handed our call. Its filters were simplified before they got there.
    if matches!(plan, LogicalPlan::TableScan(_)) {
        return Ok(Transformed::no(plan));
    }
    let schema = input_schema(&plan);
    let simplified = simplify(map_keeping_names(plan, |expr| hidden(expr, &schema))?)?;
    simplified.map_data(|plan| map_keeping_names(plan, |expr| with_local_constants(expr, &schema)))
}

/// A first look that needs no schema.
fn may_give_a_zone(node: &Expr) -> bool {
    match node {
        Expr::Cast(cast) => zone_of(cast.field.data_type()).is_some(),
        Expr::TryCast(cast) => zone_of(cast.field.data_type()).is_some(),
        // The simplifier makes casts of these.
        Expr::ScalarFunction(call) => matches!(
            call.name(),
            "arrow_cast" | "arrow_try_cast" | "cast_to_type" | "try_cast_to_type"
        ),
        _ => false,
    }
}

fn gives_a_zone(node: &Expr, schema: &DFSchema) -> bool {
    let operand = match node {
        _ if !may_give_a_zone(node) => return false,
        Expr::Cast(cast) => &cast.expr,
        Expr::TryCast(cast) => &cast.expr,
        Expr::ScalarFunction(call) if let [operand, ..] = &call.args[..] => operand,
        _ => return false,
    };
    let is_local = |t: DataType| matches!(without_dictionary(&t), DataType::Timestamp(_, None));
    !is_constant(operand)
        && operand.get_type(schema).is_ok_and(is_local)
        && node.get_type(schema).is_ok_and(|t| zone_of(&t).is_some())
}

/// `None` for UTC too, in which a local time needs no shift.
fn zone_of(data_type: &DataType) -> Option<&str> {
    let DataType::Timestamp(_, zone) = without_dictionary(data_type) else { return None };
    zone.as_deref().filter(|zone| !matches!(*zone, "+00:00" | "UTC"))
}

fn without_dictionary(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

pub(crate) fn hidden(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let hidden = expr.transform_down_up(
        // So that no cast is hidden twice.
        |node| {
            Ok(uncovered(&node, schema).cloned().map_or(Transformed::no(node), Transformed::yes))
        },
        |node| match gives_a_zone(&node, schema) {
            true => Ok(Transformed::yes(Marker::Opaque.call(node))),
            false => Ok(Transformed::no(node)),
        },
    );
    // DataFusion decorrelates a key only if it is a column or its cast, and a key has no constant.
    let bare_in_keys = hidden?.data.transform_up(|node| match node {
        Expr::BinaryExpr(_) if node.contains_outer() && node.any_column_refs() => node
            .map_children(|operand| {
                Ok(Transformed::yes(uncovered(&operand, schema).cloned().unwrap_or(operand)))
            }),
        other => Ok(Transformed::no(other)),
    });
    bare_in_keys.data()
}

/// The cast that `node` hides.
fn uncovered<'e>(node: &'e Expr, schema: &DFSchema) -> Option<&'e Expr> {
    let Expr::ScalarFunction(call) = node else { return None };
    let [cast] = &call.args[..] else { return None };
    (Marker::of(&call.func) == Some(Marker::Opaque) && gives_a_zone(cast, schema)).then_some(cast)
}

/// The cast keeps the order of the times that it accepts, so comparing local times means the same.
pub(crate) fn with_local_constants(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let in_local_time = |operand: &Expr| match (uncovered(operand, schema), operand) {
        (Some(Expr::Cast(cast)), _) => match cast.field.data_type() {
            DataType::Timestamp(unit, _) => {
                cast.expr.clone().cast_to(&DataType::Timestamp(*unit, None), schema).ok()
            }
            _ => None,
        },
        (_, Expr::Literal(instant, _)) => local_time(instant).map(lit),
        _ => None,
    };
    let moved = expr.transform_up(|node| {
        let operands: Vec<&Expr> = match &node {
            Expr::BinaryExpr(e) if e.op.negate().is_some() => vec![&e.left, &e.right],
            Expr::InList(e) => [e.expr.as_ref()].into_iter().chain(&e.list).collect(),
            _ => return Ok(Transformed::no(node)),
        };
        let casts = operands.iter().filter(|operand| uncovered(operand, schema).is_some()).count();
        let local = operands.into_iter().map(in_local_time).collect::<Option<Vec<_>>>();
        let Some(mut local) = local.filter(|_| casts == 1).map(Vec::into_iter) else {
            return Ok(Transformed::no(node));
        };
        node.map_children(|operand| Ok(Transformed::yes(local.next().unwrap_or(operand))))
    });
    moved.data()
}

/// What a clock in the zone of `instant` shows.
fn local_time(instant: &ScalarValue) -> Option<ScalarValue> {
    let DataType::Timestamp(unit, Some(zone)) = instant.data_type() else { return None };
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let count = i64::try_from(instant.cast_to(&DataType::Int64).ok()?).ok()?;
    let zone = zone.parse::<Tz>().ok()?;
    let time =
        as_datetime_with_timezone::<TimestampSecondType>(count.div_euclid(per_second), zone)?;
    let offset = i64::from(time.fixed_offset().offset().local_minus_utc());
    let local = ScalarValue::from(count.checked_add(offset * per_second)?);
    local.cast_to(&DataType::Timestamp(unit, None)).ok()
}
