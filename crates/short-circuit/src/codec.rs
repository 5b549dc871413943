//! Carries the extension's physical nodes through `datafusion-proto`.
//!
//! `docs/serialisation.md` describes the format, which is a compatibility promise.

use std::sync::Arc;

use arrow::datatypes::Field;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::config::{ConfigOptions, ExtensionOptions};
use datafusion::execution::TaskContext;
use datafusion::physical_expr_common::physical_expr::proto_decode::PhysicalExprDecodeCtx;
use datafusion::physical_expr_common::physical_expr::proto_encode::PhysicalExprEncodeCtx;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::{CaseExpr, lit};
use datafusion_proto::physical_plan::{
    DefaultPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{self, PhysicalExprNode};
use prost::Message;

use crate::compile::Compiler;
use crate::config::ShortCircuitOptions;
use crate::eval::portable::CodecProbe;
use crate::eval::{PrefilterExpr, ShortCircuitExpr};
use crate::exec::join_parts::JoinParts;
use crate::exec::operators::subquery_witness::{Witnessed, results_in};
use crate::exec::{ErrorSources, JudgeOptions, JudgedJoinExec, MaskedCallExec, OutcomeExec};
use crate::tree::{Kind, Tree};

/// No protobuf message starts with a zero byte, so these cannot be another codec's.
const MAGIC: &[u8] = b"\0short_circuit";
const VERSION: u8 = 1;

const JUNCTION: u8 = 1;
const PREFILTER: u8 = 2;
/// No longer written. It is read as [`CALLS`].
const MASKED_CALL: u8 = 3;
/// Written like a junction of one leaf. A reader that lacks this kind would take it for a condition.
const VALUE: u8 = 4;
/// No longer written. It is read as a [stock join](crate::guard::migrate).
const KEY_CHECK: u8 = 5;
const CALLS: u8 = 6;
const JUDGED_JOIN: u8 = 7;
const OUTCOME: u8 = 8;

#[derive(Message)]
struct Body {
    /// A shape, or the name of a masked call's column.
    #[prost(string, tag = "1")]
    text: String,
    /// A shape's leaves, or a masked call and its condition.
    #[prost(message, repeated, tag = "2")]
    exprs: Vec<PhysicalExprNode>,
    /// The settings that the node was planned under: a key, its value, the next key.
    #[prost(string, repeated, tag = "3")]
    settings: Vec<String>,
    /// The columns that an operator adds.
    #[prost(message, repeated, tag = "4")]
    columns: Vec<protobuf::Field>,
    #[prost(uint64, optional, tag = "5")]
    fetch: Option<u64>,
    /// The two inputs of a judged join.
    #[prost(message, repeated, tag = "6")]
    inputs: Vec<JudgedInput>,
    /// Its columns, as positions among those of its stock join.
    #[prost(uint32, repeated, tag = "7")]
    output: Vec<u32>,
    #[prost(bool, tag = "8")]
    raises: bool,
}

#[derive(Message)]
struct JudgedInput {
    #[prost(message, repeated, tag = "1")]
    keys: Vec<Positions>,
    #[prost(message, required, tag = "2")]
    marks: Positions,
    #[prost(message, required, tag = "3")]
    tested: Positions,
    #[prost(bool, tag = "4")]
    is_unique: bool,
}

#[derive(Message)]
struct Positions {
    #[prost(uint32, repeated, tag = "1")]
    columns: Vec<u32>,
}

impl Body {
    fn with_settings(options: &ShortCircuitOptions) -> Self {
        let entries = options.entries().into_iter();
        let settings = entries.flat_map(|entry| [entry.key, entry.value.unwrap_or_default()]);
        Self { settings: settings.collect(), ..Self::default() }
    }

    fn config(&self) -> Result<ConfigOptions> {
        let mut config = ConfigOptions::default();
        config.extensions.insert(ShortCircuitOptions::default());
        for [key, value] in self.settings.as_chunks().0 {
            config.set(key, value)?;
        }
        Ok(config)
    }

    fn write(&self, kind: u8, buf: &mut Vec<u8>) {
        buf.extend([MAGIC, &[VERSION, kind], &self.encode_to_vec()].concat());
    }

    /// `None` if the bytes are another codec's.
    fn read(buf: &[u8]) -> Result<Option<(u8, Self)>> {
        match buf.strip_prefix(MAGIC) {
            None => Ok(None),
            Some([VERSION, kind, body @ ..]) => {
                let body = Self::decode(body).map_err(|cause| {
                    plan_datafusion_err!("a short-circuit node is damaged: {cause}")
                })?;
                Ok(Some((*kind, body)))
            }
            Some([version, _, ..]) => plan_err!(
                "a short-circuit node is in format {version}, and this release reads format {VERSION}"
            ),
            Some(_) => plan_err!("a short-circuit node is cut short"),
        }
    }
}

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
                Ok(Arc::new(crate::guard::migrate::key_check(input, side_plan)?))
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

fn read_calls(
    body: &Body,
    leaves: Vec<PhysicalExprRef>,
    input: Arc<dyn ExecutionPlan>,
) -> Result<MaskedCallExec> {
    let Tree::Junction(_, mut outputs) = Tree::from_shape(&body.text, leaves)? else {
        return plan_err!("a MaskedCallExec has no list of expressions");
    };
    let predicate = (outputs.len() > body.columns.len()).then(|| outputs.remove(0));
    if outputs.len() != body.columns.len() {
        return plan_err!("a MaskedCallExec does not have one expression for each column");
    }
    let fields = body.columns.iter().map(Field::try_from).collect::<Result<Vec<_>, _>>()?;
    let columns = outputs.into_iter().zip(fields).collect();
    let calls = MaskedCallExec::try_new(input, predicate, columns, &body.config()?)?;
    Ok(calls.limited_to(body.fetch.map(|fetch| fetch as usize)))
}

/// One call, for the rows that meet a condition. Nothing reads its column in the others.
fn read_masked_call(
    body: &Body,
    exprs: Vec<PhysicalExprRef>,
    input: Arc<dyn ExecutionPlan>,
) -> Result<MaskedCallExec> {
    let [call, condition] = take_function_args("MaskedCallExec", exprs)?;
    let field = call.return_field(&input.schema())?.as_ref().clone().with_name(&body.text);
    let filler = (!field.is_nullable()).then(|| ScalarValue::new_default(field.data_type()));
    let masked = CaseExpr::try_new(None, vec![(condition, call)], filler.transpose()?.map(lit))?;
    MaskedCallExec::try_new(
        input,
        None,
        vec![(Tree::Leaf(Arc::new(masked)), field)],
        &body.config()?,
    )
}

fn judged_join(JudgedJoinExec { join, options, .. }: &JudgedJoinExec) -> Body {
    let positions =
        |columns: &Vec<usize>| Positions { columns: columns.iter().map(|&i| i as u32).collect() };
    let inputs = options.sources.iter().map(|input| JudgedInput {
        keys: input.keys.iter().map(positions).collect(),
        marks: positions(&input.marks),
        tested: positions(&input.tested),
        is_unique: input.is_unique,
    });
    let all = JoinParts::of(join).map(|parts| parts.output()).unwrap_or_default();
    let output =
        options.output.iter().filter_map(|column| all.iter().position(|other| other == column));
    let output = output.map(|position| position as u32).collect();
    Body { inputs: inputs.collect(), output, raises: options.raises, ..Body::default() }
}

fn read_judged_join(body: &Body, join: &Arc<dyn ExecutionPlan>) -> Result<JudgedJoinExec> {
    let damaged = || plan_datafusion_err!("a judged join does not fit its {}", join.name());
    let (parts, inputs) = (JoinParts::of(join).ok_or_else(damaged)?, join.children());
    let sources = |side: usize| {
        let (input, width) = (body.inputs.get(side)?, inputs[side].schema().fields().len());
        let columns = |p: &Positions| {
            p.columns.iter().map(|&i| Some(i as usize).filter(|&i| i < width)).collect()
        };
        let keys = input.keys.iter().map(columns).collect::<Option<_>>()?;
        Some(ErrorSources {
            keys,
            marks: columns(&input.marks)?,
            tested: columns(&input.tested)?,
            is_unique: input.is_unique,
        })
    };
    let (sources, all) =
        ([sources(0).ok_or_else(damaged)?, sources(1).ok_or_else(damaged)?], parts.output());
    let output = body.output.iter().map(|&i| all.get(i as usize).cloned().ok_or_else(damaged));
    let options =
        JudgeOptions { sources, output: output.collect::<Result<_>>()?, raises: body.raises };
    JudgedJoinExec::try_new(Arc::clone(join), options, &body.config()?)
}
