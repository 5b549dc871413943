//! Keeps EXPLAIN ANALYZE readable when a plan has hundreds of rules, each of which several operators spell out.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::HashMap;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Metric, MetricsSet};

use super::{Profile, Rules};
use crate::eval::{RuleRow, cut_to};
use crate::rewrite::plan::COLUMN_PREFIX;

/// The rules of an operator that are named, if it has more.
const COSTLIEST: usize = 5;
const MAX_CHARS_OF_A_NAME: usize = 60;
/// Enough for a filter's twenty arguments with their figures.
const MAX_CHARS_OF_A_LINE: usize = 4000;
/// What is shown of a line that is longer.
const CHARS_OF_A_LONG_LINE: usize = 800;

/// A wider projection's or aggregate's time is not listed item by item.
const MAX_TIMED_ITEMS: usize = 20;

/// The aliases that the columns between a plan's operators stand for.
pub(crate) type Aliases = HashMap<String, Vec<Arc<str>>>;

/// An operator's part in a profile.
#[derive(Debug, Clone)]
pub(crate) struct Watched {
    pub profile: Arc<Profile>,
    pub rules: Option<Rules>,
    /// The form that runs, if DataFusion evaluates some of its rules.
    pub running: Option<Arc<dyn ExecutionPlan>>,
    /// Those of our own columns that it reads or gives.
    pub aliases: Arc<Aliases>,
}

impl Watched {
    /// Writes the operator's `line`. Once it has run, a long one is cut, and the costliest rules follow.
    pub(crate) fn fmt_line(&self, line: impl Display, f: &mut Formatter) -> fmt::Result {
        if !self.profile.has_run.load(Relaxed) {
            return line.fmt(f);
        }
        let line = line.to_string();
        match line.len() > MAX_CHARS_OF_A_LINE {
            true => f.write_str(&self.with_aliases(&cut_to(CHARS_OF_A_LONG_LINE, line)))?,
            false => f.write_str(&line)?,
        }
        let mut rules = Vec::from_iter(self.rules.iter().flat_map(Rules::rows));
        if rules.len() <= COSTLIEST {
            return Ok(());
        }
        rules.sort_by_key(|rule| Reverse(rule.time));
        let costliest = Vec::from_iter(rules[..COSTLIEST].iter().map(summary));
        write!(f, ", costliest of {} rules=[{}]", rules.len(), costliest.join("; "))
    }

    /// Those of an operator's `metrics` that fit on its line.
    pub(crate) fn abridged(metrics: MetricsSet) -> MetricsSet {
        if metrics.iter().all(|metric| timed_item(metric) < Some(MAX_TIMED_ITEMS)) {
            return metrics;
        }
        metrics.iter().filter(|metric| timed_item(metric).is_none()).cloned().collect()
    }

    fn with_aliases(&self, line: &str) -> String {
        let is_in_a_name = |c: char| c.is_alphanumeric() || c == '_';
        let words = line.split_inclusive(|c| !is_in_a_name(c)).map(|word| {
            let name = word.trim_end_matches(|c| !is_in_a_name(c));
            match self.aliases.get(name).and_then(|aliases| aliases.first()) {
                Some(alias) => cut_to(MAX_CHARS_OF_A_NAME, alias.to_string()) + &word[name.len()..],
                // The cut may have gone through the name.
                None if name.starts_with(COLUMN_PREFIX) && word.ends_with('.') => ".".to_owned(),
                None => word.to_owned(),
            }
        });
        words.collect()
    }
}

/// The number in `expr_3_eval_time`, or in an aggregate's `agg_expr_3_update_time`.
fn timed_item(metric: &Metric) -> Option<usize> {
    let name = metric.value().name().trim_start_matches("agg_").strip_prefix("expr_")?;
    name.split_once('_')?.0.parse().ok()
}

fn summary(rule: &RuleRow) -> String {
    let name = if rule.has_a_name() { rule.name.to_string() } else { rule.text.print() };
    format!("{}: {:.2?}", cut_to(MAX_CHARS_OF_A_NAME, name), rule.time)
}
