//! Which rule is slow, and which never fires.
//!
//! The rules of a plan keep their own tallies as they run. Its [`Profile`] knows where those are, and copies
//! them when the plan and its streams have gone, so that a session's last profile keeps no program alive.

pub(super) mod explain;
pub(super) mod joins;
mod table;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion_physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use self::joins::JoinTallies;
use super::operators::compiled::CompiledExec;
use crate::eval::{RuleRow, rules_of};

pub use table::last_profile;
pub(crate) use table::{ProfileFunction, is_profile_scan};

/// Sessions that were made from one another share their rules, and so one [`LastProfiles`].
const MAX_SESSIONS: usize = 64;

/// What one rule has done, summed over all partitions.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleFigures {
    /// Its alias, its WHEN, its row of a rule table, or `WHERE` for a part of a filter.
    pub rule: String,
    /// The rule as DataFusion prints SQL.
    pub text: String,
    /// The rows that reached it.
    pub rows_seen: u64,
    /// Those for which it was true, if it is a condition.
    pub rows_matched: Option<u64>,
    /// With its share of the work that it has in common with other rules.
    pub time: Duration,
}

/// The figures of each rule in `plan`, the costliest first. They may be read while it runs.
///
/// [`last_profile`] gives those of a session's last query.
pub fn profile(plan: &dyn ExecutionPlan) -> Vec<RuleFigures> {
    let mut stack = vec![plan];
    while let Some(operator) = stack.pop() {
        if let Some(watched) = CompiledExec::of(operator).and_then(CompiledExec::watched) {
            return watched.profile.tallies.figures();
        }
        stack.extend(operator.children().into_iter().map(AsRef::as_ref));
    }
    Vec::new()
}

/// The rules of one operator.
#[derive(Debug, Clone)]
pub(crate) enum Rules {
    Expressions(Vec<PhysicalExprRef>),
    Table(Arc<JoinTallies>),
    /// Of expressions that have gone.
    Copied(Vec<RuleRow>),
}

impl Rules {
    fn rows(&self) -> Vec<RuleRow> {
        match self {
            Self::Expressions(exprs) => rules_of(exprs),
            Self::Table(tallies) => tallies.rows(),
            Self::Copied(rows) => rows.clone(),
        }
    }
}

#[derive(Debug, Default)]
struct Tallies(Mutex<Vec<Rules>>);

impl Tallies {
    fn figures(&self) -> Vec<RuleFigures> {
        let mut rows = Vec::from_iter(self.0.lock().iter().flat_map(Rules::rows));
        rows.sort_by_key(|row| Reverse(row.time));
        let figures =
            rows.into_iter().map(|RuleRow { name, text, seen, matched, time }| RuleFigures {
                rule: name.to_string(),
                text: text.print(),
                rows_seen: seen,
                rows_matched: matched,
                time,
            });
        figures.collect()
    }
}

/// That of one plan. Its operators and their streams hold it.
#[derive(Debug)]
pub(crate) struct Profile {
    tallies: Arc<Tallies>,
    /// Where it goes when the plan runs.
    home: Option<Arc<LastProfiles>>,
    has_run: AtomicBool,
}

impl Profile {
    pub(super) fn new(home: Option<Arc<LastProfiles>>) -> Self {
        Self { tallies: Arc::default(), home, has_run: AtomicBool::new(false) }
    }

    pub(super) fn add(&self, rules: Rules) {
        self.tallies.0.lock().push(rules);
    }

    pub(super) fn note_run(&self, session: String) {
        if let (false, Some(home)) = (self.has_run.swap(true, Relaxed), &self.home) {
            let mut profiles = home.0.lock();
            profiles.retain(|(other, _)| *other != session);
            profiles.truncate(MAX_SESSIONS - 1);
            profiles.push_front((session, Arc::clone(&self.tallies)));
        }
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        let is_kept = Arc::strong_count(&self.tallies) > 1;
        for rules in self.tallies.0.lock().iter_mut() {
            if is_kept && matches!(rules, Rules::Expressions(_)) {
                *rules = Rules::Copied(rules.rows());
            }
        }
    }
}

/// The last profile of each session, by its id.
///
/// The settings would be a simpler place, but a rule's calls hold those, and neither would ever be freed.
#[derive(Default)]
pub(crate) struct LastProfiles(Mutex<VecDeque<(String, Arc<Tallies>)>>);

impl LastProfiles {
    fn of(&self, session: &str) -> Vec<RuleFigures> {
        let found = self.0.lock().iter().find(|(id, _)| id == session).cloned();
        found.map_or(Vec::new(), |(_, tallies)| tallies.figures())
    }
}

// A session's debug output should not have other sessions' rules.
impl std::fmt::Debug for LastProfiles {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("LastProfiles")
    }
}
