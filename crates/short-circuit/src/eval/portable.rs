//! Writes our expressions for `datafusion-proto` where our codec is out of reach.
//!
//! `ComposedPhysicalExtensionCodec` hands no expression to the codecs within it, and decoding has no
//! other hook. So an expression then goes as a call of its carrier, which the receiver finds by name.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion_expr::{ColumnarValue, Operator};
use datafusion_physical_expr::expressions::{BinaryExpr, CaseExpr, LambdaExpr, lit};
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion_proto::protobuf::physical_expr_node::ExprType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalHigherOrderUdfNode};
use recursive::recursive;

use super::{JUNCTION_CARRIER, PREFILTER_CARRIER, PrefilterExpr, ShortCircuitExpr};
use crate::tree::{Context, Kind, Tree};

pub(super) type Encoder<'a> = PhysicalExprEncodeCtx<'a>;
/// `None` leaves the expression to the codec.
pub(super) type Encoded = Result<Option<PhysicalExprNode>>;

pub(super) fn junction(expr: &ShortCircuitExpr, ctx: &Encoder) -> Encoded {
    if has_our_codec(ctx) {
        return Ok(None);
    }
    let written = expr.written()?;
    match if expr.properties().can_fail {
        written.try_map(&mut with_calls_within)?
    } else {
        written
    } {
        Tree::Leaf(value) => ctx.encode_child(&value).map(Some),
        tree => JunctionCall(tree).try_to_proto(ctx),
    }
}

/// `expr` with a call for each AND and OR in it, which the receiver would otherwise run unguarded.
#[recursive]
fn with_calls_within(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    let whens = expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none());
    let whens = whens.map_or(Vec::new(), |case| {
        case.when_then_expr().iter().map(|(when, _)| Arc::clone(when)).collect()
    });
    let rewritten = expr.map_children(|child| {
        let is_when = whens.iter().any(|when| Arc::ptr_eq(when, &child));
        let context = if is_when { Context::Truth } else { Context::Value };
        Ok(Transformed::yes(match opened(child, context).try_map(&mut with_calls_within)? {
            Tree::Leaf(leaf) => leaf,
            tree => Arc::new(JunctionCall(tree)),
        }))
    });
    rewritten.data()
}

#[recursive]
fn opened(expr: PhysicalExprRef, context: Context) -> Tree<PhysicalExprRef> {
    let (kind, operands) =
        match expr.downcast_ref::<BinaryExpr>().map(|e| (e.op(), [e.left(), e.right()])) {
            Some((Operator::And, operands)) if context == Context::Truth => (Kind::Where, operands),
            Some((Operator::And, operands)) => (Kind::And, operands),
            Some((Operator::Or, operands)) => (Kind::Or, operands),
            _ => return Tree::Leaf(expr),
        };
    Tree::Junction(kind, operands.map(|operand| opened(Arc::clone(operand), context)).into())
}

/// Is written as a call of the junction's carrier. It is never in a plan.
#[derive(Debug, PartialEq, Eq, Hash)]
struct JunctionCall(Tree<PhysicalExprRef>);

impl PhysicalExpr for JunctionCall {
    fn evaluate(&self, _: &RecordBatch) -> Result<ColumnarValue> {
        internal_err!("{self} has no value")
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        self.0.leaves().collect()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }

    fn try_to_proto(&self, ctx: &Encoder) -> Encoded {
        let (shape, leaves) = self.0.clone().into_shape();
        call(JUNCTION_CARRIER, Some(lit(shape)), leaves, ctx)
    }
}

impl Display for JunctionCall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(JUNCTION_CARRIER)
    }
}

pub(super) fn prefilter(expr: &PrefilterExpr, ctx: &Encoder) -> Encoded {
    if has_our_codec(ctx) {
        return Ok(None);
    }
    call(PREFILTER_CARRIER, None, vec![Arc::clone(&expr.0)], ctx)
}

fn call(
    carrier: &str,
    shape: Option<PhysicalExprRef>,
    bodies: Vec<PhysicalExprRef>,
    ctx: &Encoder,
) -> Encoded {
    let mut args = Vec::from_iter(shape);
    for body in bodies {
        args.push(Arc::new(LambdaExpr::try_new(Vec::new(), body)?));
    }
    let (name, args) = (carrier.to_owned(), ctx.encode_children_expressions(&args)?);
    let call = PhysicalHigherOrderUdfNode { name, args, fun_definition: None };
    Ok(Some(PhysicalExprNode { expr_id: None, expr_type: Some(ExprType::HigherOrderUdf(call)) }))
}

/// With it, an expression also takes its settings along, and learns as soon as it is decoded.
fn has_our_codec(ctx: &Encoder) -> bool {
    ctx.encode_child(&(Arc::new(CodecProbe) as _)).is_ok()
}

/// An expression that only our codec accepts. It is never in a plan.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CodecProbe;

impl PhysicalExpr for CodecProbe {
    fn evaluate(&self, _: &RecordBatch) -> Result<ColumnarValue> {
        internal_err!("{self} has no value")
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<PhysicalExprRef>) -> Result<PhysicalExprRef> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for CodecProbe {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("CodecProbe")
    }
}
