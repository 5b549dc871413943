//! Takes the argument of a `try` apart, so that each operation can find its own bad rows.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion_expr::Operator;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, LambdaVariable, Literal,
};
use datafusion_physical_expr::utils::collect_columns;
use recursive::recursive;

use super::Compiler;
use super::graph::is_eager;
use crate::classify::try_cast_is_exact;
use crate::eval::tolerant::{Body, Method, Operation, Part, TolerantExpr};
use crate::functions::{Carrier, Marker};
use crate::rewrite::physical::{bodies, contains, is_junction, replace_columns};
use crate::tree::{Context, Tree};

/// Whether `expr` is a carrier that [`Compiler::tolerant`] has a faster form for.
pub(super) fn is_tolerant(expr: &PhysicalExprRef) -> bool {
    Carrier::of_physical(expr).and_then(Carrier::tolerance).is_some()
        && !contains(expr, |node| node.is::<LambdaVariable>())
}

impl Compiler<'_> {
    pub(super) fn tolerant(self, carrier: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let tolerance = Carrier::of_physical(&carrier).and_then(Carrier::tolerance);
        let (Some(tolerance), Some(written)) = (tolerance, bodies(&carrier).next()) else {
            return Ok(carrier);
        };
        let mut columns = Vec::from_iter(collect_columns(&written));
        columns.sort_by_key(Column::index);
        let indices: Vec<usize> = columns.iter().map(Column::index).collect();
        let written = replace_columns(written, |column| {
            Arc::new(Column::new(column.name(), indices.partition_point(|&i| i < column.index())))
        })?;
        let schema = Arc::new(self.schema.project(&indices)?);
        let root = Compiler { schema: &schema, ..self }.part(&written, Context::Value)?;
        let field = carrier.return_field(self.schema)?;
        Ok(Arc::new(TolerantExpr {
            inputs: columns.into_iter().map(|column| Arc::new(column) as _).collect(),
            body: Arc::new(Body { root, written, schema, field, tolerance }),
        }))
    }

    #[recursive]
    fn part(self, expr: &PhysicalExprRef, context: Context) -> Result<Part> {
        let (value, data_type) = (
            |part: &PhysicalExprRef| self.part(part, Context::Value),
            expr.data_type(self.schema)?,
        );
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(Part::Input(column.index()));
        }
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            return Ok(Part::Constant(literal.value().clone()));
        }
        if is_junction(expr)
            && let tree @ (Tree::Junction(..) | Tree::Not(_)) =
                Tree::open(Arc::clone(expr), context)
        {
            return tree
                .try_map(&mut |leaf| value(&leaf))
                .map(|tree| Part::Junction(Box::new(tree)));
        }
        if Carrier::of_physical(expr) == Some(Carrier::Coalesce) {
            return Ok(Part::Coalesce(
                bodies(expr).map(|body| value(&body)).collect::<Result<_>>()?,
                data_type,
            ));
        }
        if let Some(case) = expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none()) {
            let branches = case
                .when_then_expr()
                .iter()
                .map(|(when, then)| Ok([self.part(when, Context::Truth)?, value(then)?]));
            let otherwise =
                case.else_expr().map(|otherwise| value(otherwise).map(Box::new)).transpose()?;
            return Ok(Part::Case {
                branches: branches.collect::<Result<_>>()?,
                otherwise,
                data_type,
            });
        }
        self.operation(expr, data_type).map(Part::Operation)
    }

    fn operation(self, expr: &PhysicalExprRef, data_type: DataType) -> Result<Operation> {
        let children = expr.children();
        let is_whole = children
            .iter()
            .enumerate()
            .any(|(i, child)| !child.is::<Literal>() && !is_eager(expr, i, child));
        // A constant stays in place, since some functions insist on a scalar.
        let operands: Vec<PhysicalExprRef> = match is_whole {
            true => collect_columns(expr).into_iter().map(|column| Arc::new(column) as _).collect(),
            false => {
                children.iter().filter(|child| !child.is::<Literal>()).copied().cloned().collect()
            }
        };
        let column_for =
            |operand: &PhysicalExprRef| match operands.iter().position(|other| other.eq(operand)) {
                Some(position) => Arc::new(Column::new("operand", position)) as _,
                None => Arc::clone(operand),
            };
        let rebuilt = match is_whole {
            true => replace_columns(Arc::clone(expr), |column| {
                column_for(&(Arc::new(column.clone()) as _))
            })?,
            false => {
                let mut positions = 0..;
                let mut next = || {
                    Arc::new(Column::new("operand", positions.next().unwrap_or_default()))
                        as PhysicalExprRef
                };
                let children = children.iter().map(|&child| match Marker::of_physical(child) {
                    _ if child.is::<Literal>() => Ok(Arc::clone(child)),
                    // Each half of a list or dictionary still holds the values of the other.
                    Some(Marker::ValuesInUse) => Arc::clone(child).with_new_children(vec![next()]),
                    _ => Ok(next()),
                });
                Arc::clone(expr).with_new_children(children.collect::<Result<_>>()?)?
            }
        };
        let is_exact = |t: &DataType| t.is_integer() || t.is_decimal();
        let traits = self.classifier().physical_node(expr, self.schema);
        let cast_from = expr.downcast_ref::<CastExpr>().map(|e| e.expr().data_type(self.schema));
        let method = match expr.downcast_ref::<BinaryExpr>() {
            _ if cast_from
                .transpose()?
                .is_some_and(|from| try_cast_is_exact(&from, &data_type)) =>
            {
                Method::Cast
            }
            Some(e)
                if matches!(e.op(), Operator::Divide | Operator::Modulo)
                    && is_exact(&data_type)
                    && !e.right().is::<Literal>() =>
            {
                Method::Division
            }
            _ if is_whole || traits.user_defined => Method::HalvingTheRest,
            _ => Method::Halving,
        };
        let operands = operands.iter().map(|operand| {
            let field = operand
                .return_field(self.schema)?
                .as_ref()
                .clone()
                .with_name("operand")
                .with_nullable(true);
            Ok((self.part(operand, Context::Value)?, Arc::new(field)))
        });
        Ok(Operation {
            expr: self.with_declared_types(rebuilt)?,
            operands: operands.collect::<Result<_>>()?,
            data_type,
            method,
            is_once_a_value: self.is_paid_call(expr) && !traits.is_volatile(),
            can_panic: match is_whole {
                true => self.classifier().physical(expr, self.schema).can_panic,
                false => traits.can_panic,
            },
        })
    }
}
