//! Installs the extension in a session.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, config_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_expr::{AggregateUDF, ScalarUDF, WindowUDF};

use crate::adapters::{Checkpointed, ExportRemoteParts, Finish, LeafCalls, Wrapped};
use crate::exec::profile::{LastProfiles, ProfileFunction};
use crate::exec::{CompileFilters, CompileOperators, first_error};
use crate::functions::{Carrier, Conditional, Marker, Present, Try, between};
use crate::guard::Guard;
use crate::guard::remote::Federation;
use crate::reorder::{Balance, Runs};
use crate::share::ShareScans;
use crate::watch::{Missing, watching};
use crate::{CheapFirst, FunctionHint, ShortCircuitOptions};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// `datafusion-tracing`'s rule, which gives each operator a span. One that we replaced later would lose it.
const TRACING_RULE: &str = "Instrument";

/// Adds the extension to a [`SessionStateBuilder`].
pub trait SessionStateBuilderExt {
    /// Installs the rules, the functions and the settings, around whatever the builder has.
    ///
    /// Call it after `with_config`, `with_analyzer_rules`, `with_optimizer_rules`,
    /// `with_physical_optimizer_rules`, `with_scalar_functions`, `with_higher_order_functions` and `with_table_functions`,
    ///
    /// which replace what is there. Otherwise the first query logs a warning, and
    /// [`check_registration`] fails. Calling it again is harmless, and puts back what is missing.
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
/// registering again only puts back what is missing.
///
/// Statements prepared before the first call have to be prepared again.
///
/// # Errors
///
/// None today. DataFusion's registries are fallible, so this is too.
pub fn register(ctx: &SessionContext) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if check_registration(&state).is_err() {
        let mut builder = SessionStateBuilder::new_from_existing(state.clone());
        *builder.scalar_functions() =
            Some(overrides_last(state.scalar_functions(), ScalarUDF::aliases));
        *builder.aggregate_functions() =
            Some(overrides_last(state.aggregate_functions(), AggregateUDF::aliases));
        *builder.window_functions() =
            Some(overrides_last(state.window_functions(), WindowUDF::aliases));
        // The builder turns this off, so as not to replace the catalog.
        let creates_catalog = state.config().create_default_catalog_and_schema();
        *state =
            builder.with_session_id(state.session_id().to_owned()).with_short_circuit().build();
        state.config_mut().options_mut().catalog.create_default_catalog_and_schema =
            creates_catalog;
    }
    Ok(())
}

/// Checks that all of the extension is in `state`. Call it at start-up, once all else is set up.
///
/// # Errors
///
/// If a part is missing. The error names the builder call that replaces it.
pub fn check_registration(state: &SessionState) -> Result<()> {
    let has_rules = [
        (Missing::AnalyzerRules, state.analyzer().rules.iter().any(|r| r.name() == Balance::NAME)),
        (Missing::OptimizerRules, position(state.optimizers(), Guard::NAME).is_some()),
        (
            Missing::PhysicalRules,
            state.physical_optimizers().iter().any(|rule| rule.name() == CompileOperators::NAME),
        ),
    ];
    if has_rules.iter().all(|(_, has)| !has)
        && Missing::from(state.config_options(), Some(state)).count() == 3
    {
        return config_err!(
            "datafusion-short-circuit is not in the session: call `register` or `with_short_circuit`"
        );
    }
    let rules = has_rules.into_iter().filter_map(|(list, has)| (!has).then_some(list));
    let missing = rules.chain(Missing::from(state.config_options(), Some(state)));
    let mut faults: Vec<String> = missing.map(|part| part.to_string()).collect();
    if has_unknown_federation(state.optimizers()) {
        faults.push(format!(
            "`{}` was added after datafusion-short-circuit, whose functions would reach the remote \
             database: call `register` or `with_short_circuit` after adding it",
            Federation::RULE
        ));
    }
    if faults.is_empty() { Ok(()) } else { config_err!("{}", faults.join("\n")) }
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

fn position(rules: &[Rule], name: &str) -> Option<usize> {
    rules.iter().position(|rule| rule.name() == name)
}

fn has_unknown_federation(rules: &[Rule]) -> bool {
    position(rules, Federation::RULE).is_some()
        && position(rules, ExportRemoteParts::NAME).is_none()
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
    let appended = builder.optimizer_rules().take().unwrap_or_default();
    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    rules.extend(appended);
    let federation = position(rules, Federation::RULE).map(|i| Federation(Arc::clone(&rules[i])));
    // They watch each other, so all three are new even if only one was missing.
    let (balance, guard, compile) =
        watching(Balance, Guard { federation: federation.clone() }, CompileOperators);

    add_optimizer_rules(rules, Arc::new(guard), federation);

    let rules = &mut builder.analyzer().get_or_insert_default().rules;
    match rules.iter_mut().find(|rule| rule.name() == Balance::NAME) {
        Some(earlier) => *earlier = Arc::new(balance),
        None => rules.insert(0, Arc::new(balance)),
    }
    // A second one finds nothing to do.
    builder.expr_planners().get_or_insert_default().push(Arc::new(Runs));

    let appended = builder.physical_optimizer_rules().take().unwrap_or_default();
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    rules.extend(appended);
    let profiles = Arc::new(LastProfiles::default());
    add_physical_rules(rules, Arc::new(compile), Arc::new(CompileFilters(Arc::clone(&profiles))));
    let function = ProfileFunction(profiles).into_function();
    builder
        .table_functions()
        .get_or_insert_default()
        .insert(ProfileFunction::NAME.to_owned(), function);
}

fn add_optimizer_rules(rules: &mut Vec<Rule>, guard: Rule, federation: Option<Federation>) {
    if let Some(earlier) = position(rules, Guard::NAME) {
        rules[earlier] = guard;
    } else {
        *rules = rules.drain(..).map(Wrapped::wrap).collect();
        LeafCalls::insert_into(rules);
        rules.splice(0..0, [guard, Arc::new(ShareScans)]);
        rules.push(Arc::new(CheapFirst::new()));
        rules.push(Arc::new(Finish));
    }
    if let Some(federation) = federation.filter(|_| has_unknown_federation(rules))
        && let Some(place) = position(rules, Federation::RULE)
    {
        rules.insert(place, Arc::new(ExportRemoteParts(federation)));
    }
}

fn add_physical_rules(rules: &mut Vec<PhysicalRule>, first: PhysicalRule, last: PhysicalRule) {
    if rules.iter().any(|rule| rule.name() == first.name()) {
        for new in [first, last] {
            rules
                .iter_mut()
                .filter(|rule| rule.name() == new.name())
                .for_each(|rule| *rule = Arc::clone(&new));
        }
        return;
    }
    let stock = rules.drain(..);
    #[cfg(feature = "datafusion-55")]
    let stock = stock.map(crate::compat::namesakes::ByPosition::wrap);
    *rules = stock.map(Checkpointed::wrap).collect();
    rules.insert(0, first);
    let end = rules.iter().position(|rule| rule.name() == TRACING_RULE).unwrap_or(rules.len());
    rules.insert(end, last);
}

fn add_functions(builder: &mut SessionStateBuilder) {
    // Of two functions with one name the later is registered, so the user's own `if` or `try` stays.
    let ours = Conditional::functions()
        .into_iter()
        .chain(Try::functions())
        .map(Arc::new)
        .chain(Marker::ALL.map(Marker::function))
        .chain([Present::function(), between()]);
    builder.scalar_functions().get_or_insert_default().splice(0..0, ours);
    builder.aggregate_functions().get_or_insert_default().push(first_error());
    builder
        .higher_order_functions()
        .get_or_insert_default()
        .extend(Carrier::ALL.map(Carrier::function));
}
