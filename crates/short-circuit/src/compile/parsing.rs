//! Recognises the calls that parse raw text, and builds what does their work once.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use regex_syntax::hir::Look;

use super::Compiler;
use super::spellings::{built_in_call, text};
use crate::classify::{is_json_getter, is_slow};
use crate::eval::{ParseTimes, Replace, RoutineExpr};
use crate::parse::Cut;
use crate::parse::replace::{Replacement, Replacements};
use crate::parse::times::Times;
use crate::pattern::Pattern;

/// A call as a piece of the string `subject`.
pub(super) struct Field<'a> {
    pub subject: &'a PhysicalExprRef,
    pub cut: Cut,
    /// What makes the call's value of the piece, which is its only column. `None` for a cast.
    pub finish: Option<PhysicalExprRef>,
}

impl Compiler<'_> {
    pub(super) fn field(self, expr: &PhysicalExprRef) -> Option<Field<'_>> {
        let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let field = match built_in_call(expr) {
            Some(("array_element", [list, number])) => group_of_a_match(list, number),
            Some(("regexp_replace", _)) => group_as_replacement(expr),
            None if is_json_getter(call.fun(), self.options) => json_value(expr, call.args()),
            _ => None,
        };
        field.filter(|field| self.is_plain_string(field.subject) && !self.is_paid_call(expr))
    }

    pub(crate) fn is_field(self, expr: &PhysicalExprRef) -> bool {
        self.field(expr).is_some()
    }

    fn is_plain_string(self, expr: &PhysicalExprRef) -> bool {
        expr.data_type(self.schema).is_ok_and(|data_type| data_type.is_string())
    }

    /// Whether the root of `expr` is a call that takes so long on a string that it pays to look that up first.
    pub(crate) fn is_slow_call(self, expr: &PhysicalExprRef) -> bool {
        expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| {
            is_slow(call.fun(), self.options)
                && call.args().iter().any(|a| !a.is::<Literal>() && self.is_plain_string(a))
        })
    }

    /// `expr` with a routine of ours for each call that has one.
    pub(super) fn with_stand_ins(self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let replaced = expr.transform_down(|node| {
            let stand_in =
                match built_in_call(&node).filter(|(name, _)| self.options.hint(name).is_none()) {
                    Some(("regexp_replace", _)) => self.replacing(&node)?,
                    Some((
                        "to_date"
                        | "to_timestamp"
                        | "to_timestamp_seconds"
                        | "to_timestamp_millis"
                        | "to_timestamp_micros"
                        | "to_timestamp_nanos",
                        arguments,
                    )) => self.parsing_times(&node, arguments)?,
                    _ => None,
                };
            Ok(stand_in.map_or(Transformed::no(node), Transformed::yes))
        });
        replaced.data()
    }

    fn replacing(self, call: &PhysicalExprRef) -> Result<Option<PhysicalExprRef>> {
        let (mut subject, mut steps) = (call, Vec::new());
        while let Some((inner, step)) =
            replacement(subject).filter(|(inner, _)| self.is_plain_string(inner))
        {
            subject = uncast(inner, self.schema);
            steps.insert(0, step);
        }
        if steps.is_empty() || subject.is::<Literal>() {
            return Ok(None);
        }
        let replacements = Replacements::new(steps, self.options.clock().clone());
        let routine = Replace { replacements, data_type: call.data_type(self.schema)? };
        let properties = self.classifier().physical_node(call, self.schema);
        RoutineExpr::in_place_of(call, self.schema, properties, routine, vec![Arc::clone(subject)])
            .map(Some)
    }

    fn parsing_times(
        self,
        call: &PhysicalExprRef,
        arguments: &[PhysicalExprRef],
    ) -> Result<Option<PhysicalExprRef>> {
        let Some((subject, formats)) =
            arguments.split_first().filter(|(s, _)| self.is_plain_string(s) && !s.is::<Literal>())
        else {
            return Ok(None);
        };
        let (texts, data_type) =
            (formats.iter().map(text).collect::<Option<Vec<_>>>(), call.data_type(self.schema)?);
        let Some(times) = texts.and_then(|texts| Times::new(&texts, &data_type)) else {
            return Ok(None);
        };
        let routine = ParseTimes { times, call: over_one_column(call, formats)? };
        let properties = self.classifier().physical_node(call, self.schema);
        RoutineExpr::in_place_of(call, self.schema, properties, routine, vec![Arc::clone(subject)])
            .map(Some)
    }
}

/// `call` with the first column of a batch and then `rest` for its arguments.
fn over_one_column(call: &PhysicalExprRef, rest: &[PhysicalExprRef]) -> Result<PhysicalExprRef> {
    Arc::clone(call).with_new_children([&[Arc::new(Column::new("operand", 0)) as _], rest].concat())
}

/// `string` without its casts from other strings.
pub(super) fn uncast<'a>(mut string: &'a PhysicalExprRef, schema: &Schema) -> &'a PhysicalExprRef {
    while let Some(cast) = string.downcast_ref::<CastExpr>()
        && [cast.expr().data_type(schema).unwrap_or(DataType::Null), cast.cast_type().clone()]
            .iter()
            .all(DataType::is_string)
    {
        string = cast.expr();
    }
    string
}

fn replacement(call: &PhysicalExprRef) -> Option<(&PhysicalExprRef, Replacement)> {
    let ("regexp_replace", [subject, regex, replacement, flags @ ..]) = built_in_call(call)? else {
        return None;
    };
    Some((subject, Replacement::new(text(regex)?, text(replacement)?, flags_of(flags)?)?))
}

/// `None` if there are flags that are no constant.
fn flags_of(last_arguments: &[PhysicalExprRef]) -> Option<Option<&str>> {
    last_arguments.first().map_or(Some(None), |flags| text(flags).map(Some))
}

/// `regexp_replace(s, '^...$', '\2')`.
fn group_as_replacement(call: &PhysicalExprRef) -> Option<Field<'_>> {
    let (subject, replacement) = replacement(call)?;
    let (number, regex) = (replacement.only_group()?, replacement.parsed.properties());
    let is_whole = regex.look_set_prefix().contains(Look::Start)
        && regex.look_set_suffix().contains(Look::End);
    is_whole.then(|| Field {
        subject,
        cut: Cut::Group { regex: replacement.regex.clone(), number, or_whole: true },
        finish: None,
    })
}

/// `regexp_match(s, '...')[2]`. The list leaves out a group that takes no part, so there must be none such.
fn group_of_a_match<'a>(list: &'a PhysicalExprRef, number: &PhysicalExprRef) -> Option<Field<'a>> {
    let ("regexp_match", [subject, regex, flags @ ..]) = built_in_call(list)? else { return None };
    let regex = match flags_of(flags)? {
        Some(flags) => format!("(?{flags}){}", text(regex)?),
        None => text(regex)?.to_owned(),
    };
    Pattern::regex(&regex, None).filter(|pattern| !pattern.may_be_refused())?;
    let parsed = regex_syntax::parse(&regex).ok()?;
    let groups = parsed
        .properties()
        .static_explicit_captures_len()
        .filter(|&n| n == parsed.properties().explicit_captures_len())?;
    let number =
        u64::try_from(number.downcast_ref::<Literal>()?.value().cast_to(&DataType::UInt64).ok()?)
            .ok()? as usize;
    (1..=groups).contains(&number).then_some(Field {
        subject,
        cut: Cut::Group { regex, number, or_whole: false },
        finish: None,
    })
}

/// The function is left with the steps from the first that could lead into an array.
fn json_value<'a>(call: &PhysicalExprRef, arguments: &'a [PhysicalExprRef]) -> Option<Field<'a>> {
    let (subject, path) =
        arguments.split_first().filter(|(_, path)| path.iter().all(|step| step.is::<Literal>()))?;
    let keys = Vec::from_iter(path.iter().map_while(|step| {
        text(step).filter(|key| key.parse::<isize>().is_err()).map(str::to_owned)
    }));
    let finish = over_one_column(call, &path[keys.len()..]).ok()?;
    (!keys.is_empty()).then(|| Field { subject, cut: Cut::Json(keys), finish: Some(finish) })
}
