//! `datafusion-tracing`, which wraps every rule and every operator.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_short_circuit::{SessionStateBuilderExt, check_registration, register};
use datafusion_tracing::{
    InstrumentationOptions, RuleInstrumentationOptions, instrument_rules_with_info_spans,
    instrument_with_info_spans,
};
use short_circuit_sqllogictests::{Session, slt};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::NoSubscriber;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::{GUARDED, assert_same_rows, reference, rows};

fn traced(level: RuleInstrumentationOptions, is_ours_first: bool) -> Session {
    let config = SessionConfig::new().with_target_partitions(1).with_information_schema(true);
    let builder = SessionStateBuilder::new().with_default_features().with_config(config);
    let builder = if is_ours_first { builder.with_short_circuit() } else { builder };
    let operators = InstrumentationOptions::builder().record_metrics(true).build();
    let state =
        builder.with_physical_optimizer_rule(instrument_with_info_spans!(options: operators));
    let state = instrument_rules_with_info_spans!(options: level, state: state.build());
    let ctx = SessionContext::new_with_state(state);
    if !is_ours_first {
        register(&ctx).unwrap();
    }
    check_registration(&ctx.state()).unwrap();
    Session::of(ctx)
}

fn every_set_up() -> impl Iterator<Item = Session> {
    use RuleInstrumentationOptions as Level;
    let levels = [Level::default(), Level::phase_only(), Level::full().with_plan_diff()];
    levels.into_iter().flat_map(|level| [true, false].map(|first| traced(level.clone(), first)))
}

/// Each field of each span, as `name=value`.
#[derive(Clone, Default)]
struct Fields(Arc<Mutex<Vec<String>>>);

impl Fields {
    fn add(&self, field: &Field, value: &dyn Debug) {
        self.0.lock().unwrap().push(format!("{field}={value:?}").replace('"', ""));
    }
}

impl<S: tracing::Subscriber> Layer<S> for Fields {
    fn on_new_span(&self, span: &Attributes, _: &Id, _: Context<S>) {
        span.record(&mut |field: &Field, value: &dyn Debug| self.add(field, value));
    }

    fn on_record(&self, _: &Id, values: &Record, _: Context<S>) {
        values.record(&mut |field: &Field, value: &dyn Debug| self.add(field, value));
    }
}

#[tokio::test]
async fn guards_hold_and_a_fused_filter_keeps_its_span_at_every_level() {
    let (reference, fields) = (reference(60).await, Fields::default());
    let subscriber = tracing_subscriber::registry().with(fields.clone());
    let _listening = tracing::subscriber::set_default(subscriber);
    for session in every_set_up() {
        session.run(&format!("CREATE TABLE t AS {}", rows(60))).await;
        assert_same_rows(&session, &reference, &GUARDED).await;

        fields.0.lock().unwrap().clear();
        session.rows(GUARDED[0]).await;
        let seen = fields.0.lock().unwrap().clone();
        assert!(seen.iter().any(|field| field == "otel.name=FilterExec"), "{seen:#?}");
        let is_fused =
            |field: &String| field.starts_with("datafusion.node=FilterExec: ShortCircuitAnd");
        assert!(seen.iter().any(is_fused), "{seen:#?}");
    }
}

/// At this level each stock rule walks the plan by itself, and has to be taken through it in steps.
#[tokio::test]
async fn all_result_files_pass_when_the_rules_were_wrapped_first() {
    // On a thread without any, `tracing` would switch the spans off for the other test too.
    let _deaf = tracing::subscriber::set_default(NoSubscriber::default());
    let mut failures = Vec::new();
    for file in slt::files("results") {
        let script = std::fs::read_to_string(&file).unwrap();
        let session = || {
            let session = traced(RuleInstrumentationOptions::full(), false);
            // Tracing breaks this rule on a join's key, also without us: it leaves stale schemas.
            let state = session.ctx.state_ref();
            state.write().config_mut().options_mut().optimizer.enable_leaf_expression_pushdown =
                !file.ends_with("joins.slt");
            session
        };
        failures.extend(slt::failures(session, &file.to_string_lossy(), &script).await);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
