//! The type of a logical expression, found quickly.
//!
//! DataFusion's `get_type` builds a whole field for each call and its arguments, names and all,
//! and checks the call's signature again. That would be most of the time that our rules take.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, ExprSchema};
use datafusion_expr::binary::BinaryTypeCoercer;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::{Cast, Expr, ExprSchemable, Operator, ReturnFieldArgs, TryCast};
use recursive::recursive;

use super::is_built_in;
use crate::functions::Marker;

/// `None` if DataFusion cannot tell either.
#[recursive]
pub(crate) fn type_of(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    let quickly = match expr {
        Expr::Column(column) => return schema.data_type(column).ok().cloned(),
        Expr::Literal(value, _) => return Some(value.data_type()),
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            return Some(field.data_type().clone());
        }
        Expr::Case(case) => case
            .when_then_expr
            .first()
            .and_then(|(_, then)| type_of(then, schema))
            .filter(|t| !t.is_null()),
        Expr::BinaryExpr(e) if e.op.is_logic_operator() => return Some(DataType::Boolean),
        Expr::BinaryExpr(e) => {
            return of_operator(&type_of(&e.left, schema)?, e.op, &type_of(&e.right, schema)?);
        }
        Expr::ScalarFunction(call) if Marker::of(&call.func).is_some() => {
            call.args.last().and_then(|value| type_of(value, schema))
        }
        Expr::ScalarFunction(call) if is_built_in(&call.func) => of_built_in(call, schema),
        _ => None,
    };
    quickly.or_else(|| expr.get_type(schema).ok())
}

pub(super) fn of_operator(left: &DataType, op: Operator, right: &DataType) -> Option<DataType> {
    if op.is_numerical_operators() && left == right && (left.is_integer() || left.is_floating()) {
        return Some(left.clone());
    }
    BinaryTypeCoercer::new(left, &op, right).get_result_type().ok()
}

fn of_built_in(call: &ScalarFunction, schema: &DFSchema) -> Option<DataType> {
    let field = |argument| Some(Arc::new(Field::new("", type_of(argument, schema)?, true)));
    let arg_fields = &call.args.iter().map(field).collect::<Option<Vec<_>>>()?;
    let scalar_arguments = &call.args.iter().map(Expr::as_literal).collect::<Vec<_>>();
    let result = call.func.return_field_from_args(ReturnFieldArgs { arg_fields, scalar_arguments });
    result.ok().map(|field| field.data_type().clone())
}
