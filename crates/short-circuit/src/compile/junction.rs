//! Chooses how each argument of a junction is computed.

use datafusion::common::Result;
use recursive::recursive;

use super::builder::Builder;
use super::fingerprint::fingerprint;
use super::first_order::{first_order, price, share_decided, share_true};
use super::graph::{Form, Id, StringTest};
use super::merge::{Likeness, by_subject, groups};
use crate::config::{Mode, Reorder};
use crate::eval::{Argument, Junction, Kernel, Rule, Test, ValueCache};
use crate::learn::{Barrier, Learner, Masking, Notebook, Profile, Traits};
use crate::tree::{Context, Kind, Tree};

/// Going by dictionary value takes a look at every row for each argument. With more tests than
/// these on the column, one pass for all of them takes less.
const MAX_TESTS_BY_VALUE: usize = 16;

/// The order of a longer junction is not remembered: its lessons would crowd out all others.
const MAX_REMEMBERED_ARGUMENTS: usize = 64;

impl Builder<'_> {
    /// A node as a condition, for one of its readers.
    pub(super) fn condition(&mut self, id: Id, context: Context) -> Result<Argument> {
        match &self.graph[id].form {
            Form::Junction(tree) if !self.survey.is_shared(id) => self.argument(tree, context),
            _ => self.argument(&Tree::Leaf(id), context),
        }
    }

    /// An operator's only condition. It is a junction even if it has one argument, for its figures.
    pub(super) fn timed_condition(&mut self, id: Id, context: Context) -> Result<Argument> {
        let graph = self.graph;
        let kernel = match &graph[id].form {
            Form::Junction(tree) => self.nested(tree, context)?,
            _ => self.nested(&Tree::Leaf(id), context)?,
        };
        Ok(self.described(kernel, &Tree::Leaf(id)))
    }

    #[recursive]
    pub(super) fn argument(&mut self, tree: &Tree<Id>, context: Context) -> Result<Argument> {
        let traits = self.graph.traits(tree);
        let is_plain =
            !self.graph.compiler.is_worth_a_junction(traits) && self.is_all_datafusion(tree);
        let kernel = match tree {
            Tree::Leaf(leaf) if self.survey.test(*leaf).is_some() => self.rule(tree, context)?,
            Tree::Leaf(_) => self.expression(tree)?,
            _ if is_plain => self.expression(tree)?,
            _ if self.is_rule(tree) => self.rule(tree, context)?,
            _ => self.nested(tree, context)?,
        };
        Ok(self.described(kernel, tree))
    }

    fn described(&self, kernel: Kernel, tree: &Tree<Id>) -> Argument {
        Argument { kernel, traits: self.graph.traits(tree), written: self.graph.written(tree) }
    }

    fn nested(&mut self, tree: &Tree<Id>, context: Context) -> Result<Kernel> {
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
        Ok(Kernel::Nested { junction: Box::new(junction), is_negated })
    }

    fn junction(&mut self, kind: Kind, written: &[Tree<Id>], context: Context) -> Result<Junction> {
        let (graph, compiler) = (self.graph, self.graph.compiler);
        let likeness = |argument: &Tree<Id>| match self.is_rule(argument) {
            true => Some(Likeness::Rules),
            false => by_subject(argument, kind, self.survey),
        };
        let (mut arguments, mut profiles, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        for (_, members) in groups(written, graph, likeness) {
            let (argument, share, price) = if let [only] = members[..] {
                (self.argument(only, context)?, share_true(only, graph), price(only, graph))
            } else {
                let all = Tree::Junction(kind, members.into_iter().cloned().collect());
                let kernel = self.rule(&all, context)?;
                (self.described(kernel, &all), None, price(&all, graph))
            };
            shares.push(share);
            profiles.push(Profile {
                traits: argument.traits
                    | if argument.traits.is_too_costly_to_try() {
                        Traits::PINNED
                    } else {
                        Traits::CHEAP
                    },
                masking: self.masking(&argument),
                price,
                share_decided: share.map(|share| share_decided(kind, share)),
                lesson: None,
            });
            arguments.push(argument);
        }

        let order = match compiler.options.reorder {
            Reorder::Off => (0..arguments.len()).collect(),
            _ => {
                first_order(kind, &arguments.iter().map(|a| a.traits).collect::<Vec<_>>(), &shares)
            }
        };
        let notebook = self.notebook(kind, &arguments);
        let learner = Learner::new(profiles, order, compiler.options.reorder, notebook);
        Ok(Junction::new(kind, arguments, learner))
    }

    /// `None` if there is no order to remember.
    fn notebook(&self, kind: Kind, arguments: &[Argument]) -> Option<Notebook> {
        let options = self.graph.compiler.options;
        let has_a_choice = arguments.iter().filter(|a| !a.traits.is_trivial()).count() > 1;
        let is_short = arguments.len() <= MAX_REMEMBERED_ARGUMENTS && !self.survey.is_rule_set;
        let memory = options.memory().filter(|_| has_a_choice && is_short)?.clone();
        let fingerprints = arguments.iter().map(|a| fingerprint(&a.written, kind, options));
        Some(Notebook { memory, fingerprints: fingerprints.collect() })
    }

    fn masking(&self, argument: &Argument) -> Masking {
        let traits = argument.traits;
        // Unmasked, a formula would have a shared value computed for rows that nobody needs.
        let can_run_unmasked = matches!(&argument.kernel, Kernel::Expression(formula)
            if formula.slots.iter().all(|&slot| self.is_input(slot)));
        if self.graph.compiler.options.mode == Mode::ForceEnable
            || !can_run_unmasked
            || self.survey.is_paid
            || traits.barrier != Barrier::None
            || traits.is_too_costly_to_try()
        {
            return Masking::Always;
        }
        // A user can see which rows a function gets, so there the hint counts and not the timings.
        match (traits.user_defined, traits.expensive, traits.can_fail) {
            (true, true, _) => Masking::Always,
            (true, false, false) => Masking::Never,
            _ => Masking::WhenItPays,
        }
    }

    fn expression(&mut self, tree: &Tree<Id>) -> Result<Kernel> {
        let formula = self.formula(tree)?;
        self.by_value(Kernel::Expression(formula), tree)
    }

    /// `kernel`, run once for each value if `tree` reads only a dictionary.
    fn by_value(&mut self, kernel: Kernel, tree: &Tree<Id>) -> Result<Kernel> {
        let traits = self.graph.traits(tree);
        let is_worth_it = |&input: &Id| {
            !traits.is_trivial()
                && !traits.is_volatile()
                && !traits.is_paid
                && self.survey.tests_of(input) <= MAX_TESTS_BY_VALUE.max(tree.leaves().count())
        };
        let Some(input) = self.graph.only_dictionary(tree).filter(is_worth_it) else {
            return Ok(kernel);
        };
        let (slot, cache) = (self.slot(input)?, ValueCache::default());
        Ok(Kernel::PerValue { slot, kernel: Box::new(kernel), cache })
    }

    /// Whether `tree` belongs to a rule set, and has nothing but patterns and plain comparisons.
    fn is_rule(&self, tree: &Tree<Id>) -> bool {
        let is_test = |&leaf: &Id| self.survey.test(leaf).is_some();
        let fits = |&leaf: &Id| {
            let traits = self.graph[leaf].traits;
            if is_test(&leaf) {
                traits.is_safe() && !traits.user_defined
            } else {
                traits.is_trivial()
            }
        };
        self.survey.is_rule_set && tree.leaves().all(fits) && tree.leaves().any(is_test)
    }

    fn rule(&mut self, tree: &Tree<Id>, context: Context) -> Result<Kernel> {
        let (_, tests) = self.tests(tree)?;
        let context =
            if matches!(tree, Tree::Junction(Kind::Where, _)) { Context::Truth } else { context };
        self.by_value(Kernel::Rule(Rule { tree: tests, context }), tree)
    }

    /// Also gives the effort of the costliest, by which a rule's arguments are ordered.
    #[recursive]
    fn tests(&mut self, tree: &Tree<Id>) -> Result<(u8, Tree<Test>)> {
        let (graph, survey) = (self.graph, self.survey);
        if !tree.leaves().any(|&leaf| survey.test(leaf).is_some()) {
            return Ok((0, Tree::Leaf(Test::Plain(self.formula(tree)?))));
        }
        let (kind, arguments) = match tree {
            Tree::Leaf(_) => return self.patterns(&[tree]),
            Tree::Not(inner) => {
                return self
                    .tests(inner)
                    .map(|(effort, inner)| (effort, Tree::Not(Box::new(inner))));
            }
            Tree::Junction(kind, arguments) => (*kind, arguments),
        };
        let groups = groups(arguments, graph, |argument| by_subject(argument, kind, survey));
        let parts = groups.into_iter().map(|(likeness, members)| match likeness {
            Some(_) => self.patterns(&members),
            None => self.tests(members[0]),
        });
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        if graph.compiler.options.reorder != Reorder::Off && graph.traits(tree).is_safe() {
            parts.sort_by_key(|&(effort, _)| effort);
        }
        let effort = parts.iter().map(|&(effort, _)| effort).max().unwrap_or(0);
        Ok((effort, Tree::Junction(kind, parts.into_iter().map(|(_, part)| part).collect())))
    }

    /// One test for `leaves`, which have the same subject and are all negated or none.
    fn patterns(&mut self, leaves: &[&Tree<Id>]) -> Result<(u8, Tree<Test>)> {
        let leaves = leaves.iter().flat_map(|tree| tree.leaves());
        let tests: Vec<&StringTest> = leaves.filter_map(|&leaf| self.survey.test(leaf)).collect();
        let effort = tests.iter().flat_map(|test| &test.patterns).map(|p| p.effort() + 1).max();
        let (pass, patterns) = self.pass_for(tests[0].subject, &tests)?;
        let any = Tree::Leaf(Test::Patterns { pass, patterns });
        Ok((effort.unwrap_or(0), if tests[0].is_negated { Tree::Not(Box::new(any)) } else { any }))
    }
}
