//! Whether a regex is sure to compile. For nearly all, an estimate tells without compiling them.

use std::sync::LazyLock;

use datafusion::common::HashMap;
use parking_lot::Mutex;
use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, Hir, HirKind};
use regex_syntax::utf8::Utf8Sequences;

/// The `regex` crate's limit on an automaton, and so Arrow's.
const ENGINE_LIMIT: usize = 10 << 20;

/// The estimate can be this many times too high. Past the limit by less, a regex is put to the test.
const MAX_OVERESTIMATE: usize = 4;

/// A state of that automaton, with its share of the transitions.
const STATE_BYTES: usize = 36;

/// Each rule of each optimizer pass asks again, and parsing takes 2 to 100 microseconds. This much
/// holds some 50,000 regexes. When it is full it starts over.
const MAX_REMEMBERED_BYTES: usize = 8 << 20;
const BYTES_PER_ENTRY: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Size {
    Fits,
    MayNotFit,
    Invalid,
}

#[derive(Default)]
struct Remembered {
    sizes: HashMap<String, Size>,
    bytes: usize,
}

impl Size {
    pub(super) fn of(regex: &str) -> Self {
        static REMEMBERED: LazyLock<Mutex<Remembered>> = LazyLock::new(Mutex::default);
        if let Some(&size) = REMEMBERED.lock().sizes.get(regex) {
            return size;
        }
        let size = match regex_syntax::parse(regex) {
            Ok(parsed) if fits(&parsed) => Self::Fits,
            Ok(_) => Self::MayNotFit,
            Err(_) => Self::Invalid,
        };
        let mut remembered = REMEMBERED.lock();
        remembered.sizes.insert(regex.to_owned(), size);
        remembered.bytes += regex.len() + BYTES_PER_ENTRY;
        if remembered.bytes > MAX_REMEMBERED_BYTES {
            *remembered = Remembered::default();
        }
        size
    }
}

fn fits(regex: &Hir) -> bool {
    match automaton_bytes(regex) / ENGINE_LIMIT {
        0 => true,
        1..MAX_OVERESTIMATE => Regex::builder().build_from_hir(regex).is_ok(),
        _ => false,
    }
}

/// An upper estimate, as if no two states were shared. The parser limits the depth.
pub(super) fn automaton_bytes(regex: &Hir) -> usize {
    let sum = |parts: &[Hir]| parts.iter().map(automaton_bytes).fold(0, usize::saturating_add);
    let inside = match regex.kind() {
        HirKind::Empty | HirKind::Look(_) => 0,
        HirKind::Literal(literal) => 2 * STATE_BYTES * literal.0.len(),
        HirKind::Class(Class::Bytes(class)) => STATE_BYTES * class.ranges().len(),
        HirKind::Class(Class::Unicode(class)) => {
            let sequences = class.iter().flat_map(|r| Utf8Sequences::new(r.start(), r.end()));
            STATE_BYTES * sequences.map(|sequence| sequence.len()).sum::<usize>()
        }
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1) as usize;
            automaton_bytes(&repeat.sub).saturating_add(2 * STATE_BYTES).saturating_mul(copies)
        }
        HirKind::Capture(group) => automaton_bytes(&group.sub),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => sum(parts),
    };
    inside.saturating_add(2 * STATE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_regex_that_is_estimated_to_fit_compiles() {
        for part in [r"\w", r"\d", ".", "[^é]", "[a-z]", "(a)", "(?:ab|cd|é)", r"(?i:\pL)", "a?"]
        {
            let repeated = |times: usize| format!("(?:{part}){{1,{times}}}");
            let estimate = |times| automaton_bytes(&regex_syntax::parse(&repeated(times)).unwrap());
            let all: Vec<usize> = (1..1_000_000).collect();
            let most = all.partition_point(|&times| estimate(times) < ENGINE_LIMIT);
            assert!(most > 60 && Regex::new(&repeated(most)).is_ok(), "{}", repeated(most));
        }
    }

    #[test]
    fn near_the_limit_the_engine_decides() {
        assert_eq!(Size::of(r"\w{150}"), Size::Fits);
        assert_eq!(Size::of(r"\w{300}"), Size::MayNotFit);
    }
}
