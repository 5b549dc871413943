//! Sets up [Ballista](https://datafusion.apache.org/ballista) with `datafusion-short-circuit`.
//!
//! Each of the three roles gets one call: [`connect`] for a client, [`scheduler_config`] for the
//! scheduler and [`executor_config`] for an executor. Each wraps what you have configured already,
//! so your own functions, codecs and rules stay.

mod engine;
mod metrics;
mod planner;
mod unordered;

use std::sync::Arc;

use ballista::prelude::SessionContextExt;
use ballista_core::ConfigProducer;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use ballista_core::utils::{default_config_producer, default_session_builder};
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::executor_process::ExecutorProcessConfig;
use ballista_scheduler::config::SchedulerConfig;
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_short_circuit::{
    SessionStateBuilderExt, ShortCircuitCodec, ShortCircuitOptions, register,
};

use crate::engine::FusingEngine;
use crate::planner::ShieldingPlanner;

const DYNAMIC_FILTERS: &str = "datafusion.optimizer.enable_dynamic_filter_pushdown";

/// Connects to the scheduler at `url`, such as `df://localhost:50050`, with the extension added to
/// `state`. `SET short_circuit.*` in the returned context reaches the whole cluster.
///
/// # Errors
///
/// If `url` is malformed.
pub async fn connect(url: &str, state: SessionState) -> Result<SessionContext> {
    let remote = SessionContext::remote_with_state(url, state.clone()).await?;
    let ctx = SessionContext::new_with_state(with_guard_first(remote.state()));
    // Ballista has just replaced the functions with its defaults.
    state
        .scalar_functions()
        .values()
        .for_each(|function| ctx.register_udf(function.as_ref().clone()));
    state
        .aggregate_functions()
        .values()
        .for_each(|function| ctx.register_udaf(function.as_ref().clone()));
    state
        .window_functions()
        .values()
        .for_each(|function| ctx.register_udwf(function.as_ref().clone()));
    register(&ctx)?;
    Ok(ctx)
}

/// Adds the extension to a scheduler's configuration.
#[must_use]
pub fn scheduler_config(mut config: SchedulerConfig) -> SchedulerConfig {
    let build =
        config.override_session_builder.take().unwrap_or_else(|| Arc::new(default_session_builder));
    config.override_session_builder = Some(Arc::new(move |settings: SessionConfig| {
        let ctx = SessionContext::new_with_state(with_guard_first(build(settings)?));
        register(&ctx)?;
        let mut state = ctx.state();
        // The adaptive planner would push one past a guard. This turns off every kind.
        state.config_mut().options_mut().set(DYNAMIC_FILTERS, "false")?;
        let planner = ShieldingPlanner(Arc::clone(state.query_planner()));
        Ok(SessionStateBuilder::from(state).with_query_planner(Arc::new(planner)).build())
    }));
    add_settings(&mut config.override_config_producer);
    add_codec(&mut config.override_physical_codec);
    config
}

/// Adds the extension to an executor's configuration.
#[must_use]
pub fn executor_config(mut config: ExecutorProcessConfig) -> ExecutorProcessConfig {
    let mut functions =
        BallistaFunctionRegistry::from(&SessionStateBuilder::new().with_short_circuit().build());
    let theirs = config.override_function_registry.take().unwrap_or_default();
    functions.scalar_functions.extend(theirs.scalar_functions.clone());
    functions.aggregate_functions.extend(theirs.aggregate_functions.clone());
    functions.window_functions.extend(theirs.window_functions.clone());
    functions.higher_order_functions.extend(theirs.higher_order_functions.clone());
    config.override_function_registry = Some(Arc::new(functions));

    let engine = config
        .override_execution_engine
        .take()
        .unwrap_or_else(|| Arc::new(DefaultExecutionEngine::new()));
    config.override_execution_engine = Some(Arc::new(FusingEngine(engine)));
    add_settings(&mut config.override_config_producer);
    add_codec(&mut config.override_physical_codec);
    config
}

/// In a state that has the extension already, Ballista puts its rewrite of NOT IN ahead of our first
/// rule. That would move the operand into a join, below its guards.
fn with_guard_first(state: SessionState) -> SessionState {
    let mut rules = state.optimizers().to_vec();
    let Some(place @ 1..) = rules.iter().position(|rule| rule.name() == "short_circuit_guard")
    else {
        return state;
    };
    rules[..=place].rotate_right(1);
    let id = state.session_id().to_owned();
    SessionStateBuilder::from(state).with_session_id(id).with_optimizer_rules(rules).build()
}

/// Ballista drops the settings that a process's own configuration lacks.
fn add_settings(producer: &mut Option<ConfigProducer>) {
    let produce = producer.take().unwrap_or_else(|| Arc::new(default_config_producer));
    *producer = Some(Arc::new(move || match produce() {
        config if config.options().extensions.get::<ShortCircuitOptions>().is_some() => config,
        config => config.with_option_extension(ShortCircuitOptions::default()),
    }));
}

fn add_codec(codec: &mut Option<Arc<dyn PhysicalExtensionCodec>>) {
    let inner = codec.take().unwrap_or_else(|| Arc::new(BallistaPhysicalExtensionCodec::default()));
    *codec = Some(Arc::new(ShortCircuitCodec::new(inner)));
}
