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
use self::sampling::Probe;
use self::warm_up::Audition;
use super::{Answer, Argument, Failures, Frame};
use crate::learn::{Barrier, Learner, Observation, Plan, Report, Traits, promote};
use crate::rows::Rows;
use crate::rows::meter::Meter;
use crate::tree::Kind;

/// The first order is tried on this many rows. A whole batch in the wrong order can cost as much as
/// twenty in the right one.
const PILOT_ROWS: usize = 512;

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
        let traits: Traits = arguments.iter().map(|argument| argument.traits).collect();
        let may_split_a_batch = traits.is_safe() && !traits.user_defined;
        Self { kind, arguments, totals, learner, may_split_a_batch }
    }

    /// The arguments with what they have done, in the order in which they now run.
    pub(super) fn in_running_order(&self) -> Vec<(&Argument, &Totals)> {
        let order = &self.learner.plan().order;
        order.iter().map(|&index| (&self.arguments[index], &self.totals[index])).collect()
    }

    /// Whether it has paid calls whose order may change.
    pub(super) fn has_prices_to_weigh(&self) -> bool {
        let mut paid = self.arguments.iter().filter(|argument| argument.traits.is_paid);
        paid.next().is_some() && paid.any(|later| later.traits.barrier == Barrier::None)
    }

    /// Answers on `rows`.
    #[recursive]
    pub(super) fn evaluate(&self, frame: &mut Frame, rows: &Rows) -> Result<Answer> {
        // Another partition may change the order while this one waits for a call.
        let plan = frame.once(self, rows, |_| Ok(self.learner.plan()))?;
        if !(plan.is_a_guess && rows.count() >= 4 * PILOT_ROWS && self.may_split_a_batch) {
            return self.follow(&plan, frame, rows);
        }
        let pilot = rows.sample(PILOT_ROWS, 0);
        let first = self.follow(&plan, frame, &pilot)?;
        let rest = self.follow(&self.learner.plan(), frame, &rows.without(&pilot))?;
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
        let mut probe = Probe::new(plan, self.kind);
        let mut observations = Vec::with_capacity(plan.order.len());
        let mut audition = Audition::new(&self.arguments);
        let (mut order, mut promoted) = (Cow::Borrowed(&plan.order[..]), None);

        for place in 0..order.len() {
            if let Some(contest) = plan.audition.as_ref().filter(|contest| contest.place == place) {
                promoted =
                    audition.hold(contest, self.kind, frame, progress.undecided(), &self.learner);
                promoted.inspect(|&winner| promote(order.to_mut(), place, winner));
            }
            let index = order[place];
            let undecided = progress.undecided().count();
            let shown = probe.rows_for(place, index, progress.undecided());
            if shown.is_empty() {
                continue;
            }
            let masked = plan.masks(index, shown.count(), shown.batch_len());
            let run = match audition.run(index, frame, &shown, masked) {
                Ok(run) => run,
                Err(error) if frame.is_waiting() => return Err(error),
                Err(error) => {
                    let was_exact = shown.count() == undecided && (masked || shown.is_all());
                    let failure = was_exact.then_some((error, undecided));
                    self.learner.record_failure(index);
                    let recovery = Recovery::new(self, &order[place..], failure, is_by_rows);
                    observations.extend(recovery.run(frame, &mut audition, &mut progress)?);
                    // Its contests were cut short.
                    probe = Probe::new(plan, self.kind);
                    break;
                }
            };
            probe.score(index, &run.answer);
            let asked = shown.count();
            observations.push(fold(index, run, asked, &mut progress));
        }

        // Only now, since an evaluation that waits for a call comes by here several times.
        for Observation { index, decided, evaluated, elapsed, charged, .. } in &observations {
            self.totals[*index].evaluated.add(*evaluated, *elapsed - *charged);
            self.totals[*index].decided.fetch_add(*decided as u64, Relaxed);
        }
        let trials = audition.trials();
        for trial in &trials {
            self.totals[trial.index].evaluated.add(trial.rows, trial.elapsed - trial.charged);
        }
        let (batch_len, scores) = (rows.batch_len(), probe.into_scores());
        let report = Report { batch_len, observations, scores, trials, promoted };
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
