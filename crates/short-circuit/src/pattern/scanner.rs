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
pub(super) const MAX_DFA_LITERAL_BYTES: usize = 12 << 10;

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
    /// At most what it takes to build one for literals of this many bytes.
    pub(super) fn bytes_to_build(literal_bytes: usize) -> usize {
        64 * literal_bytes + 1024 * literal_bytes.min(MAX_DFA_LITERAL_BYTES)
    }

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

    /// Reports the occurrences in each of `texts`: at least one for each spelling of a literal.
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

fn find_all(automaton: &impl Automaton, start: StateID, texts: &[&[u8]], report: impl FnMut(Hit)) {
    let mut reporter = Reporter {
        texts,
        report,
        last_hits: Vec::new(),
        known: [None; LANES],
        in_one_case: [None; LANES],
    };
    let mut waiting = (0..texts.len()).map(|text| Lane { text, walked: 0, state: start });
    let mut lanes: Vec<Lane> = waiting.by_ref().take(LANES).collect();
    while let Ok(full) = <&mut [Lane; LANES]>::try_from(&mut lanes[..]) {
        advance(automaton, full, &mut reporter);
        lanes.retain_mut(|lane| {
            lane.walked < texts[lane.text].len()
                || waiting.next().map(|next| *lane = next).is_some()
        });
    }
    for lane in lanes {
        advance(automaton, &mut [lane], &mut reporter);
    }
}

/// Walks all the lanes until one of them is at its end.
#[inline]
fn advance<const N: usize>(
    automaton: &impl Automaton,
    lanes: &mut [Lane; N],
    reporter: &mut Reporter<impl FnMut(Hit)>,
) {
    let texts = reporter.texts;
    let ahead = lanes.map(|lane| &texts[lane.text][lane.walked..]);
    let steps = ahead.iter().map(|bytes| bytes.len()).min().unwrap_or(0);
    let ahead = ahead.map(|bytes| &bytes[..steps]);
    let mut states = lanes.map(|lane| lane.state);
    for step in 0..steps {
        for (i, bytes) in ahead.iter().enumerate() {
            states[i] = automaton.next_state(Anchored::No, states[i], bytes[step]);
            if automaton.is_special(states[i])
                && reporter.known[i] != Some((lanes[i].text, states[i]))
            {
                reporter.report(automaton, states[i], i, lanes[i].text, lanes[i].walked + step + 1);
            }
        }
    }
    for (lane, state) in lanes.iter_mut().zip(states) {
        (lane.walked, lane.state) = (lane.walked + steps, state);
    }
}

/// A state with this many literals is worth a look at what has been reported already.
const MANY_LITERALS: usize = 4;

struct Reporter<'t, F> {
    texts: &'t [&'t [u8]],
    report: F,
    /// For each literal and lane, the text and the end of its last hit in a state with many literals.
    last_hits: Vec<[Option<(usize, usize)>; LANES]>,
    /// For each lane, a text and a state that has nothing more to tell of it.
    known: [Option<(usize, StateID)>; LANES],
    /// For each lane, a text and whether all its letters are in one case, so that each literal has one spelling.
    in_one_case: [Option<(usize, bool)>; LANES],
}

impl<F: FnMut(Hit)> Reporter<'_, F> {
    /// A state lists its literals longest first, and each is a suffix of those before it. With the
    /// needles `a`, `aa`, `aaa` and so on, every byte of `aaaa...` ends all of them. So the list is
    /// left at the first one that this text has had in the same spelling, which brought the rest with it.
    #[inline(never)]
    fn report(
        &mut self,
        automaton: &impl Automaton,
        state: StateID,
        lane: usize,
        text: usize,
        end: usize,
    ) {
        let count = if automaton.is_match(state) { automaton.match_len(state) } else { 0 };
        if count >= MANY_LITERALS && self.last_hits.is_empty() {
            self.last_hits.resize(automaton.patterns_len(), [None; LANES]);
        }
        let has_one_spelling = count >= MANY_LITERALS && self.is_in_one_case(lane, text);
        if has_one_spelling {
            self.known[lane] = Some((text, state));
        }
        for literal in (0..count).map(|i| automaton.match_pattern(state, i)) {
            if count >= MANY_LITERALS {
                let spelling =
                    |end: usize| &self.texts[text][end - automaton.pattern_len(literal)..end];
                let last = self.last_hits[literal][lane]
                    .replace((text, end))
                    .filter(|last| last.0 == text);
                if last.is_some_and(|last| has_one_spelling || spelling(last.1) == spelling(end)) {
                    return;
                }
            }
            (self.report)(Hit { text, literal: literal.as_usize(), end });
        }
    }

    fn is_in_one_case(&mut self, lane: usize, text: usize) -> bool {
        let bytes = self.texts[text];
        let known = self.in_one_case[lane].filter(|known| known.0 == text).unwrap_or_else(|| {
            (
                text,
                !bytes.iter().any(u8::is_ascii_uppercase)
                    || !bytes.iter().any(u8::is_ascii_lowercase),
            )
        });
        self.in_one_case[lane].insert(known).1
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn needles_within_each_other_are_reported_a_few_times_each() {
        let needles = Vec::from_iter((1..=100).map(|len| vec![b'a'; len]));
        let mut hits = 0;
        Scanner::new(&needles, Anchored::No).unwrap().find_all(&[&[b'a'; 5000]], |_| hits += 1);
        assert!((100..200).contains(&hits), "{hits}");
    }

    #[test]
    fn every_spelling_is_found_by_either_automaton() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut occurrences = 0;
        for (count, shortest) in [(5, 1), (300, 1), (40, 3), (3000, 6), (4000, 1)] {
            let mut text = |len: std::ops::Range<usize>| -> Vec<u8> {
                (0..rng.usize(len)).map(|_| b"abcdABCD-\xc3"[rng.usize(..10)]).collect()
            };
            let literals: Vec<_> = (0..count).map(|_| text(shortest..9)).collect();
            let texts: Vec<_> = (0..60_000 / (count + 30)).map(|_| text(0..40)).collect();
            let texts: Vec<&[u8]> = texts.iter().map(Vec::as_slice).collect();

            let mut expected = BTreeSet::new();
            for (i, text) in texts.iter().enumerate() {
                for (j, literal) in literals.iter().enumerate() {
                    let windows = text.windows(literal.len()).zip(literal.len()..);
                    let found = windows.filter(|(window, _)| window.eq_ignore_ascii_case(literal));
                    expected.extend(found.map(|(window, _)| (i, j, window)));
                }
            }
            let mut found = BTreeSet::new();
            let scanner = Scanner::new(&literals, Anchored::No).unwrap();
            scanner.find_all(&texts, |Hit { text, literal, end }| {
                found.insert((text, literal, &texts[text][end - literals[literal].len()..end]));
            });
            assert_eq!(found, expected, "{count} literals");
            occurrences += found.len();
        }
        assert!(occurrences > 100);
    }
}
