//! The `PhysicalExpr` that puts a [`Junction`] into a plan.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::expressions::{BinaryExpr, Column, NotExpr, lit};
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use recursive::recursive;

use super::{Junction, Rows};
use crate::tree::{Kind, Tree, join_all};

/// A tree of AND and OR that evaluates its arguments lazily.
///
/// Its children are the columns that it reads, not its arguments. So no rule can lift an argument
/// out from behind its guard, and the copies that DataFusion makes when it renumbers columns (one
/// for each Parquet file) share the compiled patterns and the statistics.
#[derive(Debug, Clone)]
pub(crate) struct ShortCircuitExpr {
    inputs: Vec<PhysicalExprRef>,
    program: Arc<Program>,
    is_held: bool,
}

/// The part that all copies share. Its expressions read the inputs, by position.
#[derive(Debug)]
pub(crate) struct Program {
    pub written: Tree<PhysicalExprRef>,
    pub junction: Junction,
    pub input_schema: SchemaRef,
    pub is_nullable: bool,
    /// What it was planned under, for the receiver of a serialised plan.
    #[cfg(feature = "proto")]
    pub options: crate::config::ShortCircuitOptions,
}

impl ShortCircuitExpr {
    pub(crate) fn new(inputs: Vec<PhysicalExprRef>, program: Program) -> Self {
        Self { inputs, program: Arc::new(program), is_held: false }
    }

    /// The same node, claiming to be volatile, so that DataFusion does not move it.
    pub(crate) fn held(self) -> Self {
        Self { is_held: true, ..self }
    }

    pub(crate) fn junction(&self) -> &Junction {
        &self.program.junction
    }

    #[cfg(feature = "proto")]
    pub(crate) fn options(&self) -> &crate::config::ShortCircuitOptions {
        &self.program.options
    }

    /// The tree that this was made from, over the operator's own columns.
    pub(crate) fn written(&self) -> Result<Tree<PhysicalExprRef>> {
        self.program.written.clone().try_map(&mut |leaf| {
            let substituted = leaf.transform_up(|node| {
                Ok(match node.downcast_ref::<Column>() {
                    Some(input) => Transformed::yes(Arc::clone(&self.inputs[input.index()])),
                    None => Transformed::no(node),
                })
            });
            substituted.data()
        })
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
        Ok(Arc::new(Field::new("short_circuit", DataType::Boolean, self.program.is_nullable)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let inputs =
            self.inputs.iter().zip(self.program.input_schema.fields()).map(|(input, field)| {
                let array = input.evaluate(batch)?.into_array(batch.num_rows())?;
                // A scan may put a literal of a related type in place of a column.
                Ok(if array.data_type() == field.data_type() {
                    array
                } else {
                    cast(&array, field.data_type())?
                })
            });
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let answer = self.junction().evaluate(&inputs, &Rows::all(batch.num_rows()))?;
        Ok(ColumnarValue::Array(Arc::new(answer.into_array())))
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
        Ok(Arc::new(Self { inputs, program: Arc::clone(&self.program), is_held: self.is_held }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }

    /// Pruning reads this, and drops its errors.
    fn snapshot(&self) -> Result<Option<PhysicalExprRef>> {
        Ok(Some(self.written()?.into_plain()))
    }

    fn is_volatile_node(&self) -> bool {
        self.is_held || self.junction().traits().is_volatile()
    }
}

impl Display for ShortCircuitExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self.junction(), f)
    }
}

impl PartialEq for ShortCircuitExpr {
    fn eq(&self, other: &Self) -> bool {
        self.inputs == other.inputs && self.program.written == other.program.written
    }
}

impl Eq for ShortCircuitExpr {}

impl Hash for ShortCircuitExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inputs.hash(state);
        self.program.written.hash(state);
    }
}
