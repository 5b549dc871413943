//! Notices a builder call that replaces a part of the extension after it was installed.
//!
//! A rule cannot see the session's other rules. So one rule in each list holds a token, which is
//! dropped with the list, and at every query each checks that the others' tokens are still alive.

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::execution::FunctionRegistry;
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_expr::LogicalPlan;
use log::warn;

use crate::config::ShortCircuitOptions;
use crate::functions::{Carrier, Marker};

/// A part of the extension that one builder call replaces. It displays as the complaint.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    AnalyzerRules,
    OptimizerRules,
    PhysicalRules,
    Settings,
    ScalarFunctions,
    HigherOrderFunctions,
}

impl Missing {
    /// The parts that are not rules, as far as they can be seen from here.
    pub(crate) fn from(
        config: &ConfigOptions,
        functions: Option<&dyn FunctionRegistry>,
    ) -> impl Iterator<Item = Self> + use<> {
        let (scalar, higher_order) = (Marker::After.function(), Carrier::Junction.function());
        [
            (Self::Settings, config.extensions.get::<ShortCircuitOptions>().is_none()),
            (Self::ScalarFunctions, functions.is_some_and(|f| f.udf(scalar.name()).is_err())),
            (
                Self::HigherOrderFunctions,
                functions.is_some_and(|f| f.higher_order_function(higher_order.name()).is_err()),
            ),
        ]
        .into_iter()
        .filter_map(|(part, is_missing)| is_missing.then_some(part))
    }
}

impl Display for Missing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (part, call, effect) = match self {
            Self::AnalyzerRules => ("analyzer rule", "analyzer_rules", "long ORs are slow to plan"),
            Self::OptimizerRules => ("optimizer rules", "optimizer_rules", "guards do not hold"),
            Self::PhysicalRules => (
                "physical rules",
                "physical_optimizer_rules",
                "guards do not hold, and nothing is learned",
            ),
            Self::Settings => ("settings", "config", "`SET short_circuit.*` fails"),
            Self::ScalarFunctions => {
                ("scalar functions", "scalar_functions", "`if` and `try` are unknown")
            }
            Self::HigherOrderFunctions => {
                ("higher-order functions", "higher_order_functions", "stored plans do not open")
            }
        };
        write!(
            f,
            "the session has lost datafusion-short-circuit's {part}, so {effect}: \
             call `with_{call}` before `with_short_circuit`, and not after it"
        )
    }
}

#[derive(Debug)]
struct Watch {
    tokens: [(Missing, Weak<()>); 3],
    /// A bit for each part that has been warned of.
    warned: AtomicU8,
}

/// A rule that keeps watch.
#[derive(Debug)]
pub(crate) struct Watched<R> {
    rule: R,
    _token: Arc<()>,
    watch: Arc<Watch>,
}

/// An analyzer rule, an optimizer rule and a physical rule that watch over each other.
pub(crate) fn watching<A, O, P>(a: A, o: O, p: P) -> (Watched<A>, Watched<O>, Watched<P>) {
    let lists = [Missing::AnalyzerRules, Missing::OptimizerRules, Missing::PhysicalRules];
    let tokens = lists.map(|list| (list, Arc::new(())));
    let watch = Arc::new(Watch {
        tokens: tokens.each_ref().map(|(list, token)| (*list, Arc::downgrade(token))),
        warned: AtomicU8::new(0),
    });
    let [(_, first), (_, second), (_, third)] = tokens;
    (
        Watched { rule: a, _token: first, watch: Arc::clone(&watch) },
        Watched { rule: o, _token: second, watch: Arc::clone(&watch) },
        Watched { rule: p, _token: third, watch },
    )
}

impl Watch {
    fn check(&self, config: &ConfigOptions, functions: Option<&dyn FunctionRegistry>) {
        let dropped = self.tokens.iter().filter(|(_, token)| token.strong_count() == 0);
        for part in dropped.map(|&(list, _)| list).chain(Missing::from(config, functions)) {
            let bit = 1 << part as u8;
            if self.warned.fetch_or(bit, Relaxed) & bit == 0 {
                warn!("{part}");
            }
        }
    }
}

impl<R: AnalyzerRule> AnalyzerRule for Watched<R> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        self.watch.check(config, None);
        self.rule.analyze(plan, config)
    }
}

impl<R: OptimizerRule> OptimizerRule for Watched<R> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        self.watch.check(&config.options(), config.function_registry());
        self.rule.rewrite(plan, config)
    }
}

impl<R: PhysicalOptimizerRule> PhysicalOptimizerRule for Watched<R> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.watch.check(config, None);
        self.rule.optimize(plan, config)
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}
