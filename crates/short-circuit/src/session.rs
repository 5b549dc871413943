//! Installs the extension in a session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use crate::adapters::{Checkpointed, Finish, LeafCalls, Supervised};
use crate::exec::{CompileFilters, CompileOperators};
use crate::functions::{Carrier, Conditional, Marker, Try};
use crate::guard::Guard;
use crate::reorder::Balance;
use crate::{CheapFirst, FunctionHint, ShortCircuitOptions};

/// Adds the extension to a [`SessionStateBuilder`].
pub trait SessionStateBuilderExt {
    /// Installs the rules, the functions and the settings, around whatever the builder has.
    ///
    /// Call it after `with_config`, `with_optimizer_rules`, `with_physical_optimizer_rules` and
    /// `with_scalar_functions`, which replace what is there. Calling it twice is harmless.
    #[must_use]
    fn with_short_circuit(self) -> Self;
}

impl SessionStateBuilderExt for SessionStateBuilder {
    fn with_short_circuit(mut self) -> Self {
        options_in(self.config().get_or_insert_default());
        add_rules(&mut self);
        add_functions(&mut self);
        self
    }
}

/// Installs the extension in an existing context. Its rules, functions and tables stay, and
/// registering twice is harmless.
///
/// Statements prepared before the first call have to be prepared again.
///
/// # Errors
///
/// None today. DataFusion's registries are fallible, so this is too.
pub fn register(ctx: &SessionContext) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if !is_registered(&state) {
        let mut builder = SessionStateBuilder::new_from_existing(state.clone());
        *builder.scalar_functions() =
            Some(overrides_last(state.scalar_functions(), ScalarUDF::aliases));
        *builder.aggregate_functions() =
            Some(overrides_last(state.aggregate_functions(), AggregateUDF::aliases));
        *builder.window_functions() =
            Some(overrides_last(state.window_functions(), WindowUDF::aliases));
        *state =
            builder.with_session_id(state.session_id().to_owned()).with_short_circuit().build();
    }
    Ok(())
}

/// Says what is known about the function called `name`, like
/// `SET short_circuit.function.<name>`. It replaces any earlier hint.
pub fn declare(ctx: &SessionContext, name: &str, hint: FunctionHint) {
    if let Some(options) = options_in(ctx.state_ref().write().config_mut()) {
        options.declare(name, hint);
    }
}

/// The functions in an order that registers them as they are now. In any other order, a built-in
/// would take back an alias, such as `length`, that the user has given to another function.
fn overrides_last<F>(
    registered: &HashMap<String, Arc<F>>,
    aliases: fn(&F) -> &[String],
) -> Vec<Arc<F>> {
    let mut functions: Vec<Arc<F>> = registered.values().cloned().collect();
    functions.sort_by_cached_key(|function| {
        let names = registered.values().filter(|other| Arc::ptr_eq(function, other)).count();
        names > aliases(function).len()
    });
    functions
}

fn is_registered(state: &SessionState) -> bool {
    state.optimizers().iter().any(|rule| rule.name() == Guard::NAME)
        && state.config_options().extensions.get::<ShortCircuitOptions>().is_some()
        && state.scalar_functions().contains_key(Marker::After.function().name())
}

/// The settings in `config`, which gets the defaults if it has none.
fn options_in(config: &mut SessionConfig) -> Option<&mut ShortCircuitOptions> {
    let extensions = &mut config.options_mut().extensions;
    if extensions.get::<ShortCircuitOptions>().is_none() {
        extensions.insert(ShortCircuitOptions::default());
    }
    extensions.get_mut()
}

fn add_rules(builder: &mut SessionStateBuilder) {
    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    if rules.iter().all(|rule| rule.name() != Balance::NAME) {
        rules.insert(0, Arc::new(Balance));
    }

    let appended = builder.optimizer_rules().take().unwrap_or_default();
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.extend(appended);
    if rules.iter().all(|rule| rule.name() != Guard::NAME) {
        *rules = rules.drain(..).map(Supervised::wrap).collect();
        LeafCalls::insert_into(rules);
        rules.insert(0, Arc::new(Guard));
        rules.push(Arc::new(CheapFirst::new()));
        rules.push(Arc::new(Finish));
    }

    let appended = builder.physical_optimizer_rules().take().unwrap_or_default();
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.extend(appended);
    if rules.iter().all(|rule| rule.name() != CompileOperators::NAME) {
        let stock = rules.drain(..);
        #[cfg(feature = "datafusion-55")]
        let stock = stock.map(crate::compat::namesakes::ByPosition::wrap);
        *rules = stock.map(Checkpointed::wrap).collect();
        rules.insert(0, Arc::new(CompileOperators));
        rules.push(Arc::new(CompileFilters));
    }
}

fn add_functions(builder: &mut SessionStateBuilder) {
    // Of two functions with one name the later is registered, so the user's own `if` or `try` stays.
    let ours = Conditional::functions()
        .into_iter()
        .chain(Try::functions())
        .map(Arc::new)
        .chain(Marker::ALL.map(Marker::function));
    builder.scalar_functions().get_or_insert_default().splice(0..0, ours);
    builder
        .higher_order_functions()
        .get_or_insert_default()
        .extend(Carrier::ALL.map(Carrier::function));
}
