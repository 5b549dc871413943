//! An operation of our own that stands in for one of DataFusion's, and finds its own failed rows.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_empty_array};
use arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::Result;
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};

use crate::eval::{Failures, Outcome};
use crate::learn::Properties;

pub(crate) trait Routine: fmt::Debug + Send + Sync {
    /// Its outcome on `len` rows, of which there are some.
    fn run(&self, operands: Vec<ColumnarValue>, len: usize) -> Result<Outcome>;
}

/// It stands only in what runs, and is never serialised.
#[derive(Debug, Clone)]
pub(crate) struct RoutineExpr {
    routine: Arc<dyn Routine>,
    operands: Vec<PhysicalExprRef>,
    /// What it stands in for, and is shown as.
    written: PhysicalExprRef,
    field: FieldRef,
    pub properties: Properties,
}

impl RoutineExpr {
    /// `written` is an expression over `schema`, with these `properties`.
    pub(crate) fn in_place_of(
        written: &PhysicalExprRef,
        schema: &Schema,
        properties: Properties,
        routine: impl Routine + 'static,
        operands: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let field = Arc::new(Field::clone(&*written.return_field(schema)?).with_nullable(true));
        Ok(Arc::new(Self {
            routine: Arc::new(routine),
            operands,
            written: Arc::clone(written),
            field,
            properties,
        }))
    }

    pub(super) fn outcome(&self, batch: &RecordBatch) -> Result<Outcome> {
        if batch.num_rows() == 0 {
            return Ok((new_empty_array(self.field.data_type()).into(), Failures::default()));
        }
        let operands = self.operands.iter().map(|operand| operand.evaluate(batch));
        self.routine.run(operands.collect::<Result<_>>()?, batch.num_rows())
    }
}

impl PhysicalExpr for RoutineExpr {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (value, failures) = self.outcome(batch)?;
        failures.raise().map(|()| value)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.operands.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        operands: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self { operands, ..Self::clone(&self) }))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.fmt_sql(f)
    }
}

impl Display for RoutineExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.fmt_sql(f)
    }
}

impl PartialEq for RoutineExpr {
    fn eq(&self, other: &Self) -> bool {
        self.written.eq(&other.written) && self.operands == other.operands
    }
}

impl Eq for RoutineExpr {}

impl Hash for RoutineExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.operands.hash(state);
    }
}
