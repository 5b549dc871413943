//! Counts how a graph's nodes are used, and decides from that which are ours to evaluate.

use std::collections::BTreeSet;

use datafusion::common::{HashMap, HashSet};
use datafusion_physical_expr::expressions::CastExpr;

use super::comparisons::{Company, Comparisons, has_a_list, list_in_case, lists_among};
use super::graph::{FieldOf, Form, Graph, Id, Reads, StringTest};
use super::retries::calls_to_keep;
use super::screens::trace;
use crate::index::MIN_LISTED_RULES;
use crate::parse::Cut;
use crate::pattern::{COMPARISONS_PER_PASS, Pattern};
use crate::tree::Tree;

/// With this many patterns on a column there will be a pass, and comparisons may as well join it.
const MIN_PATTERNS_FOR_COMPARISONS: usize = 8;

/// Up to this length, `lower(s) IN (...)` is quicker than converting the column.
const MAX_CONVERTED_LIST: usize = 8;

/// With this many junctions of patterns, an operator holds a *rule set*. Its rules are not timed.
const MIN_JUNCTIONS_IN_A_RULE_SET: usize = 32;

#[derive(Clone, Copy, Default)]
struct Tests {
    patterns: usize,
    comparisons: usize,
}

pub(super) struct Survey<'g> {
    graph: &'g Graph<'g>,
    /// For each node, the places that read it.
    uses: Vec<usize>,
    /// For each subject, the tests of it that are written.
    tests: HashMap<Id, Tests>,
    /// The conditions that stand alone, as an item or a WHEN, and make a list with others.
    listed: HashMap<Id, Company>,
    /// For each parser, the fields that it could find.
    fields: HashMap<(Id, Option<&'g str>), usize>,
    /// The nodes that those are cut from.
    parsed: HashSet<Id>,
    needs_program: Vec<bool>,
    /// The nodes whose errors become a value.
    caught: HashSet<Id>,
    /// The calls that a retry must not make again.
    retried: HashSet<Id>,
    pub is_rule_set: bool,
    /// Whether any node has a paid call.
    pub is_paid: bool,
}

impl<'g> Survey<'g> {
    pub(super) fn new(graph: &'g Graph<'g>, roots: &[Id]) -> Self {
        let len = graph.nodes.len();
        let mut survey = Self {
            graph,
            uses: vec![0; len],
            tests: HashMap::new(),
            listed: listed_conditions(graph, roots),
            fields: HashMap::new(),
            parsed: HashSet::new(),
            needs_program: Vec::with_capacity(len),
            caught: HashSet::from_iter(graph.nodes.iter().filter_map(|node| match node.form {
                Form::Caught(_, part) => Some(part),
                _ => None,
            })),
            retried: calls_to_keep(graph),
            is_rule_set: false,
            is_paid: graph.nodes.iter().any(|node| node.properties.is_paid),
        };
        for test in graph.nodes.iter().filter_map(|node| node.test.as_ref()) {
            let tests = survey.tests.entry(test.subject).or_default();
            *if test.is_comparison { &mut tests.comparisons } else { &mut tests.patterns } += 1;
        }

        for field in graph.nodes.iter().filter_map(|node| node.field.as_ref()) {
            *survey.fields.entry(field.parser()).or_default() += 1;
        }
        survey.parsed = (0..len).filter_map(|id| Some(survey.field(id)?.subject)).collect();

        let mut stack = roots.to_vec();
        while let Some(id) = stack.pop() {
            survey.uses[id] += 1;
            // A test is not kept as a value, so each place that has it reads its subject.
            if survey.uses[id] == 1 || survey.test(id).is_some() {
                stack.extend(survey.parts(id));
            }
        }

        let mut junctions = 0;
        for id in 0..len {
            let needs_program = survey.gains_by_itself(id)
                || survey.parts(id).into_iter().any(|part| survey.needs_program[part]);
            survey.needs_program.push(needs_program);
            if let Form::Junction(tree) = &graph[id].form {
                junctions += survey.junctions_of_tests(tree);
            }
        }
        Self { is_rule_set: junctions >= MIN_JUNCTIONS_IN_A_RULE_SET, ..survey }
    }

    /// What computing a node reads.
    pub(super) fn parts(&self, id: Id) -> Vec<Id> {
        let subject =
            self.test(id).map(|test| test.subject).or_else(|| Some(self.field(id)?.subject));
        subject.map_or_else(|| self.graph[id].form.parts(), |subject| vec![subject])
    }

    /// The node as a field of a string, if that is how we compute it. DataFusion finds one JSON value as quickly.
    pub(super) fn field(&self, id: Id) -> Option<&'g FieldOf> {
        let field = self.graph[id]
            .field
            .as_ref()
            .filter(|field| self.graph[field.subject].reads != Reads::None)?;
        (!matches!(field.cut, Cut::Json(_)) || self.fields[&field.parser()] > 1).then_some(field)
    }

    /// Whether a pass or a parser reads the node where it lies.
    pub(super) fn is_a_subject(&self, id: Id) -> bool {
        self.tests_of(id) > 0 || self.parsed.contains(&id)
    }

    /// The node as a test of a string, if that is how we compute it.
    pub(super) fn test(&self, id: Id) -> Option<&'g StringTest> {
        let test = self.graph[id].test.as_ref()?;
        let Tests { patterns, comparisons } = self.tests[&test.subject];
        let is_ours = !test.is_comparison
            || comparisons >= COMPARISONS_PER_PASS
            || patterns >= MIN_PATTERNS_FOR_COMPARISONS
            || (test.patterns.len() <= MAX_CONVERTED_LIST && !test.patterns[0].is_plain());
        (is_ours && self.graph[test.subject].reads != Reads::None).then_some(test)
    }

    /// The list of the node, if it is a condition that stands alone and has one.
    pub(super) fn company(&self, id: Id) -> Option<Company> {
        self.listed.get(&id).copied()
    }

    /// How many different tests there are of `subject`.
    pub(super) fn tests_of(&self, subject: Id) -> usize {
        self.tests.get(&subject).map_or(0, |tests| tests.patterns + tests.comparisons)
    }

    /// Whether the node's value is kept, for its other readers. A constant is not: some functions
    /// insist on a scalar. A paid call always is.
    pub(super) fn is_shared(&self, id: Id) -> bool {
        let node = &self.graph[id];
        let is_worth_keeping = (self.uses[id] > 1 || self.retried.contains(&id))
            && (node.properties.expensive
                || node.properties.user_defined
                || self.caught.contains(&id))
            && node.reads != Reads::None
            && !matches!(node.form, Form::Opaque(_) | Form::Input)
            && self.test(id).is_none()
            && self.company(id).is_none();
        is_worth_keeping || self.graph.is_paid_call(id)
    }

    /// Whether the node, or any part of it, is better off with our evaluator.
    pub(super) fn needs_program(&self, id: Id) -> bool {
        self.needs_program[id]
    }

    fn gains_by_itself(&self, id: Id) -> bool {
        let node = &self.graph[id];
        let gains_as_a_test = |test: &StringTest| {
            let Tests { patterns, comparisons } = self.tests[&test.subject];
            patterns > 1
                || comparisons >= COMPARISONS_PER_PASS
                || self.uses[id] > 1
                || !test.patterns.iter().all(Pattern::is_plain)
        };
        self.is_shared(id)
            || matches!(node.form, Form::Caught(..))
            || self.company(id).is_some()
            || self.field(id).is_some()
            || trace(id, self.graph).is_some()
            || (node.reads != Reads::None && matches!(node.form, Form::Call(_)) && self.graph.compiler.is_slow_call(&node.expr))
            || matches!(&node.form, Form::Junction(tree) if has_a_list(tree, self.graph))
            || matches!(&node.form, Form::Case { branches, .. } if list_in_case(branches, self.graph).is_some())
            // DataFusion's CASE could only be searched for its bad rows by halving.
            || (matches!(node.form, Form::Case { .. }) && node.properties.can_fail && !self.caught.is_empty())
            || (node.properties.can_panic && node.expr.is::<CastExpr>())
            || self.test(id).is_some_and(gains_as_a_test)
            || (matches!(node.form, Form::Junction(_))
                && self.graph.compiler.is_worth_a_junction(node.properties))
    }

    /// The junctions in `tree` that have a test for an argument.
    fn junctions_of_tests(&self, tree: &Tree<Id>) -> usize {
        let (mut count, mut stack) = (0, vec![tree]);
        while let Some(tree) = stack.pop() {
            match tree {
                Tree::Leaf(_) => {}
                Tree::Not(inner) => stack.push(inner),
                Tree::Junction(_, arguments) => {
                    let is_test =
                        |a: &Tree<Id>| matches!(a, Tree::Leaf(id) if self.test(*id).is_some());
                    count += usize::from(arguments.iter().any(is_test));
                    stack.extend(arguments);
                }
            }
        }
        count
    }
}

fn listed_conditions(graph: &Graph, roots: &[Id]) -> HashMap<Id, Company> {
    // Only the first WHEN of a CASE is asked about all rows.
    let whens = graph.nodes.iter().filter_map(|node| match &node.form {
        Form::Case { branches, .. } => Some(branches.first()?[0]),
        _ => None,
    });
    let alone = BTreeSet::from_iter(
        roots.iter().copied().chain(whens).filter(|&id| graph[id].test.is_none()),
    );
    if alone.len() < MIN_LISTED_RULES {
        return HashMap::new();
    }
    let rules =
        Vec::from_iter(alone.iter().map(|&id| Comparisons::of(&Tree::Leaf(id), false, graph)));
    alone
        .into_iter()
        .zip(lists_among(&rules))
        .filter_map(|(id, company)| Some((id, company?)))
        .collect()
}
