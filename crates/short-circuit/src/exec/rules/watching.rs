//! Finds the rules of a finished plan, and gives each its name and a place in the [profile](mod@crate::exec::profile).
//!
//! The operator that computes a rule is often far below the one that has its alias:
//!
//! ```text
//! Projection: count(*) FILTER (WHERE line ~ 'a+') AS sql_injection
//!   Aggregate: count(*) FILTER (WHERE __short_circuit_7)
//!     Projection: line ~ 'a+' AS __short_circuit_7
//! ```
//!
//! So aliases are handed down the plan, by the names of the columns that nobody has chosen.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_physical_expr::expressions::{Column, Literal};
use datafusion_physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExprRef, split_conjunction};
use recursive::recursive;

use super::projection::{size, with_items};
use crate::classify::Classifier;
use crate::config::ShortCircuitOptions;
use crate::eval::{ShortCircuitExpr, Watch, WatchedExpr, branches_of, cut_to};
use crate::exec::MaskedCallExec;
use crate::exec::columns::{column, holds_a_verdict, is_error_name};
use crate::exec::join_parts::JoinParts;
use crate::exec::operators::compiled::{CompiledExec, with_predicate};
use crate::exec::operators::rule_join::RuleJoinExec;
use crate::exec::parquet::{file_scan, filters_rows, with_file_source};
use crate::exec::profile::explain::{Aliases, Watched};
use crate::exec::profile::{LastProfiles, Profile, Rules, is_profile_scan};
use crate::learn::Properties;
use crate::rewrite::plan::COLUMN_PREFIX;

type Plan = Arc<dyn ExecutionPlan>;
/// A rule's aliases. A WHERE has none.
type Names = Vec<Arc<str>>;

/// An operator with more columns, or nodes in a scan's predicate, may need its line in EXPLAIN ANALYZE cut.
const MANY: usize = 20;
/// An item with no alias is named after all of its text.
const MAX_CHARS_OF_A_NAME: usize = 200;

/// `plan` with its rules watched. Its profile goes to `home` when it runs.
pub(super) fn watch_rules(
    plan: Plan,
    home: Option<&Arc<LastProfiles>>,
    config: &ConfigOptions,
) -> Result<Plan> {
    let is_watched = |node: &Plan| {
        Ok(CompiledExec::of(node.as_ref()).is_some_and(|node| node.watched().is_some()))
    };
    if ShortCircuitOptions::of(config).is_disabled() || plan.exists(is_watched)? {
        return Ok(plan);
    }
    let reads_a_profile = plan.exists(|node| Ok(is_profile_scan(node.as_ref())))?;
    let profile = Arc::new(Profile::new(home.filter(|_| !reads_a_profile).cloned()));
    Watcher { config, profile, aliases: Aliases::new(), found: Vec::new(), operators_with_rules: 0 }
        .watch(&plan)
}

struct Watcher<'a> {
    config: &'a ConfigOptions,
    profile: Arc<Profile>,
    aliases: Aliases,
    /// The rules of the operator at hand.
    found: Vec<PhysicalExprRef>,
    operators_with_rules: usize,
}

impl Watcher<'_> {
    #[recursive]
    fn watch(&mut self, plan: &Plan) -> Result<Plan> {
        let operator = CompiledExec::of(plan.as_ref()).map_or(plan, CompiledExec::compiled);
        let (before, running) = (self.operators_with_rules, self.operator(operator)?);
        let rules = match operator.downcast_ref::<RuleJoinExec>() {
            Some(join) => Some(Rules::Table(join.tallies())),
            None => (!self.found.is_empty())
                .then(|| Rules::Expressions(std::mem::take(&mut self.found))),
        };
        rules.iter().for_each(|rules| self.profile.add(rules.clone()));
        self.operators_with_rules += usize::from(rules.is_some());

        let inputs = plan
            .children()
            .into_iter()
            .map(|input| self.watch(input))
            .collect::<Result<Vec<_>>>()?;
        let is_long = has_a_long_line(operator);
        let has_rules = self.operators_with_rules > if inputs.is_empty() { 0 } else { before };
        let mut plan = Arc::clone(plan);
        if rules.is_some() || (is_long && has_rules) {
            let ours = self.aliases.iter().filter(|(name, _)| name.starts_with(COLUMN_PREFIX));
            let aliases =
                Arc::new(ours.map(|(name, aliases)| (name.clone(), aliases.clone())).collect());
            plan = CompiledExec::watching(
                &plan,
                Watched { profile: Arc::clone(&self.profile), rules, running, aliases },
            );
        }
        replace_children_if_necessary(plan, inputs)
    }

    /// Gives the form of `operator` that runs, if that has to be another.
    fn operator(&mut self, operator: &Plan) -> Result<Option<Plan>> {
        if let Some(projection) = operator.downcast_ref::<ProjectionExec>() {
            let items = self.items(projection.expr(), &projection.input().schema())?;
            let items = changed(items, projection.expr().iter().map(|item| &item.expr));
            return items
                .map(|items| with_items(projection, items, Arc::clone(projection.input())))
                .transpose();
        }
        if let Some(filter) = operator.downcast_ref::<FilterExec>() {
            let predicate =
                self.rule(filter.predicate(), Names::new(), &filter.input().schema())?;
            return predicate.map(|predicate| with_predicate(operator, predicate)).transpose();
        }
        if let Some(aggregate) = operator.downcast_ref() {
            return self.aggregate(aggregate);
        }
        if let Some(scan) = file_scan(operator.as_ref()) {
            return self.scan(operator, scan);
        }
        if let Some(calls) = operator.downcast_ref::<MaskedCallExec>() {
            let (exprs, schema) = (calls.exprs(), calls.children()[0].schema());
            let (predicate, columns) = exprs.split_at(exprs.len() - calls.added.len());
            predicate.iter().for_each(|predicate| self.compiled_conjuncts(predicate));
            let items = columns
                .iter()
                .zip(&calls.added)
                .map(|(expr, field)| ProjectionExpr::new(Arc::clone(expr), field.name()));
            self.items(&Vec::from_iter(items), &schema)?;
        } else if let Some(filter) = JoinParts::of(operator).and_then(|join| join.filter) {
            self.compiled_conjuncts(filter.expression());
        }
        Ok(None)
    }

    /// For each of `items`, what runs in its place.
    fn items(
        &mut self,
        items: &[ProjectionExpr],
        input: &Schema,
    ) -> Result<Vec<Option<PhysicalExprRef>>> {
        // They are taken out first, since an input's column may have the same name.
        let names = Vec::from_iter(items.iter().map(|item| self.names_of(&item.alias)));
        let items = items.iter().zip(names);
        items
            .map(|(item, names)| {
                names.map_or(Ok(None), |names| self.rule(&item.expr, names, input))
            })
            .collect()
    }

    /// `None` for a column that only holds work for others.
    fn names_of(&self, column: &str) -> Option<Names> {
        match self.aliases.get(column) {
            _ if holds_a_verdict(column) => Some(Names::new()),
            Some(aliases) => Some(aliases.clone()),
            None => (!column.starts_with("__"))
                .then(|| vec![cut_to(MAX_CHARS_OF_A_NAME, column.to_owned()).into()]),
        }
    }

    /// Watches `expr` if it is a rule, and gives what has to run in its place.
    fn rule(
        &mut self,
        expr: &PhysicalExprRef,
        names: Names,
        input: &Schema,
    ) -> Result<Option<PhysicalExprRef>> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            self.hand_down(column, &names);
            return Ok(None);
        }
        let (columns, compiled) = (collect_columns(expr), expr.downcast_ref::<ShortCircuitExpr>());
        let ours = Vec::from_iter(
            columns.iter().filter(|column| column.name().starts_with(COLUMN_PREFIX)),
        );
        ours.iter().for_each(|column| self.hand_down(column, &names));
        // It only passes on what an operator below has found, or raises its errors.
        if expr.is::<Literal>()
            || (!ours.is_empty() && (compiled.is_none() || ours.len() == columns.len()))
        {
            return Ok(None);
        }
        let (options, properties) = (
            ShortCircuitOptions::of(self.config),
            Classifier::of(self.config).physical(expr, input),
        );
        let is_condition = expr.data_type(input)? == DataType::Boolean;
        let shows_values = self.shows_values(properties);
        let is_rule = compiled.is_some()
            || names.first().is_some_and(|name| {
                let is_worth_a_name =
                    (properties.can_fail || properties.expensive) && !is_generated(name);
                is_condition || is_worth_a_name || !branches_of(expr).is_empty()
            });
        let names = if is_rule { names } else { Names::new() };
        let watch = Watch { names, shows_values, is_condition, ..Watch::default() };
        match compiled {
            _ if !is_rule && !shows_values => return Ok(None),
            Some(compiled) => {
                self.found.extend(compiled.watch(watch).then(|| Arc::clone(expr)));
                return Ok(None);
            }
            None => self.found.push(Arc::new(WatchedExpr::new(expr, watch, options.clock())?)),
        }
        Ok(self.found.last().cloned())
    }

    /// Finding the row that has failed evaluates the rule again.
    fn shows_values(&self, rule: Properties) -> bool {
        ShortCircuitOptions::of(self.config).error_values
            && rule.can_fail
            && !rule.is_volatile()
            && !rule.is_paid
    }

    fn hand_down(&mut self, column: &Column, names: &Names) {
        if is_generated(column.name()) && !is_error_name(column.name()) && !names.is_empty() {
            let known = self.aliases.entry_ref(column.name()).or_default();
            let new = Vec::from_iter(names.iter().filter(|name| !known.contains(name)).cloned());
            known.extend(new);
        }
    }

    /// Watches those of a `predicate` that cannot be replaced.
    fn compiled_conjuncts(&mut self, predicate: &PhysicalExprRef) {
        for conjunct in split_conjunction(predicate) {
            let is_new = conjunct.downcast_ref::<ShortCircuitExpr>().is_some_and(|compiled| {
                let shows_values = self.shows_values(compiled.properties());
                compiled.watch(Watch { shows_values, is_condition: true, ..Watch::default() })
            });
            self.found.extend(is_new.then(|| Arc::clone(conjunct)));
        }
    }

    fn aggregate(&mut self, aggregate: &AggregateExec) -> Result<Option<Plan>> {
        if aggregate.mode().input_mode() != AggregateInputMode::Raw {
            return Ok(None);
        }
        // A key in a wrapper would lose its order, so only one that an operator below computes is watched.
        for (key, name) in aggregate.group_expr().expr() {
            if let Some((column, names)) = key.downcast_ref().zip(self.names_of(name)) {
                self.hand_down(column, &names);
            }
        }
        let (schema, before) = (aggregate.input().schema(), self.found.len());
        let (mut calls, mut filters) =
            (aggregate.aggr_expr().to_vec(), aggregate.filter_expr().to_vec());
        // Neither can be given to a copy with other FILTERs.
        let keeps_filters = aggregate.limit_options().is_some()
            || !aggregate.dynamic_expressions_produced().is_empty();
        let mut has_new_filters = false;
        for (call, filter) in calls.iter_mut().zip(&mut filters) {
            let Some(names) = self.names_of(call.name()) else { continue };
            if let Some(condition) = filter.as_mut().filter(|_| !keeps_filters)
                && let Some(watched) = self.rule(condition, names.clone(), &schema)?
            {
                (*condition, has_new_filters) = (watched, true);
            }
            if call.order_bys().is_empty() && !call.is_reversed() {
                let written = call.expressions();
                let arguments =
                    written.iter().map(|argument| self.rule(argument, names.clone(), &schema));
                let arguments = changed(arguments.collect::<Result<_>>()?, &written);
                if let Some(new) =
                    arguments.and_then(|arguments| call.with_new_expressions(arguments, Vec::new()))
                {
                    *call = Arc::new(new);
                }
            }
        }
        if !has_new_filters {
            return Ok((self.found.len() > before)
                .then(|| Arc::new(aggregate.with_new_aggr_exprs(calls)) as _));
        }
        let (groups, input) = (aggregate.group_expr().clone(), Arc::clone(aggregate.input()));
        let new = AggregateExec::try_new(
            *aggregate.mode(),
            groups,
            calls,
            filters,
            input,
            aggregate.input_schema(),
        )?;
        Ok((new.schema() == aggregate.schema()).then(|| Arc::new(new) as _))
    }

    /// A scan's projection cannot be replaced. But one that watches its columns ends up around its items.
    fn scan(&mut self, plan: &Plan, scan: &FileScanConfig) -> Result<Option<Plan>> {
        let (source, schema) = (scan.file_source(), plan.schema());
        if let Some(predicate) = source.filter().filter(|_| filters_rows(scan, self.config)) {
            self.compiled_conjuncts(&predicate);
        }
        let Some(items) = source.projection() else { return Ok(None) };
        let watched = self.items(items.as_ref(), source.table_schema().table_schema())?;
        if watched.iter().all(Option::is_none) {
            return Ok(None);
        }
        let above =
            watched.into_iter().zip(items.iter()).enumerate().map(|(i, (watched, item))| {
                let column = column(&schema, i);
                let expr = watched.map_or(Ok(Arc::clone(&column)), |watched| {
                    watched.with_new_children(vec![column])
                })?;
                Ok(ProjectionExpr::new(expr, &item.alias))
            });
        let composed = source
            .try_pushdown_projection(&ProjectionExprs::new(above.collect::<Result<Vec<_>>>()?))?;
        Ok(composed.and_then(|source| with_file_source(plan, source)))
    }
}

/// Whether DataFusion or we have made `name` up.
fn is_generated(name: &str) -> bool {
    name.starts_with("__") || name.contains(['(', '.'])
}

/// The `written` expressions with the `new` in their places, if there are any.
fn changed<'e>(
    new: Vec<Option<PhysicalExprRef>>,
    written: impl IntoIterator<Item = &'e PhysicalExprRef>,
) -> Option<Vec<PhysicalExprRef>> {
    let has_any = new.iter().any(Option::is_some);
    has_any.then(|| {
        new.into_iter()
            .zip(written)
            .map(|(new, old)| new.unwrap_or_else(|| Arc::clone(old)))
            .collect()
    })
}

fn has_a_long_line(operator: &Plan) -> bool {
    let lists_columns = operator.is::<ProjectionExec>() || operator.is::<AggregateExec>();
    let predicate = file_scan(operator.as_ref()).and_then(|scan| scan.file_source().filter());
    operator.schema().fields().iter().any(|field| field.name().len() > 10 * MAX_CHARS_OF_A_NAME)
        || (lists_columns && operator.schema().fields().len() > MANY)
        || predicate.is_some_and(|predicate| size(&predicate, &[]) > 4 * MANY)
}
