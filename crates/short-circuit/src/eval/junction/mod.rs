//! An n-ary AND or OR: runs each argument on the rows that are still undecided.

pub(crate) mod answer;
pub(crate) mod argument;
pub(crate) mod dictionary;
mod recovery;
pub(crate) mod rule;
mod sampling;
mod warm_up;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;
use recursive::recursive;

use self::answer::Progress;
use self::argument::Run;
use self::recovery::Recovery;
use self::sampling::Sampler;
use self::warm_up::WarmUp;
use super::{Answer, Argument, Failures, Frame};
use crate::learn::{Barrier, Learner, Observation, Plan, Properties, Report, promote};
use crate::rows::Rows;
use crate::rows::meter::Meter;
use crate::tree::Kind;

/// The first order is tried on this many rows. A whole batch in the wrong order can cost as much as
/// twenty in the right one.
const FIRST_ROWS: usize = 512;

#[derive(Debug)]
pub(crate) struct Junction {
    pub(super) kind: Kind,
    /// In written order.
    pub(super) arguments: Vec<Argument>,
    totals: Vec<Totals>,
    pub(super) learner: Learner,
    /// Whether nobody could tell if a batch were split: no function of the user's sees the rows,
    /// and no error depends on which rows share a call.
    may_split_a_batch: bool,
}

/// What an argument has done so far, in all partitions.
#[derive(Debug, Default)]
pub(super) struct Totals {
    pub evaluated: Meter,
    decided: AtomicU64,
}

impl Totals {
    pub(super) fn decided(&self) -> u64 {
        self.decided.load(Relaxed)
    }
}

impl Junction {
    pub(crate) fn new(kind: Kind, arguments: Vec<Argument>, learner: Learner) -> Self {
        let totals = arguments.iter().map(|_| Totals::default()).collect();
        let properties: Properties = arguments.iter().map(|argument| argument.properties).collect();
        let may_split_a_batch = properties.is_infallible() && !properties.user_defined;
        Self { kind, arguments, totals, learner, may_split_a_batch }
    }

    /// The arguments with what they have done, in the order in which they now run.
    pub(super) fn in_running_order(&self) -> Vec<(&Argument, &Totals)> {
        let order = &self.learner.plan().order;
        order.iter().map(|&index| (&self.arguments[index], &self.totals[index])).collect()
    }

    /// Whether it has paid calls whose order may change.
    pub(super) fn has_prices_to_weigh(&self) -> bool {
        let mut paid = self.arguments.iter().filter(|argument| argument.properties.is_paid);
        paid.next().is_some() && paid.any(|later| later.properties.barrier == Barrier::None)
    }

    /// Answers on `rows`.
    #[recursive]
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        // Another partition may change the order while this one waits for a call.
        let plan = frame.once(self, rows, |_| Ok(self.learner.plan()))?;
        if !(plan.is_a_guess && rows.count() >= 4 * FIRST_ROWS && self.may_split_a_batch) {
            return self.follow(&plan, frame, rows);
        }
        let first_rows = rows.sample(FIRST_ROWS, 0);
        let first = self.follow(&plan, frame, &first_rows)?;
        let rest = self.follow(&self.learner.plan(), frame, &rows.without(&first_rows))?;
        Ok(first.join(&rest))
    }

    fn follow(&self, plan: &Arc<Plan>, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        let is_by_rows = frame.is_by_rows();
        let ((answer, failures), _) =
            frame.scope(false, |f| self.run(plan, f, rows, is_by_rows))?;
        frame.fail(failures).map(|()| answer)
    }

    /// It starts on whole arrays even if it `is_by_rows`, since a guard usually saves the search.
    fn run(
        &self,
        plan: &Arc<Plan>,
        frame: &mut Frame,
        rows: &Rows,
        is_by_rows: bool,
    ) -> Result<(Answer, Failures)> {
        let mut progress = Progress::new(self.kind, rows);
        let mut sampler = Sampler::new(plan, self.kind);
        let mut observations = Vec::with_capacity(plan.order.len());
        let mut warm_up = WarmUp::new(&self.arguments);
        let (mut order, mut promoted) = (Cow::Borrowed(&plan.order[..]), None);

        for place in 0..order.len() {
            if let Some(sampling) = plan.warm_up.as_ref().filter(|sampling| sampling.place == place)
            {
                promoted =
                    warm_up.hold(sampling, self.kind, frame, progress.undecided(), &self.learner);
                promoted.inspect(|&winner| promote(order.to_mut(), place, winner));
            }
            let index = order[place];
            let undecided = progress.undecided().count();
            let shown = sampler.rows_for(place, index, progress.undecided());
            if shown.is_empty() {
                continue;
            }
            let masked = plan.masks(index, shown.count(), shown.batch_len());
            let run = match warm_up.run(index, frame, &shown, masked) {
                Ok(run) => run,
                Err(error) if frame.is_waiting() => return Err(error),
                Err(error) => {
                    let was_exact = shown.count() == undecided && (masked || shown.is_all());
                    let failure = was_exact.then_some((error, undecided));
                    self.learner.record_failure(index);
                    let recovery = Recovery::new(self, &order[place..], failure, is_by_rows);
                    observations.extend(recovery.run(frame, &mut warm_up, &mut progress)?);
                    // Its sampling rounds were cut short.
                    sampler = Sampler::new(plan, self.kind);
                    break;
                }
            };
            sampler.score(index, &run.answer);
            let asked = shown.count();
            observations.push(fold(index, run, asked, &mut progress));
        }

        // Only now, since an evaluation that waits for a call comes by here several times.
        for Observation { index, decided, evaluated, elapsed, charged, .. } in &observations {
            self.totals[*index].evaluated.add(*evaluated, *elapsed - *charged);
            self.totals[*index].decided.fetch_add(*decided as u64, Relaxed);
        }
        let sample_runs = warm_up.sample_runs();
        for sample_run in &sample_runs {
            self.totals[sample_run.index]
                .evaluated
                .add(sample_run.rows, sample_run.elapsed - sample_run.charged);
        }
        let (batch_len, scores) = (rows.batch_len(), sampler.into_scores());
        let report = Report { batch_len, observations, scores, sample_runs, promoted };
        self.learner.record(plan, &report);
        Ok(progress.finish())
    }
}

fn fold(index: usize, run: Run, asked: usize, progress: &mut Progress) -> Observation {
    let Run { answer, rows: evaluated, elapsed, charged, gathering } = run;
    let undecided = progress.undecided().count();
    let decided = progress.fold(answer, asked);
    let elapsed = elapsed + charged;
    Observation { index, undecided, decided, evaluated, elapsed, charged, gathering }
}
