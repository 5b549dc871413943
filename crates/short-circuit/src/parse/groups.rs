//! One match of a regex for all its groups.

use std::sync::OnceLock;

use arrow::array::StringViewArray;
use datafusion::common::{Result, exec_datafusion_err};
use regex_automata::Input;
use regex_automata::meta::Regex;
use regex_syntax::hir::Hir;

use super::fields::Fields;
use super::{DONE, Spans};
use crate::rows::Rows;

#[derive(Debug)]
pub(crate) struct Groups {
    parsed: Hir,
    fields: Option<Fields>,
    /// Compiled when a row first needs it.
    regex: OnceLock<Regex>,
    pub(super) wanted: Vec<usize>,
}

pub(super) fn parsed(regex: &str) -> Result<Hir> {
    regex_syntax::parse(regex).map_err(|cause| exec_datafusion_err!("{cause}"))
}

pub(super) fn compiled<'a>(place: &'a OnceLock<Regex>, parsed: &Hir) -> Result<&'a Regex> {
    if let Some(regex) = place.get() {
        return Ok(regex);
    }
    let regex =
        Regex::builder().build_from_hir(parsed).map_err(|cause| exec_datafusion_err!("{cause}"))?;
    Ok(place.get_or_init(|| regex))
}

impl Groups {
    pub(super) fn new(regex: &str) -> Result<Self> {
        let parsed = parsed(regex)?;
        Ok(Self { fields: Fields::of(&parsed), parsed, regex: OnceLock::new(), wanted: Vec::new() })
    }

    /// With the whole match.
    pub(super) fn len(&self) -> usize {
        self.parsed.properties().explicit_captures_len() + 1
    }

    /// Matches those of `rows` that have not been. A group that takes no part in a match is empty.
    pub(super) fn find(
        &self,
        strings: &StringViewArray,
        rows: &Rows,
        spans: &mut Spans,
    ) -> Result<()> {
        let mut ends = vec![0; 2 * self.len()];
        let others = rows.filter(|row| {
            if std::mem::replace(spans.cursor(0, row), DONE) == DONE {
                return false;
            }
            let string = strings.value(row);
            let Some(fields) = self.fields.as_ref().filter(|_| string.is_ascii()) else {
                return true;
            };
            if fields.split(string.as_bytes(), &mut ends).is_some() {
                self.wanted
                    .iter()
                    .for_each(|&group| spans.set(group, row, ends[2 * group]..ends[2 * group + 1]));
            }
            false
        });
        if others.is_empty() {
            return Ok(());
        }
        let regex = compiled(&self.regex, &self.parsed)?;
        let mut found = regex.create_captures();
        others.for_each(|row| {
            regex.search_captures(&Input::new(strings.value(row)), &mut found);
            for &group in self.wanted.iter().filter(|_| found.is_match()) {
                spans.set(group, row, found.get_group(group).map_or(0..0, |span| span.range()));
            }
        });
        Ok(())
    }
}
