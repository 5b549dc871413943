//! What each argument of a program has done, as values.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion_physical_expr::PhysicalExprRef;
use recursive::recursive;

use super::explain::Written;
use crate::eval::{Argument, EvalMethod, Junction, Program, ShortCircuitExpr, Source, Value};
use crate::tree::Kind;

/// The figures of one AND or OR, summed over all partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JunctionFigures {
    /// The name of the operator that runs it, such as `FilterExec`. Empty outside a plan.
    pub operator: String,
    /// Whether it is an OR, and not an AND.
    pub is_or: bool,
    /// In the order in which they now run.
    pub arguments: Vec<ArgumentFigures>,
}

/// The figures of one argument of an AND or OR.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArgumentFigures {
    /// The argument as DataFusion prints SQL.
    pub text: String,
    /// Its place in the order of evaluation, from 1.
    pub place: usize,
    /// How it is computed.
    pub kernel: KernelKind,
    /// The rows that it was run on.
    pub evaluated: u64,
    /// The rows that it took away from the later arguments.
    pub decided: u64,
    /// Without the work that it shares with others.
    pub time: Duration,
}

/// How an argument is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KernelKind {
    /// By DataFusion, on the undecided rows or on the whole batch.
    Expression,
    /// By matching constant patterns against the strings where they lie.
    Patterns,
    /// Once for each value of a dictionary.
    PerValue,
    /// As an AND or OR of its own, which has its own [`JunctionFigures`].
    Nested,
    /// By an index of many comparisons with constants.
    Index,
    /// On a parsed field, for the rows whose raw text has what it looks for.
    Screened,
}

impl Display for KernelKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expression => "expression",
            Self::Patterns => "patterns",
            Self::PerValue => "per_value",
            Self::Nested => "nested",
            Self::Index => "index",
            Self::Screened => "screened",
        })
    }
}

impl EvalMethod {
    pub(crate) fn kind(&self) -> KernelKind {
        match self {
            Self::Expression(_) => KernelKind::Expression,
            Self::Rule(_) => KernelKind::Patterns,
            Self::Listed(_) => KernelKind::Index,
            Self::PerValue { .. } => KernelKind::PerValue,
            Self::Nested { .. } => KernelKind::Nested,
            Self::Screened { .. } => KernelKind::Screened,
        }
    }

    /// The kernel that does the work.
    pub(crate) fn innermost(&self) -> &Self {
        match self {
            Self::PerValue { method, .. } | Self::Screened { method, .. } => method.innermost(),
            _ => self,
        }
    }
}

/// The junctions of some expressions, each once, and an outer one before those within it.
#[derive(Default)]
pub(crate) struct Junctions<'a> {
    programs: Vec<&'a Program>,
    found: Vec<&'a Junction>,
}

impl<'a> Junctions<'a> {
    pub(crate) fn of(exprs: impl IntoIterator<Item = &'a PhysicalExprRef>) -> Self {
        let mut junctions = Self::default();
        exprs.into_iter().for_each(|expr| junctions.add_expr(expr));
        junctions
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub(crate) fn have_programs(&self) -> bool {
        !self.programs.is_empty()
    }

    /// Has all their programs reserve memory from `pool`.
    pub(crate) fn open_accounts(&self, pool: &Arc<dyn MemoryPool>) {
        self.programs.iter().for_each(|program| program.account.open(pool));
    }

    /// Whether any has paid calls whose order may change.
    pub(crate) fn have_prices_to_weigh(&self) -> bool {
        self.found.iter().any(|junction| junction.has_prices_to_weigh())
    }

    pub(crate) fn figures(&self, operator: &str) -> Vec<JunctionFigures> {
        let figures = self.found.iter().map(|junction| {
            let arguments = (1..).zip(junction.in_running_order());
            let arguments = arguments.map(|(place, (argument, totals))| ArgumentFigures {
                text: Written::whole(&argument.written).to_string(),
                place,
                kernel: argument.method.kind(),
                evaluated: totals.evaluated.rows(),
                decided: totals.decided(),
                time: totals.evaluated.time(),
            });
            let (operator, is_or) = (operator.to_owned(), junction.kind == Kind::Or);
            JunctionFigures { operator, is_or, arguments: arguments.collect() }
        });
        figures.collect()
    }

    /// Rows evaluated, rows decided and time. A nested junction counts by its own arguments.
    pub(crate) fn totals(&self) -> (u64, u64, Duration) {
        let arguments = self.found.iter().flat_map(|junction| junction.in_running_order());
        arguments.filter(|(argument, _)| argument.method.kind() != KernelKind::Nested).fold(
            Default::default(),
            |(evaluated, decided, time), (_, own)| {
                (
                    evaluated + own.evaluated.rows(),
                    decided + own.decided(),
                    time + own.evaluated.time(),
                )
            },
        )
    }

    fn add_expr(&mut self, expr: &'a PhysicalExprRef) {
        let _infallible = expr.apply(|node| {
            if let Some(compiled) = node.downcast_ref::<ShortCircuitExpr>() {
                self.add_program(compiled.program());
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }

    fn add_program(&mut self, program: &'a Program) {
        if self.programs.iter().any(|&seen| std::ptr::eq(seen, program)) {
            return;
        }
        self.programs.push(program);
        program.outputs.iter().for_each(|output| self.add_value(&output.value));
        for common_expr in &program.common_exprs {
            match &common_expr.source {
                Source::Input(_) => {}
                Source::Step(value) | Source::Shared { value, .. } => self.add_value(value),
                Source::Paid(call) => call.arguments.iter().for_each(|value| self.add_value(value)),
            }
        }
    }

    #[recursive]
    fn add_value(&mut self, value: &'a Value) {
        match value {
            Value::Formula(formula) => self.add_expr(&formula.expr),
            Value::Condition(condition) => self.add_argument(condition),
            Value::Case { branches, otherwise, .. } => {
                for (when, then) in branches {
                    self.add_argument(when);
                    self.add_value(then);
                }
                otherwise.iter().for_each(|value| self.add_value(value));
            }
            Value::Choice(choice) => choice.values.iter().for_each(|value| self.add_value(value)),
            Value::Parsed(_) => {}
            Value::Caught { value, .. } => self.add_value(value),
            Value::Coalesce { arguments, .. } => arguments.iter().for_each(|v| self.add_value(v)),
        }
    }

    #[recursive]
    fn add_argument(&mut self, argument: &'a Argument) {
        match argument.method.innermost() {
            EvalMethod::Expression(formula) => self.add_expr(&formula.expr),
            EvalMethod::Nested { junction, .. } => {
                self.found.push(junction);
                junction.in_running_order().into_iter().for_each(|(a, _)| self.add_argument(a));
            }
            _ => {}
        }
    }
}
