//! The stock rules that could separate a guard from what it guards, each run inside a wrapper.
//!
//! The session's own rule still does the work, under its own name and in its own place.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_expr::LogicalPlan;
use log::warn;

use super::one_step::{OneStep, Sight};
use super::push_down::PushDown;
use super::{common_subexpressions, outer_joins};
use crate::classify::Classifier;
use crate::guard::joins::keys;
use crate::guard::{dml, simplify};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

#[derive(Debug, Clone, Copy)]
enum Concern {
    Simplifier,
    JoinKeys,
    OuterJoins,
    PushDown,
    CommonSubexpressions,
}

impl Concern {
    fn sight(self) -> Sight {
        match self {
            Self::Simplifier | Self::JoinKeys => Sight::Operator,
            Self::PushDown => Sight::BelowFilters,
            Self::OuterJoins | Self::CommonSubexpressions => Sight::Plan,
        }
    }
}

/// Each logical rule's name and stock apply order, and what it must be kept from.
const RULES: [(&str, Option<ApplyOrder>, Concern); 5] = [
    ("simplify_expressions", Some(ApplyOrder::BottomUp), Concern::Simplifier),
    ("extract_equijoin_predicate", Some(ApplyOrder::BottomUp), Concern::JoinKeys),
    ("eliminate_outer_join", Some(ApplyOrder::TopDown), Concern::OuterJoins),
    ("push_down_filter", Some(ApplyOrder::TopDown), Concern::PushDown),
    ("common_sub_expression_eliminate", None, Concern::CommonSubexpressions),
];

#[derive(Debug)]
pub(crate) struct Wrapped {
    stock: Rule,
    concern: Concern,
}

impl Wrapped {
    /// `rule`, wrapped if it needs to be.
    pub(crate) fn wrap(rule: Rule) -> Rule {
        let Some(&(name, order, concern)) = RULES.iter().find(|(name, ..)| *name == rule.name())
        else {
            return rule;
        };
        let rule = match (rule.apply_order(), order) {
            (None, Some(order)) => {
                Arc::new(OneStep { walker: rule, order, sight: concern.sight() })
            }
            _ => rule,
        };
        let can_be_wrapped = match concern {
            Concern::Simplifier | Concern::JoinKeys | Concern::OuterJoins => true,
            Concern::PushDown | Concern::CommonSubexpressions => rule.apply_order() == order,
        };
        if !can_be_wrapped {
            warn!(
                "the optimizer rule `{name}` has the apply order {:?} and not {order:?}, so it cannot \
                 be wrapped and may separate a guard from what it guards. If it wraps \
                 DataFusion's rule, forward `apply_order`, or wrap it after adding this extension",
                rule.apply_order()
            );
            return rule;
        }
        Arc::new(Self { stock: rule, concern })
    }
}

impl OptimizerRule for Wrapped {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.stock.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let options = config.options();
        let classifier = Classifier::of(&options);
        let stock = self.stock.as_ref();
        match self.concern {
            _ if classifier.options.is_disabled() => stock.rewrite(plan, config),
            Concern::Simplifier => simplify::node(plan, classifier, stock, config),
            Concern::JoinKeys => keys::extract_keys(plan, classifier, stock, config),
            Concern::OuterJoins => outer_joins::eliminate(plan, stock, config),
            Concern::PushDown if dml::is_off_limits(&plan) => {
                let result =
                    plan.transform_down_with_subqueries(|node| stock.rewrite(node, config))?;
                Ok(Transformed::new(result.data, result.transformed, TreeNodeRecursion::Stop))
            }
            Concern::PushDown => {
                PushDown { classifier, stock, config, is_limited: false }.step(plan)
            }
            // A DELETE or UPDATE hands its expressions to the table, which would not know a column
            // that was added for a common one.
            Concern::CommonSubexpressions if dml::changes_rows(&plan) => Ok(Transformed::no(plan)),
            Concern::CommonSubexpressions => {
                common_subexpressions::eliminate(plan, classifier, stock, config)
            }
        }
    }
}
