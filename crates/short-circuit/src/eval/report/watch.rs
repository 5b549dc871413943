//! What makes an expression a *rule*: a name for its errors, and a tally for the profile.
//!
//! An output of a program is given its [`Watch`]. An expression that DataFusion evaluates gets a [`WatchedExpr`] around it.

use std::fmt::{self, Display, Formatter};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion_expr::ColumnarValue;
use datafusion_physical_expr::expressions::CaseExpr;
use datafusion_physical_expr::utils::collect_columns;
use datafusion_physical_expr::{PhysicalExpr, PhysicalExprRef, ScalarFunctionExpr};

use crate::config::Clock;
use crate::eval::failure::{argument_label, blame, blame_rule, blamed, branch_label};
use crate::eval::{NOT_NULL_MARKER, by_rows, cut_to};
use crate::rows::meter::Tally;
use crate::tree::Tree;

/// How many of a row's values an error shows, and how much of each.
const MAX_VALUES: usize = 6;
const MAX_CHARS_OF_A_VALUE: usize = 80;

#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// Its aliases. A WHERE has none, and each of its arguments is a rule.
    pub names: Vec<Arc<str>>,
    /// Whether an error shows the values of its row. Finding that row evaluates the rule again.
    pub shows_values: bool,
    pub is_condition: bool,
    pub tally: Tally,
}

impl Watch {
    pub(in crate::eval) fn count_matches(&self, value: &ColumnarValue, len: usize) {
        self.tally.add_matches(true_count(value, len));
    }

    /// Counts and names the `result` on `len` rows of a rule that must not be evaluated again.
    pub(in crate::eval) fn finish(
        &self,
        result: Result<ColumnarValue>,
        len: usize,
    ) -> Result<ColumnarValue> {
        self.tally.seen.add(len, Duration::ZERO);
        result.inspect(|value| self.count_matches(value, len)).map_err(|error| self.named(error))
    }

    fn named(&self, error: DataFusionError) -> DataFusionError {
        self.names.iter().take(1).fold(error, |error, name| blame_rule(name, error))
    }

    /// What to make of the `error` that `rule` has raised on `batch`.
    #[cold]
    pub(in crate::eval) fn explain(
        &self,
        error: DataFusionError,
        rule: &PhysicalExprRef,
        batch: &RecordBatch,
    ) -> DataFusionError {
        let first = self.shows_values.then(|| by_rows(rule, batch).ok()?.1.first()).flatten();
        let (error, values) = match first {
            Some((row, found)) => {
                let found = blame(blamed(&error).map_or("", |(label, _)| label), found);
                let values =
                    values_of(rule, blamed(&found).map_or("", |(label, _)| label), batch, row);
                (found, values)
            }
            None => (error, Vec::new()),
        };
        let error = self.named(error);
        if values.is_empty() {
            error
        } else {
            error.context(format!("In a row with {}", values.join(", ")))
        }
    }
}

fn true_count(value: &ColumnarValue, len: usize) -> usize {
    match value {
        ColumnarValue::Array(array) => array.as_boolean_opt().map_or(0, |array| array.true_count()),
        ColumnarValue::Scalar(scalar) => len * usize::from(*scalar == ScalarValue::from(true)),
    }
}

/// The columns that `rule` reads in `row`. If the `label` of its error has an argument that mentions some, only those.
fn values_of(rule: &PhysicalExprRef, label: &str, batch: &RecordBatch, row: usize) -> Vec<String> {
    let mut columns = Vec::from_iter(collect_columns(rule));
    columns.retain(|column| !column.name().starts_with("__"));
    columns.sort_by_key(|column| column.index());
    let text = label.split_once("argument `").map_or("", |(_, text)| text);
    let is_mentioned = |name: &str| {
        text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
    };
    if columns.iter().any(|column| is_mentioned(column.name())) {
        columns.retain(|column| is_mentioned(column.name()));
    }
    let shown = columns.iter().take(MAX_VALUES);
    shown
        .map(|column| {
            format!("{} = {}", column.name(), value_as_text(batch.column(column.index()), row))
        })
        .collect()
}

/// One value, cut to what fits into a message. A string is quoted, with escapes for what cannot be printed.
pub(crate) fn value_as_text(column: &dyn Array, row: usize) -> String {
    let text = arrow::util::display::array_value_to_string(column, row).unwrap_or_default();
    let text = cut_to(MAX_CHARS_OF_A_VALUE, text);
    let values = column.as_any_dictionary_opt().map_or(column, |dictionary| dictionary.values());
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    match column.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        true => "NULL".to_owned(),
        false if values.data_type().is_string() => {
            format!("'{}'", String::from_iter(text.chars().map(escaped)))
        }
        false => text,
    }
}

/// It stands only in the form of an operator that runs, so it is never shown or serialised.
#[derive(Debug)]
pub(crate) struct WatchedExpr {
    pub written: PhysicalExprRef,
    /// The same, with each part of a CASE in one of these.
    running: PhysicalExprRef,
    role: Role,
    clock: Clock,
}

#[derive(Debug, Clone)]
enum Role {
    /// With a tally for each of its branches, if it is a CASE.
    Rule(Arc<Watch>, Arc<[Tally]>),
    When(Arc<[Tally]>, usize),
    /// It follows this condition.
    Then(PhysicalExprRef),
}

/// The branches of `expr`, if it is a CASE that has conditions.
pub(crate) fn branches_of(expr: &PhysicalExprRef) -> &[(PhysicalExprRef, PhysicalExprRef)] {
    as_case(expr).map_or(&[], CaseExpr::when_then_expr)
}

fn as_case(expr: &PhysicalExprRef) -> Option<&CaseExpr> {
    match expr.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) if call.name() == NOT_NULL_MARKER => as_case(call.args().last()?),
        _ => expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none()),
    }
}

impl WatchedExpr {
    pub(crate) fn new(rule: &PhysicalExprRef, watch: Watch, clock: &Clock) -> Result<Self> {
        let branches = branches_of(rule).iter().map(|_| Tally::default()).collect();
        Self::in_role(Arc::clone(rule), Role::Rule(Arc::new(watch), branches), clock)
    }

    fn in_role(written: PhysicalExprRef, role: Role, clock: &Clock) -> Result<Self> {
        let mut running = Arc::clone(&written);
        if let (Role::Rule(_, tallies), Some(case)) = (&role, as_case(&written))
            && !tallies.is_empty()
            && tallies.len() == branches_of(&written).len()
        {
            let part = |expr: &PhysicalExprRef, role| {
                Result::<PhysicalExprRef>::Ok(Arc::new(Self::in_role(
                    Arc::clone(expr),
                    role,
                    clock,
                )?))
            };
            let branches = case.when_then_expr().iter().enumerate().map(|(i, (when, then))| {
                // DataFusion has quicker ways for a column or a constant.
                let is_plain = then.children().is_empty();
                let then = if is_plain {
                    Arc::clone(then)
                } else {
                    part(then, Role::Then(Arc::clone(when)))?
                };
                Ok((part(when, Role::When(Arc::clone(tallies), i))?, then))
            });
            running = Arc::new(CaseExpr::try_new(
                None,
                branches.collect::<Result<_>>()?,
                case.else_expr().cloned(),
            )?);
        }
        Ok(Self { written, running, role, clock: clock.clone() })
    }

    /// Its watch and the tallies of its branches, unless it is only a part of a CASE.
    pub(super) fn rule(&self) -> Option<(&Watch, &[Tally])> {
        if let Role::Rule(watch, branches) = &self.role { Some((watch, branches)) } else { None }
    }
}

impl PhysicalExpr for WatchedExpr {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.written.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let (start, leaf) = (self.clock.now(), |expr| Tree::Leaf(Arc::clone(expr)));
        let value = self.running.evaluate(batch).map_err(|error| match &self.role {
            Role::Rule(watch, _) => watch.explain(error, &self.written, batch),
            Role::When(..) => blame(&argument_label(&leaf(&self.written)), error),
            Role::Then(when) => blame(&branch_label(&leaf(when)), error),
        })?;
        let tally = match &self.role {
            Role::Rule(watch, _) => &watch.tally,
            Role::When(tallies, branch) => &tallies[*branch],
            Role::Then(_) => return Ok(value),
        };
        tally.seen.add(batch.num_rows(), self.clock.since(start));
        tally.add_matches(true_count(&value, batch.num_rows()));
        Ok(value)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.written]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let [written] = take_function_args("a rule", children)?;
        Ok(Arc::new(Self::in_role(written, self.role.clone(), &self.clock)?))
    }

    fn fmt_sql(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.fmt_sql(f)
    }
}

impl Display for WatchedExpr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl PartialEq for WatchedExpr {
    fn eq(&self, other: &Self) -> bool {
        self.written.eq(&other.written)
    }
}

impl Eq for WatchedExpr {}

impl Hash for WatchedExpr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}
