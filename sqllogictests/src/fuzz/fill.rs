//! Tells whether a query needs a value that it fails to compute.
//!
//! Stock DataFusion runs it with a fixed number in place of each error. If two such numbers give
//! different rows, no answer is right, and whoever gives one has swallowed an error.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, new_empty_array};
use datafusion::arrow::compute::kernels::numeric::{div, rem};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, concat};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use datafusion::optimizer::AnalyzerRule;

use crate::Session;

/// The same tables and rules, with `fill` in place of each error of a cast from text or a division.
pub fn filling(session: &Session, fill: Option<i64>) -> Session {
    let builder = SessionStateBuilder::new_from_existing(session.ctx.state());
    let state = builder.with_analyzer_rule(Arc::new(FillErrors(fill))).build();
    Session::of(state.into()).counting_in(&session.excuses)
}

#[derive(Debug)]
struct FillErrors(Option<i64>);

impl AnalyzerRule for FillErrors {
    fn name(&self) -> &str {
        "fill_errors"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let filled = plan.transform_up_with_subqueries(|node| {
            let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
            let node = node.map_expressions(|expr| {
                let name = names.save(&expr);
                let filled = expr.transform_up(|part| self.filled(part, &schema))?;
                Ok(filled.update_data(|expr| name.restore(expr)))
            })?;
            node.map_data(LogicalPlan::recompute_schema)
        });
        filled.data()
    }
}

impl FillErrors {
    fn filled(&self, part: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let (operation, operands) = match &part {
            Expr::Cast(e)
                if e.field.data_type().is_numeric()
                    && unpacked(&e.expr.get_type(schema)?).is_string() =>
            {
                (Operation::Cast, vec![*e.expr.clone()])
            }
            Expr::BinaryExpr(e) if matches!(e.op, Operator::Divide | Operator::Modulo) => {
                let operation =
                    if e.op == Operator::Divide { Operation::Divide } else { Operation::Modulo };
                (operation, vec![*e.left.clone(), *e.right.clone()])
            }
            Expr::ScalarFunction(call) if call.name() == "quotient" => {
                (Operation::Divide, call.args.clone())
            }
            _ => return Ok(Transformed::no(part)),
        };
        let (data_type, signature) =
            (part.get_type(schema)?, Signature::any(operands.len(), Volatility::Immutable));
        // Calls that differ in the type of a cast alone must not share a name.
        let name = format!("{operation:?}_to_{data_type}_or_fill");
        let function = OrFill { name, operation, fill: self.0, data_type, signature };
        Ok(Transformed::yes(ScalarUDF::from(function).call(operands)))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Operation {
    Cast,
    Divide,
    Modulo,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OrFill {
    name: String,
    operation: Operation,
    fill: Option<i64>,
    data_type: DataType,
    signature: Signature,
}

impl OrFill {
    fn apply(&self, operands: &[ArrayRef]) -> Result<ArrayRef, ArrowError> {
        let value = match self.operation {
            Operation::Cast => Arc::clone(&operands[0]),
            Operation::Divide => div(&operands[0], &operands[1])?,
            Operation::Modulo => rem(&operands[0], &operands[1])?,
        };
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&value, &self.data_type, &strict)
    }
}

impl ScalarUDFImpl for OrFill {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = call.args.iter().map(|operand| {
            Ok(cast(&operand.to_array(call.number_rows)?, unpacked(&operand.data_type()))?)
        });
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let fill = cast(&ScalarValue::Int64(self.fill).to_array()?, &self.data_type)?;
        let rows = (0..call.number_rows).map(|row| {
            let operands: Vec<_> = operands.iter().map(|operand| operand.slice(row, 1)).collect();
            self.apply(&operands).unwrap_or_else(|_| Arc::clone(&fill))
        });
        let rows: Vec<ArrayRef> = rows.chain([new_empty_array(&self.data_type)]).collect();
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?.into())
    }
}

fn unpacked(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}
