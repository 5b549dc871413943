//! An index of rules, which gives each row the few rules that it may match.
//!
//! The rules have one condition, and differ in its values. They may be a table in a join, or constants
//! that were written out, which is a table too:
//!
//! ```text
//! flows JOIN rules ON port BETWEEN lo AND hi AND host LIKE pattern
//! port BETWEEN 20 AND 22 OR port BETWEEN 80 AND 90 OR ...
//! ```
//!
//! The condition's [`Shape`] says which of its tests can be looked up: by a hash of [`keys`], in sorted
//! [`bounds`], or by the literals of patterns. A rule is filed under each branch of an OR, and under the one
//! conjunct of an AND that gives it the fewest rows. The caller runs the condition on the *candidates*.
//!
//! A pair on which a test would fail is a candidate too, so the index hides no error.

mod bounds;
mod keys;
mod lookup;
mod operands;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

use datafusion::common::{Result, internal_err};
use recursive::recursive;

use self::lookup::Lookup;

pub(crate) use bounds::NO_RULE;
pub(crate) use keys::hashes;
pub(crate) use lookup::{Candidates, Want};
pub(crate) use operands::{Operand, Operands, can_be_looked_up};
pub(crate) use shape::{Comparison, Shape, Test};

/// The rows by which the conjuncts of an AND are compared.
const SAMPLE_ROWS: usize = 64;
/// What a rule takes in a lookup while that is built.
const BYTES_PER_RULE: usize = 64;

#[derive(Debug)]
pub(crate) struct RuleIndex {
    /// A pair is a candidate if any of these finds it.
    lookups: Vec<Lookup>,
    /// Whether they are all that there is to the condition.
    is_whole: bool,
}

impl RuleIndex {
    /// About the memory that it takes to build one.
    pub(crate) fn bytes(shape: &Shape, rules: &dyn Operands) -> Result<usize> {
        Ok(match shape {
            Shape::All(parts) | Shape::Any(parts) => {
                parts.iter().map(|part| Self::bytes(part, rules)).sum::<Result<_>>()?
            }
            Shape::Pattern { table, .. } => rules.patterns(*table)?.bytes_to_index(),
            _ => rules.len() * BYTES_PER_RULE,
        })
    }

    /// The first of `rows` show which tests are selective.
    pub(crate) fn new(shape: &Shape, rules: &dyn Operands, rows: &dyn Operands) -> Result<Self> {
        let lookups = lookups_for(shape, rules, &Vec::from_iter(0..rules.len() as u32), rows)?;
        Ok(Self { lookups, is_whole: shape.is_whole() })
    }

    /// The candidates for the first of `range`: at least one row's, and not many more than a batch can hold.
    pub(crate) fn find(
        &self,
        rows: &dyn Operands,
        range: Range<usize>,
        want: Want,
    ) -> Result<Candidates> {
        let mut found =
            find_in(&self.lookups, rows, range, if self.is_whole { want } else { Want::All })?;
        found.are_matches &= self.is_whole;
        Ok(found)
    }

    /// The first rule that each row matches, if that is known without listing them all.
    pub(crate) fn first_matches(&self, rows: &dyn Operands) -> Result<Option<Vec<u32>>> {
        match &self.lookups[..] {
            [only] if self.is_whole => only.first_matches(rows),
            _ => Ok(None),
        }
    }
}

fn find_in(
    lookups: &[Lookup],
    rows: &dyn Operands,
    range: Range<usize>,
    want: Want,
) -> Result<Candidates> {
    let mut all = Candidates { pairs: Vec::new(), end: range.end, are_matches: true };
    for lookup in lookups {
        lookup.add_to(&mut all, rows, range.start, want)?;
    }
    if lookups.len() > 1 {
        all.pairs.retain(|&[_, row]| (row as usize) < all.end);
        all.pairs.sort_by_key(|&[rule, row]| (row, rule));
        all.pairs.dedup();
    }
    Ok(all)
}

/// The lookups that find the `members` among `rules`.
#[recursive]
fn lookups_for(
    shape: &Shape,
    rules: &dyn Operands,
    members: &[u32],
    rows: &dyn Operands,
) -> Result<Vec<Lookup>> {
    let each = |parts: &[Shape]| {
        parts.iter().map(|part| lookups_for(part, rules, members, rows)).collect::<Result<Vec<_>>>()
    };
    let parts = match shape {
        _ if members.is_empty() => return Ok(Vec::new()),
        Shape::Unknown => {
            return internal_err!("a rule index was asked for a test that it cannot look up");
        }
        Shape::Any(parts) => return Ok(each(parts)?.into_iter().flatten().collect()),
        Shape::All(parts) => {
            Vec::from_iter(parts.iter().filter(|part| **part != Shape::Unknown).cloned())
        }
        leaf => return Ok(vec![Lookup::new(leaf, rules, members)?]),
    };
    let mut built = each(&parts)?;
    if built.len() == 1 {
        return Ok(built.remove(0));
    }
    let counts = built.iter().map(|lookups| candidates_by_rule(lookups, rules.len(), rows));
    let counts = counts.collect::<Result<Vec<_>>>()?;
    let best =
        (0..parts.len()).min_by_key(|&part| counts[part].iter().sum::<usize>()).unwrap_or_default();
    let mut shares = vec![Vec::new(); parts.len()];
    for &rule in members {
        // Each further lookup costs time for every row, so a rule leaves the best only for a clear gain.
        let cost = |&part: &usize| match counts[part][rule as usize] {
            count if part == best => count,
            count => 4 * count + SAMPLE_ROWS / 8,
        };
        shares[(0..parts.len()).min_by_key(cost).unwrap_or(best)].push(rule);
    }
    if shares[best].len() == members.len() {
        return Ok(built.swap_remove(best));
    }
    drop(built);
    let rebuilt =
        parts.iter().zip(shares).map(|(part, share)| lookups_for(part, rules, &share, rows));
    Ok(rebuilt.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn candidates_by_rule(lookups: &[Lookup], rules: usize, rows: &dyn Operands) -> Result<Vec<usize>> {
    let (mut counts, mut sample) = (vec![0; rules], 0..rows.len().min(SAMPLE_ROWS));
    while !sample.is_empty() {
        let found = find_in(lookups, rows, sample.clone(), Want::All)?;
        found.pairs.iter().for_each(|&[rule, _]| counts[rule as usize] += 1);
        sample.start = found.end;
    }
    Ok(counts)
}

/// Arrow compares a column with a constant in well under a nanosecond a row. It takes this many rules that
/// are written out to make an index worth while.
pub(crate) const MIN_LISTED_RULES: usize = 32;
