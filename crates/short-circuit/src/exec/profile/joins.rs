//! What each row of a rule table has done in its join.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion_physical_expr::PhysicalExprRef;
use parking_lot::Mutex;

use crate::eval::{RuleRow, Text, value_as_text};
use crate::rewrite::plan::COLUMN_PREFIX;
use crate::rows::meter::Meter;
use crate::tree::Tree;

/// The rules outlive their query, to name the rows of its profile. A larger table gets one row for all of them.
const MAX_KEPT_BYTES: usize = 16 << 20;

/// How DataFusion names a part of a join's condition that it computes ahead, such as a cast of the pattern.
const PUSHED_DOWN_PREFIX: &str = "join_proj_push_down";

#[derive(Debug)]
pub(crate) struct JoinTallies {
    condition: Tree<PhysicalExprRef>,
    /// Of the last run. A partitioned join has several.
    tables: Mutex<Vec<Arc<TableTally>>>,
}

#[derive(Debug)]
pub(crate) struct TableTally {
    /// Unless they are too many.
    rules: Option<RecordBatch>,
    /// The rows that were joined to them, and all the time that this took.
    pub joining: Meter,
    /// For each of `rules`, or one for all.
    matches: Mutex<Vec<u64>>,
    /// The same for the time that went into a rule's own pattern.
    searching: Mutex<Vec<Duration>>,
}

impl JoinTallies {
    pub(crate) fn new(condition: Tree<PhysicalExprRef>) -> Self {
        Self { condition, tables: Mutex::default() }
    }

    pub(crate) fn start_over(&self) {
        self.tables.lock().clear();
    }

    pub(crate) fn add_table(&self, rules: &RecordBatch) -> Arc<TableTally> {
        let bytes = rules.get_array_memory_size() + rules.num_rows() * size_of::<(u64, Duration)>();
        let rules = (bytes <= MAX_KEPT_BYTES).then(|| rules.clone());
        let len = rules.as_ref().map_or(1, RecordBatch::num_rows);
        let (matches, searching) = (vec![0; len].into(), Mutex::default());
        let table = Arc::new(TableTally { rules, joining: Meter::default(), matches, searching });
        self.tables.lock().push(Arc::clone(&table));
        table
    }

    /// What cannot be traced to one rule is divided evenly.
    pub(super) fn rows(&self) -> Vec<RuleRow> {
        let (text, mut rows) =
            (Text::Printed(Text::Unprinted(self.condition.clone()).print().into()), Vec::new());
        for table in self.tables.lock().iter() {
            let (matches, searching) =
                (table.matches.lock().clone(), table.searching.lock().clone());
            let share = table.joining.time().saturating_sub(searching.iter().sum())
                / matches.len().max(1) as u32;
            rows.extend(matches.iter().enumerate().map(|(rule, &matched)| {
                RuleRow {
                    name: table
                        .rules
                        .as_ref()
                        .map_or("JOIN".into(), |rules| rule_as_text(rules, rule).into()),
                    text: text.clone(),
                    seen: table.joining.rows(),
                    matched: Some(matched),
                    time: share + searching.get(rule).copied().unwrap_or_default(),
                }
            }));
        }
        rows
    }
}

impl TableTally {
    /// Takes rules, each with a number of matches.
    pub(crate) fn add_matches(&self, found: impl Iterator<Item = (u32, usize)>) {
        let matches = &mut self.matches.lock()[..];
        let last = matches.len() - 1;
        found.for_each(|(rule, count)| matches[last.min(rule as usize)] += count as u64);
    }

    pub(crate) fn add_searches(&self, searches: &[(u32, Duration)]) {
        if let Some(rules) = self.rules.as_ref().filter(|_| !searches.is_empty()) {
            let mut searching = self.searching.lock();
            searching.resize(rules.num_rows(), Duration::ZERO);
            searches.iter().for_each(|&(rule, time)| searching[rule as usize] += time);
        }
    }
}

/// How an error or a profile refers to a `rule`: by the values that its join has of it.
pub(crate) fn rule_as_text(rules: &RecordBatch, rule: usize) -> String {
    let columns = rules.schema_ref().fields().iter().zip(rules.columns());
    let own = columns.filter(|(field, _)| !field.name().starts_with(COLUMN_PREFIX));
    let has_a_name = |(field, _): &(&FieldRef, _)| !field.name().starts_with(PUSHED_DOWN_PREFIX);
    let has_names = own.clone().any(|column| has_a_name(&column));
    let own = own.filter(|column| has_a_name(column) || !has_names);
    Vec::from_iter(
        own.map(|(field, column)| format!("{} = {}", field.name(), value_as_text(column, rule))),
    )
    .join(", ")
}
