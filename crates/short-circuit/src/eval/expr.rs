//! The `PhysicalExpr` that puts one output of a [`Program`] into a plan.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::compute::{concat, filter_record_batch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::expressions::{BinaryExpr, NotExpr, lit};
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use recursive::recursive;

use super::frame::Memo;
use super::report::explain::Style;
use super::{
    Answer, Catch, Failures, Frame, Outcome, Output, Program, Source, Value, Watch, by_rows,
};
use crate::learn::Properties;
use crate::rows::Rows;
use crate::tree::{Kind, Tree, join_all};

/// An expression that evaluates its parts lazily, and shares them with the others of its operator.
///
/// Its children are the columns that it reads, not its arguments. So no rule can lift an argument
/// out from behind its guard, and the copies that DataFusion makes when it renumbers columns (one
/// for each Parquet file) share the compiled patterns and the statistics.
#[derive(Clone)]
pub(crate) struct ShortCircuitExpr {
    inputs: Vec<PhysicalExprRef>,
    program: Arc<Program>,
    output: usize,
    is_held: bool,
}

impl ShortCircuitExpr {
    /// One for each output of `program`.
    pub(crate) fn all_of(program: Program) -> Vec<Self> {
        let program = Arc::new(program);
        let of = |output| {
            let mut expr =
                Self { inputs: Vec::new(), program: Arc::clone(&program), output, is_held: false };
            expr.inputs = expr.compiled_inputs().cloned().collect();
            expr
        };
        (0..program.outputs.len()).map(of).collect()
    }

    /// The same node, claiming to be volatile, so that DataFusion does not move it.
    pub(crate) fn held(self) -> Self {
        Self { is_held: true, ..self }
    }

    pub(super) fn output(&self) -> &Output {
        &self.program.outputs[self.output]
    }

    pub(super) fn program(&self) -> &Program {
        &self.program
    }

    /// Makes it a rule, and says whether it was none before.
    pub(crate) fn watch(&self, watch: Watch) -> bool {
        // Its errors come out of another output, which reads the same value.
        if let Value::Caught { value, catch: Catch::Value, .. } = &self.output().value
            && let Value::Formula(formula) = value.as_ref()
            && let Some((value, name)) = formula.only_column().zip(watch.names.first())
        {
            self.program.common_exprs[value].rule.get_or_init(|| Arc::clone(name));
        }
        self.output().watch.set(watch).is_ok()
    }

    /// Tells `memo` of its inputs, and gives what computes it.
    pub(super) fn begin(&self, memo: &mut Memo) -> &Value {
        memo.begin(self.output, self.output().inputs.iter().copied().zip(&self.inputs));
        &self.output().value
    }

    /// The paid calls of its whole program.
    pub(crate) fn paid_calls(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.program.common_exprs.iter().filter_map(|common_expr| match &common_expr.source {
            Source::Paid(call) => Some(&call.written),
            _ => None,
        })
    }

    /// Its arguments as lines of the tree format, if it is a junction.
    pub(crate) fn boxed_arguments(&self) -> Option<String> {
        self.program.boxed_arguments(self.output())
    }

    pub(crate) fn properties(&self) -> Properties {
        self.output().properties
    }

    /// Whether it stands for an AND or OR, and not for a value with those inside.
    pub(crate) fn is_junction(&self) -> bool {
        !matches!(self.output().written, Tree::Leaf(_))
    }

    pub(crate) fn shares_work_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.program, &other.program)
    }

    pub(crate) fn options(&self) -> &crate::config::ShortCircuitOptions {
        &self.program.options
    }

    /// The inputs as they were when it was compiled.
    fn compiled_inputs(&self) -> impl Iterator<Item = &PhysicalExprRef> {
        self.output().inputs.iter().filter_map(|&common_expr| {
            match &self.program.common_exprs[common_expr].source {
                Source::Input(input) => Some(input),
                _ => None,
            }
        })
    }

    fn input_position(&self, node: &PhysicalExprRef) -> Option<usize> {
        self.compiled_inputs().position(|input| input.eq(node))
    }

    /// The tree that this was made from, over the operator's present columns.
    pub(crate) fn written(&self) -> Result<Tree<PhysicalExprRef>> {
        let written = self.output().written.clone();
        if self.compiled_inputs().eq(&self.inputs) {
            return Ok(written);
        }
        written.try_map(&mut |leaf| {
            let substituted = leaf.transform_down(|node| {
                Ok(match self.input_position(&node).map(|i| Arc::clone(&self.inputs[i])) {
                    Some(input) => Transformed::new(input, true, TreeNodeRecursion::Jump),
                    None => Transformed::no(node),
                })
            });
            substituted.data()
        })
    }

    /// Its value, with the rows that fail in place of an error.
    pub(super) fn evaluate_by_rows(&self, batch: &RecordBatch) -> Result<Outcome> {
        self.outcome(batch, true)
    }

    /// Its value, from as many slices of `batch` as its memory takes.
    fn evaluate_in_slices(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (len, mut start, mut values) = (batch.num_rows(), 0, Vec::new());
        let whole = |batch: &RecordBatch| {
            let (value, failures) = self.outcome(batch, false)?;
            failures.raise().map(|()| value)
        };
        loop {
            let (rows, _loan) = self.program.room_for(self.output, len - start)?;
            if rows == len {
                return whole(batch);
            }
            values.push(whole(&batch.slice(start, rows))?.into_array(rows)?);
            start += rows;
            if start == len {
                return Ok(concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?.into());
            }
        }
    }

    fn outcome(&self, batch: &RecordBatch, is_by_rows: bool) -> Result<Outcome> {
        let (Output { value, field, .. }, rows) = (self.output(), Rows::all(batch.num_rows()));
        if rows.is_empty() {
            return Ok((new_empty_array(field.data_type()).into(), Failures::default()));
        }
        self.program.in_frame(batch, (self.output, &self.inputs), |frame| {
            let evaluate = |frame: &mut Frame| value.evaluate(frame, &rows);
            let outcome = frame.scope(is_by_rows, |frame| match self.output().watch.get() {
                Some(watch) => frame.metered(&watch.tally.seen, rows.count(), evaluate),
                None => evaluate(frame),
            });
            match outcome {
                Ok(outcome) if outcome.1.is_empty() => Ok(outcome),
                _ if frame.memo.has_failed_input => self.evaluate_as_written(batch),
                result => result,
            }
        })
    }

    /// Evaluates the written form, with each input in its place.
    ///
    /// A scan may turn a column into a cast that fails on some rows. The program was compiled
    /// without knowing that, and reads the column ahead of a guard that looked needless.
    #[cold]
    fn evaluate_as_written(&self, batch: &RecordBatch) -> Result<Outcome> {
        let (tree, all) = (self.written()?, Rows::all(batch.num_rows()));
        if let Tree::Leaf(leaf) = &tree {
            return by_rows(leaf, batch);
        }
        let (answer, failures) = Answer::in_order(&tree, &all, &mut |leaf, rows| {
            by_rows(leaf, &filter_record_batch(batch, &rows.to_mask())?)
        })?;
        Ok((ColumnarValue::Array(Arc::new(answer.into_array())), failures))
    }

    #[recursive]
    fn properties_of(
        &self,
        node: &PhysicalExprRef,
        inputs: &[ExprProperties],
    ) -> Result<ExprProperties> {
        if let Some(input) = self.input_position(node).and_then(|i| inputs.get(i)) {
            return Ok(input.clone());
        }
        let children = node.children().into_iter().map(|child| self.properties_of(child, inputs));
        node.get_properties(&children.collect::<Result<Vec<_>>>()?)
    }
}

impl Tree<PhysicalExprRef> {
    /// The tree in DataFusion's own operators, which guard nothing.
    #[recursive]
    pub(crate) fn into_plain(self) -> PhysicalExprRef {
        match self {
            Tree::Leaf(leaf) => leaf,
            Tree::Not(inner) => Arc::new(NotExpr::new(inner.into_plain())),
            Tree::Junction(kind, arguments) => {
                let op = if kind == Kind::Or { Operator::Or } else { Operator::And };
                let arguments = arguments.into_iter().map(Self::into_plain).collect();
                join_all(arguments, |left, right| Arc::new(BinaryExpr::new(left, op, right)))
                    .unwrap_or_else(|| lit(kind != Kind::Or))
            }
        }
    }
}

impl PhysicalExpr for ShortCircuitExpr {
    // The default would name the field after the live statistics.
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.output().field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Some(watch) = self.output().watch.get() else { return self.evaluate_in_slices(batch) };
        self.evaluate_in_slices(batch)
            .inspect(|value| watch.count_matches(value, batch.num_rows()))
            .map_err(|error| watch.explain(error, &(Arc::new(self.clone()) as _), batch))
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.inputs.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        if inputs.len() != self.inputs.len() {
            return internal_err!(
                "ShortCircuitExpr has {} inputs, not {}",
                self.inputs.len(),
                inputs.len()
            );
        }
        Ok(Arc::new(Self { inputs, program: Arc::clone(&self.program), ..*self }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.program.fmt_output(self.output(), Style::Sql, f)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(&self, ctx: &super::portable::Encoder) -> super::portable::Encoded {
        super::portable::junction(self, ctx)
    }

    /// Pruning reads this, and drops its errors.
    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        snapshot_physical_expr(self.written()?.into_plain()).map(Some)
    }

    /// A call such as `date_trunc` keeps the order of its input, shared or not.
    fn get_properties(&self, inputs: &[ExprProperties]) -> Result<ExprProperties> {
        let has_order =
            inputs.iter().any(|input| input.sort_properties != SortProperties::Unordered);
        match &self.output().written {
            Tree::Leaf(leaf) if has_order => self.properties_of(leaf, inputs),
            _ => Ok(ExprProperties::new_unknown()),
        }
    }

    fn is_volatile_node(&self) -> bool {
        self.is_held || self.properties().is_volatile()
    }
}

impl Display for ShortCircuitExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.program.fmt_output(self.output(), Style::Full, f)
    }
}

// The derived one would print the whole program for each of its outputs.
impl fmt::Debug for ShortCircuitExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "ShortCircuitExpr({self})")
    }
}

impl PartialEq for ShortCircuitExpr {
    fn eq(&self, other: &Self) -> bool {
        self.inputs == other.inputs && self.output().written == other.output().written
    }
}

impl Eq for ShortCircuitExpr {}

impl Hash for ShortCircuitExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
        self.output().written.hash(state);
    }
}
