//! Carries the extension's physical nodes through `datafusion-proto`.
//!
//! `docs/serialisation.md` describes the format, which is a compatibility promise.

mod body;
mod migrate;
mod operators;

use std::sync::Arc;

use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_proto::physical_plan::{
    DefaultPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf;

use self::body::{
    Body, CALLS, JUDGED_JOIN, JUNCTION, KEY_CHECK, MASKED_CALL, OUTCOME, PREFILTER, VALUE,
};
use self::migrate::read_masked_call;
use self::operators::{judged_join, read_calls, read_judged_join};
use crate::compile::Compiler;
use crate::eval::portable::CodecProbe;
use crate::eval::{PrefilterExpr, ShortCircuitExpr};
use crate::exec::operators::subquery_witness::{Witnessed, results_in};
use crate::exec::{MaskedCallExec, OutcomeExec};
use crate::tree::{Kind, Tree};

/// A [`PhysicalExtensionCodec`] for the extension's nodes. It hands all else to the codec that it wraps.
///
/// Wrap your own codec in this one, or put both into a `ComposedPhysicalExtensionCodec`. There our
/// expressions travel as calls, without their settings. Pass a decoded plan through [`fuse_filters`](crate::fuse_filters).
/// Logical plans need no codec, only the extension in the session that reads them.
#[derive(Debug, Clone)]
pub struct ShortCircuitCodec(Arc<dyn PhysicalExtensionCodec>);

impl ShortCircuitCodec {
    /// A codec for the extension's nodes and for those of `inner`.
    pub fn new(inner: Arc<dyn PhysicalExtensionCodec>) -> Self {
        Self(inner)
    }

    /// The inputs of an operator that has `own` of them, and the context for its expressions.
    fn without_witness<'a>(
        &'a self,
        inputs: &'a [Arc<dyn ExecutionPlan>],
        own: usize,
        task: &'a TaskContext,
    ) -> (&'a [Arc<dyn ExecutionPlan>], PhysicalPlanDecodeContext<'a>) {
        let ctx = PhysicalPlanDecodeContext::new(task, self);
        match inputs.get(own).and_then(results_in) {
            Some(results) => (&inputs[..own], ctx.with_scalar_subquery_results(results)),
            None => (inputs, ctx),
        }
    }
}

impl Default for ShortCircuitCodec {
    fn default() -> Self {
        Self::new(Arc::new(DefaultPhysicalExtensionCodec {}))
    }
}

impl PhysicalExtensionCodec for ShortCircuitCodec {
    fn try_encode_expr(
        &self,
        node: &PhysicalExprRef,
        buf: &mut Vec<u8>,
        ctx: &PhysicalExprEncodeCtx<'_>,
    ) -> Result<()> {
        if node.is::<CodecProbe>() {
            return Ok(());
        }
        if node.is::<PrefilterExpr>() {
            Body::default().write(PREFILTER, buf);
        } else if let Some(compiled) = node.downcast_ref::<ShortCircuitExpr>() {
            let (text, leaves) = compiled.written()?.into_shape();
            let exprs = ctx.encode_children_expressions(&leaves)?;
            Body { text, exprs, ..Body::with_settings(compiled.options()) }
                .write(if compiled.is_junction() { JUNCTION } else { VALUE }, buf);
        } else {
            return self.0.try_encode_expr(node, buf, ctx);
        }
        Ok(())
    }

    fn try_decode_expr(
        &self,
        buf: &[u8],
        inputs: &[PhysicalExprRef],
        ctx: &PhysicalExprDecodeCtx<'_>,
    ) -> Result<PhysicalExprRef> {
        match Body::read(buf)? {
            None => self.0.try_decode_expr(buf, inputs, ctx),
            Some((PREFILTER, _)) => {
                let [condition] = take_function_args("maybe", inputs)?;
                Ok(Arc::new(PrefilterExpr(Arc::clone(condition))))
            }
            Some((JUNCTION | VALUE, body)) => {
                let tree =
                    Tree::from_shape(&body.text, ctx.decode_children_expressions(&body.exprs)?)?;
                Compiler::new(&body.config()?, ctx.schema()).node(tree)
            }
            Some((kind, _)) => plan_err!("{kind} is no kind of short-circuit expression"),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buf: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(witnessed) = node.downcast_ref::<Witnessed>() {
            return self.try_encode(Arc::clone(&witnessed.operator), buf, converter);
        }
        if let Some(join) = node.downcast_ref() {
            judged_join(join).write(JUDGED_JOIN, buf);
            return Ok(());
        }
        if node.is::<OutcomeExec>() {
            Body::default().write(OUTCOME, buf);
            return Ok(());
        }
        let Some(calls) = node.downcast_ref::<MaskedCallExec>() else {
            return self.0.try_encode(node, buf, converter);
        };
        // Not as expressions of their own, which may travel in lambdas: none can hold an async call.
        let outputs = calls.outputs().iter().map(|output| output.written());
        let (text, leaves) =
            Tree::Junction(Kind::And, outputs.collect::<Result<_>>()?).into_shape();
        let exprs = leaves.iter().map(|leaf| converter.physical_expr_to_proto(leaf, self));
        let columns = calls.added.iter().map(|field| protobuf::Field::try_from(field.as_ref()));
        Body {
            text,
            exprs: exprs.collect::<Result<_>>()?,
            columns: columns.collect::<Result<_, _>>()?,
            fetch: calls.fetch().map(|fetch| fetch as u64),
            ..Body::with_settings(calls.options())
        }
        .write(CALLS, buf);
        Ok(())
    }

    fn try_decode(
        &self,
        buf: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        ctx: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match Body::read(buf)? {
            None => self.0.try_decode(buf, inputs, ctx, converter),
            Some((kind @ (CALLS | MASKED_CALL), body)) => {
                let (inputs, ctx) = self.without_witness(inputs, 1, ctx);
                let [input] = take_function_args("MaskedCallExec", inputs.to_vec())?;
                let schema = input.schema();
                let exprs = body.exprs.iter();
                let exprs = exprs.map(|expr| converter.proto_to_physical_expr(expr, &schema, &ctx));
                let read = if kind == CALLS { read_calls } else { read_masked_call };
                Ok(Arc::new(read(&body, exprs.collect::<Result<_>>()?, input)?))
            }
            Some((KEY_CHECK, _)) => {
                let inputs = self.without_witness(inputs, 2, ctx).0.to_vec();
                let [input, side_plan] = take_function_args("a key check", inputs)?;
                Ok(Arc::new(migrate::key_check(input, side_plan)?))
            }
            Some((JUDGED_JOIN, body)) => {
                let [join] = take_function_args("a judged join", inputs)?;
                Ok(Arc::new(read_judged_join(&body, join)?))
            }
            Some((OUTCOME, _)) => {
                let [input] = take_function_args("OutcomeExec", inputs)?;
                Ok(Arc::new(OutcomeExec::new(Arc::clone(input))))
            }
            Some((kind, _)) => plan_err!("{kind} is no kind of short-circuit operator"),
        }
    }

    fn try_encode_udf(&self, node: &ScalarUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode_udf(node, buf)
    }

    fn try_decode_udf(&self, name: &str, buf: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.0.try_decode_udf(name, buf)
    }

    fn try_encode_higher_order_function(
        &self,
        node: &HigherOrderUDF,
        buf: &mut Vec<u8>,
    ) -> Result<()> {
        self.0.try_encode_higher_order_function(node, buf)
    }

    fn try_decode_higher_order_function(
        &self,
        name: &str,
        buf: &[u8],
    ) -> Result<Arc<HigherOrderUDF>> {
        self.0.try_decode_higher_order_function(name, buf)
    }

    fn try_encode_udaf(&self, node: &AggregateUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode_udaf(node, buf)
    }

    fn try_decode_udaf(&self, name: &str, buf: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.0.try_decode_udaf(name, buf)
    }

    fn try_encode_udwf(&self, node: &WindowUDF, buf: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode_udwf(node, buf)
    }

    fn try_decode_udwf(&self, name: &str, buf: &[u8]) -> Result<Arc<WindowUDF>> {
        self.0.try_decode_udwf(name, buf)
    }
}
