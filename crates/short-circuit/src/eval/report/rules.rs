//! Finds the rules in watched expressions, with what each has done.
//!
//! | Expression | Its rules |
//! | --- | --- |
//! | A WHERE | Its conjuncts, and the arguments of an OR among those |
//! | An item with several WHENs | Each of those |
//! | Any other item or FILTER | Itself, or its only WHEN |
//!
//! A rule's time is its own, and a share of each piece of [work](Work) that it has in common with others. That is
//! divided by the rows on which each may need it.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;
use datafusion::common::HashMap;
use datafusion::physical_expr_common::physical_expr::fmt_sql;
use datafusion_physical_expr::PhysicalExprRef;
use datafusion_physical_expr::expressions::Literal;
use recursive::recursive;

use super::explain::Written;
use super::shares::{Reader, Work};
use super::watch::{Watch, WatchedExpr, branches_of};
use crate::eval::{
    Argument, EvalMethod, Member, NOT_NULL_MARKER, Output, Program, ShortCircuitExpr, Source, Test,
    Value,
};
use crate::rows::meter::Tally;
use crate::tree::{Kind, Tree};

/// The name of a rule that is part of a filter.
const IN_A_FILTER: &str = "WHERE";

/// One rule's figures. It keeps nothing of a program alive.
#[derive(Debug, Clone)]
pub(crate) struct RuleRow {
    pub name: Arc<str>,
    pub text: Text,
    pub seen: u64,
    /// If it is a condition.
    pub matched: Option<u64>,
    pub time: Duration,
}

impl RuleRow {
    pub(crate) fn has_a_name(&self) -> bool {
        *self.name != *IN_A_FILTER
    }
}

/// Most profiles are never read, so a rule is only printed on demand.
#[derive(Debug, Clone)]
pub(crate) enum Text {
    Unprinted(Tree<PhysicalExprRef>),
    Printed(Arc<str>),
}

impl Text {
    pub(crate) fn print(&self) -> String {
        let text = match self {
            Self::Unprinted(tree) => Written::whole(tree).to_string(),
            Self::Printed(text) => text.to_string(),
        };
        // That call is only ever put around a whole item.
        let within = text
            .strip_prefix(NOT_NULL_MARKER)
            .and_then(|call| call.strip_prefix('(')?.strip_suffix(')'));
        within.map(str::to_owned).unwrap_or(text)
    }
}

/// The rules of one operator's watched `exprs`.
pub(crate) fn rules_of(exprs: &[PhysicalExprRef]) -> Vec<RuleRow> {
    let (mut rows, mut sheets) = (Vec::new(), Vec::<Sheet>::new());
    for expr in exprs {
        if let Some(watched) = expr.downcast_ref::<WatchedExpr>() {
            rows.extend(stock_rules(watched));
        } else if let Some(compiled) = expr.downcast_ref::<ShortCircuitExpr>() {
            let program = compiled.program();
            let known = sheets.iter().position(|sheet| std::ptr::eq(sheet.program, program));
            let sheet = known.unwrap_or_else(|| {
                sheets.push(Sheet { program, rules: Vec::new(), reads: Vec::new() });
                sheets.len() - 1
            });
            sheets[sheet].add_output(compiled.output());
        }
    }
    rows.extend(sheets.into_iter().flat_map(Sheet::finish));
    rows
}

fn row(name: Arc<str>, text: Text, tally: &Tally, is_condition: bool) -> RuleRow {
    let (seen, time) = (tally.seen.rows(), tally.seen.time());
    RuleRow { name, text, seen, matched: is_condition.then(|| tally.matched()), time }
}

fn branch_name(item: &str, branch: usize, then: Option<&PhysicalExprRef>) -> Arc<str> {
    let item = if item.starts_with("CASE ") { "CASE" } else { item };
    match then.filter(|then| then.is::<Literal>()) {
        Some(constant) => {
            format!("{item}: WHEN {} THEN {}", branch + 1, fmt_sql(constant.as_ref()))
        }
        None => format!("{item}: WHEN {}", branch + 1),
    }
    .into()
}

fn stock_rules(watched: &WatchedExpr) -> Vec<RuleRow> {
    let Some((watch, tallies)) = watched.rule() else { return Vec::new() };
    let text = |expr: &PhysicalExprRef| Text::Printed(fmt_sql(expr.as_ref()).to_string().into());
    let of_name = |name: &Arc<str>| match (branches_of(&watched.written), tallies) {
        ([], _) => {
            vec![row(Arc::clone(name), text(&watched.written), &watch.tally, watch.is_condition)]
        }
        ([(when, _)], [tally]) => vec![RuleRow {
            time: watch.tally.seen.time(),
            ..row(Arc::clone(name), text(when), tally, true)
        }],
        (branches, _) => Vec::from_iter(branches.iter().zip(tallies).enumerate().map(
            |(i, ((when, then), tally))| {
                row(branch_name(name, i, Some(then)), text(when), tally, true)
            },
        )),
    };
    let mut rows = Vec::from_iter(watch.names.iter().flat_map(of_name));
    rows.iter_mut().for_each(|row| row.time /= watch.names.len() as u32);
    rows
}

/// The rules of one program.
struct Sheet<'p> {
    program: &'p Program,
    rules: Vec<RuleRow>,
    /// A rule's position, some work that it needs, and on how many rows.
    reads: Vec<(usize, Work, u64)>,
}

impl<'p> Sheet<'p> {
    fn add_output(&mut self, output: &'p Output) {
        let Some(watch) = output.watch.get() else { return };
        let value = self.unwrapped(&output.value);
        let first = self.rules.len();
        for name in &watch.names {
            self.add_item(name, output, value, watch);
        }
        if let (Value::Condition(condition), []) = (value, &watch.names[..]) {
            self.add_filter(condition, Kind::And, &watch.tally);
        } else if watch.names.is_empty() {
            self.add_item(&IN_A_FILTER.into(), output, value, watch);
        }
        self.rules[first..]
            .iter_mut()
            .for_each(|rule| rule.time /= watch.names.len().max(1) as u32);
    }

    /// What `value` computes, without what catches its errors or keeps it for others.
    fn unwrapped(&self, value: &'p Value) -> &'p Value {
        match value {
            Value::Caught { value, .. } => self.unwrapped(value),
            Value::Formula(formula) if let Some(common_expr) = formula.only_column() => {
                match &self.program.common_exprs[common_expr].source {
                    Source::Shared { value, .. } | Source::Step(value) => self.unwrapped(value),
                    _ => value,
                }
            }
            _ => value,
        }
    }

    fn add(&mut self, rule: RuleRow, read: impl FnOnce(&mut Reader)) {
        let mut reader = Reader { program: self.program, rows: rule.seen, found: HashMap::new() };
        read(&mut reader);
        self.reads
            .extend(reader.found.into_iter().map(|(work, rows)| (self.rules.len(), work, rows)));
        self.rules.push(rule);
    }

    fn add_item(&mut self, name: &Arc<str>, output: &'p Output, value: &'p Value, watch: &Watch) {
        let (first, first_read) = (self.rules.len(), self.reads.len());
        let is_condition = *output.field.data_type() == DataType::Boolean;
        self.add_branches(name, first, value);
        if self.rules.len() > first + 1 {
            return;
        }
        let mut rule = row(
            Arc::clone(name),
            Text::Unprinted(output.written.clone()),
            &watch.tally,
            is_condition,
        );
        if let Some(only) = self.rules.drain(first..).next().filter(|_| !is_condition) {
            (rule.text, rule.matched) = (only.text, only.matched);
        }
        self.reads.truncate(first_read);
        self.add(rule, |reader| reader.value(&output.value));
    }

    /// Adds the WHENs within `value`, whose item has its rules from the `first` on.
    #[recursive]
    fn add_branches(&mut self, item: &str, first: usize, value: &'p Value) {
        let name = |sheet: &Self, then: &Value| {
            let then = if let Value::Formula(formula) = then { Some(&formula.expr) } else { None };
            branch_name(item, sheet.rules.len() - first, then)
        };
        match self.unwrapped(value) {
            Value::Case { branches, otherwise, .. } => {
                for (when, then) in branches {
                    let rule = row(
                        name(self, then),
                        Text::Unprinted(when.written.clone()),
                        &when.tally,
                        true,
                    );
                    self.add(rule, |reader| {
                        reader.argument(when);
                        reader.on(when.tally.matched(), |reader| reader.value(then));
                    });
                }
                otherwise.iter().for_each(|value| self.add_branches(item, first, value));
            }
            Value::Choice(choice) => {
                let (matched, mut seen) =
                    (self.program.lists[choice.list].matched.lock().clone(), choice.seen.rows());
                let time = choice.seen.time() / matched.len().max(1) as u32;
                for ((when, then), matched) in
                    choice.written.arguments().iter().zip(&choice.values).zip(matched)
                {
                    let rule = RuleRow {
                        name: name(self, then),
                        text: Text::Unprinted(when.clone()),
                        seen,
                        matched: Some(matched),
                        time,
                    };
                    self.add(rule, |reader| reader.list(choice.list));
                    seen = seen.saturating_sub(matched);
                }
                choice.values.last().iter().for_each(|value| self.add_branches(item, first, value));
            }
            Value::Coalesce { arguments, .. } => {
                arguments.iter().for_each(|value| self.add_branches(item, first, value))
            }
            Value::Formula(formula) => {
                for &common_expr in &formula.common_exprs {
                    if let Source::Step(value) = &self.program.common_exprs[common_expr].source {
                        self.add_branches(item, first, value);
                    }
                }
            }
            _ => {}
        }
    }

    /// Adds `condition`, which is an argument of a junction of this `kind` and has done what `tally` says.
    #[recursive]
    fn add_filter(&mut self, condition: &'p Argument, kind: Kind, tally: &Tally) {
        let (members, name) = (condition.written.arguments(), Arc::<str>::from(IN_A_FILTER));
        let member = |position: usize, matched: u64, time| RuleRow {
            name: Arc::clone(&name),
            text: Text::Unprinted(members[position].clone()),
            seen: tally.seen.rows(),
            matched: Some(matched),
            time,
        };
        match condition.method.innermost() {
            // An AND within an OR is one rule.
            EvalMethod::Nested { junction, is_negated: false } if kind != Kind::Or => {
                junction
                    .arguments
                    .iter()
                    .for_each(|argument| self.add_filter(argument, junction.kind, &argument.tally));
            }
            EvalMethod::Listed(listed) if listed.rule.is_none() => {
                let counts = self.program.lists[listed.list].matched.lock().clone();
                for (position, count) in counts.into_iter().enumerate().take(members.len()) {
                    let matched = if listed.is_negated {
                        tally.seen.rows().saturating_sub(count)
                    } else {
                        count
                    };
                    let rule = member(position, matched, tally.seen.time() / members.len() as u32);
                    self.add(rule, |reader| reader.list(listed.list));
                }
            }
            EvalMethod::Rule(rule) if let merged @ [_, ..] = &merged_in(&rule.tree)[..] => {
                let searching = |&(pass, pattern): &(usize, usize)| {
                    self.program.passes[pass].patterns.efforts[pattern].searching.time()
                };
                let times = Vec::from_iter(
                    merged.iter().map(|part| part.patterns.iter().map(searching).sum::<Duration>()),
                );
                let rest =
                    tally.seen.time().saturating_sub(times.iter().sum()) / merged.len() as u32;
                for (part, time) in merged.iter().zip(times) {
                    let count = part.member.tally.matched();
                    let matched = if part.is_negated {
                        tally.seen.rows().saturating_sub(count)
                    } else {
                        count
                    };
                    self.add(member(part.member.position, matched, time + rest), |reader| {
                        part.patterns
                            .iter()
                            .for_each(|&(pass, pattern)| reader.patterns(pass, &[pattern]));
                    });
                }
            }
            _ => self.add(
                row(name, Text::Unprinted(condition.written.clone()), tally, true),
                |reader| reader.argument(condition),
            ),
        }
    }

    fn finish(mut self) -> Vec<RuleRow> {
        let mut totals = HashMap::new();
        for &(_, work, rows) in &self.reads {
            totals.entry(work).or_insert_with(|| (work.time(self.program), 0)).1 += rows;
        }
        for (rule, work, rows) in self.reads {
            let (time, all_rows) = totals[&work];
            self.rules[rule].time += time.mul_f64(rows as f64 / all_rows.max(1) as f64);
        }
        for rule in self.rules.iter_mut().filter(|_| self.program.holds_programs) {
            rule.text = Text::Printed(rule.text.print().into());
        }
        self.rules
    }
}

/// An argument that was merged with others.
struct Merged<'p> {
    member: &'p Member,
    /// Whether it has counted the rows that it is false for.
    is_negated: bool,
    /// Each with its pass.
    patterns: Vec<(usize, usize)>,
}

fn merged_in(tests: &Tree<Test>) -> Vec<Merged<'_>> {
    let mut merged = Vec::new();
    for part in tests.arguments() {
        match part.leaves().next() {
            Some(Test::Patterns { pass, patterns, members }) => {
                let starts = std::iter::once(0).chain(members.iter().map(|member| member.end));
                merged.extend(members.iter().zip(starts).map(|(member, start)| {
                    Merged {
                        member,
                        is_negated: matches!(part, Tree::Not(_)),
                        patterns: patterns[start..member.end]
                            .iter()
                            .map(|&pattern| (*pass, pattern))
                            .collect(),
                    }
                }));
            }
            Some(Test::Member(member)) => {
                let mut all = Vec::new();
                for test in member.1.leaves() {
                    if let Test::Patterns { pass, patterns, .. } = test {
                        all.extend(patterns.iter().map(|&pattern| (*pass, pattern)));
                    }
                }
                merged.push(Merged { member: &member.0, is_negated: false, patterns: all });
            }
            _ => {}
        }
    }
    merged
}
