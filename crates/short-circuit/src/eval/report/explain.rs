//! How a program shows in EXPLAIN and EXPLAIN ANALYZE.
//!
//! Arguments are listed in the order in which they run, and a long list is cut short.

use std::fmt::{self, Display, Formatter};

use datafusion_physical_expr::PhysicalExprRef;
use recursive::recursive;

use crate::eval::{
    Argument, Catch, EvalMethod, Formula, Junction, Output, PaidCall, Program, Source, Value,
};
use crate::learn::Barrier;
use crate::tree::{Kind, Tree};

/// The arguments of a junction, branches of a CASE or shared values that are listed.
const MAX_LISTED: usize = 20;

/// The parts of one argument that are listed, such as its patterns.
const MAX_PARTS: usize = 8;

/// The arguments that fit into a box of the tree format.
const MAX_IN_A_BOX: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    /// With each argument's place, barrier, figures and kernel.
    Full,
    /// As SQL, for the tree format.
    Sql,
}

struct Shown<'a, T>(&'a T, Style);

impl Program {
    /// Writes `output`, and then the values and passes that it introduces.
    pub(crate) fn fmt_output(
        &self,
        output: &Output,
        style: Style,
        f: &mut Formatter<'_>,
    ) -> fmt::Result {
        Shown(&output.value, style).fmt(f)?;
        let mut notes = self.shared_values(output, style);
        if notes.len() > MAX_LISTED {
            let rest = notes.drain(MAX_LISTED..).len();
            notes.push(format!("... {rest} more"));
        }
        if style == Style::Full {
            notes.extend(output.introduces.1.clone().filter_map(|number| self.pass(number)));
        }
        if notes.is_empty() { Ok(()) } else { write!(f, " WITH [{}]", notes.join("; ")) }
    }

    /// A line of the tree format for each argument of `output`, if that is a junction.
    pub(crate) fn boxed_arguments(&self, output: &Output) -> Option<String> {
        let Value::Condition(condition) = &output.value else { return None };
        let EvalMethod::Nested { junction, is_negated: false } = &condition.method else {
            return None;
        };
        let arguments = junction.in_running_order();
        let mut lines = String::new();
        // The box sorts its lines by what precedes the `=`.
        for (place, (argument, _)) in (1..).zip(&arguments).take(MAX_IN_A_BOX) {
            let joint = if place > 1 { operator(junction.kind).trim_start() } else { "" };
            let (method, text) = (argument.method.kind(), Written::abridged(&argument.written));
            lines += &format!("{place}. {joint}{method}={text}\n");
        }
        if arguments.len() > MAX_IN_A_BOX {
            lines += &format!("and {} more\n", arguments.len() - MAX_IN_A_BOX);
        }
        Some(lines)
    }

    fn shared_values(&self, output: &Output, style: Style) -> Vec<String> {
        let common_exprs =
            self.common_exprs[output.introduces.0.clone()].iter().filter_map(|common_expr| {
                let (value, meter) = match &common_expr.source {
                    Source::Input(_) => return None,
                    Source::Paid(call) => {
                        return Some(format!(
                            "{} = {}",
                            common_expr.field.name(),
                            Shown(call, style)
                        ));
                    }
                    Source::Step(value) => (value, None),
                    Source::Shared { value, meter } => (value, Some(meter)),
                };
                let figures = meter
                    .filter(|meter| style == Style::Full && meter.rows() > 0)
                    .map(|meter| format!(" {{rows={}, time={:.2?}}}", meter.rows(), meter.time()));
                let (name, value) = (common_expr.field.name(), Shown(value, style));
                Some(format!("{name} = {value}{}", figures.unwrap_or_default()))
            });
        common_exprs.collect()
    }

    fn pass(&self, number: usize) -> Option<String> {
        let (subject, set) =
            (&self.common_exprs[self.passes[number].subject], &self.passes[number].patterns);
        (set.len() > 1 && set.passes.rows() + set.searches.rows() > 0).then(|| {
            format!(
                "pass {} = {} patterns on {} \
                 {{rows={}, time={:.2?}, searched={}, search_time={:.2?}, setup_time={:.2?}}}",
                number + 1,
                set.len(),
                subject.field.name(),
                set.passes.rows(),
                set.passes.time(),
                set.searches.rows(),
                set.searches.time(),
                set.setup.time(),
            )
        })
    }
}

impl Display for Shown<'_, Value> {
    #[recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(value, style) = *self;
        match value {
            Value::Formula(formula) => Shown(formula, style).fmt(f),
            Value::Condition(condition) => Shown(condition.as_ref(), style).fmt(f),
            Value::Case { branches, otherwise, .. } => {
                f.write_str("CASE")?;
                for (when, then) in branches.iter().take(MAX_LISTED) {
                    write!(f, " WHEN {} THEN {}", Shown(when, style), Shown(then, style))?;
                }
                fmt_rest(" ", branches.len(), MAX_LISTED, f)?;
                if let Some(otherwise) = otherwise {
                    write!(f, " ELSE {}", Shown(otherwise.as_ref(), style))?;
                }
                f.write_str(" END")
            }
            Value::Parsed(parsed) => parsed.written.fmt_sql(f),
            Value::Choice(choice) => {
                let (rules, text) = (choice.values.len() - 1, Written::abridged(&choice.written));
                write!(f, "CASE BY INDEX OF {rules} [{text}]")?;
                choice
                    .values
                    .last()
                    .iter()
                    .try_for_each(|last| write!(f, " ELSE {} END", Shown(*last, style)))
            }
            Value::Caught { value, catch, .. } => {
                let name = match catch {
                    Catch::Null => "try",
                    Catch::Attempt => "attempt",
                    Catch::Prefilter => "maybe",
                    Catch::Verdict => "verdict",
                    Catch::Value => "value",
                    Catch::Error => "error",
                };
                write!(f, "{name}({})", Shown(value.as_ref(), style))
            }
            Value::Coalesce { arguments, .. } => {
                for (i, argument) in arguments.iter().enumerate() {
                    let before = if i == 0 { "coalesce(" } else { ", " };
                    write!(f, "{before}{}", Shown(argument, style))?;
                }
                f.write_str(")")
            }
        }
    }
}

impl Display for Shown<'_, PaidCall> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(PaidCall { written, bill, calls, .. }, style) = *self;
        written.fmt_sql(f)?;
        if style == Style::Sql || bill.rows() == 0 {
            return Ok(());
        }
        write!(f, " {{rows={}, calls={}, time={:.2?}}}", bill.rows(), calls.rows(), calls.time())
    }
}

impl Display for Shown<'_, Formula> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(Formula { expr, has_program, .. }, style) = *self;
        // As SQL, a program within it would lose its figures.
        if style == Style::Full && *has_program { Display::fmt(expr, f) } else { expr.fmt_sql(f) }
    }
}

impl Display for Shown<'_, Argument> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(argument, style) = *self;
        match argument.method.innermost() {
            EvalMethod::Expression(formula) => Shown(formula, style).fmt(f),
            EvalMethod::Nested { junction, is_negated } => {
                let not = if *is_negated { "NOT " } else { "" };
                write!(f, "{not}{}", Shown(junction.as_ref(), style))
            }
            _ => Written::abridged(&argument.written).fmt(f),
        }
    }
}

impl Display for Shown<'_, Junction> {
    #[recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(junction, style) = *self;
        let arguments = junction.in_running_order();
        let has_run = arguments.iter().any(|(_, totals)| totals.evaluated.rows() > 0);
        let [open, separator, close] = match (style, junction.kind) {
            (Style::Sql, kind) => ["(", operator(kind), ")"],
            (Style::Full, Kind::Or) => ["ShortCircuitOr[", "; ", "]"],
            (Style::Full, _) => ["ShortCircuitAnd[", "; ", "]"],
        };
        for (place, &(argument, totals)) in (1..).zip(&arguments).take(MAX_LISTED) {
            write!(f, "{}{}", if place == 1 { open } else { separator }, Shown(argument, style))?;
            if style == Style::Sql {
                continue;
            }
            write!(f, " {{place={place}")?;
            match argument.properties.barrier {
                Barrier::Volatile => f.write_str(", barrier=volatile")?,
                Barrier::Pinned => f.write_str(", barrier=pinned")?,
                Barrier::None if argument.properties.can_panic => {
                    f.write_str(", barrier=pinned")?
                }
                Barrier::None if argument.properties.can_fail => {
                    f.write_str(", barrier=can_fail")?
                }
                Barrier::None => {}
            }
            if has_run {
                let (evaluated, time) = (totals.evaluated.rows(), totals.evaluated.time());
                let decided = totals.decided();
                write!(f, ", evaluated={evaluated}, decided={decided}, time={time:.2?}")?;
            }
            write!(f, ", kernel={}}}", argument.method.kind())?;
        }
        fmt_rest(separator, arguments.len(), MAX_LISTED, f)?;
        f.write_str(if arguments.is_empty() { "" } else { close })
    }
}

/// An argument as SQL, in its written order.
pub(crate) struct Written<'a> {
    tree: &'a Tree<PhysicalExprRef>,
    max_parts: usize,
}

impl<'a> Written<'a> {
    pub(crate) fn whole(tree: &'a Tree<PhysicalExprRef>) -> Self {
        Self { tree, max_parts: usize::MAX }
    }

    pub(crate) fn abridged(tree: &'a Tree<PhysicalExprRef>) -> Self {
        Self { tree, max_parts: MAX_PARTS }
    }
}

impl Display for Written<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fmt_tree(self.tree, false, &mut { self.max_parts }, f)
    }
}

/// Writes no more than `leaves_left` of the leaves.
#[recursive]
fn fmt_tree(
    tree: &Tree<PhysicalExprRef>,
    is_nested: bool,
    leaves_left: &mut usize,
    f: &mut Formatter<'_>,
) -> fmt::Result {
    match tree {
        Tree::Leaf(leaf) => {
            *leaves_left = leaves_left.saturating_sub(1);
            leaf.fmt_sql(f)
        }
        Tree::Not(inner) => {
            f.write_str("NOT ").and_then(|()| fmt_tree(inner, true, leaves_left, f))
        }
        Tree::Junction(kind, arguments) => {
            f.write_str(if is_nested { "(" } else { "" })?;
            let mut listed = 0;
            while listed < arguments.len() && *leaves_left > 0 {
                f.write_str(if listed > 0 { operator(*kind) } else { "" })?;
                fmt_tree(&arguments[listed], true, leaves_left, f)?;
                listed += 1;
            }
            fmt_rest(operator(*kind), arguments.len(), listed, f)?;
            f.write_str(if is_nested { ")" } else { "" })
        }
    }
}

fn fmt_rest(separator: &str, all: usize, listed: usize, f: &mut Formatter<'_>) -> fmt::Result {
    if all > listed { write!(f, "{separator}... {} more", all - listed) } else { Ok(()) }
}

fn operator(kind: Kind) -> &'static str {
    if kind == Kind::Or { " OR " } else { " AND " }
}
