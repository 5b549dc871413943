//! Finds the shared work that a rule needs, so that it can be charged its part.

use std::time::Duration;

use datafusion::common::HashMap;
use recursive::recursive;

use crate::eval::{Argument, EvalMethod, Program, Source, Test, Value};
use crate::tree::Tree;

/// What a program times apart from the rules that need it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Work {
    Value(usize),
    Pass(usize),
    /// Of a pass's pattern. Searching for it counts as the own time of whoever asks.
    Compiling(usize, usize),
    Parse(usize),
    List(usize),
}

impl Work {
    pub(super) fn time(self, program: &Program) -> Duration {
        match self {
            Work::Value(value) => match &program.common_exprs[value].source {
                Source::Shared { meter, .. } => meter.time(),
                Source::Paid(call) => call.calls.time(),
                Source::Input(_) | Source::Step(_) => Duration::ZERO,
            },
            Work::Pass(pass) => {
                let set = &program.passes[pass].patterns;
                let compiling = set.efforts.iter().map(|effort| effort.compiling.time()).sum();
                set.passes.time() + set.setup.time().saturating_sub(compiling)
            }
            Work::Compiling(pass, pattern) => {
                program.passes[pass].patterns.efforts[pattern].compiling.time()
            }
            Work::Parse(parse) => program.parses[parse].meter.time(),
            Work::List(list) => program.lists[list].meter.time(),
        }
    }
}

/// Collects the work that one rule needs.
pub(super) struct Reader<'p> {
    pub program: &'p Program,
    /// Those that get to the part that it is at.
    pub rows: u64,
    pub found: HashMap<Work, u64>,
}

impl Reader<'_> {
    /// Returns whether it is news.
    fn note(&mut self, work: Work) -> bool {
        let known = self.found.entry(work).or_default();
        let is_news = self.rows > *known;
        *known = self.rows.max(*known);
        is_news
    }

    pub(super) fn on(&mut self, rows: u64, read: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.rows, rows);
        read(self);
        self.rows = outer;
    }

    fn common_expr(&mut self, common_expr: usize) {
        match &self.program.common_exprs[common_expr].source {
            Source::Input(_) => {}
            _ if !self.note(Work::Value(common_expr)) => {}
            Source::Step(value) | Source::Shared { value, .. } => self.value(value),
            Source::Paid(call) => call.arguments.iter().for_each(|value| self.value(value)),
        }
    }

    pub(super) fn patterns(&mut self, pass: usize, patterns: &[usize]) {
        let scan = &self.program.passes[pass];
        if self.note(Work::Pass(pass)) {
            self.common_expr(scan.subject);
        }
        for &pattern in patterns
            .iter()
            .filter(|&&pattern| !scan.patterns.efforts[pattern].compiling.time().is_zero())
        {
            self.note(Work::Compiling(pass, pattern));
        }
    }

    pub(super) fn list(&mut self, list: usize) {
        self.note(Work::List(list));
        self.program.lists[list].subjects.iter().for_each(|&subject| self.common_expr(subject));
    }

    #[recursive]
    pub(super) fn value(&mut self, value: &Value) {
        match value {
            Value::Formula(formula) => {
                formula.common_exprs.iter().for_each(|&read| self.common_expr(read))
            }
            Value::Condition(condition) => self.argument(condition),
            Value::Case { branches, otherwise, .. } => {
                for (when, then) in branches {
                    self.on(when.tally.seen.rows(), |reader| reader.argument(when));
                    self.on(when.tally.matched(), |reader| reader.value(then));
                }
                otherwise.iter().for_each(|value| self.value(value));
            }
            Value::Choice(choice) => {
                self.list(choice.list);
                choice.values.iter().for_each(|value| self.value(value));
            }
            Value::Parsed(parsed) => {
                self.note(Work::Parse(parsed.parse));
                self.common_expr(self.program.parses[parsed.parse].subject);
            }
            Value::Coalesce { arguments, .. } => {
                arguments.iter().for_each(|value| self.value(value))
            }
            Value::Caught { value, .. } => self.value(value),
        }
    }

    pub(super) fn argument(&mut self, argument: &Argument) {
        self.method(&argument.method);
    }

    #[recursive]
    fn method(&mut self, method: &EvalMethod) {
        match method {
            EvalMethod::Expression(formula) => {
                formula.common_exprs.iter().for_each(|&read| self.common_expr(read))
            }
            EvalMethod::Rule(rule) => self.tests(&rule.tree),
            EvalMethod::Listed(listed) => self.list(listed.list),
            EvalMethod::Nested { junction, .. } => {
                junction
                    .arguments
                    .iter()
                    .for_each(|a| self.on(a.tally.seen.rows(), |reader| reader.argument(a)));
            }
            EvalMethod::PerValue { method, .. } => self.method(method),
            EvalMethod::Screened { screen, method } => {
                self.patterns(screen.pass, &screen.patterns);
                self.method(method);
            }
        }
    }

    fn tests(&mut self, tests: &Tree<Test>) {
        for test in tests.leaves() {
            match test {
                Test::Patterns { pass, patterns, .. } => self.patterns(*pass, patterns),
                Test::Member(member) => self.tests(&member.1),
                Test::Plain(_) => {}
            }
        }
    }
}
