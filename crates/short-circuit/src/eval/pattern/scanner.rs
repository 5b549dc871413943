//! Finds many literals at once, without regard to ASCII case, with `aho-corasick`'s automata.
//!
//! We drive them ourselves. The crate's own loop waits for one table look-up after another, where
//! several strings can be walked side by side, and it cannot walk a string from its end.

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::dfa::DFA;
use aho_corasick::nfa::contiguous::NFA;
use aho_corasick::{Anchored, StartKind};
use datafusion::common::{Result, internal_datafusion_err};

/// A DFA takes up to a kilobyte for each byte of its literals, and half that as a rule.
const MAX_DFA_LITERAL_BYTES: usize = 12 << 10;

/// Strings that are walked side by side.
const LANES: usize = 4;

#[derive(Debug)]
pub(super) struct Scanner {
    engine: Engine,
    start: StateID,
}

#[derive(Debug)]
enum Engine {
    Fast(DFA),
    Compact(NFA),
}

/// An occurrence of a literal.
#[derive(Clone, Copy)]
pub(super) struct Hit {
    /// The positions of the text and the literal among those given.
    pub text: usize,
    pub literal: usize,
    /// How many of the text's bytes had been walked.
    pub end: usize,
}

impl Scanner {
    /// No literal may be empty.
    pub(super) fn new(literals: &[Vec<u8>], anchored: Anchored) -> Result<Self> {
        let build = || -> std::result::Result<_, Box<dyn std::error::Error>> {
            if literals.iter().map(Vec::len).sum::<usize>() > MAX_DFA_LITERAL_BYTES
                || anchored.is_anchored()
            {
                let nfa =
                    NFA::builder().ascii_case_insensitive(true).prefilter(false).build(literals)?;
                return Ok((nfa.start_state(anchored)?, Engine::Compact(nfa)));
            }
            let dfa = DFA::builder()
                .ascii_case_insensitive(true)
                .prefilter(false)
                .start_kind(StartKind::Unanchored)
                .build(literals)?;
            Ok((dfa.start_state(anchored)?, Engine::Fast(dfa)))
        };
        let (start, engine) = build()
            .map_err(|cause| internal_datafusion_err!("literals did not compile: {cause}"))?;
        Ok(Self { engine, start })
    }

    /// Reports every occurrence in each of `texts`.
    pub(super) fn find_all(&self, texts: &[&[u8]], report: impl FnMut(Hit)) {
        match &self.engine {
            Engine::Fast(dfa) => find_all(dfa, self.start, texts, report),
            Engine::Compact(nfa) => find_all(nfa, self.start, texts, report),
        }
    }

    /// Reports each literal that `bytes` begin with, and its length. Reads only as far as some
    /// literal agrees. Returns whether all that it read was ASCII.
    #[inline]
    pub(super) fn find_leading(
        &self,
        bytes: impl Iterator<Item = u8>,
        report: impl FnMut(usize, usize),
    ) -> bool {
        match &self.engine {
            Engine::Fast(dfa) => find_leading(dfa, self.start, bytes, report),
            Engine::Compact(nfa) => find_leading(nfa, self.start, bytes, report),
        }
    }
}

#[inline]
fn literals_of(automaton: &impl Automaton, state: StateID) -> impl Iterator<Item = usize> {
    (0..automaton.match_len(state)).map(move |i| automaton.match_pattern(state, i).as_usize())
}

#[inline]
fn find_leading(
    automaton: &impl Automaton,
    mut state: StateID,
    bytes: impl Iterator<Item = u8>,
    mut report: impl FnMut(usize, usize),
) -> bool {
    let mut is_ascii = true;
    for (before, byte) in bytes.enumerate() {
        is_ascii &= byte.is_ascii();
        state = automaton.next_state(Anchored::Yes, state, byte);
        if automaton.is_dead(state) {
            break;
        }
        if automaton.is_match(state) {
            // A state also lists the literals that end here and began later.
            literals_of(automaton, state)
                .filter(|&i| {
                    automaton.pattern_len(aho_corasick::PatternID::new_unchecked(i)) > before
                })
                .for_each(|literal| report(literal, before + 1));
        }
    }
    is_ascii
}

/// A text that is being walked.
#[derive(Clone, Copy)]
struct Lane {
    text: usize,
    walked: usize,
    state: StateID,
}

fn find_all(
    automaton: &impl Automaton,
    start: StateID,
    texts: &[&[u8]],
    mut report: impl FnMut(Hit),
) {
    let mut waiting = (0..texts.len()).map(|text| Lane { text, walked: 0, state: start });
    let mut lanes: Vec<Lane> = waiting.by_ref().take(LANES).collect();
    while let Ok(full) = <&mut [Lane; LANES]>::try_from(&mut lanes[..]) {
        advance(automaton, full, texts, &mut report);
        lanes.retain_mut(|lane| {
            lane.walked < texts[lane.text].len()
                || waiting.next().map(|next| *lane = next).is_some()
        });
    }
    for lane in lanes {
        advance(automaton, &mut [lane], texts, &mut report);
    }
}

/// Walks all the lanes until one of them is at its end.
#[inline]
fn advance<const N: usize>(
    automaton: &impl Automaton,
    lanes: &mut [Lane; N],
    texts: &[&[u8]],
    report: &mut impl FnMut(Hit),
) {
    let ahead = lanes.map(|lane| &texts[lane.text][lane.walked..]);
    let steps = ahead.iter().map(|bytes| bytes.len()).min().unwrap_or(0);
    let ahead = ahead.map(|bytes| &bytes[..steps]);
    let mut states = lanes.map(|lane| lane.state);
    for step in 0..steps {
        for (i, bytes) in ahead.iter().enumerate() {
            states[i] = automaton.next_state(Anchored::No, states[i], bytes[step]);
            if automaton.is_special(states[i]) {
                report_state(automaton, Lane { state: states[i], ..lanes[i] }, step, report);
            }
        }
    }
    for (lane, state) in lanes.iter_mut().zip(states) {
        (lane.walked, lane.state) = (lane.walked + steps, state);
    }
}

#[inline(never)]
fn report_state(automaton: &impl Automaton, lane: Lane, step: usize, report: &mut impl FnMut(Hit)) {
    if automaton.is_match(lane.state) {
        let (text, end) = (lane.text, lane.walked + step + 1);
        literals_of(automaton, lane.state).for_each(|literal| report(Hit { text, literal, end }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_occurrence_is_found_by_either_automaton() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut occurrences = 0;
        for (count, shortest) in [(5, 1), (40, 3), (3000, 6)] {
            let mut text = |len: std::ops::Range<usize>| -> Vec<u8> {
                (0..rng.usize(len)).map(|_| b"abcdABCD-\xc3"[rng.usize(..10)]).collect()
            };
            let literals: Vec<_> = (0..count).map(|_| text(shortest..9)).collect();
            let texts: Vec<_> = (0..60_000 / (count + 30)).map(|_| text(0..40)).collect();
            let texts: Vec<&[u8]> = texts.iter().map(Vec::as_slice).collect();

            let mut expected = Vec::new();
            for (i, text) in texts.iter().enumerate() {
                for (j, literal) in literals.iter().enumerate() {
                    let windows = text.windows(literal.len()).zip(literal.len()..);
                    let found = windows.filter(|(window, _)| window.eq_ignore_ascii_case(literal));
                    expected.extend(found.map(|(_, end)| (i, j, end)));
                }
            }
            let mut found = Vec::new();
            let scanner = Scanner::new(&literals, Anchored::No).unwrap();
            scanner.find_all(&texts, |hit| found.push((hit.text, hit.literal, hit.end)));
            found.sort_unstable();
            assert_eq!(found, expected, "{count} literals");
            occurrences += found.len();
        }
        assert!(occurrences > 100);
    }
}
