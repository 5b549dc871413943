//! `regexp_replace` with constants, compiled once. Calls within each other are one, so that a row that none of
//! their regexes matches costs only a pass.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock, OnceLock};

use arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use arrow::compute::cast;
use arrow::compute::kernels::merge::merge;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use regex_automata::meta::Regex;
use regex_syntax::hir::Hir;

use super::groups::{compiled, parsed};
use crate::config::Clock;
use crate::pattern::{Findings, Pattern, PatternSet};
use crate::rows::Rows;
use crate::rows::meter::Ledger;

#[derive(Debug)]
pub(crate) struct Replacement {
    /// With its flags.
    pub regex: String,
    pub parsed: Hir,
    /// With `${1}` for a group.
    pub text: String,
    is_global: bool,
    compiled: OnceLock<Regex>,
}

#[derive(Debug)]
pub(crate) struct Replacements {
    /// The innermost first.
    steps: Vec<Replacement>,
    patterns: PatternSet,
}

impl Replacement {
    /// Of the arguments of a call. `None` if DataFusion may refuse them.
    pub(crate) fn new(regex: &str, text: &str, flags: Option<&str>) -> Option<Self> {
        let is_global = flags.is_some_and(|flags| flags.contains('g'));
        let regex = match flags.filter(|&flags| flags != "g") {
            Some(flags) => format!("(?{}){regex}", flags.replace('g', "")),
            None => regex.to_owned(),
        };
        Pattern::regex(&regex, None).filter(|pattern| !pattern.may_be_refused())?;
        static GROUP: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\\{1,2}(\d+)").ok());
        let text = replaced(GROUP.as_ref()?, text, "$${$1}", usize::MAX).into_owned();
        Some(Self {
            parsed: parsed(&regex).ok()?,
            regex,
            text,
            is_global,
            compiled: OnceLock::new(),
        })
    }

    /// The group that is all of its text.
    pub(crate) fn only_group(&self) -> Option<usize> {
        let number = self.text.strip_prefix("${")?.strip_suffix('}')?.parse().ok()?;
        (1..=self.parsed.properties().explicit_captures_len()).contains(&number).then_some(number)
    }
}

impl Replacements {
    pub(crate) fn new(steps: Vec<Replacement>, clock: Clock) -> Self {
        let patterns = steps.iter().filter_map(|step| Pattern::regex(&step.regex, None)).collect();
        Self { patterns: PatternSet::new(patterns, Arc::default(), clock), steps }
    }

    /// The result for each of `strings`, as views.
    pub(crate) fn apply(&self, strings: &ArrayRef) -> Result<ArrayRef> {
        let strings = cast(strings, &DataType::Utf8View)?;
        let mut rows = Rows::all(strings.len()).not_null(&strings);
        if self.steps.len() > 1 {
            let all = Vec::from_iter(0..self.steps.len());
            rows = self.patterns.matching(
                &all,
                &strings,
                &rows,
                &mut Findings::default(),
                &mut Ledger::default(),
                |_, _| {},
            )?;
        }
        let (mut changed, mut results) = (Vec::new(), StringViewBuilder::new());
        for row in rows.iter() {
            let mut text = Cow::Borrowed(strings.as_string_view().value(row));
            for step in &self.steps {
                let limit = if step.is_global { usize::MAX } else { 1 };
                if let Cow::Owned(new) =
                    replaced(compiled(&step.compiled, &step.parsed)?, &text, &step.text, limit)
                {
                    text = new.into();
                }
            }
            if let Cow::Owned(text) = text {
                changed.push(row);
                results.append_value(text);
            }
        }
        let (results, changed) = (results.finish(), Rows::listed(strings.len(), changed));
        if changed.is_all() {
            return Ok(Arc::new(results));
        }
        let unchanged = arrow::compute::filter(
            &strings,
            &Rows::all(strings.len()).without(&changed).to_mask(),
        )?;
        Ok(merge(&changed.to_mask(), &results, &unchanged)?)
    }
}

/// Borrowed if nothing matches.
fn replaced<'a>(regex: &Regex, string: &'a str, text: &str, limit: usize) -> Cow<'a, str> {
    let (mut result, mut copied) = (String::new(), None);
    let mut copy_up_to = |result: &mut String, span: regex_automata::Span| {
        result.reserve(if copied.is_none() { string.len() + text.len() } else { 0 });
        result.push_str(&string[copied.replace(span.end).unwrap_or(0)..span.start]);
    };
    if !text.contains('$') {
        for found in regex.find_iter(string).take(limit) {
            copy_up_to(&mut result, found.span());
            result.push_str(text);
        }
    } else {
        for groups in regex.captures_iter(string).take(limit) {
            groups.get_match().iter().for_each(|found| copy_up_to(&mut result, found.span()));
            groups.interpolate_string_into(string, text, &mut result);
        }
    }
    copied.map_or(string.into(), |end| (result + &string[end..]).into())
}
