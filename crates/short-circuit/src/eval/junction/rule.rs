//! A condition made of patterns, such as one detection rule.
//!
//! Once a pass has run, a pattern costs a look-up, and nearly all have no hits. Timing them would
//! cost more than any order could save, so a rule has a fixed order and no statistics.

use datafusion::common::Result;
use recursive::recursive;

use crate::eval::{Answer, Formula, Frame};
use crate::rows::Rows;
use crate::rows::meter::Tally;
use crate::tree::{Context, Kind, Tree};

#[derive(Debug)]
pub(crate) struct Rule {
    pub tree: Tree<Test>,
    pub context: Context,
}

#[derive(Debug)]
pub(crate) enum Test {
    /// True if any of these patterns of the pass matches.
    /// `members` are for a test that stands for several arguments, in the order of their patterns.
    Patterns { pass: usize, patterns: Vec<usize>, members: Vec<Member> },
    /// One argument of several that were merged.
    Member(Box<(Member, Tree<Test>)>),
    /// Comparisons that are cheap and safe.
    Plain(Formula),
}

/// An argument of a junction that runs as part of another, and so has to count its own matches.
#[derive(Debug)]
pub(crate) struct Member {
    /// Among those that were merged.
    pub position: usize,
    /// Where its patterns end, if it shares a test with others.
    pub end: usize,
    pub tally: Tally,
}

impl Rule {
    pub(super) fn answer(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        let is_true = rows_where(&self.tree, true, frame, rows)?;
        if self.context == Context::Truth {
            return Ok(Answer { is_true, is_null: rows.none() });
        }
        // No pattern is searched for again, since the frame remembers what it found.
        let rest = rows.without(&is_true);
        Ok(Answer { is_null: rest.without(&rows_where(&self.tree, false, frame, &rest)?), is_true })
    }
}

/// Those of `rows` on which `tree` is `wanted`, and so not NULL.
#[recursive]
fn rows_where(tree: &Tree<Test>, wanted: bool, frame: &mut Frame, rows: &Rows) -> Result<Rows> {
    if rows.is_empty() {
        return Ok(rows.none());
    }
    match tree {
        Tree::Leaf(Test::Member(member)) => {
            let found = rows_where(&member.1, wanted, frame, rows)?;
            member.0.tally.add_matches(if wanted { found.count() } else { 0 });
            Ok(found)
        }
        Tree::Leaf(Test::Patterns { pass, patterns, members }) => {
            let matching = frame.matching(*pass, patterns, rows, |pattern, count| {
                let member = members.get(members.partition_point(|member| member.end <= pattern));
                member.iter().for_each(|member| member.tally.add_matches(count));
            })?;
            Ok(match wanted {
                true => matching,
                false => rows.without(&matching).not_null(&frame.strings(*pass, rows)?),
            })
        }
        Tree::Leaf(Test::Plain(formula)) => {
            let value = formula.evaluate(frame, &Rows::all(rows.batch_len()))?;
            let answer = Answer::read(value, rows)?;
            Ok(if wanted { answer } else { answer.negated(rows) }.is_true)
        }
        Tree::Not(inner) => rows_where(inner, !wanted, frame, rows),
        Tree::Junction(Kind::Where, _) if !wanted => {
            Ok(rows.without(&rows_where(tree, true, frame, rows)?))
        }
        // One argument is enough: a true one of an OR, or a false one of an AND.
        Tree::Junction(kind, arguments) if (*kind == Kind::Or) == wanted => {
            let mut rest = None;
            for argument in arguments {
                let undecided = rest.as_ref().unwrap_or(rows);
                let decided = rows_where(argument, wanted, frame, undecided)?;
                if !decided.is_empty() {
                    rest = Some(undecided.without(&decided));
                }
            }
            Ok(rest.map_or(rows.none(), |rest| rows.without(&rest)))
        }
        Tree::Junction(_, arguments) => {
            if wanted && arguments.iter().any(|argument| is_ruled_out(argument, frame, rows)) {
                return Ok(rows.none());
            }
            let mut rest = None;
            for argument in arguments {
                rest = Some(rows_where(argument, wanted, frame, rest.as_ref().unwrap_or(rows))?);
            }
            Ok(rest.unwrap_or_else(|| rows.clone()))
        }
    }
}

fn is_ruled_out(tree: &Tree<Test>, frame: &Frame, rows: &Rows) -> bool {
    matches!(tree, Tree::Leaf(Test::Patterns { pass, patterns, .. }) if frame.rules_out(*pass, patterns, rows))
}
