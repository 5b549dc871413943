//! All the expressions of one operator, compiled together.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::common::{HashMap, Result};
use datafusion_physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use super::frame::Memo;
use super::{Appetite, Frame, PaidCall, Parse, RuleList, Value, Watch};
use crate::config::ShortCircuitOptions;
use crate::learn::Properties;
use crate::pattern::PatternSet;
use crate::rows::account::{Account, UNRESERVED_BYTES};
use crate::rows::meter::Meter;
use crate::tree::Tree;

#[derive(Debug)]
pub(crate) struct Program {
    pub(super) outputs: Vec<Output>,
    pub(super) common_exprs: Vec<CommonExpr>,
    pub(super) passes: Vec<PatternScan>,
    pub(super) lists: Vec<RuleList>,
    pub(super) parses: Vec<Parse>,
    /// What it was planned under.
    pub(super) options: ShortCircuitOptions,
    pub(crate) account: Arc<Account>,
    /// Whether computing a value twice would leave no trace.
    pub(super) may_repeat_work: bool,
    /// Whether there are others within its expressions, as in a lambda.
    pub(crate) holds_programs: bool,
    /// For each common expression, the outputs that list it as [`Output::shared`].
    pub(super) readers: Vec<u32>,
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
    /// The shared values that it reads, and that can go once their last reader is done.
    pub shared: Vec<usize>,
    pub appetite: Appetite,
    /// If it is a rule.
    pub watch: OnceLock<Watch>,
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
    /// The rule whose value it is, if its errors go into a column.
    pub rule: OnceLock<Arc<str>>,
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
        account: Arc<Account>,
    ) -> Self {
        let mut readers = vec![0; common_exprs.len()];
        outputs.iter().flat_map(|output| &output.shared).for_each(|&value| readers[value] += 1);
        // A list or a parser reads its subjects on behalf of any output.
        let subjects =
            lists.iter().flat_map(|list| &list.subjects).chain(parses.iter().map(|p| &p.subject));
        subjects.for_each(|&subject| readers[subject] += 1);
        Self {
            may_repeat_work: outputs
                .iter()
                .all(|output| output.properties.is_traceless() && !output.properties.user_defined),
            holds_programs: false,
            readers,
            account,
            outputs,
            common_exprs,
            passes,
            lists,
            parses,
            options,
            between_outputs: Mutex::default(),
        }
    }

    /// Lends `evaluate` the frame of `batch`, in which `output` reads `inputs`.
    pub(super) fn in_frame<T>(
        &self,
        batch: &RecordBatch,
        (output, inputs): (usize, &[PhysicalExprRef]),
        evaluate: impl FnOnce(&mut Frame) -> Result<T>,
    ) -> Result<T> {
        let inputs = || self.outputs[output].inputs.iter().copied().zip(inputs);
        let thread = (self.outputs.len() > 1).then(|| thread::current().id());
        let waiting = thread.and_then(|thread| self.between_outputs.lock().remove(&thread));
        let mut memo = waiting
            .filter(|memo| memo.serves(batch, output, inputs()))
            .unwrap_or_else(|| Memo::new(self, batch));
        memo.begin(output, inputs());

        let kept_before = memo.kept_bytes;
        let result = evaluate(&mut Frame::new(self, &mut memo));
        self.outputs[output].appetite.note(memo.kept_bytes - kept_before, batch.num_rows());
        if let Some(thread) = thread.filter(|_| !memo.is_finished()) {
            memo.release(&self.outputs[output].shared);
            match self.account.cover(&memo.loan, memo.kept_bytes.saturating_sub(UNRESERVED_BYTES)) {
                Ok(()) => _ = self.between_outputs.lock().insert(thread, memo),
                // The next output starts afresh.
                Err(_) if self.may_repeat_work => {}
                Err(error) => return Err(error),
            }
        }
        result
    }
}
