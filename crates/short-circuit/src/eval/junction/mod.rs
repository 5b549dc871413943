//! An n-ary AND or OR: runs each argument on the rows that are still undecided.

pub(crate) mod answer;
pub(crate) mod argument;
pub(crate) mod dictionary;
mod recovery;
pub(crate) mod rule;
mod sampling;
pub(super) mod screen;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;
use recursive::recursive;

use self::answer::Progress;
use self::argument::Run;
use self::recovery::Recovery;
use self::sampling::Sampler;
use super::{Answer, Argument, Frame};
use crate::learn::{Barrier, Learner, Observation, Plan, Properties, Report, Sampling, Score};
use crate::rows::Rows;
use crate::rows::meter::Meter;
use crate::tree::Kind;

/// A step of the slow start is worth one more call of each argument only if this many times its rows are waiting.
const ROWS_PER_ROW_OF_A_STEP: usize = 4;

#[derive(Debug)]
pub(crate) struct Junction {
    pub(super) kind: Kind,
    /// In written order.
    pub(super) arguments: Vec<Argument>,
    totals: Vec<Totals>,
    pub(super) learner: Learner,
    /// Whether its arguments may be called several times for one batch.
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
        let may_split_a_batch = properties.is_traceless();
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
        let is_by_rows = frame.is_by_rows();
        let ((answer, failures), _) = frame.scope(false, |frame| {
            let mut progress = Progress::new(self.kind, rows);
            let mut round = Round { junction: self, frame, is_by_rows };
            match self.may_split_a_batch && is_worth_a_step(&plan, rows) {
                true => round.start_slowly(plan, &mut progress)?,
                false => round.learn_from(&plan, 0, false, &mut progress)?,
            }
            Ok(progress.finish())
        })?;
        frame.fail(failures).map(|()| answer)
    }
}

fn is_worth_a_step(plan: &Plan, rows: &Rows) -> bool {
    plan.next_step.is_some_and(|step| rows.count() >= ROWS_PER_ROW_OF_A_STEP * step)
}

/// A junction at work on one batch. It starts on whole arrays even if it `is_by_rows`, since a guard
/// usually saves the search.
struct Round<'a, 'f> {
    junction: &'a Junction,
    frame: &'a mut Frame<'f>,
    is_by_rows: bool,
}

impl Round<'_, '_> {
    /// Runs the arguments whose places are settled, and then the others on more and more of the rows
    /// that are left, each time in the order that the learner has made of the step before.
    fn start_slowly(&mut self, mut plan: Arc<Plan>, progress: &mut Progress) -> Result<()> {
        let (kind, first_place) = (self.junction.kind, plan.first_open_place);
        self.run(&plan, 0..first_place, &[], progress)?;
        let (mut waiting, mut last_step) = (progress.undecided().clone(), None);
        while !waiting.is_empty() {
            // The learner misses a step while another partition has it busy.
            let step = plan
                .next_step
                .filter(|_| is_worth_a_step(&plan, &waiting) && plan.next_step > last_step);
            let rows = step.map_or_else(|| waiting.clone(), |step| waiting.sample(step, 0));
            let mut part = Progress::new(kind, &rows);
            self.learn_from(&plan, first_place, step.is_some(), &mut part)?;
            let (answer, failures) = part.finish();
            progress.fold_by_rows(answer, failures, &rows);
            (waiting, last_step, plan) =
                (waiting.without(&rows), step, self.junction.learner.plan());
        }
        Ok(())
    }

    /// Runs the arguments from `first_place` on, and tells the learner.
    fn learn_from(
        &mut self,
        plan: &Arc<Plan>,
        first_place: usize,
        is_a_step: bool,
        progress: &mut Progress,
    ) -> Result<()> {
        let samplings =
            if is_a_step || plan.next_step.is_none() { &plan.samplings[..] } else { &[] };
        let batch_len = progress.undecided().batch_len();
        let (observations, scores) =
            self.run(plan, first_place..plan.order.len(), samplings, progress)?;
        self.junction.learner.record(plan, &Report { batch_len, observations, scores, is_a_step });
        Ok(())
    }

    fn run(
        &mut self,
        plan: &Plan,
        places: Range<usize>,
        samplings: &[Sampling],
        progress: &mut Progress,
    ) -> Result<(Vec<Observation>, Vec<Score>)> {
        let junction = self.junction;
        let mut sampler = Sampler::new(samplings, plan.round, junction.kind);
        let mut observations = Vec::with_capacity(places.len());
        for place in places.clone() {
            let (index, undecided) = (plan.order[place], progress.undecided().count());
            let shown = sampler.rows_for(place, index, progress.undecided());
            if shown.is_empty() {
                continue;
            }
            let masked = plan.masks(index, shown.count(), shown.batch_len());
            let run = match junction.arguments[index].run(self.frame, &shown, masked) {
                Ok(run) => run,
                Err(error) if self.frame.is_waiting() => return Err(error),
                Err(error) => {
                    let was_exact = shown.count() == undecided && (masked || shown.is_all());
                    let failure = was_exact.then_some((error, undecided));
                    junction.learner.record_failure(index);
                    let recovery = Recovery::new(
                        junction,
                        &plan.order[place..places.end],
                        failure,
                        self.is_by_rows,
                    );
                    observations.extend(recovery.run(self.frame, progress)?);
                    // Its sampling rounds were cut short.
                    sampler = Sampler::new(&[], plan.round, junction.kind);
                    break;
                }
            };
            sampler.score(index, &run.answer);
            let asked = shown.count();
            observations.push(fold(index, run, asked, progress));
        }
        // The totals are updated only at the end, since an evaluation that waits for a paid call
        // starts over.
        for Observation { index, undecided, decided, evaluated, elapsed, charged, .. } in
            &observations
        {
            let tally = &junction.arguments[*index].tally;
            tally.seen.add(*undecided, *elapsed - *charged);
            tally.add_matches(if junction.kind == Kind::Or {
                *decided
            } else {
                undecided - decided
            });
            junction.totals[*index].evaluated.add(*evaluated, *elapsed - *charged);
            junction.totals[*index].decided.fetch_add(*decided as u64, Relaxed);
        }
        Ok((observations, sampler.into_scores()))
    }
}

fn fold(index: usize, run: Run, asked: usize, progress: &mut Progress) -> Observation {
    let Run { answer, rows: evaluated, elapsed, charged, gathering } = run;
    let undecided = progress.undecided().count();
    let decided = progress.fold(answer, asked);
    let elapsed = elapsed + charged;
    Observation { index, undecided, decided, evaluated, elapsed, charged, gathering }
}
