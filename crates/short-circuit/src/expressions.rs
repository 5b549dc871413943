//! Guards and learning for expressions that no session plans.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::optimizer::{OptimizerConfig, OptimizerContext};
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_expr::Expr;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef, create_physical_expr};

use crate::compat::deep_casts::with_shallow_casts;
use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::eval::{JunctionFigures, Junctions};
use crate::guard::seal::lone;
use crate::reorder::balance;
use crate::tree::Context;

/// Turns expressions over one schema into `PhysicalExpr`s that guard and learn.
///
/// It is for engines that build their operators without DataFusion's optimizer, and for running
/// rules over `RecordBatch`es. A session with the extension needs none of it.
///
/// ```
/// # #[cfg(feature = "datafusion-56")] extern crate datafusion_56 as datafusion;
/// # use std::sync::Arc;
/// use datafusion::arrow::array::{AsArray, Int64Array, RecordBatch};
/// use datafusion::prelude::{col, lit};
/// use datafusion_short_circuit::ExprCompiler;
///
/// let batch = RecordBatch::try_from_iter([("x", Arc::new(Int64Array::from(vec![0, 2, 20])) as _)])?;
/// let condition = col("x").not_eq(lit(0)).and((lit(10) / col("x")).gt(lit(1)));
///
/// let compiled = ExprCompiler::for_conditions(batch.schema()).compile_logical(condition)?;
/// let passes = compiled.evaluate(&batch)?.into_array(batch.num_rows())?;
/// assert_eq!(passes.as_boolean().true_count(), 1);
/// # Ok::<(), datafusion::error::DataFusionError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ExprCompiler {
    schema: SchemaRef,
    config: Arc<ConfigOptions>,
    context: Context,
}

impl ExprCompiler {
    /// For expressions of any type, such as the items of a projection.
    pub fn for_values(schema: SchemaRef) -> Self {
        Self { schema, config: Arc::default(), context: Context::Value }
    }

    /// For expressions of which it matters only where they are true, such as a filter's.
    ///
    /// A NULL then decides an AND too, and the result may be NULL or false where it is not true.
    pub fn for_conditions(schema: SchemaRef) -> Self {
        Self { context: Context::Truth, ..Self::for_values(schema) }
    }

    /// Uses DataFusion's settings in `config`, such as the time zone, and ours if it has them.
    #[must_use]
    pub fn with_config(self, config: Arc<ConfigOptions>) -> Self {
        Self { config, ..self }
    }

    /// Uses these settings and hints. Call it after [`with_config`](Self::with_config).
    #[must_use]
    pub fn with_options(mut self, options: ShortCircuitOptions) -> Self {
        Arc::make_mut(&mut self.config).extensions.insert(options);
        self
    }

    /// `expr` with each argument of AND and OR as a guard of those after it.
    ///
    /// It comes back as it is if it would gain nothing. Keep the result for all batches and threads,
    /// since that is where the order is learned.
    ///
    /// # Errors
    ///
    /// If `expr` does not fit the schema.
    pub fn compile(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        Ok(self.compile_all([expr])?.remove(0))
    }

    /// The same from a logical expression, which is also coerced and simplified.
    /// Columns go by their names alone.
    ///
    /// # Errors
    ///
    /// If `expr` does not fit the schema, or needs a query around it, as an aggregate does.
    pub fn compile_logical(&self, expr: Expr) -> Result<PhysicalExprRef> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&self.schema))?);
        let optimizer = OptimizerContext::new_with_config_options(Arc::clone(&self.config));
        let sealed = lone::sealed(balance(expr)?, self.context, Arc::clone(&schema), &optimizer)?;
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(optimizer.options());
        let (sealed, planning) = (with_shallow_casts(sealed)?, PhysicalPlanningContext::default());
        self.compile(create_physical_expr(&sealed, &schema, &properties, &planning)?)
    }

    /// The same for many expressions, which then share their work: a call that several make runs
    /// once a row, and all the patterns on a column share one pass.
    ///
    /// Evaluate all of them on one batch, on one thread, before going on to the next batch, as a
    /// projection does. In any other order they are right, but share less. `exprs` may have come
    /// from [`compile_logical`](Self::compile_logical).
    ///
    /// # Errors
    ///
    /// If an expression does not fit the schema.
    pub fn compile_all(
        &self,
        exprs: impl IntoIterator<Item = PhysicalExprRef>,
    ) -> Result<Vec<PhysicalExprRef>> {
        let (exprs, compiler) = (Vec::from_iter(exprs), Compiler::new(&self.config, &self.schema));
        exprs.iter().try_for_each(|expr| self.check(expr))?;
        if compiler.options.is_disabled() {
            return Ok(exprs);
        }
        compiler.compile_all(&exprs.iter().collect::<Vec<_>>(), self.context)
    }

    /// The figures of each AND and OR in expressions that were compiled.
    pub fn figures(exprs: &[PhysicalExprRef]) -> Vec<JunctionFigures> {
        Junctions::of(exprs).figures("")
    }

    fn check(&self, expr: &PhysicalExprRef) -> Result<()> {
        collect_columns(expr)
            .iter()
            .try_for_each(|column| column.data_type(&self.schema).map(drop))?;
        match expr.data_type(&self.schema)? {
            DataType::Boolean | DataType::Null => Ok(()),
            other if self.context == Context::Truth => {
                plan_err!("a condition must be Boolean, and {} is {other}", fmt_sql(expr.as_ref()))
            }
            _ => Ok(()),
        }
    }
}
