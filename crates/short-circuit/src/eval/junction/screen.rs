//! Looks at the raw text before a condition parses it.
//!
//! `json_get_str(doc, 'user') = 'ada'` is not true unless `doc` has `ada` or an escape. That says nothing of NULL,
//! so a screen stands only where truth alone matters. It is timed, and used only while it saves more than it costs.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;

use crate::eval::Answer;
use crate::eval::frame::Frame;
use crate::rows::Rows;
use crate::rows::meter::Meter;

/// It has to prove itself on this many rows, so that little is lost if it cannot.
const ROWS_OF_A_TRIAL: usize = 256;

/// The batches from one trial to the next.
const PAUSE: usize = 8;

#[derive(Debug)]
pub(crate) struct Screen {
    pub(in crate::eval) pass: usize,
    /// Only a row that matches one of these can be true.
    pub(in crate::eval) patterns: Vec<usize>,
    /// 0 while it pays, and 1 if the next batch begins with a trial.
    batches_until_use: AtomicUsize,
    /// The condition behind it.
    parsing: Meter,
}

type Evaluate<'a> = &'a dyn Fn(&mut Frame, &Rows) -> Result<Answer>;

impl Screen {
    pub(crate) fn new(pass: usize, patterns: Vec<usize>) -> Self {
        Self { pass, patterns, batches_until_use: AtomicUsize::new(1), parsing: Meter::default() }
    }

    pub(super) fn answer(
        &self,
        frame: &mut Frame,
        rows: &Rows,
        condition: Evaluate,
    ) -> Result<Answer> {
        let (mut is_true, mut rest) = (rows.none(), rows.clone());
        let waiting =
            self.batches_until_use.fetch_update(Relaxed, Relaxed, |n| (n > 1).then(|| n - 1));
        if waiting == Err(1) {
            let trial = rows.sample(ROWS_OF_A_TRIAL, 0);
            (is_true, rest) = (self.screened(frame, &trial, condition)?, rows.without(&trial));
        }
        let of_rest = match self.batches_until_use.load(Relaxed) {
            0 if !rest.is_empty() => self.screened(frame, &rest, condition)?,
            _ => self.parsed(frame, &rest, condition)?,
        };
        Ok(Answer { is_true: is_true.or(&of_rest), is_null: rows.none() })
    }

    fn screened(&self, frame: &mut Frame, rows: &Rows, condition: Evaluate) -> Result<Rows> {
        let (clock, setup) = (frame.clock(), &frame.program.passes[self.pass].patterns.setup);
        let (start, setup_before) = (clock.now(), setup.time());
        let kept = frame.matching(self.pass, &self.patterns, rows, |_, _| {})?;
        let spent = clock.since(start).saturating_sub(setup.time() - setup_before);
        let is_true = self.parsed(frame, &kept, condition)?;
        let spared = rows.count() - kept.count();
        // On a few rows a condition looks dearer than it is, so the screen has to drop a good part too.
        let pays = 3 * spared > rows.count()
            && self
                .parsing
                .nanos_per_row()
                .is_none_or(|nanos| nanos * spared as f64 >= spent.as_nanos() as f64);
        self.batches_until_use.store(if pays { 0 } else { PAUSE }, Relaxed);
        Ok(is_true)
    }

    fn parsed(&self, frame: &mut Frame, rows: &Rows, condition: Evaluate) -> Result<Rows> {
        if rows.is_empty() {
            return Ok(rows.none());
        }
        let start = frame.clock().now();
        let is_true = condition(frame, rows)?.is_true;
        self.parsing.add(rows.count(), frame.clock().since(start));
        Ok(is_true)
    }
}
