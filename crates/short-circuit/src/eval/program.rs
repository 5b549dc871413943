//! All the expressions of one operator, compiled together.

use std::ops::Range;
use std::thread::{self, ThreadId};

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::common::HashMap;
use datafusion_physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use super::frame::Memo;
use super::{Frame, PaidCall, Parse, RuleList, Value};
use crate::config::ShortCircuitOptions;
use crate::learn::Properties;
use crate::pattern::PatternSet;
use crate::rows::meter::Meter;
use crate::tree::Tree;

/// Each takes some 40 bytes, with what it takes to find it again.
const MAX_KEPT_VALUES: usize = 1 << 21;
const MIN_ROWS_PER_SLICE: usize = 256;

#[derive(Debug)]
pub(crate) struct Program {
    pub(super) outputs: Vec<Output>,
    pub(super) common_exprs: Vec<CommonExpr>,
    pub(super) passes: Vec<PatternScan>,
    pub(super) lists: Vec<RuleList>,
    pub(super) parses: Vec<Parse>,
    /// What it was planned under.
    pub(super) options: ShortCircuitOptions,
    /// DataFusion asks for one output after another, on one thread and with the same batch. What
    /// they have in common waits here in between, and is dropped after the last.
    between_outputs: Mutex<HashMap<ThreadId, Memo>>,
}

/// One of the operator's expressions.
#[derive(Debug)]
pub(crate) struct Output {
    pub value: Value,
    pub field: FieldRef,
    pub properties: Properties,
    /// What it was compiled from.
    pub written: Tree<PhysicalExprRef>,
    /// The common expressions of the inputs that it reads.
    pub inputs: Vec<usize>,
    /// The common expressions and passes that it is the first to use. EXPLAIN lists them with it.
    pub introduces: (Range<usize>, Range<usize>),
}

/// A column that formulas and passes can read.
#[derive(Debug)]
pub(crate) struct CommonExpr {
    pub field: FieldRef,
    pub source: Source,
    /// It takes no work and cannot fail, so as an input it may be read for rows that nobody needs.
    pub is_trivial: bool,
}

#[derive(Debug)]
pub(crate) enum Source {
    /// It comes from the batch. This is the expression that it had when it was compiled.
    Input(PhysicalExprRef),
    /// A junction, CASE or pattern within a formula, which is its only reader.
    Step(Value),
    /// It is kept for the batch, so that no row is computed twice.
    Shared { value: Value, meter: Meter },
    /// The same, for a call that is async or has a price.
    Paid(PaidCall),
}

/// The patterns on one common expression.
#[derive(Debug)]
pub(crate) struct PatternScan {
    pub subject: usize,
    pub patterns: PatternSet,
}

impl Program {
    pub(crate) fn new(
        outputs: Vec<Output>,
        common_exprs: Vec<CommonExpr>,
        passes: Vec<PatternScan>,
        lists: Vec<RuleList>,
        parses: Vec<Parse>,
        options: ShortCircuitOptions,
    ) -> Self {
        Self {
            outputs,
            common_exprs,
            passes,
            lists,
            parses,
            options,
            between_outputs: Mutex::default(),
        }
    }

    /// How many rows it may work on at once, so that what it keeps of them is bounded. Several outputs have to
    /// see the same batch to share anything.
    pub(super) fn rows_per_slice(&self) -> usize {
        let kept =
            self.common_exprs.iter().filter(|value| matches!(value.source, Source::Shared { .. }));
        match self.outputs.len() {
            1 => (MAX_KEPT_VALUES / kept.count().max(1)).max(MIN_ROWS_PER_SLICE),
            _ => usize::MAX,
        }
    }

    /// Lends `evaluate` the frame of `batch`, in which `output` reads `inputs`.
    pub(super) fn in_frame<T>(
        &self,
        batch: &RecordBatch,
        (output, inputs): (usize, &[PhysicalExprRef]),
        evaluate: impl FnOnce(&mut Frame) -> T,
    ) -> T {
        let inputs = || self.outputs[output].inputs.iter().copied().zip(inputs);
        let thread = (self.outputs.len() > 1).then(|| thread::current().id());
        let waiting = thread.and_then(|thread| self.between_outputs.lock().remove(&thread));
        let mut memo = waiting
            .filter(|memo| memo.serves(batch, output, inputs()))
            .unwrap_or_else(|| Memo::new(self, batch));
        memo.begin(output, inputs());

        let result = evaluate(&mut Frame::new(self, &mut memo));
        if let Some(thread) = thread.filter(|_| !memo.is_finished()) {
            self.between_outputs.lock().insert(thread, memo);
        }
        result
    }
}
