//! Joins one batch of rows to the rules, a bounded number of pairs at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_plan::joins::utils::ColumnIndex;
use datafusion::physical_plan::metrics::Count;

use super::block::{Block, Matched, Pick};
use super::rules::Rules;
use super::side::{ROWS, RULES, Side};
use crate::eval::Gather;
use crate::exec::columns::batch_of;
use crate::exec::join_parts::{SIDES, is_inner_side, is_outer_side};
use crate::index::{Candidates, Operands, Want};
use crate::rows::Rows;

/// The first search of a batch covers this many rows, so that little is lost if the index turns out not to pay.
const FIRST_ROWS: usize = 256;
/// With one pair in this many a candidate, comparing whole columns is quicker than picking out each pair.
const DENSE_FOR_COMPARISONS: f64 = 6.0;
const DENSE_FOR_CALLS: f64 = 1.5;
/// A loop runs the condition on at least this many pairs at once.
const MIN_RUN: usize = 256;
pub(super) const MAX_RUN: usize = 8192;

/// What the join's type asks for, and where the output goes.
pub(super) struct Output {
    pub kind: JoinType,
    pub columns: Vec<ColumnIndex>,
    pub schema: SchemaRef,
    pub ready: VecDeque<RecordBatch>,
    pub candidates: Count,
    pub matches: Count,
}

pub(super) struct Probe {
    rules: Arc<Rules>,
    rows: Arc<Side>,
    matched: Matched,
    /// The rows whose pairs have yet to be tried.
    waiting: Range<usize>,
    /// How many of them the next search covers.
    stride: usize,
    looping: Option<Loop>,
}

/// Pairs each row of one input with runs of the other's.
struct Loop {
    /// The input whose rows are taken one at a time.
    side: usize,
    ones: Range<u32>,
    next: u32,
    /// The other's rows, from the run that is under way.
    many: Range<u32>,
    /// Those of that run that still need a partner, and how many of all had one when they were listed.
    unmatched: Option<(usize, Pick, usize)>,
}

impl Output {
    /// The input whose rows are done with their first partner, if this is a semi, anti or mark join.
    fn satisfied_side(&self) -> Option<usize> {
        [RULES, ROWS].into_iter().find(|&side| is_inner_side(self.kind, 1 - side))
    }

    fn add(&mut self, columns: Vec<ArrayRef>, len: usize) -> Result<()> {
        self.ready.extend((len > 0).then(|| batch_of(&self.schema, columns, len)).transpose()?);
        Ok(())
    }

    /// Adds what comes of some `rows` of `input` for having a partner or not, now that this is known.
    pub(super) fn add_outer(
        &mut self,
        input: usize,
        side: &Side,
        rows: Range<usize>,
        matched: &Matched,
    ) -> Result<()> {
        if !is_outer_side(self.kind, input) {
            return Ok(());
        }
        let all = Rows::all(rows.len());
        let has_partner = all.filter(|row| matched.contains((rows.start + row) as u32));
        let kept = match self.kind {
            JoinType::LeftSemi | JoinType::RightSemi => has_partner.clone(),
            JoinType::LeftMark | JoinType::RightMark => all,
            _ => all.without(&has_partner),
        };
        let mut gather = Gather::new(&kept, self.columns.len());
        let columns = self.columns.iter().zip(self.schema.fields()).map(|(source, field)| {
            match source.side {
                JoinSide::None => Ok(Arc::new(has_partner.to_mask()) as _),
                own if own == SIDES[input] => {
                    gather.of(&side.batch.column(source.index).slice(rows.start, rows.len()))
                }
                _ => Ok(new_null_array(field.data_type(), kept.count())),
            }
        });
        self.add(columns.collect::<Result<_>>()?, kept.count())
    }
}

impl Probe {
    pub(super) fn new(rules: &Arc<Rules>, batch: RecordBatch) -> Self {
        let (len, rules) = (batch.num_rows(), Arc::clone(rules));
        if rules.by_keys().is_none() {
            rules.note_tried(len.saturating_mul(rules.side.len()));
        }
        rules.side.tally().inspect(|tally| tally.joining.add(len, Duration::ZERO));
        let rows = Side::new(batch, ROWS, &rules.condition.parts, None);
        Self {
            rules,
            rows,
            matched: Matched::none(len),
            waiting: 0..len,
            stride: FIRST_ROWS,
            looping: None,
        }
    }

    pub(super) fn is_done(&self, output: &Output) -> bool {
        self.waiting.is_empty()
            || (output.satisfied_side() == Some(RULES)
                && self.rules.matched.count() == self.rules.side.len())
    }

    fn sides(&self) -> [&Side; 2] {
        [&self.rules.side, &self.rows]
    }

    fn matched(&self, side: usize) -> &Matched {
        [&self.rules.matched, &self.matched][side]
    }

    pub(super) fn step(&mut self, output: &mut Output) -> Result<()> {
        if let Some(looping) = self.looping.take() {
            return self.go_round(looping, output);
        }
        let (index, rules) = (self.rules.index(&self.rows)?, self.rules.side.len());
        let (start, end) =
            (self.waiting.start, self.waiting.end.min(self.waiting.start + self.stride));
        let want = if output.satisfied_side() == Some(ROWS) { Want::Any } else { Want::All };
        let found = match (index, self.rules.by_keys()) {
            (Some(index), _) => index.find(self.rows.as_ref(), start..end, want)?,
            (None, Some(by_keys)) => {
                let found = by_keys.find(self.rows.as_ref(), start..end, Want::All)?;
                self.rules.note_tried(found.pairs.len());
                found
            }
            (None, None) if rules.max(self.waiting.len()) >= MIN_RUN => {
                return self.start_loop(output);
            }
            (None, None) => {
                let pairs = (start as u32..end as u32)
                    .flat_map(|row| (0..rules as u32).map(move |rule| [rule, row]));
                Candidates { pairs: pairs.collect(), end, are_matches: false }
            }
        };
        let dense = if self.rules.condition.properties.expensive {
            DENSE_FOR_CALLS
        } else {
            DENSE_FOR_COMPARISONS
        };
        // A loop would lose the order of the rows, which a hash join promises.
        let may_loop = self.rules.by_keys().is_none() && self.waiting.len() >= MIN_RUN;
        if may_loop && found.pairs.len() as f64 * dense > ((found.end - start) * rules) as f64 {
            return self.start_loop(output);
        }
        (self.waiting.start, self.stride) =
            (found.end, (found.end - start) * if found.end < end { 1 } else { 32 });
        match output.satisfied_side() {
            Some(side) => self.find_partners(found, side, output)?,
            None => return self.add_pairs(found, start..self.waiting.start, output),
        }
        output.add_outer(ROWS, &self.rows, start..self.waiting.start, &self.matched)
    }

    /// Runs the condition on `block`, unless its pairs `are_matches`, and notes the rows that get a partner.
    fn judge(&self, block: &Block, are_matches: bool, output: &Output) -> Result<Rows> {
        let matches = if are_matches {
            Rows::all(block.len)
        } else {
            self.rules.on_pairs()?.matches(block, self.sides())?
        };
        output.candidates.add(block.len);
        output.matches.add(matches.count());
        self.rules.side.tally().inspect(|tally| block.picks[RULES].count(&matches, tally));
        for side in [RULES, ROWS].into_iter().filter(|&side| is_outer_side(output.kind, side)) {
            block.picks[side].mark(&matches, self.matched(side));
        }
        Ok(matches)
    }

    /// Adds the matches of `rows` to the output, in the order of those rows.
    fn add_pairs(&self, found: Candidates, rows: Range<usize>, output: &mut Output) -> Result<()> {
        let mut matching = Vec::new();
        for pairs in found.pairs.chunks(MAX_RUN) {
            let block = Block::of(pairs);
            let matches = self.judge(&block, found.are_matches, output)?;
            match is_outer_side(output.kind, ROWS) {
                true => matching.extend(
                    matches.iter().map(|pair| (Some(pairs[pair][RULES]), pairs[pair][ROWS])),
                ),
                false => output.add(
                    block.columns(&output.columns, &matches, self.sides())?,
                    matches.count(),
                )?,
            }
        }
        if is_outer_side(output.kind, ROWS) {
            matching.extend(
                (rows.start as u32..rows.end as u32)
                    .filter(|&row| !self.matched.contains(row))
                    .map(|row| (None, row)),
            );
            matching.sort_by_key(|&(_, row)| row);
        }
        for pairs in matching.chunks(MAX_RUN) {
            let picks = [
                pairs.iter().map(|pair| pair.0).collect(),
                UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1)),
            ];
            let block = Block { picks: picks.map(Pick::Each), len: pairs.len() };
            output.add(
                block.columns(&output.columns, &Rows::all(block.len), self.sides())?,
                block.len,
            )?;
        }
        Ok(())
    }

    /// Tries one candidate of each row on `side`, then a few more of those that still have no partner, and so on.
    fn find_partners(&self, found: Candidates, side: usize, output: &Output) -> Result<()> {
        let (mut waiting, mut quota) = (found.pairs, 1);
        waiting.retain(|pair| !self.matched(side).contains(pair[side]));
        waiting.sort_by_key(|pair| pair[side]);
        while !waiting.is_empty() {
            let (mut now, mut later) = (Vec::new(), Vec::new());
            for of_one_row in waiting.chunk_by(|a, b| a[side] == b[side]) {
                let (first, rest) = of_one_row.split_at(quota.min(of_one_row.len()));
                now.extend_from_slice(first);
                later.extend_from_slice(rest);
            }
            now.chunks(MAX_RUN).try_for_each(|pairs| {
                self.judge(&Block::of(pairs), found.are_matches, output).map(drop)
            })?;
            later.retain(|pair| !self.matched(side).contains(pair[side]));
            (waiting, quota) = (later, quota * 4);
        }
        Ok(())
    }

    fn start_loop(&mut self, output: &mut Output) -> Result<()> {
        let ranges =
            [0..self.rules.side.len() as u32, self.waiting.start as u32..self.waiting.end as u32];
        // A pattern is best tried on many rows at once.
        let side = if self.waiting.len() >= MIN_RUN { RULES } else { ROWS };
        let (ones, many) = (ranges[side].clone(), ranges[1 - side].clone());
        self.go_round(Loop { side, next: ones.start, ones, many, unmatched: None }, output)
    }

    fn go_round(&mut self, mut looping: Loop, output: &mut Output) -> Result<()> {
        let Some(block) =
            looping.next_block(output.satisfied_side().map(|side| (side, self.matched(side))))
        else {
            let rows = std::mem::take(&mut self.waiting);
            return output.add_outer(ROWS, &self.rows, rows, &self.matched);
        };
        let matches = self.judge(&block, false, output)?;
        if output.satisfied_side().is_none() && !matches.is_empty() {
            output.add(block.columns(&output.columns, &matches, self.sides())?, matches.count())?;
        }
        self.looping = Some(looping);
        Ok(())
    }
}

impl Loop {
    /// Leaves out the rows of the side that is `satisfied` with one partner, once they have it.
    fn next_block(&mut self, satisfied: Option<(usize, &Matched)>) -> Option<Block> {
        while !self.many.is_empty() {
            let run = self.many.start..self.many.end.min(self.many.start + MAX_RUN as u32);
            let (many, len) = match satisfied.filter(|&(side, _)| side != self.side) {
                Some((_, matched)) => self.still_unmatched(run.clone(), matched),
                None => (Pick::Run(run.clone()), run.len()),
            };
            let is_done = |&one: &u32| {
                satisfied.is_some_and(|(side, matched)| side == self.side && matched.contains(one))
            };
            if let Some(one) =
                (self.next..self.ones.end).find(|one| !is_done(one)).filter(|_| len > 0)
            {
                self.next = one + 1;
                let mut picks = [Pick::One(one), many];
                picks.rotate_left(self.side);
                return Some(Block { picks, len });
            }
            (self.many.start, self.next, self.unmatched) = (run.end, self.ones.start, None);
        }
        None
    }

    fn still_unmatched(&mut self, run: Range<u32>, matched: &Matched) -> (Pick, usize) {
        // Listing them takes longer than a comparison, so it waits until a good part of them has gone.
        let is_current =
            |(count, _, len): &(usize, Pick, usize)| 2 * (matched.count() - count) < *len;
        let current = self.unmatched.take().filter(is_current).unwrap_or_else(|| {
            let (count, rows) = (
                matched.count(),
                Vec::from_iter(run.clone().filter(|&row| !matched.contains(row))),
            );
            let len = rows.len();
            (count, if len == run.len() { Pick::Run(run) } else { Pick::Each(rows.into()) }, len)
        });
        let (_, pick, len) = self.unmatched.insert(current);
        (pick.clone(), *len)
    }
}
