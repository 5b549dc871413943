//! Chooses how each argument of a junction is computed.

use datafusion::common::{HashSet, Result};
use recursive::recursive;

use super::builder::Builder;
use super::comparisons::{has_a_list, lists_in_junction};
use super::fingerprint::fingerprint;
use super::first_order::{first_order, price, share_decided, share_true};
use super::graph::{Form, Id, StringTest};
use super::merge::{Likeness, by_subject, groups};
use crate::config::{Mode, Reorder};
use crate::eval::{Argument, EvalMethod, Junction, Member, Rule, Test, ValueCache};
use crate::learn::{Barrier, Learner, Masking, Profile, Properties, Recall};
use crate::tree::{Context, Kind, Tree};

/// Going by dictionary value takes a look at every row for each argument. With more tests than
/// these on the column, one pass for all of them takes less.
const MAX_TESTS_BY_VALUE: usize = 16;

/// The order of a longer junction is not remembered: its entries would crowd out all others.
const MAX_REMEMBERED_ARGUMENTS: usize = 64;

impl Builder<'_> {
    /// A node as a condition, for one of its readers.
    pub(super) fn condition(&mut self, id: Id, context: Context) -> Result<Argument> {
        match &self.graph[id].form {
            Form::Junction(tree)
                if !self.survey.is_shared(id) && self.survey.company(id).is_none() =>
            {
                self.argument(tree, context)
            }
            _ => self.argument(&Tree::Leaf(id), context),
        }
    }

    /// An operator's only condition. It is a junction even if it has one argument, for its figures.
    pub(super) fn timed_condition(&mut self, id: Id, context: Context) -> Result<Argument> {
        let graph = self.graph;
        let method = match &graph[id].form {
            Form::Junction(tree) => self.nested(tree, context)?,
            _ => self.nested(&Tree::Leaf(id), context)?,
        };
        Ok(self.described(method, &Tree::Leaf(id)))
    }

    #[recursive]
    pub(super) fn argument(&mut self, tree: &Tree<Id>, context: Context) -> Result<Argument> {
        let properties = self.graph.properties(tree);
        let is_plain =
            !self.graph.compiler.is_worth_a_junction(properties) && self.is_all_datafusion(tree);
        let method = match tree {
            Tree::Leaf(leaf) if let Some(company) = self.survey.company(*leaf) => {
                self.listed_condition(*leaf, company, context)?
            }
            Tree::Leaf(leaf) if self.survey.test(*leaf).is_some() => self.rule(tree, context)?,
            Tree::Leaf(_) => self.expression(tree)?,
            _ if is_plain => self.expression(tree)?,
            _ if self.is_rule(tree) && !has_a_list(tree, self.graph) => self.rule(tree, context)?,
            _ => self.nested(tree, context)?,
        };
        let method = if matches!(tree, Tree::Leaf(_)) {
            self.screened(method, tree, context)?
        } else {
            method
        };
        Ok(self.described(method, tree))
    }

    fn described(&self, method: EvalMethod, tree: &Tree<Id>) -> Argument {
        Argument {
            method,
            properties: self.graph.properties(tree),
            written: self.graph.written(tree),
            may_see_failed_rows: false,
            fails_only_by_reading: false,
            tally: Default::default(),
        }
    }

    fn nested(&mut self, tree: &Tree<Id>, context: Context) -> Result<EvalMethod> {
        let (is_negated, inner, context) = match tree {
            Tree::Not(inner) => (true, inner.as_ref(), Context::Value),
            other => (false, other, context),
        };
        let junction = match inner {
            Tree::Junction(kind, arguments) => {
                self.junction(*kind, arguments, kind.inner_context(context))?
            }
            lone => self.junction(Kind::And, std::slice::from_ref(lone), context)?,
        };
        Ok(EvalMethod::Nested { junction: Box::new(junction), is_negated })
    }

    fn junction(&mut self, kind: Kind, written: &[Tree<Id>], context: Context) -> Result<Junction> {
        let (graph, compiler) = (self.graph, self.graph.compiler);
        let companies = lists_in_junction(kind, written, graph);
        let likeness = |position: usize| match companies.get(position).copied().flatten() {
            Some(company) => Some(Likeness::Listed(company)),
            None if self.is_rule(&written[position]) => Some(Likeness::Rules),
            None => by_subject(&written[position], kind, self.survey),
        };
        let (mut arguments, mut profiles, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        let mut called = HashSet::new();
        let has_a_barrier = written.iter().any(|tree| graph.properties(tree).leaves_a_trace());
        for (likeness, members) in groups(written, graph, likeness) {
            let (mut argument, share, price) = if let [only] = members[..] {
                (self.argument(only, context)?, share_true(only, graph), price(only, graph))
            } else {
                let all = Tree::Junction(kind, members.iter().copied().cloned().collect());
                let method = match likeness {
                    Some(Likeness::Listed(_)) => self.listed_junction(kind, &members, context)?,
                    _ => self
                        .rule_of(&all, true, context)
                        .and_then(|rule| self.screened(rule, &all, context))?,
                };
                (self.described(method, &all), None, price(&all, graph))
            };
            if let ([only], Barrier::Pinned) = (&members[..], argument.properties.barrier) {
                argument.may_see_failed_rows = graph.has_no_call_of_its_own(only, &called);
                graph.add_always_needed(only.leaves().take(1).copied().collect(), &mut called);
            }
            argument.fails_only_by_reading =
                has_a_barrier && members.iter().all(|member| graph.has_no_error_of_its_own(member));
            shares.push(share);
            profiles.push(Profile {
                properties: argument.properties
                    | if argument.properties.is_too_costly_to_try() {
                        Properties::PINNED
                    } else {
                        Properties::CHEAP
                    },
                masking: self.masking(&argument),
                price,
                share_decided: share.map(|share| share_decided(kind, share)),
                remembered: None,
            });
            arguments.push(argument);
        }

        let order = match compiler.options.reorder {
            Reorder::Off => (0..arguments.len()).collect(),
            _ => first_order(
                kind,
                &arguments.iter().map(|a| a.properties).collect::<Vec<_>>(),
                &shares,
            ),
        };
        let recall = self.recall(kind, &arguments);
        let learner = Learner::new(profiles, order, compiler.options.reorder, recall);
        Ok(Junction::new(kind, arguments, learner))
    }

    /// `None` if there is no order to remember.
    fn recall(&self, kind: Kind, arguments: &[Argument]) -> Option<Recall> {
        let options = self.graph.compiler.options;
        let has_a_choice = arguments.iter().filter(|a| !a.properties.is_trivial()).count() > 1;
        let is_short = arguments.len() <= MAX_REMEMBERED_ARGUMENTS && !self.survey.is_rule_set;
        let memory = options.memory().filter(|_| has_a_choice && is_short)?.clone();
        let fingerprints = arguments.iter().map(|a| fingerprint(&a.written, kind, options));
        Some(Recall { memory, fingerprints: fingerprints.collect() })
    }

    fn masking(&self, argument: &Argument) -> Masking {
        let properties = argument.properties;
        // Unmasked, a formula would have a shared value computed for rows that nobody needs.
        let can_run_unmasked = matches!(&argument.method, EvalMethod::Expression(formula)
            if formula.common_exprs.iter().all(|&common_expr| self.is_input(common_expr)));
        if self.graph.compiler.options.mode == Mode::ForceEnable
            || !can_run_unmasked
            || self.survey.is_paid
            || properties.barrier != Barrier::None
            || properties.is_too_costly_to_try()
        {
            return Masking::Always;
        }
        // A user can see which rows a function gets, so there the hint counts and not the timings.
        match (properties.user_defined, properties.expensive, properties.can_fail) {
            (true, true, _) => Masking::Always,
            (true, false, false) => Masking::Never,
            _ => Masking::WhenItPays,
        }
    }

    fn expression(&mut self, tree: &Tree<Id>) -> Result<EvalMethod> {
        let formula = self.formula(tree)?;
        self.by_value(EvalMethod::Expression(formula), tree)
    }

    /// `method`, run once for each value if `tree` reads only a dictionary.
    fn by_value(&mut self, method: EvalMethod, tree: &Tree<Id>) -> Result<EvalMethod> {
        let properties = self.graph.properties(tree);
        let is_worth_it = |&input: &Id| {
            !properties.is_trivial()
                && !properties.is_volatile()
                && !properties.is_paid
                && self.survey.tests_of(input) <= MAX_TESTS_BY_VALUE.max(tree.leaves().count())
        };
        let Some(input) = self.graph.only_dictionary(tree).filter(is_worth_it) else {
            return Ok(method);
        };
        let (common_expr, cache) = (self.common_expr(input)?, ValueCache::default());
        Ok(EvalMethod::PerValue { common_expr, method: Box::new(method), cache })
    }

    /// Whether `tree` belongs to a rule set, and has nothing but patterns and plain comparisons.
    fn is_rule(&self, tree: &Tree<Id>) -> bool {
        let is_test = |&leaf: &Id| self.survey.test(leaf).is_some();
        let fits = |&leaf: &Id| {
            let properties = self.graph[leaf].properties;
            if is_test(&leaf) {
                properties.is_infallible() && !properties.user_defined
            } else {
                properties.is_trivial()
            }
        };
        self.survey.is_rule_set && tree.leaves().all(fits) && tree.leaves().any(is_test)
    }

    fn rule(&mut self, tree: &Tree<Id>, context: Context) -> Result<EvalMethod> {
        self.rule_of(tree, false, context)
    }

    /// If `tree` `is_merged` from the arguments of a junction, each of those counts its matches.
    fn rule_of(
        &mut self,
        tree: &Tree<Id>,
        is_merged: bool,
        context: Context,
    ) -> Result<EvalMethod> {
        let (_, tests) = self.tests(tree, is_merged)?;
        let context =
            if matches!(tree, Tree::Junction(Kind::Where, _)) { Context::Truth } else { context };
        self.by_value(EvalMethod::Rule(Rule { tree: tests, context }), tree)
    }

    /// Also gives the effort of the costliest, by which a rule's arguments are ordered.
    #[recursive]
    fn tests(&mut self, tree: &Tree<Id>, is_merged: bool) -> Result<(u8, Tree<Test>)> {
        let (graph, survey) = (self.graph, self.survey);
        if !tree.leaves().any(|&leaf| survey.test(leaf).is_some()) {
            return Ok((0, Tree::Leaf(Test::Plain(self.formula(tree)?))));
        }
        let (kind, arguments) = match tree {
            Tree::Leaf(_) => return self.patterns(&[tree], &[]),
            Tree::Not(inner) => {
                return self
                    .tests(inner, false)
                    .map(|(effort, inner)| (effort, Tree::Not(Box::new(inner))));
            }
            Tree::Junction(kind, arguments) => (*kind, arguments),
        };
        let groups =
            groups(arguments, graph, |position| by_subject(&arguments[position], kind, survey));
        let parts = groups.into_iter().map(|(likeness, members)| {
            let counted = members.iter().filter(|_| is_merged);
            let positions =
                Vec::from_iter(counted.filter_map(|member| arguments.element_offset(member)));
            if likeness.is_some() {
                return self.patterns(&members, &positions);
            }
            let (effort, tests) = self.tests(members[0], false)?;
            Ok(match positions[..] {
                [position] => {
                    let member = Member { position, end: 0, tally: Default::default() };
                    (effort, Tree::Leaf(Test::Member(Box::new((member, tests)))))
                }
                _ => (effort, tests),
            })
        });
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        if graph.compiler.options.reorder != Reorder::Off && graph.properties(tree).is_infallible()
        {
            parts.sort_by_key(|&(effort, _)| effort);
        }
        let effort = parts.iter().map(|&(effort, _)| effort).max().unwrap_or(0);
        Ok((effort, Tree::Junction(kind, parts.into_iter().map(|(_, part)| part).collect())))
    }

    /// One test for `leaves`, which have the same subject and are all negated or none. They count their
    /// matches if they have `positions` in a merged junction.
    fn patterns(&mut self, leaves: &[&Tree<Id>], positions: &[usize]) -> Result<(u8, Tree<Test>)> {
        let leaves = leaves.iter().flat_map(|tree| tree.leaves());
        let tests: Vec<&StringTest> = leaves.filter_map(|&leaf| self.survey.test(leaf)).collect();
        let effort = tests.iter().flat_map(|test| &test.patterns).map(|p| p.effort() + 1).max();
        let (mut pass, mut patterns, mut members) = (0, Vec::new(), Vec::new());
        for (number, test) in tests.iter().enumerate() {
            let (of_subject, own) = self.pass_for(test.subject, &[test])?;
            pass = of_subject;
            patterns.extend(own);
            let member = |&position: &usize| Member {
                position,
                end: patterns.len(),
                tally: Default::default(),
            };
            members.extend(positions.get(number).map(member));
        }
        let any = Tree::Leaf(Test::Patterns { pass, patterns, members });
        Ok((effort.unwrap_or(0), if tests[0].is_negated { Tree::Not(Box::new(any)) } else { any }))
    }
}
