//! How a program shows in EXPLAIN and EXPLAIN ANALYZE.

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::Ordering::Relaxed;

use datafusion_physical_expr::PhysicalExprRef;
use recursive::recursive;

use super::{Junction, Kernel, Output, Program, Source, Value};
use crate::learn::Barrier;
use crate::tree::{Kind, Tree};

impl Program {
    /// Writes `output`, and then the values and passes that it introduces.
    pub(super) fn fmt_output(&self, output: &Output, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", output.value)?;
        let mut separator = " WITH [";
        let (slots, passes) = output.introduces.clone();
        for slot in &self.slots[slots] {
            let (value, meter) = match &slot.source {
                Source::Input(_) => continue,
                Source::Step(value) => (value, None),
                Source::Shared { value, meter } => (value, Some(meter)),
            };
            write!(
                f,
                "{}{} = {value}",
                std::mem::replace(&mut separator, "; "),
                slot.field.name()
            )?;
            if let Some(meter) = meter.filter(|meter| meter.rows() > 0) {
                write!(f, " {{rows={}, time={:.2?}}}", meter.rows(), meter.time())?;
            }
        }
        for number in passes {
            let (subject, set) =
                (&self.slots[self.passes[number].subject], &self.passes[number].patterns);
            if set.len() > 1 && set.passes.rows() + set.searches.rows() > 0 {
                write!(
                    f,
                    "{}pass {} = {} patterns on {} \
                     {{rows={}, time={:.2?}, searched={}, search_time={:.2?}, setup_time={:.2?}}}",
                    std::mem::replace(&mut separator, "; "),
                    number + 1,
                    set.len(),
                    subject.field.name(),
                    set.passes.rows(),
                    set.passes.time(),
                    set.searches.rows(),
                    set.searches.time(),
                    set.setup.time(),
                )?;
            }
        }
        f.write_str(if separator == "; " { "]" } else { "" })
    }
}

impl Display for Value {
    #[recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Formula(formula) => formula.expr.fmt_sql(f),
            Self::Condition(condition) => condition.kernel.fmt(f),
            Self::Case { branches, otherwise, .. } => {
                f.write_str("CASE")?;
                for (when, then) in branches {
                    write!(f, " WHEN {} THEN {then}", when.kernel)?;
                }
                otherwise.iter().try_for_each(|otherwise| write!(f, " ELSE {otherwise}"))?;
                f.write_str(" END")
            }
            Self::Coalesce { arguments, .. } => {
                for (i, argument) in arguments.iter().enumerate() {
                    write!(f, "{}{argument}", if i == 0 { "coalesce(" } else { ", " })?;
                }
                f.write_str(")")
            }
        }
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expression(formula) => formula.expr.fmt_sql(f),
            Self::Rule(_, written) => fmt_tree(written, false, f),
            Self::Nested { junction, is_negated } => {
                write!(f, "{}{junction}", if *is_negated { "NOT " } else { "" })
            }
            Self::PerValue { kernel, .. } => kernel.fmt(f),
        }
    }
}

#[recursive]
fn fmt_tree(tree: &Tree<PhysicalExprRef>, is_nested: bool, f: &mut Formatter<'_>) -> fmt::Result {
    match tree {
        Tree::Leaf(leaf) => leaf.fmt_sql(f),
        Tree::Not(inner) => f.write_str("NOT ").and_then(|()| fmt_tree(inner, true, f)),
        Tree::Junction(kind, arguments) => {
            f.write_str(if is_nested { "(" } else { "" })?;
            for (i, argument) in arguments.iter().enumerate() {
                if i > 0 {
                    f.write_str(if *kind == Kind::Or { " OR " } else { " AND " })?;
                }
                fmt_tree(argument, true, f)?;
            }
            f.write_str(if is_nested { ")" } else { "" })
        }
    }
}

impl Display for Junction {
    #[recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut places = vec![0; self.arguments.len()];
        for (place, &index) in self.learner.plan().order.iter().enumerate() {
            places[index] = place + 1;
        }
        let has_run = self.totals.iter().any(|totals| totals.evaluated.rows() > 0);

        f.write_str(if self.kind == Kind::Or { "ShortCircuitOr[" } else { "ShortCircuitAnd[" })?;
        for (i, (argument, totals)) in self.arguments.iter().zip(&self.totals).enumerate() {
            f.write_str(if i > 0 { "; " } else { "" })?;
            write!(f, "{} {{place={}", argument.kernel, places[i])?;
            match argument.traits.barrier {
                Barrier::Volatile => f.write_str(", barrier=volatile")?,
                Barrier::Pinned => f.write_str(", barrier=pinned")?,
                Barrier::None if argument.traits.can_fail => f.write_str(", barrier=can_fail")?,
                Barrier::None => {}
            }
            if has_run {
                let (evaluated, time) = (totals.evaluated.rows(), totals.evaluated.time());
                let decided = totals.decided.load(Relaxed);
                write!(f, ", evaluated={evaluated}, decided={decided}, time={time:.2?}")?;
            }
            f.write_str("}")?;
        }
        f.write_str("]")
    }
}
