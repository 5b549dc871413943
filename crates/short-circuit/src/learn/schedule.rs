//! When to hold sampling rounds, and what to make of them.

use log::debug;

use super::order::{self, Entrant, Traffic, sort_by_estimates};
use super::statistics::{MIN_EVIDENCE, Statistics};
use super::{Observation, Plan, Profile, Recall, Report, Sampling, Score};
use crate::config::Reorder;

/// Decisions are taken between *periods*: a batch, or as many small ones as make this many rows.
const PERIOD_ROWS: usize = 128;

/// The slow start. A function of the user's may be so slow that even 512 rows matter, so the rivals for
/// its place are first scored on 64.
const STEPS: [usize; 2] = [64, 512];
/// The pause between rounds of sampling doubles up to this many periods while nothing changes.
/// At 16, the samples add at most a few rows in a thousand.
const MAX_PAUSE: usize = 16;

/// Bounds the work of one round in a very long chain. Later rounds take the others in turn.
const MAX_SAMPLINGS: usize = 16;
const MAX_CHALLENGERS: usize = 16;

/// An order that an earlier query has learned is not sampled for this many periods.
const TRUST: usize = 3;

/// The session's memory is written after each of these, and from then on once in as many.
const FIRST_BATCHES: usize = 16;

#[derive(Debug)]
pub(super) struct Schedule {
    arguments: Vec<Statistics>,
    order: Vec<usize>,
    /// The places before this one never change hands.
    first_open_place: usize,
    /// Those of the [`STEPS`] that are still to come.
    steps: &'static [usize],
    samplings: Vec<(Sampling, Score)>,
    round: usize,
    period_rows: usize,
    batch_len: usize,
    pause: usize,
    periods_left: usize,
    is_paid: bool,
    recall: Option<Recall>,
    batches: usize,
    /// The time of all arguments so far.
    nanos: f64,
}

impl Schedule {
    pub(super) fn new(
        mut profiles: Vec<Profile>,
        mut order: Vec<usize>,
        reorder: Reorder,
        recall: Option<Recall>,
    ) -> Self {
        for (index, profile) in profiles.iter_mut().enumerate() {
            profile.remembered = recall.as_ref().and_then(|recall| recall.recall(index));
        }
        // Plain comparisons cost less than finding their best order would.
        let settled = order.iter().take_while(|&&i| profiles[i].properties.is_trivial()).count();
        let is_paid = profiles.iter().any(|profile| profile.properties.is_paid);
        let is_recalled = order[settled..].iter().all(|&i| profiles[i].remembered.is_some());
        let arguments: Vec<Statistics> = profiles.into_iter().map(Statistics::new).collect();
        let learns = reorder >= Reorder::Adaptive;
        if reorder != Reorder::Off && (is_paid || arguments.iter().any(Statistics::is_known)) {
            sort_by_estimates(&mut order, settled, &arguments, |p| {
                learns || p.properties.is_infallible()
            });
        }
        let is_a_guess = learns && !is_paid && settled + 1 < order.len();
        let opening = (is_a_guess && !is_recalled).then(|| opening(&order, &arguments)).flatten();
        Self {
            steps: if is_a_guess { &STEPS[usize::from(opening.is_none())..] } else { &[] },
            first_open_place: if learns { settled } else { order.len() },
            arguments,
            order,
            samplings: opening.map(with_no_score).into_iter().collect(),
            round: 0,
            period_rows: 0,
            batch_len: 0,
            pause: 1,
            periods_left: if is_recalled && recall.is_some() { TRUST } else { 0 },
            is_paid,
            recall,
            batches: 0,
            nanos: 0.0,
        }
    }

    pub(super) fn plan(&self) -> Plan {
        Plan {
            order: self.order.clone(),
            first_open_place: self.first_open_place,
            next_step: self.steps.first().copied(),
            samplings: self.samplings.iter().map(|(sampling, _)| sampling.clone()).collect(),
            round: self.round,
            mask_below: self.arguments.iter().map(Statistics::mask_below).collect(),
        }
    }

    /// Returns whether the plan has changed.
    pub(super) fn record(&mut self, report: &Report) -> bool {
        let has_overspent = self.observe(&report.observations);
        for ((sampling, total), score) in self.samplings.iter_mut().zip(&report.scores) {
            total.sampled += score.sampled;
            total.decided.iter_mut().zip(&score.decided).for_each(|(total, more)| *total += more);
            for (&challenger, &decided) in sampling.entrants.iter().zip(&score.decided).skip(1) {
                self.arguments[challenger].observe_sample(decided, score.sampled);
            }
        }
        self.batches += 1;
        if let Some(recall) = &self.recall
            && (self.batches <= FIRST_BATCHES || self.batches.is_multiple_of(FIRST_BATCHES))
        {
            recall.note(&self.arguments);
        }
        if self.is_paid {
            let first_place = self.first_open_place;
            return sort_by_estimates(&mut self.order, first_place, &self.arguments, |_| true);
        }
        self.batch_len = report.batch_len;
        if has_overspent {
            self.return_to_guards();
            return true;
        }
        if report.is_a_step && self.steps.len() > 1 {
            self.end_opening();
            return true;
        }
        self.period_rows += report.observations.first().map_or(0, |first| first.undecided);
        self.period_rows >= PERIOD_ROWS && self.end_period()
    }

    /// Returns whether some argument has run out of its budget for rows out of order.
    fn observe(&mut self, observations: &[Observation]) -> bool {
        // The first written of those that come later in the order.
        let (mut earliest, mut is_early) = (usize::MAX, vec![false; self.order.len()]);
        for &index in self.order.iter().rev() {
            (is_early[index], earliest) = (earliest < index, earliest.min(index));
        }
        for seen in observations {
            let argument = &mut self.arguments[seen.index];
            if argument.profile.properties.expensive
                && (is_early[seen.index] || seen.evaluated > seen.undecided)
            {
                argument.observe_stray(seen);
            }
            argument.observe(seen);
            self.nanos += seen.elapsed.as_nanos() as f64;
        }
        let over = self.arguments.iter_mut().map(|argument| argument.check_budget(self.nanos));
        over.fold(false, |any, is_over| any | is_over) && !self.is_paid
    }

    fn return_to_guards(&mut self) {
        order::repair(&mut self.order, &self.arguments);
        self.steps = &self.steps[self.steps.len().saturating_sub(1)..];
        self.samplings.clear();
    }

    fn end_opening(&mut self) {
        self.arguments.iter_mut().for_each(|argument| _ = argument.end_period(PERIOD_ROWS));
        if self.settle_samplings() {
            debug!("the order after the first rows is {:?}", self.order);
        }
        self.arguments.iter_mut().for_each(Statistics::forget_timings);
        (self.steps, self.periods_left) = (&self.steps[1..], 1);
    }

    /// Returns whether the plan has changed.
    pub(super) fn record_failure(&mut self, index: usize) -> bool {
        if std::mem::replace(&mut self.arguments[index].has_failed, true) {
            return false;
        }
        self.return_to_guards();
        self.recall.iter().for_each(|recall| recall.forget(index));
        debug!(
            "argument {index} failed and stays behind its guards; the order is {:?}",
            self.order
        );
        true
    }

    fn end_period(&mut self) -> bool {
        (self.period_rows, self.steps) = (0, &[]);
        let mut has_drifted = false;
        for argument in &mut self.arguments {
            has_drifted |= argument.end_period(PERIOD_ROWS);
        }

        let had_samplings = !self.samplings.is_empty();
        let has_reordered =
            if self.round == 0 { self.sort_by_rank() } else { self.settle_samplings() };
        if has_reordered {
            debug!("the learned order is now {:?}", self.order);
        }
        if has_reordered || has_drifted {
            (self.pause, self.periods_left) = (1, 0);
        }
        // Who could win a place is judged from a period in the present order.
        if has_reordered || self.periods_left > 0 {
            self.periods_left = self.periods_left.saturating_sub(1);
            let was_a_guess = self.round == 0;
            self.round = self.round.max(1);
            return has_reordered || had_samplings || was_a_guess;
        }
        self.periods_left = self.pause;
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        self.open_samplings();
        true
    }

    /// After the first period there is nothing to go by but the rows that reached each argument.
    fn sort_by_rank(&mut self) -> bool {
        self.samplings.clear();
        let mut has_reordered = false;
        let Some(&first) = self.order.get(self.first_open_place) else { return false };
        let mut traffic = self.traffic(first);
        for place in self.first_open_place..self.order.len() {
            let has_evidence = |&i: &usize| self.arguments[i].recent.undecided >= MIN_EVIDENCE;
            let mut entrants = order::candidates(&self.order, place, &self.arguments);
            entrants.retain(has_evidence);
            if entrants.first() == Some(&self.order[place]) {
                let shares = entrants.iter().map(|&i| self.arguments[i].recent.share_decided());
                let shares: Vec<f64> = shares.collect();
                has_reordered |= self.promote_winner(place, &entrants, &shares, traffic);
            }
            traffic.rows *= 1.0 - self.arguments[self.order[place]].recent.share_decided();
        }
        has_reordered
    }

    /// Only the first change counts, since it changes which rows reach the later places.
    fn settle_samplings(&mut self) -> bool {
        std::mem::take(&mut self.samplings).into_iter().any(|(sampling, score)| {
            // The holder has the benefit of one standard error each way, or equals would swap.
            let share = |(entrant, &decided): (usize, &usize)| {
                let share = decided as f64 / score.sampled as f64;
                let error = (share * (1.0 - share) / score.sampled as f64).sqrt();
                if entrant == 0 { share + error } else { share - error }
            };
            let shares: Vec<f64> = score.decided.iter().enumerate().map(share).collect();
            let traffic = self.traffic(sampling.entrants[0]);
            score.sampled >= MIN_EVIDENCE
                && self.promote_winner(sampling.place, &sampling.entrants, &shares, traffic)
        })
    }

    /// Gives `place` to the best of the entrants that beat its holder, who comes first.
    fn promote_winner(
        &mut self,
        place: usize,
        entrants: &[usize],
        shares: &[f64],
        traffic: Traffic,
    ) -> bool {
        let entrant =
            |n: usize| Entrant { statistics: &self.arguments[entrants[n]], share: shares[n] };
        let winner = (1..entrants.len())
            .filter(|&n| entrant(n).beats(entrant(0), traffic))
            .min_by(|&a, &b| entrant(a).rank().total_cmp(&entrant(b).rank()));
        if let Some(winner) = winner {
            order::promote(&mut self.order, place, entrants[winner]);
        }
        winner.is_some()
    }

    fn open_samplings(&mut self) {
        self.round += 1;
        let places = self.first_open_place..self.order.len();
        let reached =
            places.take_while(|&place| self.arguments[self.order[place]].recent.undecided > 0);
        let mut places = in_turn(reached.collect(), MAX_SAMPLINGS, self.round);
        places.sort_unstable();
        self.samplings = places.into_iter().filter_map(|place| self.sampling_for(place)).collect();
        self.arguments.iter_mut().for_each(|argument| argument.evaluation.age());
    }

    fn sampling_for(&self, place: usize) -> Option<(Sampling, Score)> {
        let index = self.order[place];
        let statistics = &self.arguments[index];
        let holder = Entrant { statistics, share: statistics.recent.share_decided() };
        let traffic = self.traffic(index);

        let could_win = |&challenger: &usize| {
            let statistics = &self.arguments[challenger];
            let is_outclassed = statistics.profile.properties.expensive
                && !holder.statistics.profile.properties.expensive;
            let needs_a_look = !statistics.evaluation.can_predict(traffic.rows);
            match needs_a_look && !is_outclassed {
                true => true,
                // If deciding every row would not do, no sample is spent on it.
                false => {
                    statistics.evaluation.is_known()
                        && Entrant { statistics, share: 1.0 }.beats(holder, traffic)
                }
            }
        };
        let mut challengers = order::candidates(&self.order, place, &self.arguments);
        challengers.retain(|challenger| *challenger != index && could_win(challenger));
        if challengers.is_empty() {
            return None;
        }
        let entrants = [vec![index], in_turn(challengers, MAX_CHALLENGERS, self.round)].concat();
        Some(with_no_score(Sampling { place, entrants }))
    }

    fn traffic(&self, holder: usize) -> Traffic {
        Traffic {
            rows: self.arguments[holder].recent.rows_per_batch(),
            batch_len: self.batch_len as f64,
        }
    }
}

fn with_no_score(sampling: Sampling) -> (Sampling, Score) {
    let decided = vec![0; sampling.entrants.len()];
    (sampling, Score { sampled: 0, decided })
}

/// The sampling round for the place of the first expensive function of the user's, if it has rivals.
fn opening(order: &[usize], arguments: &[Statistics]) -> Option<Sampling> {
    let properties = |index: usize| arguments[index].profile.properties;
    let place =
        order.iter().position(|&i| properties(i).expensive && properties(i).user_defined)?;
    let mut entrants = order::candidates(order, place, arguments);
    entrants.retain(|&i| properties(i).expensive);
    entrants.truncate(MAX_CHALLENGERS);
    (entrants.len() > 1).then_some(Sampling { place, entrants })
}

/// At most `limit` of `items`, and other ones in the next `round`.
fn in_turn(mut items: Vec<usize>, limit: usize, round: usize) -> Vec<usize> {
    if items.len() > limit {
        let start = round * limit % items.len();
        items.rotate_left(start);
        items.truncate(limit);
    }
    items
}
